"""Made-up values, each of the kind of the one that it replaces."""

from __future__ import annotations

import hmac
import itertools
import re
from functools import lru_cache

from evalshift_otel.settings import environment
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.masking.finders.kinds import Kind
from evalshift_otel_exporters.masking.finders.numbers import compact, digits_of, luhn, mod_97
from evalshift_otel_exporters.masking.finders.people import DATE, WORD, Date, days_of, read_date, rewrite_date
from evalshift_otel_exporters.masking.finders.vocabulary import OF_ANY_STREET
from evalshift_otel_exporters.masking.known import PHONE_DIGITS, Known, without_escaped_quotes
from evalshift_otel_exporters.masking.names import READABLE_ADDRESS, fold
from evalshift_otel_exporters.sinks.file import FileSink
from evalshift_otel_exporters.sinks.key import shared_key

_CONSONANTS, _VOWELS = "bdfghjklmnprstvz", "aeiou"
_SYLLABLES = [consonant + vowel for consonant in _CONSONANTS for vowel in _VOWELS]
_ENDINGS = "", "n", "l", "r", "s"
_NUMBERS = frozenset({Kind.PHONE, Kind.CARD, Kind.SSN, Kind.ID, Kind.DOCUMENT})
_PIECE = re.compile(rf"{WORD.pattern}|[0-9]+")
_TO_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_LONGEST_KEPT_NUMBER = 4  # In an address. A longer one may be a phone number or a customer's.
_SHORTEST_ACCOUNT = 8
_LONGEST_NUMERIC_SECRET = 40
_ATTEMPTS_PER_LENGTH = 50
_keyed = lru_cache(maxsize=256)(hmac.new)  # Setting up a keyed hash costs more than using a copy of one.


class StandIns:
    """For one run. A stand-in follows from the key and the value, unless another value has it already."""

    def __init__(self, settings: Settings, known: Known) -> None:
        self._settings, self._known = settings, known
        self.used_key = settings.mask_key.secret if settings.mask_key else b""
        """The key, or b"" while none has been given or needed."""
        self.chosen: dict[tuple[Kind, str], str] = {}
        """The stand-in for each value, or for the part of it that changes."""
        self._issued: set[str] = set()
        self.are_in_use = False
        """Whether a user's redactor has been given stand-ins, which may then come back among real values."""

    def key(self) -> bytes:
        """The key is read, or made, only once there is something to mask."""
        if not self.used_key:
            sink = self._settings.sink
            folder = sink.base_folder if isinstance(sink, FileSink) else environment.base_folder
            self.used_key = shared_key(self._settings.base or folder())
        return self.used_key

    def of(self, kind: Kind, value: str) -> str:
        if kind is Kind.EMAIL:
            before_at, _, domain = value.lower().rpartition("@")
            new_domain = self._choose(Kind.DOMAIN, domain)
            if new_domain == domain:
                return value
            if READABLE_ADDRESS.fullmatch(before_at):
                return f"{_PIECE.sub(self._in_address, before_at)}@{new_domain}"
            return f"{self._choose(kind, value.lower())}@{new_domain}"
        if kind in _NUMBERS:
            digits = digits_of(value)
            kind = Kind.ID if kind is Kind.DOCUMENT else kind  # One number has one stand-in, under any label.
            kept = max(0, len(digits) - PHONE_DIGITS) if kind is Kind.PHONE else 0
            return _with_digits(value, digits[:kept] + self._choose(kind, digits[kept:]))
        if kind is Kind.DOMAIN:
            return self._choose(kind, value.lower())
        if kind is Kind.SECRET:
            return self._choose(kind, without_escaped_quotes(value))
        if kind is Kind.NAME:
            return WORD.sub(self._in_name, value)
        if kind is Kind.STREET:
            return _PIECE.sub(self._in_street, value)
        if kind is Kind.BIRTH:
            return DATE.sub(self._birthday, value)
        if kind is Kind.POSTCODE:
            return self._postcode(value)
        return _with_digits(value, digits_of(self._choose(Kind.IBAN, compact(value))))

    def _in_address(self, piece: re.Match[str]) -> str:
        if piece[0].isdigit():
            return self._choose(Kind.ID, piece[0]) if len(piece[0]) > _LONGEST_KEPT_NUMBER else piece[0]
        return self._name(piece[0], self._known.names.parts.get(piece[0], ()))

    def _in_name(self, word: re.Match[str]) -> str:
        names, key = self._known.names, fold(word[0])
        return word[0] if key in names.choices else self._name(word[0], names.parts.get(key, ()))

    def _in_street(self, piece: re.Match[str]) -> str:
        key = fold(piece[0])
        if key.isdigit():
            return self._choose(Kind.STREET, key)
        return piece[0] if key in OF_ANY_STREET else self._name(piece[0], (key,))

    def _name(self, word: str, parts: tuple[str, ...]) -> str:
        """The stand-in has the letter case of `word`. An accent keeps José apart from Jose."""
        new = ""
        for part in parts:
            is_initial = len(part) == 1 and part.isascii()
            new += (part if is_initial else self._choose(Kind.NAME, part)).title()
        if not new or fold(new) == fold(word):
            return word
        if not word.isascii() and fold(word).isascii():
            new = re.sub("[aeiou]", lambda vowel: "áéíóú"[_VOWELS.index(vowel[0])], new, count=1)
        return new.lower() if word.islower() else new.upper() if word.isupper() else new

    def _birthday(self, written: re.Match[str]) -> str:
        date = read_date(written)
        name, days = str(date), _shuffled(self.key(), date.year, date.higher > 12, date.higher == date.lower)
        if (self.are_in_use and name in self._issued) or not (new := days.get(date)):
            return written[0]
        self._issued.add(self.chosen.setdefault((Kind.BIRTH, name), str(new)))
        return rewrite_date(written, new)

    def _postcode(self, value: str) -> str:
        if len(value) == len("12345-6789") and value[5] == "-":  # Its first half also comes alone.
            return f"{self._postcode(value[:5])}-{self._choose(Kind.STREET, value[6:])}"
        new = self._choose(Kind.POSTCODE, old := compact(value))
        return re.sub(r"\w", "{}", value).format(*(new.lower() if value.islower() else new)) + new[len(old) :]

    def _choose(self, kind: Kind, value: str) -> str:
        if self.are_in_use and value in self._issued:
            return value
        if chosen := self.chosen.get(clue := (kind, value)):
            return chosen
        known = self._known
        for attempt in itertools.count():
            keyed = _keyed(self.key(), f"{kind.name} {attempt} ".encode(), "sha256").copy()
            keyed.update(value.encode("utf-8", "surrogatepass"))
            new = _made_up(kind, value, int.from_bytes(keyed.digest(), "big"), attempt, known)
            if kind is Kind.NAME:
                is_real = new in known.names.parts or new in known.names.in_the_run
                is_real = is_real or (len(value) > 2 and new.startswith(value))  # "Bob" is not "Bobaki".
            elif kind is Kind.STREET:  # A house number is seen only with its street.
                is_real = new == value
            else:
                is_real = new in known.numbers or new in known.phrases or new in known.ordinary_numbers
            if not (is_real or new in self._issued):
                break
        self.chosen[clue] = new
        self._issued.add(new)
        return new


