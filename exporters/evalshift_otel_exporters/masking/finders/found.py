"""The kinds of private value, and the place of one in a text."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    """Where the same characters are found as two kinds, the lower is believed."""

    EMAIL = 1
    IBAN = 2
    CARD = 3
    SSN = 4
    PHONE = 5
    SECRET = 6
    DOMAIN = 7
    """The domain of an address in the same run, on its own."""
    ID = 8
    """A government's or a bank's number for a person."""
    BIRTH = 9
    STREET = 10
    POSTCODE = 11
    NAME = 12


OF_PEOPLE = frozenset({Kind.BIRTH, Kind.STREET, Kind.POSTCODE, Kind.NAME})
"""Tool definitions are not searched for these kinds, and markers do not replace them."""


class Found(NamedTuple):
    start: int
    end: int
    kind: Kind


def places_of(part: str, text: str) -> Iterator[int]:
    """Plain text is searched for many times faster than a pattern."""
    place = -1
    while (place := text.find(part, place + 1)) >= 0:
        yield place
