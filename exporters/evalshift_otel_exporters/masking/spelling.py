"""One value has many spellings: in JSON text, in a URL, in a pattern, with typographic dashes.

The finders read a text's plain spelling, and their findings are carried back to the text as it was written.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

from evalshift_otel._internal.jsonio import parse

_TYPOGRAPHIC = {**dict.fromkeys("\u00a0\u2009\u202f", " "), **dict.fromkeys("\u2010\u2011\u2012\u2013", "-")}
_HEX = "[0-9a-fA-F]"
# Backslashes come in runs, since JSON text may hold JSON text. Those before a quote stay: they nest strings.
_ESCAPE = re.compile(
    rf"""\\(?<!\\\\)\\{{0,15}}(?:
            u001[bB]\[[\d;]{{0,12}}m | u[dD][89abAB]{_HEX}{{2}}\\+u[dD]{_HEX}{{3}} | u(?!005[cC]){_HEX}{{4}}
          | [nrtbf/._+@-] | (?<=\\\\)(?![\\"']) )
      | %(?: [01]{_HEX} | 2{_HEX} | 3[a-fA-F] | 40 | [57][bBdDeE] | 60 | 7[cC]
           | [c-fC-F]{_HEX}(?:%[89abAB]{_HEX}){{1,3}} )
      | \x1b\[[\d;]{{0,12}}m
      | {"|".join(_TYPOGRAPHIC)}""",
    re.VERBOSE,
)
# Chinese, Japanese and Korean come as long runs of escapes, which are much quicker to decode together.
_IDEOGRAPHS = re.compile(r"(\\(?<!\\\\)\\{0,3}u)[3-9a-c][0-9a-f]{3}(?:\1[3-9a-c][0-9a-f]{3})*")


@lru_cache(maxsize=4096)
def _character(escape: str) -> str:
    """The one character that an escape stands for. A colour code reads as a space."""
    code = escape.lstrip("\\")
    if code.endswith("m"):
        return " "
    if code.startswith("%"):
        code = unquote(code)[0]
    elif code[:1].isalpha():
        code = parse('"\\' + re.sub(r"\\+", r"\\", code) + '"')[0]
    return _TYPOGRAPHIC.get(code, code) or "\\"


def plain(text: str) -> str:
    if text.isascii() and "\\" not in text and "%" not in text and "\x1b" not in text:
        return text
    text = _IDEOGRAPHS.sub(lambda run: bytes.fromhex(run[0].replace(run[1], "")).decode("utf-16-be"), text)
    return _ESCAPE.sub(lambda escape: _character(escape[0]), text)


def rewrite(text: str, is_plain: bool, changes: Iterable[tuple[int, int, str]]) -> str:
    """`text` with changes, which are in order and given by their start and end in its plain spelling.

    An escape is replaced whole or not at all, and what replaces it is escaped alike.
    """
    places: list[int] = []
    escapes: list[str] = []
    extra = [0]  # How much longer the text is than its plain spelling, after each escape.
    for escape in () if is_plain else _ESCAPE.finditer(text):
        places.append(escape.start() - extra[-1])
        escapes.append(escape[0])
        extra.append(extra[-1] + len(escape[0]) - 1)
    pieces: list[str] = []
    done = 0
    for start, end, new in changes:
        first, last = (bisect_left(places, start), bisect_left(places, end)) if places else (0, 0)
        if first < last:
            new = new.translate({ord(_character(escape)): escape for escape in escapes[first:last]})
        pieces += text[done : start + extra[first]], new
        done = end + extra[last]
    return "".join([*pieces, text[done:]])
