"""The check digits of cards and IBANs."""

from __future__ import annotations

_DOUBLED = str.maketrans("0123456789", "0246813579")


def luhn(digits: str) -> int:
    """0 for a valid card number (ISO/IEC 7812)."""
    return sum(map(int, digits[-1::-2] + digits[-2::-2].translate(_DOUBLED))) % 10


def mod_97(iban: str) -> int:
    """1 for a valid IBAN (ISO 13616), given without spaces."""
    return int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97
