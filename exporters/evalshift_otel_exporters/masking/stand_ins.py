"""Made-up values, each of the kind of the one that it replaces."""

from __future__ import annotations

import hmac
import itertools
import re
from collections.abc import Callable
from functools import lru_cache

from evalshift_otel_exporters.masking.finders.found import Kind
from evalshift_otel_exporters.masking.finders.numbers import compact, digits_of, luhn, mod_97
from evalshift_otel_exporters.masking.known import PHONE_DIGITS, Known, without_escaped_quotes

_CONSONANTS, _VOWELS = "bdfghjklmnprstvz", "aeiou"
_SYLLABLES = [consonant + vowel for consonant in _CONSONANTS for vowel in _VOWELS]
_SYLLABLE = f"(?:[{_CONSONANTS}][{_VOWELS}])"
STAND_IN = re.compile(rf"(?:{_SYLLABLE}{{5}}@)?{_SYLLABLE}{{4}}\.example|SECRET_[0-9a-f]{{16}}")
_LONGEST_NUMERIC_SECRET = 40
_ATTEMPTS_PER_LENGTH = 50


class StandIns:
    """For one run. A stand-in follows from the key and the value, unless another value has it already."""

    def __init__(self, key: Callable[[], bytes], known: Known) -> None:
        self._key, self._known = key, known
        self.chosen: dict[tuple[Kind, str], str] = {}
        """The stand-in for each value, or for the part of it that changes."""
        self._given_out: set[str] = set()

    def __call__(self, kind: Kind, value: str) -> str:
        if kind is Kind.EMAIL:
            domain = value.rpartition("@")[2]
            return f"{self._choose(kind, value.lower())}@{self._choose(Kind.DOMAIN, domain.lower())}"
        if kind is Kind.DOMAIN:
            return self._choose(kind, value.lower())
        if kind is Kind.SECRET:
            return self._choose(kind, without_escaped_quotes(value))
        if kind is Kind.IBAN:
            return _with_digits(value, digits_of(self._choose(kind, compact(value))))
        digits = digits_of(value)
        kept = max(0, len(digits) - PHONE_DIGITS) if kind is Kind.PHONE else 0
        return _with_digits(value, digits[:kept] + self._choose(kind, digits[kept:]))

    def _choose(self, kind: Kind, value: str) -> str:
        if value in self._given_out:  # A user's redactor has passed it through ours twice.
            return value
        if (kind, value) not in self.chosen:
            known = self._known
            for attempt in itertools.count():
                keyed = _keyed(self._key()).copy()
                keyed.update(f"{kind.name} {attempt} {value}".encode(errors="surrogatepass"))
                new = _made_up(kind, value, int.from_bytes(keyed.digest(), "big"), attempt)
                is_real = new in known.numbers or new in known.secrets or new in known.ordinary_numbers
                if not (is_real or new in self._given_out):
                    break
            self.chosen[kind, value] = new
            self._given_out.add(new)
        return self.chosen[kind, value]


def _made_up(kind: Kind, value: str, draw: int, attempt: int) -> str:
    if kind is Kind.EMAIL:
        return _word(draw, 5)
    if kind is Kind.DOMAIN:
        return f"{_word(draw, 4)}.example"
    if kind is Kind.PHONE:
        return str(2_000_000 + draw % 8_000_000)
    if kind is Kind.SSN:
        return f"{100 + draw % 566}{1 + (draw >> 64) % 99:02}{1 + (draw >> 128) % 9999:04}"
    if kind is Kind.CARD:
        # The first two digits tell the brand, and people know a card by its last four. A typo stays one.
        start = value[:2] + _digits(draw, len(value) - 7)
        return next(card for n in range(10) if luhn(card := f"{start}{n}{value[-4:]}") == luhn(value))
    if kind is Kind.IBAN:
        account = _with_digits(value[4:], _digits(draw, len(value)))
        return f"{value[:2]}{98 - mod_97(f'{value[:2]}00{account}'):02}{account}"
    if value.isascii() and value.isdigit() and len(value) <= _LONGEST_NUMERIC_SECRET:
        # A run may hold more PINs than there are others of their length.
        return _digits(draw, len(value) + attempt // _ATTEMPTS_PER_LENGTH)
    return f"SECRET_{draw % 2**64:016x}"


@lru_cache(maxsize=16)
def _keyed(key: bytes) -> hmac.HMAC:
    """Setting one up costs more than using it."""
    return hmac.new(key, digestmod="sha256")


def _word(draw: int, syllables: int) -> str:
    """A word that can be pronounced, so that a model takes it for a name."""
    word = ""
    for _ in range(syllables):
        draw, index = divmod(draw, len(_SYLLABLES))
        word += _SYLLABLES[index]
    return word


def _digits(draw: int, count: int) -> str:
    """The first is not 0, so that they are as many in a JSON number."""
    lowest: int = 10 ** (count - 1)
    return str(lowest + draw % (9 * lowest))


def _with_digits(value: str, digits: str) -> str:
    new = iter(digits)
    return re.sub(r"[0-9]", lambda _: next(new), value)
