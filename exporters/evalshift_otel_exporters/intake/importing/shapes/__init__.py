"""The shapes in which traces are saved. Each is one module, with `recognises` and `read`."""

from __future__ import annotations

from collections.abc import Iterator

from evalshift_otel._internal.jsonio import Json
from evalshift_otel_exporters.intake.decode import MALFORMED, Malformed, Reject
from evalshift_otel_exporters.intake.entries import Entry
from evalshift_otel_exporters.intake.importing.shapes import console, jaeger, langfuse, otlp

KNOWN = (
    "Known are OTLP (as JSON, or as the Collector's file exporter writes it), Tempo's export, Jaeger's "
    "download and v3 API, Langfuse's download of a trace, and the output of Python's console exporter. "
    "JSON must be UTF-8, and any of them may be compressed with gzip or zstd."
)
_SHAPES = {"otlp": otlp, "jaeger": jaeger, "langfuse": langfuse, "console": console}


def shape_of(document: Json) -> str | None:
    if not isinstance(document, dict):
        return None
    return next((name for name, shape in _SHAPES.items() if shape.recognises(document)), None)


def read(shape: str, document: Json, reject: Reject) -> Iterator[Entry]:
    """Raises `Malformed` if the document is. A single malformed span goes to `reject`."""
    try:
        yield from _SHAPES[shape].read(document, reject)
    except Malformed:
        raise
    except MALFORMED:
        raise Malformed(f"a field that the {shape} shape needs is missing, or of the wrong type") from None
