"""Finds trace files, and cuts each into documents: JSON on one line or many, or the Collector's frames."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from evalshift_otel._internal import limits
from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel_exporters.intake import decode
from evalshift_otel_exporters.intake.decode import Malformed

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DOCUMENT_BYTES = 256 * limits.MIB
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_SIGNAL = re.compile(rb'"resource[A-Z][a-z]+"')
_OPENS_JSON = re.compile(rb"\{(?!')|\[\s*(?:\{(?!')|$)")  # Not a log's "[INFO]", nor a printed dict.
_JSON_FRAME = re.compile(rb'\{\s*["}]')


class Document(NamedTuple):
    number: int
    """Of its first line, or of its frame."""
    data: bytes = b""
    is_frame: bool = False
    problem: str = ""
    """Why it has no data."""

    def place(self, lines_down: int = 0) -> str:
        return f"message {self.number}" if self.is_frame else str(self.number + lines_down)


def files_in(folder: str, base: str, problems: list[str]) -> Iterator[str]:
    """At any depth, leaving out what is hidden, and our own folders in `base`."""

    def unreadable(error: OSError) -> None:
        problems.append(f"{error.filename} cannot be read: {error.strerror}.")

    for above, folders, names in os.walk(folder, onerror=unreadable):
        ours = ("captures", "toolsets", "keys", "buffer") if os.path.abspath(above) == base else ()
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in ours)
        paths = (os.path.join(above, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, paths)


def documents(file: io.BufferedReader) -> Iterator[Document]:
    """Reading goes on after a broken document, but not after one that is too large."""
    stream: Any = file
    packing = ""
    head = file.peek(4)[:4]  # A pipe may not have all four yet.
    if head and _GZIP.startswith(head[:2]):
        packing, stream = "gzip", gzip.GzipFile(fileobj=file)
    elif head and _ZSTD.startswith(head):
        packing, stream = "zstd", zstd.ZstdFile(file)
    last = Document(0)
    try:
        # A frame begins with the high byte of its length, which is below any character that JSON has.
        for last in (_frames if stream.peek(1)[:1] < b"\t" else _lines)(stream):
            yield last
    except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError):
        number = last.number + last.data.rstrip().count(b"\n") * (not last.is_frame) + 1
        yield Document(number, b"", last.is_frame, f"the {packing} data is cut or damaged from here on")


def _too_large() -> str:
    return f"this is over {DOCUMENT_BYTES // limits.MIB} MiB"


def _frames(stream: io.BufferedReader) -> Iterator[Document]:
    number = 0
    while length := stream.read(4):
        number, size = number + 1, int.from_bytes(length, "big")
        if not 0 < size <= DOCUMENT_BYTES or len(data := stream.read(size)) < size:
            problem = _too_large() if size > DOCUMENT_BYTES else "this is cut or damaged"
            yield Document(number, b"", True, f"{problem}, so the rest of the file was not read")
            return
        yield _decompressed(number, data) if data.startswith(_ZSTD) else Document(number, data, True)


def _decompressed(number: int, frame: bytes) -> Document:
    try:
        data = zstd.ZstdFile(io.BytesIO(frame)).read(DOCUMENT_BYTES + 1)
    except (EOFError, zstd.ZstdError):
        return Document(number, b"", True, "the zstd data is damaged")
    if len(data) > DOCUMENT_BYTES:
        return Document(number, b"", True, _too_large())
    return Document(number, data, True)


def _lines(stream: io.BufferedReader) -> Iterator[Document]:
    block, first, number, before, indented = bytearray(), 0, 0, b"", False
    while line := stream.readline(DOCUMENT_BYTES + 1):
        number += 1
        if len(line) + len(block) > DOCUMENT_BYTES:
            advice = "so the rest of the file was not read. Write smaller requests, one to a line"
            yield Document(first if block else number, problem=f"{_too_large()}, {advice}")
            return
        line = line.removeprefix(codecs.BOM_UTF8)  # On any line, since files get joined with `cat`.
        text = line.strip()
        if block and line.startswith(b"{") and _begins_anew(text, before, block, stream):
            yield Document(first, bytes(block))
            block.clear()
        if block:
            block += line
            if indented and line.rstrip() == b"}":
                yield Document(first, bytes(block))
                block.clear()
        elif _OPENS_JSON.match(text) and not text.endswith((b"}", b"]")):
            first = number
            block += line
        elif text.endswith(b"{") and not line[:1].isspace():  # Another thread's `print` ran into a span.
            first = number
            block += b"{\n"
        elif text:
            yield Document(number, text)
        if text:
            before, indented = text, line[:1].isspace()
    if block:
        yield Document(first, bytes(block))


def _begins_anew(text: bytes, before: bytes, block: bytearray, stream: io.BufferedReader) -> bool:
    """Whether a line that opens an object is a new document, so that the one in `block` is over or cut."""
    if not before.endswith((b"[", b",", b":")):
        return True
    # A list may have a request to a line too, but then a comma or its bracket follows each.
    is_due = block.startswith(b"[") and (before == b"[" or before.endswith(b","))
    is_item = is_due and (text.endswith((b",", b"]")) or stream.peek(1)[:1] not in (b"", b"{"))
    return not is_item and bool(_SIGNAL.search(text))


def value_of(document: Document) -> Json:
    """Raises `Malformed`, with a text that quotes nothing from the file."""
    data = document.data
    if document.problem:
        raise Malformed(document.problem)
    if document.is_frame and not _JSON_FRAME.match(data):
        return decode.from_any_signal(data)
    if _SIGNAL.search(data, 0, 40):  # OTLP has no integers past 64 bits, which orjson would round.
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(data)
    try:
        return parse(data.decode().rstrip())
    except UnicodeDecodeError as error:
        raise Malformed("this is not UTF-8 text", data.count(b"\n", 0, error.start)) from None
    except json.JSONDecodeError as error:
        where = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise Malformed(f"the JSON is broken or cut ({where})", error.lineno - 1) from None
    except ValueError:
        raise Malformed("the JSON is nested too deeply, or has too long a number") from None
