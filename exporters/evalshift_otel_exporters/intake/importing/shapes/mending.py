"""For shapes that are not OTLP: what they lose of a span, restored as far as it can be."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel_exporters.intake.decode import count

_SDK_ATTRIBUTES = 128
_NOT_TEXT = re.compile(
    r"(finish_reasons|stop_sequences|is_streaming|cache_hit|truncated|compacted)$|^ai\.prompt\.tools$"
    r"|^llm\.(token_count|cost)\.|^(gen_)?ai\.(usage|settings|cost)\.|^gen_ai\.request\.(?!model)"
)
_EPOCH = datetime.fromtimestamp(0, timezone.utc)


def nanoseconds(text: str) -> int:
    """From ISO 8601. Without a zone it is UTC."""
    moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    since = moment.replace(tzinfo=moment.tzinfo or timezone.utc) - _EPOCH
    return count(since // timedelta(microseconds=1) * 1000)


def with_types(attributes: Mapping[str, Json]) -> dict[str, Json]:
    """With the lists, numbers and booleans back that a backend stored as JSON text."""
    typed = dict(attributes)
    for key, value in attributes.items():
        if isinstance(value, str) and _NOT_TEXT.search(key):
            with suppress(ValueError):
                typed[key] = parse(value)
    return typed


def dropped(attributes: Mapping[str, Json]) -> int:
    """Where the count is not kept, a span that is just as full as the SDKs allow must have lost some."""
    return int(len(attributes) == _SDK_ATTRIBUTES)
