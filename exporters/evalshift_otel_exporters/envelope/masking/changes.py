"""Reads all the texts of a value together, and gives each thing that it finds one new name in all of them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

from evalshift_otel_exporters.envelope.masking import finders, spelling
from evalshift_otel_exporters.envelope.masking.finders import labels
from evalshift_otel_exporters.envelope.masking.finders.credentials import is_placeholder
from evalshift_otel_exporters.envelope.masking.finders.found import Found, Kind
from evalshift_otel_exporters.envelope.masking.known import Known
from evalshift_otel_exporters.envelope.masking.stand_ins import is_stand_in
from evalshift_otel_exporters.envelope.masking.walks import Changes, Texts


def changes_in(value: Any, known: Known, rename: Callable[[Kind, str], str]) -> Changes:
    """What to change in `value`. What is found there joins `known`."""
    contents = Texts(value)
    # All texts are searched as one: most are so short that a search costs more to start than to do.
    texts = plain = list(contents.all)
    whole = "\0".join(texts)
    if spelling.has_escapes(whole):
        plain = list(map(spelling.plain, texts))
        whole = "\0".join(plain)

    found = finders.find(whole)
    for start, end, kind in found:
        _learn(known, kind, whole[start:end])
    for label, text in contents.labelled:
        text = spelling.plain(text).strip(labels.EDGES)
        if part := labels.in_value(label, text, 0, len(text)):
            _learn(known, part.kind, text[part.start : part.end])
    for text in contents.hidden:
        if not is_placeholder(text := spelling.plain(text).strip(labels.EDGES)):
            _learn(known, Kind.SECRET, text)
    found += known.find(whole)
    if not found:
        return {}

    starts = [0, *accumulate(len(text) + 1 for text in plain)]
    edits: dict[int, list[tuple[int, int, str]]] = {}
    for start, end, kind in _without_overlaps(found):
        old, index = whole[start:end], bisect_right(starts, start) - 1
        if end < starts[index + 1] and not is_stand_in(old) and (new := rename(kind, old)) != old:
            edits.setdefault(index, []).append((start - starts[index], end - starts[index], new))
    return {texts[index]: spelling.rewrite(texts[index], edits[index]) for index in edits}


def _learn(known: Known, kind: Kind, value: str) -> None:
    if not is_stand_in(value):
        known.add(kind, value)


def _without_overlaps(found: list[Found]) -> Iterable[Found]:
    done = 0
    for one in sorted(found, key=lambda one: (one.start, -one.end, one.kind)):
        if one.start >= done:
            done = one.end
            yield one
