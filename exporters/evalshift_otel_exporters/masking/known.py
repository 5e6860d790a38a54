"""The values found so far in a run, so that each is also masked where nothing gives it away.

A password is known by its field's name, but the user typed it into a sentence. Were it masked in one place
alone, it would leak, and no model could give the expected argument.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

from evalshift_otel_exporters.masking.finders.kinds import OF_PEOPLE, Found, Kind
from evalshift_otel_exporters.masking.finders.numbers import compact, digits_of
from evalshift_otel_exporters.masking.finders.people import DATE, Date, dates_in, read_date
from evalshift_otel_exporters.masking.finders.vocabulary import STREET_TYPES, WORDS
from evalshift_otel_exporters.masking.names import Names, fold, places_of

PHONE_DIGITS = 7
"""How many of a phone number's last digits are its own, however its country and area are written."""

_HEAD = 256
"""A phrase is looked up by this many of its first characters."""
_WORD = re.compile(r"[A-Za-z0-9]+|[^\W\x00-\x7f]")
_FEW = 64
_PART_OF_A_WORD = re.compile(r"(?<=\w)\w", re.ASCII)
_PART_OF_A_NUMBER = re.compile(r"(?<=\d[.,:/-])|(?<=[A-Za-z]-)|\d+(?![.,]00?\b(?![.,]\d))[.,:/-]\d")
_PART_OF_AN_AMOUNT = re.compile(r"(?<=\d\.)|(?<=[$€£])|\d+(?:\.\d|-\d\d-)")
_USED_AS_A_NAME = re.compile(r"""\\*["']?[:=]""")
_DIGIT_GROUPS = re.compile(r"[0-9](?:[ ().-]{0,3}[0-9]){6,}")
_GROUP = re.compile(r"[0-9][0-9]*")  # With a `+`, the search for its first digit is much slower.
_LONGEST_NUMBER = 19
_KNOWN_BY_DIGITS = (Kind.CARD, Kind.SSN, Kind.ID, Kind.DOCUMENT)  # An IBAN's checksum shows it anywhere.
_STYLES = str, str.lower, str.upper, str.title
_LAST_LABEL = re.compile(r"\.([^\W\d_]{2,63})(?![\w@-]|\.\w)")
_OUTSIDE_A_DOMAIN = re.compile(r"[^\w.-]")
_LONGEST_DOMAIN = 253

Clue = tuple[Kind, str]
Clues = Iterable[Clue]
"""Private values, with their kinds."""


