"""The values of attributes, which may be of any type, cut short or hidden."""

from __future__ import annotations

import re
from typing import Any

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.model import reasons
from evalshift_otel.model.values import snapshot
from evalshift_otel_exporters.dialects.span import SpanData

UNUSABLE = (*MALFORMED, RecursionError, Refused)
"""What reading a value of the wrong shape, or past a limit, raises."""

_SHORTEST_LIMIT = 64
_SHORTEST_PROSE = 256  # Shorter texts often end without punctuation.
_MID_SENTENCE = re.compile(r"\w,? ?\Z")
_PLACEHOLDER = r"(?:__REDACTED__|\[REDACTED\]|<elided>|\[Scrubbed due to [^\]]{0,200}\])"
_PLACEHOLDERS = re.compile(rf"(?:{_PLACEHOLDER}\n?)+")
_QUOTED_PLACEHOLDER = re.compile(rf"""["']{_PLACEHOLDER}\\*["']""")


def is_placeholder(value: object) -> bool:
    """Whether an emitter put this in place of content that it was told to hide."""
    return isinstance(value, str) and _PLACEHOLDERS.fullmatch(value) is not None


def holds_placeholder(value: Json) -> bool:
    """Whether it is one or has one as a value, at any depth, also inside JSON text."""
    if isinstance(value, str):
        return is_placeholder(value) or _QUOTED_PLACEHOLDER.search(value) is not None
    if isinstance(value, dict):
        return any(map(holds_placeholder, value.values()))
    return isinstance(value, list) and any(map(holds_placeholder, value))


def structure(value: Any) -> Json:
    """A value that is either structured or JSON text. Raises `Refused` if it was hidden or cut."""
    if not isinstance(value, str):
        return snapshot(value)
    try:
        return parse(value)
    except ValueError as error:
        if is_placeholder(value) or not value:
            raise Refused(reasons.NO_CONTENT) from None
        # The parser points at the start of a cut literal or escape, which is at most this long.
        near_end = getattr(error, "pos", 0) >= len(value) - len("\\u0000")
        stops_short = value[0] in '[{"' and (near_end or str(error).startswith("Unterminated"))
        raise Refused(reasons.TRUNCATED if stops_short else reasons.UNREADABLE) from None


def loose(value: Any) -> Json:
    """A value that may be structured, JSON text or plain text. Text such as "42" stays text."""
    if not isinstance(value, str):
        return snapshot(value)
    try:
        return snapshot(parse(value)) if value.startswith(("[", "{", '"')) else value
    except ValueError:
        return value


def looks_cut(span: SpanData, *values: object) -> bool:
    """Plain text bears no mark of a cut but its end and its length, which no other value then exceeds."""
    texts = [value for value in values if isinstance(value, str)]
    if span.length_limit is not None:
        return span.length_limit in map(len, texts)
    size = len(text := max(texts, key=len, default=""))
    if size < _SHORTEST_LIMIT:
        return False
    longest = {value for value in span.attributes.values() if isinstance(value, str) and len(value) >= size}
    if any(len(value) > size for value in longest):
        return False
    is_round = 0 in (size % 100, size % 250) or size.bit_count() == 1
    is_one_short = size % 1000 == 999 or (size >= 255 and (size + 1).bit_count() == 1)
    breaks_off = size >= _SHORTEST_PROSE and _MID_SENTENCE.search(text[-3:]) is not None
    return len(longest) > 1 or is_round or is_one_short or breaks_off
