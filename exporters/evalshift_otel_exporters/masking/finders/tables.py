"""Cells that are known by the heading of their column, as in what an SQL or spreadsheet tool returns."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, filterfalse, takewhile
from operator import itemgetter
from typing import Any

from evalshift_otel_exporters.masking.finders import people
from evalshift_otel_exporters.masking.finders.label_names import Cell, Label, label_of

_NAME = r'["*]{0,2}\w[\w.-]{0,47}(?:[ ]\w{1,20}){0,2}["*]{0,2}'
# Read backwards, since a pattern that starts at a literal is searched for many times faster.
_HEADER_BACKWARDS = re.compile(
    rf"""\n\r?(?:
        {_NAME} ([ ]?[,;\t]) {_NAME} (?:\1{_NAME}){{0,200}}
      | [ |]{{0,80}} {_NAME} (?:[ ]{{0,80}}(\|)[ ]{{0,80}}{_NAME}){{1,200}} [ |]{{0,80}}
    ) (?=[\n\0"]|$)""",
    re.VERBOSE,
)
_FIELD_AND_VALUE = re.compile(
    r"""\n\| [ *]{0,4} (\w[\w ]{0,47}?) [ *:]{0,40} \| ([^|\n\0]{1,160}) \|
        (?=\r?(?:\n(?!\|[ :]*-)|["\0]|$))""",
    re.VERBOSE,
)
"""A row of two cells that is no header. Only people count there: a manual lists settings in such a table."""
_LINE = re.compile(r"([^\n\0]*)\n?")
_RULE = re.compile(r"[-+|:= \r]+")


def in_rows(header: Sequence[Any], rows: Iterable[Any]) -> Iterator[Cell]:
    labels = [(n, label) for n, name in enumerate(header) if type(name) is str and (label := label_of(name))]
    if labels and not people.are_personal(":".join(map(str, header)) + ":"):
        labels = [(n, label) for n, label in labels if label is not Label.BARE_NAME]
    for row in rows if labels else ():
        if isinstance(row, (list, tuple)) and len(row) == len(header):
            yield from ((label, row[n]) for n, label in labels)


def in_text(text: str) -> list[Cell]:
    """The labelled cells of CSV, and of tables drawn with bars."""
    text = text.replace('\\"', '"')
    cells: list[Cell] = []
    for name, value in _FIELD_AND_VALUE.findall(text):
        if (label := label_of(name)) in people.LABELS and label is not Label.BARE_NAME:
            cells.append((label, value))
    done = len(text)  # Tables are met from the last to the first.
    for backwards in _HEADER_BACKWARDS.finditer(text[::-1]):
        start, end = len(text) - backwards.end(), len(text) - backwards.start()
        header, delimiter = text[start:end], (backwards[1] or backwards[2])[-1]
        above = text[text.rfind("\n", 0, start - 1) + 1 : start] if text[start - 1 : start] == "\n" else ""
        if above.count(delimiter) == header.count(delimiter):  # Then it is only a row.
            continue
        with suppress(csv.Error):
            names_line = re.sub('["*]', "", header)  # Its first quote may open a JSON string.
            lines = chain([names_line], map(itemgetter(1), _LINE.finditer(text, end, done)))
            if any(map(label_of, names := next(rows := _rows(lines, delimiter), []))):
                done = start
                cells += in_rows(names, rows)
    return cells


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """The rows before the first line that is none. A quote ends a cell: the table may be in a JSON string."""
    table = takewhile(lambda line: delimiter in line, filterfalse(_RULE.fullmatch, lines))
    for row in csv.reader(table, delimiter=delimiter):
        yield [cell.strip().strip('"').partition('"')[0] for cell in row]