class Known:
    def __init__(self) -> None:
        self.numbers: dict[str, Kind] = {}
        """The private numbers, by their digits. A phone number is here by its last seven and eight."""
        self.phrases: dict[str, Kind] = {}
        """The values that are known letter for letter, in each of their spellings."""
        self.names = Names()
        self._birthdays: set[Date] = set()
        self.words: set[str] = set()
        """Everyday words that are passwords, but that the run uses as words too."""
        self.ordinary_numbers: set[str] = set()
        """The run's other numbers, which cannot stand in for a PIN."""
        self._domains: dict[str, bool] = {}
        """The domains of the addresses, and whether the run also has each on its own."""
        self._around: dict[str, set[tuple[int, int]]] = {}
        """For the longest word in each phrase's head: where in the head it starts, and the head's length."""
        self._by_head: dict[str, list[str]] = {}

    def add(self, kind: Kind, value: str) -> None:
        if kind is Kind.EMAIL:
            before_at, _, domain = value.lower().rpartition("@")
            self._domains.setdefault(domain, False)
            self.names.add_address(before_at)
        elif kind is Kind.PHONE:
            digits = digits_of(value)
            self.numbers[digits[-PHONE_DIGITS:]] = self.numbers[digits[-PHONE_DIGITS - 1 :]] = kind
        elif kind is Kind.SECRET:
            bare = without_escaped_quotes(value)
            self._add_phrases(kind, {value, bare, bare.replace('"', '\\"')})
        elif kind is Kind.NAME:
            self.names.add(value)
            words = value.split()
            if words[1:] and not WORDS.isdisjoint(map(str.lower, words)):  # "Will J. Smith" is no question.
                self._add_phrases(kind, {value})
            # In a script without capitals, such as Chinese, no space may part a name from the next word.
            self._add_phrases(kind, {word for word in words if fold(word) == word.upper() and word[1:]})
        elif kind is Kind.BIRTH:
            self._birthdays.update(map(read_date, DATE.finditer(value)))
        elif kind in (Kind.STREET, Kind.POSTCODE, Kind.ID, Kind.DOCUMENT):
            forms = _forms_of(kind, value)
            self._add_phrases(kind, {style(form) for form in forms for style in _STYLES})
        if kind in _KNOWN_BY_DIGITS:
            self.numbers[digits_of(value)] = kind

    def _add_phrases(self, kind: Kind, spellings: set[str]) -> None:
        for spelling in spellings.difference(self.phrases):
            words = takewhile(lambda word: word.start() < _HEAD, _WORD.finditer(spelling))
            if word := max(words, key=lambda word: len(word[0]), default=None):
                head = spelling[:_HEAD]
                self.phrases[spelling] = kind
                self._around.setdefault(word[0], set()).add((word.start(), len(head)))
                self._by_head.setdefault(head, []).append(spelling)

    def find(self, text: str, rest: str, people: bool = True) -> Iterator[Found]:
        """Takes time that does not grow with the number of known values.

        `rest` is `text` with what the finders found blanked out. Only a phrase may hold another value.
        """
        if self.phrases:
            yield from (found for found in self._find_phrases(text) if people or found.kind not in OF_PEOPLE)
        for groups in _DIGIT_GROUPS.finditer(rest) if self.numbers else ():
            yield from self._find_numbers(list(_GROUP.finditer(rest, *groups.span())))
        if self._domains:
            yield from self._find_domains(rest)
        if people and self.names.parts:
            yield from self.names.find(rest)
        for date in dates_in(rest) if people and self._birthdays else ():
            if read_date(date) in self._birthdays:
                yield Found(*date.span(), Kind.BIRTH)

    def _find_phrases(self, text: str) -> Iterator[Found]:
        if any(map(str.isdigit, self.phrases)):
            self.ordinary_numbers.update(_GROUP.findall(text))
        places = ((at, word) for word in self._around for at in places_of(word, text))
        if len(self._around) > _FEW:  # With many phrases, any word of the text may be the longest of one.
            places = ((word.start(), word[0]) for word in _WORD.finditer(text))
        for at, word in places:
            for offset, length in self._around.get(word, ()):
                start = at - offset
                for phrase in self._by_head.get(text[start : start + length], ()):
                    kind = self.phrases[phrase]
                    if text.startswith(phrase, start) and _stands_alone(phrase, kind, text, start):
                        yield Found(start, start + len(phrase), kind)

    def _find_numbers(self, groups: list[re.Match[str]]) -> Iterator[Found]:
        for last, final in enumerate(groups):
            digits = ""
            for group in reversed(groups[max(0, last - _LONGEST_NUMBER) : last + 1]):
                digits = group[0] + digits
                if len(digits) > _LONGEST_NUMBER:
                    break
                is_phone = self.numbers.get(digits[-PHONE_DIGITS - 1 :]) is Kind.PHONE
                if kind := self.numbers.get(digits) or (is_phone and Kind.PHONE):
                    yield Found(group.start(), final.end(), kind)
                    break

    def _find_domains(self, text: str) -> Iterator[Found]:
        """As in "only write to acme.com". In a URL a domain stays, unless the run also has it on its own."""
        in_urls = []
        for label in _LAST_LABEL.finditer(text):
            backwards = text[max(0, label.end() - _LONGEST_DOMAIN) : label.end()][::-1]
            domain = _OUTSIDE_A_DOMAIN.split(backwards, 1)[0][::-1].lower()
            while domain and domain not in self._domains:  # The longest known domain that ends here wins.
                domain = domain.partition(".")[2]
            if domain:
                found = Found(label.end() - len(domain), label.end(), Kind.DOMAIN)
                before, after = text[found.start - 1 : found.start], text[found.end : found.end + 1]
                if before in (".", "/") or after == "/":
                    in_urls.append((domain, found))
                else:
                    self._domains[domain] |= before != "@"
                    yield found
        yield from (found for domain, found in in_urls if self._domains[domain])


def _forms_of(kind: Kind, value: str) -> list[str]:
    """A street is also known without its number, or its type. A number is also known in other groups."""
    if kind is not Kind.STREET:
        in_fours = " ".join(re.findall("..?.?.?", compact(value)))
        return [value, compact(value), value if kind is Kind.POSTCODE else in_fours]
    words = value.split()
    is_usual = len(words) > 2 and words[0][0].isdigit() and words[-1].lower() in STREET_TYPES
    return [value, " ".join(words[1:]), " ".join(words[:-1])] if is_usual else [value]


def without_escaped_quotes(secret: str) -> str:
    return re.sub(r"""\\{1,15}(["'])""", r"\1", secret)


def _stands_alone(phrase: str, kind: Kind, text: str, start: int) -> bool:
    """A short phrase may also be a piece of a name, a date or an amount, or be the name of a field."""
    end = start + len(phrase)
    number = _PART_OF_A_NUMBER if kind is Kind.SECRET else _PART_OF_AN_AMOUNT
    if phrase.isdigit() and number.match(text, start) and len(phrase) < PHONE_DIGITS:
        return False
    if kind is Kind.SECRET and phrase.isalpha() and _USED_AS_A_NAME.match(text, end):
        return False
    is_inside = _PART_OF_A_WORD.match(text, start) or _PART_OF_A_WORD.match(text, end)
    return not is_inside or (kind is Kind.SECRET and len(phrase) >= 12)
