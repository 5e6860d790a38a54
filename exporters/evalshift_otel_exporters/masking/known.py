"""The values found so far in a run, so that each is also masked where nothing gives it away.

A password is known by its field's name, but the user typed it into a sentence. Were it masked in one place
alone, it would leak, and no model could give the expected argument.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

from evalshift_otel_exporters.masking.finders.found import Found, Kind
from evalshift_otel_exporters.masking.finders.numbers import digits_of

PHONE_DIGITS = 7
"""How many of a phone number's last digits are its own, however its country and area are written."""

_HEAD = 256
"""A secret is looked up by this many of its first characters."""
_WORD = re.compile(r"[A-Za-z0-9]+|[^\W\x00-\x7f]")
_FEW = 64
_PART_OF_A_WORD = re.compile(r"(?<=\w)\w", re.ASCII)
_PART_OF_A_NUMBER = re.compile(r"(?<=\d[.,:/-])|(?<=[A-Za-z]-)|\d+(?![.,]00?\b(?![.,]\d))[.,:/-]\d")
_USED_AS_A_NAME = re.compile(r"""\\*["']?[:=]""")
_DIGIT_GROUPS = re.compile(r"[0-9](?:[ ().-]{0,3}[0-9]){6,}")
_GROUP = re.compile(r"[0-9]+")
_LONGEST_NUMBER = 19
_LAST_LABEL = re.compile(r"\.([^\W\d_]{2,63})(?![\w@-]|\.\w)")
_OUTSIDE_A_DOMAIN = re.compile(r"[^\w.-]")
_LONGEST_DOMAIN = 253

_STOCK_PASSWORDS = """
    admin administrator root guest demo test testing dev local localhost default example sample dummy temp
    app api web server client database data docker users login hello welcome public private main master
    postgres postgresql mysql mariadb mongo mongodb redis oracle elastic minio rabbitmq grafana airflow
    jenkins ubuntu python django node manager support service staging production
"""
_STATES = """
    done success succeeded failed failure error changed unchanged updated reset set unset sent pending new old
    valid correct incorrect wrong weak strong enabled disabled active inactive locked present provided
    verified accepted rejected denied allowed always never
"""
EVERYDAY = frozenset(
    style(word) for word in (_STOCK_PASSWORDS + _STATES).split() for style in (str, str.title, str.upper)
)
"""Passwords that are everyday words. Under `DB_PASSWORD=test`, renaming the word would make a case expect
`npm SECRET_…`, and give the password away besides. So a run that also uses it as a word keeps it."""

Clue = tuple[Kind, str]
Clues = Iterable[Clue]
"""Private values, with their kinds."""


class Known:
    def __init__(self) -> None:
        self.numbers: dict[str, Kind] = {}
        """The private numbers, by their digits. A phone number is here by its last seven and eight."""
        self.secrets: set[str] = set()
        self.words: set[str] = set()
        """Everyday words that are passwords, but that the run uses as words too."""
        self.ordinary_numbers: set[str] = set()
        """The run's other numbers, which cannot stand in for a PIN."""
        self._domains: set[str] = set()
        self._bare_domains: set[str] = set()
        self._around: dict[str, set[tuple[int, int]]] = {}
        """For the longest word in each secret's head: where in the head it starts, and the head's length."""
        self._by_head: dict[str, list[str]] = {}

    def add(self, kind: Kind, value: str) -> None:
        if kind is Kind.EMAIL:
            self._domains.add(value.rpartition("@")[2].lower())
        elif kind is Kind.SECRET:
            self._add_secret(value)
        elif kind is Kind.PHONE:
            digits = digits_of(value)
            self.numbers[digits[-PHONE_DIGITS:]] = self.numbers[digits[-PHONE_DIGITS - 1 :]] = kind
        elif kind is not Kind.IBAN:  # An IBAN is found by its checksum wherever it is.
            self.numbers[digits_of(value)] = kind

    def _add_secret(self, secret: str) -> None:
        bare = without_escaped_quotes(secret)
        for spelling in {secret, bare, bare.replace('"', '\\"')} - self.secrets:
            words = takewhile(lambda word: word.start() < _HEAD, _WORD.finditer(spelling))
            if word := max(words, key=lambda word: len(word[0]), default=None):
                head = spelling[:_HEAD]
                self.secrets.add(spelling)
                self._around.setdefault(word[0], set()).add((word.start(), len(head)))
                self._by_head.setdefault(head, []).append(spelling)

    def find(self, text: str, rest: str) -> Iterator[Found]:
        """Takes time that does not grow with the number of known values.

        `rest` is `text` with what the finders found blanked out. Only a secret may hold another value.
        """
        if self.secrets:
            yield from self._find_secrets(text)
        for groups in _DIGIT_GROUPS.finditer(rest) if self.numbers else ():
            yield from self._find_numbers(list(_GROUP.finditer(rest, *groups.span())))
        if self._domains and _LAST_LABEL.search(rest):
            yield from self._find_domains(rest)

    def _find_secrets(self, text: str) -> Iterator[Found]:
        if any(map(str.isdigit, self.secrets)):
            self.ordinary_numbers.update(_GROUP.findall(text))
        end = -1
        for part in text.split("\0"):
            start, end = end + 1, end + 1 + len(part)
            # With many secrets, ruling a text out costs more than reading it.
            if len(self._around) > _FEW or any(map(part.__contains__, self._around)):
                for word in _WORD.finditer(text, start, end):
                    for offset, length in self._around.get(word[0], ()):
                        at = word.start() - offset
                        for secret in self._by_head.get(text[at : at + length], ()):
                            if text.startswith(secret, at) and _stands_alone(secret, text, at):
                                yield Found(at, at + len(secret), Kind.SECRET)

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
                    if before != "@":
                        self._bare_domains.add(domain)
                    yield found
        yield from (found for domain, found in in_urls if domain in self._bare_domains)


def without_escaped_quotes(secret: str) -> str:
    return re.sub(r"""\\{1,15}(["'])""", r"\1", secret)


def _stands_alone(secret: str, text: str, start: int) -> bool:
    """A weak secret may also be a piece of a name, a date or an amount, or be the name of a field."""
    end = start + len(secret)
    if secret.isdigit() and _PART_OF_A_NUMBER.match(text, start) and len(secret) < PHONE_DIGITS:
        return False
    if secret.isalpha() and _USED_AS_A_NAME.match(text, end):
        return False
    return len(secret) >= 12 or not (_PART_OF_A_WORD.match(text, start) or _PART_OF_A_WORD.match(text, end))
