"""Cards, IBANs, social security numbers and phone numbers."""

from __future__ import annotations

import re
from collections.abc import Iterator

from evalshift_otel_exporters.masking.finders.kinds import Found, Kind

# In the outline, the first digit of what is worth a closer look. Most dates, amounts and ids are not.
_CANDIDATE = re.compile(
    rb"""0(?<!00)(?:
        (?: (?<=[a-z][a-z]0) (?<![a-z0]...) | (?<=[a-z][a-z][ ]0) (?<![a-z0]....) )
        (?=0[ -]?[a-z0]{4}[ -]?[a-z0]{4}) (?P<iban>)
      | (?<![a-z0_]0) (?<!0\.0) (?:
            (?=0{13}) | (?<=[ +]0) (?<!0[ ]0) (?=0{8})                         # In one piece.
          | (?=00[-.]000?[-.]0000 | 000[ .-]0000(?:00)?[ .-]0000)              # In usual groups.
          | (?<!0[ :-]0) (?!000-00-00 | 0*\.0+(?![.0])) (?=0{0,7}[ ().-]{1,2}0(?:[ ().-]{0,2}0){3})
        )
    )""",
    re.VERBOSE | re.DOTALL,
)
_END = r"(?:(?![0-9A-Za-z_]|[.-]\d)|(?=(?:x|ext\.?)\d{1,6}\b))"  # An extension may follow.
_CARD = re.compile(rf"(?:\d{{14,19}}|\d{{4}}([ .-])(?:\d{{4}}\1\d{{4}}\1\d{{4}}|\d{{6}}\1\d{{4,5}})){_END}")
_ISSUED_CARD = re.compile(
    r"(?:4\d|5[0-8]|2[2-7]|35|6\d|8[12])\d{14}|3[47]\d{13}|3[0689]\d{12}|62\d{15,17}|4\d{18}"
)
_SSN = re.compile(rf"(?<![0-9A-Za-z]-)(?!000|666)\d{{3}}-(?!00)\d\d-(?!0000)\d{{4}}{_END}")
_NATIONAL_PHONE = re.compile(
    rf"""(?:
        (?<![0-9A-Za-z]-) (?:1[-. ])? [2-9]\d\d (?: [-.]\d{{3}}[-.] | [ ]\d{{3}}- ) \d{{4}}  # North America.
      | (?<=\() [2-9]\d\d \)[ -]? \d{{3}} [-. ]? \d{{4}}
      | (?<!\d[ ]) (?:1[ ])? [2-9]\d\d [ ] [2-9]\d\d [ ] \d{{4}} (?![ ]\d)
      | (?<!\d[ :/-]) (?=(?:\d\)?[ ]?){{10,12}}(?![ ]?\d))
        0[1-9]\d{{0,3}} \)? (?:[ ]\d{{2,8}}){{1,4}}  # With a trunk 0.
    ){_END}""",
    re.VERBOSE | re.ASCII,
)
_NEXT = r"(?:(?:[ .-]?\(0\))?[ ().-]{0,2}\d(?<!\(0(?=\))))"  # The "(0)" after a country code is no digit.
_MORE = (
    rf"(?:(?!\.[ ]|[ ]\(|(?<=\d{{6}})[ ]){_NEXT})"  # After any of these, digits are a number of their own.
)
# Where a country code fixes the length, that tells the number's end from a number that follows it.
_INTERNATIONAL_PHONE = re.compile(
    rf"""(?<![0-9A-Za-z)+]\+) (?!\d{{4}}-\d\d-\d\d|\d+\.\d+(?![\d.])) (?:
        1 {_NEXT}{{10}}
      | (?:45|47|65) {_NEXT}{{8}}
      | (?:7{_NEXT}|27|31|33|34|41|48|61) {_NEXT}{{8}} {_MORE}
      | (?:44|52|90|91) {_NEXT}{{8}} {_MORE}{{2}}
      | (?:55|86) {_NEXT}{{8}} {_MORE}{{3}}
      | [2-9] {_NEXT}{{9}} {_MORE}{{0,5}}
    ) (?!\d)""",
    re.VERBOSE | re.ASCII,
)
_GROUP = re.compile(r"\d+")
_UP_TO_A_TIME = re.compile(
    r"""(?: \+?(?<=\+)\d | (?<!\+)(?!\+) ) (?:[ ().-]{0,2}\d){9,14}?  # Nine digits at least; ten with a plus.
    (?=[ ](?: \d\d?[:/]\d | [01]?\d-[012]?\d(?![\d-]) | \d{4}[-/]\d\d[-/] ))  # 10:30, 24/7, 9-5, 2027-01-05.
    """,
    re.VERBOSE,
)

