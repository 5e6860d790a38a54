"""Finds the JSON documents in a file: one to a line, or each spread over many lines."""

from __future__ import annotations

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from io import BufferedReader
from typing import NamedTuple

from evalshift_otel._internal import limits
from evalshift_otel._internal.jsonio import Json, parse

DOCUMENT_BYTES = 256 * limits.MIB
_GZIP = b"\x1f"  # One byte of its mark: a pipe may not have more yet, and no JSON begins so.
_SIGNAL = re.compile(rb'"resource[A-Z][a-z]+"')


class Document(NamedTuple):
    line: int
    value: Json = None
    problem: str = ""
    """Why there is no value. It quotes nothing from the file."""


def documents(file: BufferedReader) -> Iterator[Document]:
    """Reading goes on after a broken document, but not after one that is too large."""
    stream = gzip.GzipFile(fileobj=file) if file.peek(1).startswith(_GZIP) else file
    block, first, number, indented = bytearray(), 0, 0, False
    item_is_due = False
    try:
        while line := stream.readline(DOCUMENT_BYTES + 1):
            number += 1
            if len(line) + len(block) > DOCUMENT_BYTES:
                yield Document(
                    first if block else number,
                    problem=f"this request is over {DOCUMENT_BYTES // limits.MIB} MiB, so the rest of the "
                    "file was not read. Write smaller requests, one to a line",
                )
                return
            line = line.removeprefix(codecs.BOM_UTF8)  # On any line, since files get joined with `cat`.
            text = line.strip()
            # A list may have a request to a line too, but then a comma or its bracket follows each.
            is_item = item_is_due and (text.endswith((b",", b"]")) or stream.peek(1)[:1] not in (b"", b"{"))
            if block and not is_item and line.startswith(b"{") and _SIGNAL.search(text):
                yield _parsed(first, block)  # It was no document's beginning, but a line that was cut.
                block.clear()
            if block:
                block += line
                if indented and line.rstrip() == b"}":
                    yield _parsed(first, block)
                    block.clear()
            elif text.startswith((b"{", b"[")) and not text.endswith((b"}", b"]")):
                first = number
                block += line
            elif text:
                yield _parsed(number, text)
            if text:
                indented = line[:1].isspace()
                item_is_due = block.startswith(b"[") and (text == b"[" or text.endswith(b","))
    except (EOFError, gzip.BadGzipFile, zlib.error):
        yield Document(number + 1, problem="the gzip data is cut or damaged from here on")
        return
    if block:
        yield _parsed(first, block)


def _parsed(line: int, data: bytes | bytearray) -> Document:
    try:
        return Document(line, parse(data.decode().rstrip()))
    except UnicodeDecodeError as error:
        return Document(line + data.count(b"\n", 0, error.start), problem="this is not UTF-8 text")
    except json.JSONDecodeError as error:
        where = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        return Document(line + error.lineno - 1, problem=f"the JSON is broken or cut ({where})")
    except ValueError:
        return Document(line, problem="the JSON is nested too deeply, or has too long a number")
