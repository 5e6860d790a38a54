"""What a person's name, birthday, address or id number looks like, once a label has announced it."""

from __future__ import annotations

import re

from evalshift_otel_exporters.masking.finders import vocabulary
from evalshift_otel_exporters.masking.finders.dates import DATE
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
