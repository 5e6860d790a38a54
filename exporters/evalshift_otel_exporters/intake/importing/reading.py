"""The first step of an import: documents become rows for the disk, and what is wrong with them is noted."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from evalshift_otel_exporters.intake.decode import Malformed
from evalshift_otel_exporters.intake.importing import files, shapes
from evalshift_otel_exporters.intake.rows import Row, row_of

_NAMED_PROBLEMS = 10  # For each file.
_JSON = re.compile(rb'\[?\s*\{\s*(?:"|$)')
_PIECE_OF_JSON = re.compile(rb"""["}\]]|\{(?!')|\[\s*\{(?!')""")


@dataclass
class _Faults:
    count: int = 0
    named: list[str] = field(default_factory=list)

    def __add__(self, more: _Faults) -> _Faults:
        return _Faults(self.count + more.count, (self.named + more.named)[:_NAMED_PROBLEMS])


@dataclass
class FileReport:
    """What has been found in a file, or in some of its documents."""

    name: str
    shapes: set[str] = field(default_factory=set)
    spans: int = 0
    has_genai: bool = False
    faults: _Faults = field(default_factory=_Faults)
    prose: _Faults = field(default_factory=_Faults)
    """Lines that are no piece of a trace. Among console output they are what else the program printed."""
    is_damaged: bool = False
    """Some of it may once have been traces."""

    def complain(self, place: str, problem: object, *, is_prose: bool = False) -> None:
        fault = _Faults(1, [f"{self.name}:{place}: {problem}."])
        if is_prose:
            self.prose += fault
        else:
            self.faults += fault

    def add(self, more: FileReport) -> None:
        self.shapes |= more.shapes
        self.spans += more.spans
        self.has_genai |= more.has_genai
        self.faults += more.faults
        self.prose += more.prose
        self.is_damaged |= more.is_damaged

    def problems(self) -> list[str]:
        faults = self.faults if self.shapes == {"console"} else self.faults + self.prose
        if faults.count and not self.shapes:
            return [f"{self.name} is no trace file of a known shape. {faults.named[0]} {shapes.KNOWN}"]
        more = faults.count - len(faults.named)
        return [*faults.named, f"{self.name}: and {more:,} more problems."] if more else faults.named


def read_all(documents: list[tuple[str, files.Document]]) -> list[tuple[list[Row], FileReport]]:
    """Each document comes after the name of its file."""
    return [
        read(name, (pair[1] for pair in pairs)) for name, pairs in groupby(documents, lambda pair: pair[0])
    ]


def read(name: str, documents: Iterable[files.Document]) -> tuple[list[Row], FileReport]:
    rows: list[Row] = []
    found = FileReport(name)
    for document in documents:
        complain = partial(found.complain, document.place())
        try:
            value = files.value_of(document)
        except Malformed as error:
            place = document.place(error.lines_down if isinstance(error, files.Broken) else 0)
            found.complain(
                place, error, is_prose=not (document.problem or _PIECE_OF_JSON.match(document.data))
            )
            found.is_damaged |= not document.is_frame and bool(document.problem or _JSON.match(document.data))
            continue
        for part in value if isinstance(value, list) else [value]:  # `jq --slurp` makes a list of them.
            if (shape := shapes.shape_of(part)) is None:
                complain("this is JSON of another shape", is_prose=True)
                continue
            found.shapes.add(shape)
            try:
                rows += map(row_of, shapes.read(shape, part, complain))
            except Malformed as error:
                complain(error)
    found.spans = sum(not digest for _, _, _, digest, *_ in rows)
    found.has_genai = any(is_genai for *_, is_genai, _, _ in rows)
    return rows, found