_SPOKEN_OF = re.compile(
    r"\b(?:(?P<SSN>ssn|social security)|(?P<CARD>card)|(?P<PHONE>(?:tele)?phone|mobile|cell|tel|fax|whatsapp"
    r"|(?:call|text|reach) (?:me|us|him|her|them)|my number))"
    r"(?:\W{1,3}(?:number|no|is|at|on|back|to))*\W{1,3}$",
    re.IGNORECASE,
)
_ANY_NUMBER = re.compile(rf"\+?\(?\d(?:[ ().-]{{0,2}}\d){{6,18}}{_END}", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d\b|\d\d[.-]\d\d[.-]\d{4}\b")
_DIGITS = {Kind.SSN: range(9, 10), Kind.CARD: range(13, 20), Kind.PHONE: range(7, 16)}
_ROWS_OF_INTEGERS = re.compile(r"(?:\d{1,8}\s{1,8}){5,}(?:\d{1,8}(?![\w.-]))?", re.ASCII)
_SAMPLE = 240  # Characters.

_IBAN_LENGTHS = {
    country: length
    for length, countries in {
        15: "NO",
        16: "BE",
        18: "DK FI FK FO GL NL SD",
        19: "MK SI",
        20: "AT BA EE KZ LT LU MN XK",
        21: "CH HR LI LV",
        22: "BG BH CR DE GB GE IE ME RS VA",
        23: "AE GI IL IQ OM SO TL",
        24: "AD CZ ES MD PK RO SA SE SK TN VG",
        25: "LY PT ST",
        26: "IS TR",
        27: "BI DJ FR GR IT MC MR SM",
        28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
        29: "BR EG PS QA UA",
        30: "JO KW MU YE",
        31: "MT SC",
        32: "LC",
        33: "RU",
    }.items()
    for country in countries.split()
}
_NOT_DIGITS = bytes(byte for byte in range(128) if not chr(byte).isdigit())
_DOUBLED = str.maketrans("0123456789", "0246813579")


def luhn(digits: str) -> int:
    """0 for a valid card number (ISO/IEC 7812)."""
    return sum(map(int, digits[-1::-2] + digits[-2::-2].translate(_DOUBLED))) % 10


def mod_97(iban: str) -> int:
    """1 for a valid IBAN (ISO 13616), given without spaces."""
    return int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97


def digits_of(text: str) -> str:
    return text.encode("ascii", "ignore").translate(None, _NOT_DIGITS).decode()


def compact(iban: str) -> str:
    return re.sub("[ -]", "", iban).upper()


def find(text: str, outline: bytearray) -> Iterator[Found]:
    done = judged = 0
    while candidate := _CANDIDATE.search(outline, done):
        start, done = candidate.span()
        is_bare = start >= judged and not candidate.lastgroup and text[start - 1 : start] != "+"
        if is_bare and (rows := _ROWS_OF_INTEGERS.match(text, start)):
            judged = rows.end()
            if not (_spoken_of(text, start) or _are_private(text, start, min(judged, start + _SAMPLE))):
                done = judged
                continue
        if found := (_iban if candidate.lastgroup else _number)(text, start):
            done = found.end
            yield found


def _are_private(text: str, start: int, end: int) -> bool:
    """Whether these rows are mostly cards or phone numbers. In other rows a few look so by chance."""
    covered = done = 0
    for group in _GROUP.finditer(text, start, end):
        if group.start() >= done and (found := _by_form(text, group.start())):
            covered, done = covered + found.end - found.start, found.end
    return covered > 0.6 * (end - start)


def _spoken_of(text: str, start: int) -> re.Match[str] | None:
    return _SPOKEN_OF.search(text, max(0, start - 32), start) if text[start - 1] == " " else None


def labelled(kind: Kind, text: str, start: int) -> Found | None:
    """The number at `start`, which is said to be of this kind, and so needs only the right length."""
    number = _ANY_NUMBER.match(text, start, _limit(text, start))
    if number is None or _DATE.match(text, start):
        return None
    first = number.end() - len(number[0].lstrip("+("))
    if by_form := _by_form(text, first):
        return by_form
    return Found(start, number.end(), kind) if len(digits_of(number[0])) in _DIGITS[kind] else None


def _number(text: str, start: int) -> Found | None:
    if found := _by_form(text, start):
        return found
    label = _spoken_of(text, start)
    return labelled(Kind[str(label.lastgroup)], text, start) if label else None


def _by_form(text: str, start: int) -> Found | None:
    before = text[start - 1 : start]
    if before == "+" and (phone := _INTERNATIONAL_PHONE.match(text, start, _limit(text, start))):
        return Found(start - 1, phone.end(), Kind.PHONE)
    if card := _CARD.match(text, start):
        digits = digits_of(card[0])
        if _ISSUED_CARD.fullmatch(digits) and luhn(digits) == 0:
            return Found(start, card.end(), Kind.CARD)
    if ssn := _SSN.match(text, start):
        return Found(start, ssn.end(), Kind.SSN)
    if phone := _NATIONAL_PHONE.match(text, start, _limit(text, start)):
        return Found(start - (before == "(" and ")" in phone[0]), phone.end(), Kind.PHONE)
    return None


def _limit(text: str, start: int) -> int:
    """The number at `start` ends before any time or date that follows it."""
    number = _UP_TO_A_TIME.match(text, start)
    return number.end() if number else len(text)


def _iban(text: str, digit: int) -> Found | None:
    """What looks like a country may also be a short word before some other number."""
    is_apart = text[digit - 1] == " "
    start = digit - 2 - is_apart
    length = _IBAN_LENGTHS.get(text[start : start + 2].upper())
    iban = length and re.compile(rf"(?:[ -]?[0-9A-Za-z]){{{length}}}(?![0-9A-Za-z])").match(text, start)
    if iban and mod_97(compact(iban[0])) == 1:
        return Found(start, iban.end(), Kind.IBAN)
    return _number(text, digit) if is_apart else None
