"""Where a text holds something to mask, judged by that text alone. Every finder takes linear time."""

from __future__ import annotations

from evalshift_otel_exporters.masking.finders import addresses, credentials, labels, numbers
from evalshift_otel_exporters.masking.finders.found import Found, outline_of


def find(text: str) -> list[Found]:
    """In no order, and perhaps overlapping. Nothing that is found reaches across a NUL."""
    outline = outline_of(text)
    return [
        *addresses.find(text),
        *credentials.find(text, outline),
        *numbers.find(text, outline),
        *labels.find(text, outline),
    ]
