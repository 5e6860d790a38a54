"""Dates as people write them, read without deciding whether the day or the month comes first."""

from __future__ import annotations

import re
from calendar import monthrange
from collections.abc import Iterator
from typing import NamedTuple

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
_MONTH_FIRST, _MONTH_BETWEEN = len("September. "), len("th of September., ")
"""The most characters that a date has before its first digit, and between two of its digits."""
_NEARBY_DIGITS = re.compile(rf"[0-9](?:[^0-9]{{0,{_MONTH_BETWEEN}}}[0-9])+")


class Date(NamedTuple):
    """5 April and 4 May are one such date, since `04/05` may be either."""

    year: int
    """Its last two digits."""
    lower: int
    higher: int

    def __str__(self) -> str:
        return f"{self.year:02}-{self.lower:02}-{self.higher:02}"


def find(text: str) -> Iterator[re.Match[str]]:
    """The dates in a long text. Digits are searched for many times faster than dates."""
    for digits in _NEARBY_DIGITS.finditer(text):
        yield from DATE.finditer(text, max(0, digits.start() - _MONTH_FIRST), digits.end())


def read(date: re.Match[str]) -> Date:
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


def rewrite(date: re.Match[str], new: Date) -> str:
    """`date`, in its own format, with the day and the month of `new`."""
    text, old, groups = date.string, read(date), _groups(date)[1:]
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
