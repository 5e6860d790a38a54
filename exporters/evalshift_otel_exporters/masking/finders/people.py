"""What a person's name, birthday, address or id number looks like, once a label has announced it."""

from __future__ import annotations

import re
from calendar import monthrange
from collections.abc import Iterator
from typing import NamedTuple

from evalshift_otel_exporters.masking.finders import vocabulary
from evalshift_otel_exporters.masking.finders.kinds import Found, Kind, Label

WORD = re.compile(r"[^\W\d_]+(?:[\u0300-\u036f\u0900-\u0e7f]+[^\W\d_]*)*")  # With accents and vowel signs.
_PART = re.compile(rf"{WORD.pattern}(?:['\u2019-]{WORD.pattern}){{0,3}}")
_WHOLE_NAME = re.compile(rf"{_PART.pattern}(?:(?:\. |(?<=[A-Z])\.|,? ){_PART.pattern}){{0,5}}\.?")
_NEXT_PART = re.compile(
    rf"(?:(?<=\b[A-Z])\.|(?<=\b[MD][rs])\.|(?<=Mrs)\.)? ?({_PART.pattern})(?![\w(\[:=@]|\.\w)"
)
_MY_NAME_IS = re.compile(r"\b(?:my|his|her) (?:\S+ )?\w*name is:?\s+$", re.IGNORECASE)
_GOES_ON = re.compile(r" (?!and\b)[a-z=|]")
_ENDS_A_NAME = vocabulary.ROLES | vocabulary.FUNCTION_WORDS
_OTHERS = "customer", "owner", "organizer", "author", "creator", "sender"
_NOT_ANOTHERS = "".join(f"(?<!{whose})(?<!{whose}.)" for whose in _OTHERS)
_PERSONAL = re.compile(
    rf"(?:{_NOT_ANOTHERS}(?:e-?mail|phone|mobile)|birth|passport|gender"
    r"|(?<![a-z])(?:dob|ssn|age|lname)(?![a-z])|street|zip|post.{0,3}code|(?:home|ing).?address"
    r"|(?:first|last).?name)[\w ]{0,12}\W{0,3}[:=]",
    re.IGNORECASE,
)
_ONLY_OF_A_PERSON = re.compile(
    r"(?:birth|passport|(?<![a-z])(?:dob|ssn))[\w ]{0,12}\W{0,3}[:=]", re.IGNORECASE
)
_OF_A_BUSINESS = re.compile(
    r"(?:rating|stars|cuisine|hours|website|industry|price|sku|version|domain|reviews)\W{0,3}[:=]"
    r"|\b(?:info|sales|support|contact|hello|office|billing|bookings?|reservations|team)@",
    re.IGNORECASE,
)
_NESTED = re.compile(r"\{[^{}]*\}")
_ENDS_A_RECORD = re.compile(r"[{}\0]|\n\s*\n")
_LONGEST_RECORD = 300

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = "|".join(f"{month[:3]}(?:{month[3:]})?" for month in _MONTHS) + "|sept"
_NUMBER_OF = {month[:3]: number for number, month in enumerate(_MONTHS, 1)}
_ORDINALS = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"(?:19|20)\d\d"
DATE = re.compile(
    rf"""\b(?<![\w.])(?:
        ({_YEAR}) [-/.]? ((?<=\D)\d\d?(?=\D)|\d\d) [-/.]? (\d\d?)
      | (\d\d?) [-/.] (\d\d?) [-/.] ({_YEAR}|\d\d)
      | ({_MONTH}) \.?[ ] ({_DAY}) ,?[ ] ({_YEAR})
      | ({_DAY}) (?:[ ]of[ ]|\.?[ ]|-) ({_MONTH}) [.,]{{0,2}}[ -] ({_YEAR})
    )(?!\d)""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
"""Dates as people write them, read without deciding whether the day or the month comes first."""
_MONTH_FIRST, _MONTH_BETWEEN = len("September. "), len("th of September., ")
"""The most characters that a date has before its first digit, and between two of its digits."""
_NEARBY_DIGITS = re.compile(rf"[0-9](?:[^0-9]{{0,{_MONTH_BETWEEN}}}[0-9])+")

_STREET_TYPES = "|".join(sorted(vocabulary.STREET_TYPES))
_STREET_WORD = r"[^\W\d_][\w'\u2019.-]{0,30}"
_STREET = re.compile(
    rf"""\d{{1,6}}[A-Za-z]? (?:[ ]\w[\w'\u2019.-]{{0,30}}){{1,4}}? [ ](?i:{_STREET_TYPES})\b
      | \d{{1,6}}[A-Za-z]?,? (?:[ ]{_STREET_WORD}){{1,5}} (?=,|$)
      | (?![a-z]) (?:{_STREET_WORD}[ ]){{1,4}} \d{{1,4}}[A-Za-z]? (?=,|$)""",
    re.VERBOSE,
)
_ANY_STREET = re.compile(r"(?![a-z]+\b(?! \d))(?=.*[^\W\d_]{3})[\w#][\w#'\u2019./ -]{3,80}(?=,|$)")
_POSTCODE = re.compile(
    r"(?:\d{5}-\d{3,4}|\d{2,3}[ -]\d{2,4}|\d{4} ?[A-Z]{2}|\d{4,6}"
    r"|(?i:[a-z]{1,2}\d[a-z\d]? ?\d[a-z]{2}|[a-z]\d[a-z] ?\d[a-z]\d))(?![\w/-]|[.,]\d)",
    re.ASCII,
)
_REST_OF_ADDRESS = re.compile(
    rf"(?:,? (?:{_STREET_WORD}|#?\d{{1,4}}\w?(?=,))){{0,6}}?,? ({_POSTCODE.pattern})"
)
_ID = re.compile(
    r"(?=(?:[A-Za-z .-]{0,8}\d){5})[A-Za-z]{0,6}-?\d(?:[ .-]?[A-Z\d]|(?<=\d)[a-z]){4,40}(?!\w)", re.ASCII
)
_FORMS = {Label.BIRTH: DATE, Label.POSTCODE: _POSTCODE, Label.ID: _ID, Label.DOCUMENT: _ID}
LABELS = frozenset({*_FORMS, Label.STREET, Label.ADDRESS, Label.NAME, Label.BARE_NAME, Label.PERSON})


def in_value(label: Label, text: str, start: int, end: int) -> list[Found]:
    """What to mask in `text[start:end]`, which begins with the value of something that has this label."""
    if label in _FORMS:
        value = _FORMS[label].match(text, start, end)
        return [Found(*value.span(), Kind[label.name])] if value else []
    if label in (Label.STREET, Label.ADDRESS):
        street = _STREET.match(text, start, end)
        if not (street := street or (_ANY_STREET.match(text, start, end) if label is Label.STREET else None)):
            return []
        rest = _REST_OF_ADDRESS.match(text, street.end(), end)
        return [Found(*street.span(), Kind.STREET), *([Found(*rest.span(1), Kind.POSTCODE)] if rest else [])]
    if not _WHOLE_NAME.fullmatch(text, start, end):
        return []
    words, is_capitalised = WORD.findall(text, start, end), not text[start].islower()
    if len(words) > 1 and not vocabulary.COMPANIES.isdisjoint(map(str.lower, words)):
        return []
    if any(word.lower() in vocabulary.ROLES or (word in _ENDS_A_NAME and word[1:]) for word in words):
        return []  # A hint, a heading or a type, such as "First name" or "is required".
    is_announced = {
        Label.PERSON: is_capitalised and len(words) > 1,
        Label.BARE_NAME: is_capitalised or " " in text[start:end],
    }
    return [Found(start, end, Kind.NAME)] if is_announced.get(label, True) else []


def end_of_name(text: str, start: int, is_spoken: bool) -> int:
    """Where a name without quotes ends. Only a sentence may go on, and only "my name" be in lower case."""
    is_own = is_spoken and _MY_NAME_IS.search(text, max(0, start - 24), start) is not None
    end, is_lower = start, is_own and text[start : start + 1].islower()
    for _ in range(2 if is_lower else 5):
        part = _NEXT_PART.match(text, end)
        if not part or part[1].lower() in _ENDS_A_NAME or part[1].startswith(("I'", "I\u2019")):
            break
        if part[1].islower() != is_lower and part[1] not in vocabulary.PARTICLES:
            break
        end = part.end()
    return start if not is_spoken and _GOES_ON.match(text, end) else end


def are_personal(fields: str) -> bool:
    """Whether a bare `name` among these fields, each written as `field:`, is a person's."""
    is_likely = _PERSONAL.search(fields) and not _OF_A_BUSINESS.search(fields)
    return bool(is_likely or _ONLY_OF_A_PERSON.search(fields))


def record_around(text: str, place: int) -> str:
    """The object or the paragraph that holds `place`, without the objects nested in it."""
    before = _NESTED.sub("", text[max(0, place - _LONGEST_RECORD) : place])
    after = _NESTED.sub("", text[place : place + _LONGEST_RECORD])
    return _ENDS_A_RECORD.split(before)[-1] + _ENDS_A_RECORD.split(after, 1)[0]


class Date(NamedTuple):
    """5 April and 4 May are one such date, since `04/05` may be either."""

    year: int
    """Its last two digits."""
    lower: int
    higher: int

    def __str__(self) -> str:
        return f"{self.year:02}-{self.lower:02}-{self.higher:02}"


def dates_in(text: str) -> Iterator[re.Match[str]]:
    """The dates in a long text. Digits are searched for many times faster than dates."""
    for digits in _NEARBY_DIGITS.finditer(text):
        yield from DATE.finditer(text, max(0, digits.start() - _MONTH_FIRST), digits.end())


def read_date(date: re.Match[str]) -> Date:
    year, *others = _groups(date)
    return Date(int(date[year][-2:]), *sorted(_number(date[group]) for group in others))


def days_of(year: int, *, is_late: bool, is_double: bool) -> list[Date]:
    """The real dates of a year whose day is past the 12th, or equals the month, or is neither.

    Each can be written wherever another of its sort can.
    """
    return [
        Date(year, month, day)
        for month in range(1, 13)
        for day in range(month, monthrange(2000 + year, month)[1] + 1)
        if (day > 12, day == month) == (is_late, is_double)
    ]


def rewrite_date(date: re.Match[str], new: Date) -> str:
    """`date`, in its own format, with the day and the month of `new`."""
    text, old, groups = date.string, read_date(date), _groups(date)[1:]
    is_padded = all(date[group].isdigit() and len(date[group]) == 2 for group in groups)
    for group in reversed(groups):
        part = date[group]
        number = new.lower if _number(part) == old.lower else new.higher
        if part.isalpha():
            written = _MONTHS[number - 1][: None if part.lower() in _MONTHS else 3].title()
        elif part.isdigit():
            written = f"{number:02}" if is_padded or part[0] == "0" else str(number)
        else:
            written = f"{number}{_ORDINALS.get(number, 'th')}"
        written = written.upper() if part.isupper() else written.lower() if part.islower() else written
        text = text[: date.start(group)] + written + text[date.end(group) :]
    return text


def _groups(date: re.Match[str]) -> tuple[int, int, int]:
    """The numbers of the groups that matched, the year's first."""
    last = date.lastindex or 0
    return (1, 2, 3) if last == 3 else (last, last - 2, last - 1)


def _number(part: str) -> int:
    return _NUMBER_OF.get(part[:3].lower()) or int(part.lower().rstrip("stndrh"))
