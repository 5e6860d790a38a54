"""Reads one trace file, which holds JSON on one line or many, or the Collector's frames."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import orjson

from evalshift_otel._internal import limits
from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel_exporters.dialects.span import SpanData
from evalshift_otel_exporters.intake import decode
from evalshift_otel_exporters.intake.decode import MALFORMED, Malformed
from evalshift_otel_exporters.intake.entries import Entry
from evalshift_otel_exporters.intake.importing import platforms, shapes

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SHAPES: dict[str, tuple[Callable[[Json], object], Callable[[Json, decode.Reject], Iterable[Entry]]]] = {
    "OTLP": (shapes.is_otlp, shapes.read_otlp),
    "Jaeger": (lambda document: "processes" in document, shapes.read_jaeger),
    "Langfuse": (platforms.is_langfuse, platforms.read_langfuse),
    "LangSmith": (lambda document: document.keys() & {"run_type", "dotted_order"}, platforms.read_langsmith),
    "Phoenix": (platforms.is_phoenix, platforms.read_phoenix),
    "Bedrock": (platforms.is_bedrock, platforms.read_bedrock),
    "console": (shapes.is_console, shapes.read_console),
}
_PAGES = ("data", "spans", "runs", "events", "logEvents")  # The keys under which APIs list such documents.
KNOWN = (
    "Known are OTLP (as JSON, or as the Collector's file exporter writes it), Tempo's export, Jaeger's "
    "download and v3 API, Langfuse's traces, LangSmith's runs, Phoenix's spans, Bedrock's invocation logs, "
    "and the output of Python's console exporter. "
    "JSON must be UTF-8, and any of them may be compressed with gzip or zstd."
)
DOCUMENT_BYTES = 256 * limits.MIB
_NAMED_PROBLEMS = 10
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_SIGNAL = re.compile(rb'"resource[A-Z][a-z]+"')
_OPENS_JSON = re.compile(rb"\{(?!')|\[\s*(?:\{(?!')|$)")  # Not a log's "[INFO]", nor a printed dict.
_JSON_FRAME = re.compile(rb'\{\s*["}]')
_JSON = re.compile(rb'\[?\s*\{\s*(?:"|$)')
_PIECE_OF_JSON = re.compile(rb"""["}\]]|\{(?!')|\[\s*\{(?!')""")


class TraceFile:
    """Cuts a file into documents, reads each by its shape, and keeps what the user must be told."""

    def __init__(self, name: str) -> None:
        self.name, self.spans, self.has_genai = name, 0, False
        self.may_hold_traces = self._is_framed = False
        self._number = 1
        """Of the line or frame that is being read."""
        self._shapes: set[str] = set()
        # By whether they are about prose, which is a line that is no piece of a trace.
        self._named: dict[bool, list[str]] = {False: [], True: []}
        self._counts = {False: 0, True: 0}

    def entries(self, file: io.BufferedReader) -> Iterator[Entry]:
        """Reading goes on after a broken document, but not after one that is too large."""
        stream: Any = file
        head = file.peek(4)[:4]  # A pipe may not have all four yet.
        if is_gzip := head and _GZIP.startswith(head[:2]):
            stream = gzip.GzipFile(fileobj=file)
        elif head and _ZSTD.startswith(head):
            stream = zstd.ZstdFile(file)
        try:
            # A frame begins with the high byte of its length, which is below any character that JSON has.
            self._is_framed = stream.peek(1)[:1] < b"\t"
            for number, data in (_frames if self._is_framed else _lines)(stream):
                self._number = number
                for entry in self._entries_in(self._value_of(data)):
                    if type(entry) is SpanData:
                        self.spans += 1
                        self.has_genai |= bool(entry.attributes)
                    yield entry
        except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError):
            self._complain(f"the {'gzip' if is_gzip else 'zstd'} data is cut or damaged after this point")
            self.may_hold_traces |= not self._is_framed

    def _value_of(self, data: bytes | Malformed) -> Json:
        """An empty list if the document is broken. The complaint quotes nothing from the file."""
        if isinstance(data, Malformed):
            self._complain(data)
            self.may_hold_traces |= not self._is_framed
            return []
        try:
            if self._is_framed and not _JSON_FRAME.match(data):
                return decode.from_any_signal(data)
            if _SIGNAL.search(data, 0, 40):  # OTLP has no integers past 64 bits, which orjson would round.
                with suppress(orjson.JSONDecodeError):
                    return orjson.loads(data)
            return parse(data.decode().rstrip())
        except UnicodeDecodeError as error:
            problem, lines_down = "this is not UTF-8 text", data.count(b"\n", 0, error.start)
        except json.JSONDecodeError as error:
            where = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            problem, lines_down = f"the JSON is broken or cut ({where})", error.lineno - 1
        except Malformed as error:
            problem, lines_down = str(error), 0
        except ValueError:
            problem, lines_down = "the JSON is nested too deeply, or has too long a number", 0
        self._complain(problem, lines_down, is_prose=not _PIECE_OF_JSON.match(data))
        self.may_hold_traces |= not self._is_framed and bool(_JSON.match(data))
        return []

    def _entries_in(self, document: Json) -> Iterator[Entry]:
        unread = document[::-1] if isinstance(document, list) else [document]  # `jq --slurp` makes a list.
        while unread:
            fields = value if isinstance(value := unread.pop(), dict) else {"value": value}
            if shape := next((name for name, (fits, _) in _SHAPES.items() if fits(fields)), None):
                self._shapes.add(shape)
                self.may_hold_traces = True
                try:
                    yield from _SHAPES[shape][1](fields, self._complain)
                except Malformed as error:
                    self._complain(error)
                except MALFORMED:
                    self._complain(f"a field that the {shape} shape needs is missing, or of the wrong type")
            elif pages := [fields[key] for key in _PAGES if isinstance(fields.get(key), list)]:
                unread += reversed([item for page in pages for item in page])
            else:
                self._complain("this is JSON of another shape", is_prose=True)

    def _complain(self, problem: object, lines_down: int = 0, *, is_prose: bool = False) -> None:
        place = f"message {self._number}" if self._is_framed else self._number + lines_down
        self._counts[is_prose] += 1
        if self._counts[is_prose] <= _NAMED_PROBLEMS:
            self._named[is_prose].append(f"{self.name}:{place}: {problem}.")

    def problems(self) -> list[str]:
        """Among console output, prose is what else the program printed, and no problem."""
        kinds = [False] if self._shapes == {"console"} else [False, True]
        named = [problem for kind in kinds for problem in self._named[kind]][:_NAMED_PROBLEMS]
        if named and not self._shapes:
            return [f"{self.name} is no trace file of a known shape. {named[0]} {KNOWN}"]
        more = sum(self._counts[kind] for kind in kinds) - len(named)
        return [*named, f"{self.name}: and {more:,} more problems."] if more else named