def _made_up(kind: Kind, value: str, draw: int, attempt: int, known: Known) -> str:
    # A run may hold more values than there are others of their length.
    longer = attempt // _ATTEMPTS_PER_LENGTH
    if kind is Kind.PHONE:
        return str(2_000_000 + draw % 8_000_000)
    if kind is Kind.ID:
        is_account = len(value) >= _SHORTEST_ACCOUNT and known.numbers.get(value) is not Kind.DOCUMENT
        kept = value[-4:] if is_account else ""  # "My account that ends in 5678."
        return _digits(draw, len(value) - len(kept) + longer) + kept
    if kind is Kind.NAME:  # The initial stays, so that "M. Li" and `mli@` still match "Mia Li".
        initial = value[0] if value[0].isascii() else _CONSONANTS[(draw >> 96) % len(_CONSONANTS)]
        vowel = "" if initial in _VOWELS else _VOWELS[(draw >> 128) % len(_VOWELS)]
        return initial + vowel + _word(draw, 2 + longer) + _ENDINGS[(draw >> 160) % len(_ENDINGS)]
    if kind is Kind.POSTCODE:  # Its first two characters tell the region.
        digits, letters = iter(str(draw)[1:]), iter(_word(draw, len(value)).upper()[::2])
        return value[:2] + "".join(
            next(digits if old.isdigit() else letters) for old in value[2:] + "0" * longer
        )
    if kind is Kind.EMAIL:
        return _word(draw, 5)
    if kind is Kind.DOMAIN:
        return f"{_word(draw, 4)}.example"
    if kind is Kind.SSN:
        return f"{100 + draw % 566}{1 + (draw >> 64) % 99:02}{1 + (draw >> 128) % 9999:04}"
    if kind is Kind.CARD:
        # The first two digits tell the brand, and people know a card by its last four. A typo stays one.
        start = value[:2] + _digits(draw, len(value) - 7)
        return next(card for n in range(10) if luhn(card := f"{start}{n}{value[-4:]}") == luhn(value))
    if kind is Kind.IBAN:
        account = _with_digits(value[4:], _digits(draw, len(value))[: len(digits_of(value[4:]))])
        return f"{value[:2]}{98 - mod_97(f'{value[:2]}00{account}'):02}{account}"
    if value.isascii() and value.isdigit() and len(value) <= _LONGEST_NUMERIC_SECRET:
        return _digits(draw, len(value) + longer)
    return f"SECRET_{draw % 2**64:016x}"


def _word(draw: int, syllables: int) -> str:
    """A word that can be pronounced, so that a model takes it for a name."""
    base = len(_SYLLABLES)
    return "".join([_SYLLABLES[draw // base**place % base] for place in range(syllables)])


def _digits(draw: int, count: int) -> str:
    """The first is not 0, so that they are as many in a JSON number."""
    lowest: int = 10 ** (count - 1)
    return str(lowest + draw % (9 * lowest))


def _with_digits(value: str, digits: str) -> str:
    """`value` with `digits` in the places of its own, and any that are left over at its end."""
    outline = value.encode().translate(_TO_ZEROS)
    count = outline.count(b"0")
    return (outline.replace(b"0", b"%c") % tuple(digits[:count].encode())).decode() + digits[count:]


@lru_cache(maxsize=512)
def _shuffled(key: bytes, year: int, is_late: bool, is_double: bool) -> dict[Date, Date]:
    """Each day stands for the next in an order that only the key gives, so no two ever share a stand-in."""
    days = days_of(year, is_late=is_late, is_double=is_double)
    order = sorted(days, key=lambda day: hmac.digest(key, f"BIRTH {day}".encode(), "sha256"))
    return dict(zip(order, order[1:] + order[:1], strict=True))
