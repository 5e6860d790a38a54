"""Made-up values, each of the kind of the one that it replaces."""

from __future__ import annotations

import hmac
import itertools
import re
from collections.abc import Callable
from functools import lru_cache

from evalshift_otel_exporters.masking.finders.checksums import luhn, mod_97
from evalshift_otel_exporters.masking.finders.found import Kind
from evalshift_otel_exporters.masking.finders.numbers import compact, digits_of
from evalshift_otel_exporters.masking.known import PHONE_DIGITS, Known, without_escaped_quotes

_CONSONANTS, _VOWELS = "bdfghjklmnprstvz", "aeiou"
_SYLLABLES = [consonant + vowel for consonant in _CONSONANTS for vowel in _VOWELS]
_SYLLABLE = f"(?:[{_CONSONANTS}][{_VOWELS}])"
_STAND_IN = re.compile(rf"(?:{_SYLLABLE}{{5}}@)?{_SYLLABLE}{{4}}\.example|SECRET_[0-9a-f]{{16}}")
_LONGEST_NUMERIC_SECRET = 40
_ATTEMPTS_PER_LENGTH = 50


def is_stand_in(value: str) -> bool:
    """Addresses and secrets show it. A number cannot, so masking it again renames it again."""
    return _STAND_IN.fullmatch(value) is not None


class StandIns:
    """For one run. A stand-in follows from the key and the value, unless another value has it already."""

    def __init__(self, key: Callable[[], bytes], known: Known) -> None:
        self._key, self._known = key, known
        self._chosen: dict[tuple[Kind, str], str] = {}
        self._given_out: set[str] = set()

    def __call__(self, kind: Kind, value: str) -> str:
        if kind is Kind.EMAIL:
            name = self._choose(kind, value.lower(), lambda draw, _: _word(draw, 5))
            return f"{name}@{self(Kind.DOMAIN, value.rpartition('@')[2])}"
        if kind is Kind.DOMAIN:
            return self._choose(kind, value.lower(), lambda draw, _: f"{_word(draw, 4)}.example")
        if kind is Kind.SECRET:
            return self._secret(without_escaped_quotes(value))
        return _with_digits(value, self._number(kind, value))

    def originals(self) -> list[str]:
        """The values, or their parts, that have been given a stand-in."""
        return [value for _, value in self._chosen]

    def _secret(self, value: str) -> str:
        if not (value.isascii() and value.isdigit() and len(value) <= _LONGEST_NUMERIC_SECRET):
            return self._choose(Kind.SECRET, value, lambda draw, _: f"SECRET_{draw % 2**64:016x}")
        # A run may hold more PINs than there are others of their length.
        return self._choose(
            Kind.SECRET,
            value,
            lambda draw, attempt: _digits(draw, len(value) + attempt // _ATTEMPTS_PER_LENGTH),
        )

    def _number(self, kind: Kind, value: str) -> str:
        digits = digits_of(value)
        if kind is Kind.PHONE:
            own = self._choose(
                kind, digits[-PHONE_DIGITS:], lambda draw, _: str(2_000_000 + draw % 8_000_000)
            )
            return digits[:-PHONE_DIGITS] + own
        if kind is Kind.CARD:
            return self._choose(kind, digits, lambda draw, _: _card(digits, draw))
        if kind is Kind.SSN:
            return self._choose(kind, digits, lambda draw, _: _ssn(draw))
        iban = compact(value)
        return digits_of(self._choose(kind, iban, lambda draw, _: _iban(iban, draw)))

    def _choose(self, kind: Kind, value: str, make: Callable[[int, int], str]) -> str:
        if value in self._given_out:  # A user's redactor has passed it through ours twice.
            return value
        if (kind, value) not in self._chosen:
            for attempt in itertools.count():
                message = f"{kind.name} {attempt} {value}".encode(errors="surrogatepass")
                keyed = _keyed(self._key()).copy()
                keyed.update(message)
                new = make(int.from_bytes(keyed.digest(), "big"), attempt)
                if not (new in self._given_out or new in self._known):
                    break
            self._chosen[kind, value] = new
            self._given_out.add(new)
        return self._chosen[kind, value]


@lru_cache(maxsize=16)
def _keyed(key: bytes) -> hmac.HMAC:
    """Setting one up costs more than using it."""
    return hmac.new(key, digestmod="sha256")


def _word(draw: int, syllables: int) -> str:
    """One that can be pronounced, so that a model takes it for a name."""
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


def _card(digits: str, draw: int) -> str:
    """The first two digits tell the brand, and people know a card by its last four. A typo stays one."""
    start = digits[:2] + _digits(draw, len(digits) - 7)
    return next(card for n in range(10) if luhn(card := f"{start}{n}{digits[-4:]}") == luhn(digits))


def _ssn(draw: int) -> str:
    return f"{100 + draw % 566}{1 + (draw >> 64) % 99:02}{1 + (draw >> 128) % 9999:04}"


def _iban(iban: str, draw: int) -> str:
    account = _with_digits(iban[4:], _digits(draw, len(iban)))
    return f"{iban[:2]}{98 - mod_97(f'{iban[:2]}00{account}'):02}{account}"