def _too_large() -> str:
    return f"this is over {DOCUMENT_BYTES // limits.MIB} MiB"


def _frames(stream: io.BufferedReader) -> Iterator[tuple[int, bytes | Malformed]]:
    for number, length in enumerate(iter(lambda: stream.read(4), b""), 1):
        size = int.from_bytes(length, "big")
        if not 0 < size <= DOCUMENT_BYTES or len(data := stream.read(size)) < size:
            problem = _too_large() if size > DOCUMENT_BYTES else "this is cut or damaged"
            yield number, Malformed(f"{problem}, so the rest of the file was not read")
            return
        try:
            data = zstd.ZstdFile(io.BytesIO(data)).read(DOCUMENT_BYTES + 1) if data[:4] == _ZSTD else data
            yield number, data if len(data) <= DOCUMENT_BYTES else Malformed(_too_large())
        except (EOFError, zstd.ZstdError):
            yield number, Malformed("the zstd data is damaged")


def _lines(stream: io.BufferedReader) -> Iterator[tuple[int, bytes | Malformed]]:
    """Each document, after the number of its first line."""
    block, first, before, indented = bytearray(), 0, b"", False
    for number, line in enumerate(iter(lambda: stream.readline(DOCUMENT_BYTES + 1), b""), 1):
        if len(line) + len(block) > DOCUMENT_BYTES:
            advice = "so the rest of the file was not read. Write smaller requests, one to a line"
            yield first if block else number, Malformed(f"{_too_large()}, {advice}")
            return
        line = line.removeprefix(codecs.BOM_UTF8)  # On any line, since files get joined with `cat`.
        text = line.strip()
        if block and line.startswith(b"{") and _begins_anew(text, before, block, stream):
            yield first, bytes(block)
            block.clear()
        if block:
            block += line
            if indented and line.rstrip() == b"}":
                yield first, bytes(block)
                block.clear()
        elif not text.endswith((b"}", b"]")) and _OPENS_JSON.match(text):
            first, block = number, bytearray(line)
        elif text.endswith(b"{") and not line[:1].isspace():  # Another thread's `print` ran into a span.
            first, block = number, bytearray(b"{\n")
        elif text:
            yield number, text
        if text:
            before, indented = text, line[:1].isspace()
    if block:
        yield first, bytes(block)


def _begins_anew(text: bytes, before: bytes, block: bytearray, stream: io.BufferedReader) -> bool:
    """Whether a line that opens an object is a new document, so that the one in `block` is over or cut."""
    if not before.endswith((b"[", b",", b":")):
        return True
    # A list may have a request to a line too, but then a comma or its bracket follows each.
    is_due = block.startswith(b"[") and (before == b"[" or before.endswith(b","))
    is_item = is_due and (text.endswith((b",", b"]")) or stream.peek(1)[:1] not in (b"", b"{"))
    return not is_item and bool(_SIGNAL.search(text))
