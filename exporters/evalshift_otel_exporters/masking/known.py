"""The values found so far in a run, so that each is also masked where nothing gives it away.

A password is known by its field's name, but the user typed it into a sentence. Were it masked in one place
alone, it would leak, and no model could give the expected argument.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

from evalshift_otel_exporters.masking.everyday import EVERYDAY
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
_DOMAIN_BACKWARDS = re.compile(r"[\w.-]+")
_LONGEST_DOMAIN = 253


Clues = Iterable[tuple[Kind, str]]
"""Values that were found elsewhere."""


class Known:
    def __init__(self, clues: Clues = ()) -> None:
        self.numbers: dict[str, Kind] = {}
        """By their digits. A phone number is here by its last seven, and by its last eight."""
        self.secrets: set[str] = set()
        self.words: set[str] = set()
        """Everyday words that are passwords, but that the run uses as words too."""
        self._ordinary_numbers: set[str] = set()
        self._domains: set[str] = set()
        self._last_labels: set[str] = set()
        self._bare_domains: set[str] = set()
        self._around: dict[str, set[tuple[int, int]]] = {}
        """For the longest word in each secret's head: where in the head it starts, and the head's length."""
        self._by_head: dict[str, list[str]] = {}
        for kind, value in clues:
            self.add(kind, value)

    def __contains__(self, value: str) -> bool:
        """Whether the run has this value already, so that it cannot stand in for another."""
        return value in self.numbers or value in self.secrets or value in self._ordinary_numbers

    def add(self, kind: Kind, value: str) -> None:
        if kind is Kind.EMAIL:
            domain = value.rpartition("@")[2].lower()
            self._domains.add(domain)
            self._last_labels.add(domain.rpartition(".")[2])
        elif kind is Kind.SECRET:
            self._add_secret(value)
        elif kind is Kind.PHONE:
            digits = digits_of(value)
            self.numbers[digits[-PHONE_DIGITS:]] = self.numbers[digits[-PHONE_DIGITS - 1 :]] = kind
        elif kind is not Kind.IBAN:  # One is found by its checksum wherever it is.
            self.numbers[digits_of(value)] = kind

    def update(self, other: Known) -> None:
        self.numbers |= other.numbers
        self._domains |= other._domains
        self._last_labels |= other._last_labels
        for secret in other.secrets - EVERYDAY:  # Each run judges those by its own use of them.
            self._add_secret(secret)

    def _add_secret(self, secret: str) -> None:
        bare = without_escaped_quotes(secret)
        for spelling in {secret, bare, bare.replace('"', '\\"')} - self.secrets:
            words = takewhile(lambda word: word.start() < _HEAD, _WORD.finditer(spelling))
            if word := max(words, key=lambda word: len(word[0]), default=None):
                head = spelling[:_HEAD]
                self.secrets.add(spelling)
                self._around.setdefault(word[0], set()).add((word.start(), len(head)))
                self._by_head.setdefault(head, []).append(spelling)

    def find(self, text: str) -> Iterator[Found]:
        """In time that does not grow with the number of known values."""
        if self.secrets:
            yield from self._find_secrets(text)
        if self.numbers:
            for groups in _DIGIT_GROUPS.finditer(text):
                yield from self._find_numbers(list(_GROUP.finditer(text, *groups.span())))
        if self._domains:
            yield from self._find_domains(text)

    def _find_secrets(self, text: str) -> Iterator[Found]:
        if any(map(str.isdigit, self.secrets)):
            self._ordinary_numbers.update(_GROUP.findall(text))
        for word in self._words_near_secrets(text):
            for offset, length in self._around.get(word[0], ()):
                start = word.start() - offset
                for secret in self._by_head.get(text[start : start + length], ()):
                    if text.startswith(secret, start) and _stands_alone(secret, text, start):
                        yield Found(start, start + len(secret), Kind.SECRET)

    def _words_near_secrets(self, text: str) -> Iterator[re.Match[str]]:
        """Those of each text that may hold one. With many secrets, no text is worth ruling out."""
        end = -1
        for part in text.split("\0"):
            start, end = end + 1, end + 1 + len(part)
            if len(self._around) > _FEW or any(map(part.__contains__, self._around)):
                yield from _WORD.finditer(text, start, end)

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
            if label[1].lower() in self._last_labels and (domain := self._domain_before(text, label.end())):
                found = Found(label.end() - len(domain), label.end(), Kind.DOMAIN)
                before, after = text[found.start - 1 : found.start], text[found.end : found.end + 1]
                if before in (".", "/") or after == "/":
                    in_urls.append((domain, found))
                else:
                    if before != "@":
                        self._bare_domains.add(domain)
                    yield found
        yield from (found for domain, found in in_urls if domain in self._bare_domains)

    def _domain_before(self, text: str, end: int) -> str:
        """The longest known domain that ends there."""
        backwards = _DOMAIN_BACKWARDS.match(text[max(0, end - _LONGEST_DOMAIN) : end][::-1])
        domain = backwards[0][::-1].lower() if backwards else ""
        while domain and domain not in self._domains:
            domain = domain.partition(".")[2]
        return domain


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
