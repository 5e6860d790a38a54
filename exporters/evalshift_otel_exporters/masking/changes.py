"""Reads all the texts of a value together, and gives each thing that it finds one new name in all of them."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, count
from operator import add
from typing import Any

from evalshift_otel._internal.jsonio import parse
from evalshift_otel_exporters.masking import finders, spelling
from evalshift_otel_exporters.masking.everyday import EVERYDAY, is_used_as_a_word
from evalshift_otel_exporters.masking.finders import labels, tables
from evalshift_otel_exporters.masking.finders.credentials import is_placeholder
from evalshift_otel_exporters.masking.finders.found import Found, Kind
from evalshift_otel_exporters.masking.finders.label_names import Label
from evalshift_otel_exporters.masking.known import Known
from evalshift_otel_exporters.masking.stand_ins import is_stand_in
from evalshift_otel_exporters.masking.walks import Changes, Texts

_HAS_ROWS = re.compile(r"\[\s{0,40}\[")
_LONGEST_EXTENSION = 8


def changes_in(
    value: Any, known: Known, rename: Callable[[Kind, str], str], tools: Sequence[str] = ()
) -> Changes:
    """What to change in `value`. What is found there joins `known`. `tools` are the run's, as text."""
    contents = Texts(value)
    # All texts are searched as one: most are so short that a search costs more to start than to do.
    texts = plain = [*contents.unlabelled, *contents.only_labelled()]
    whole = "\0".join(texts)
    if spelling.has_escapes(whole):
        plain = list(map(spelling.plain, texts))
        whole = "\0".join(plain)

    given_away = list(_given_away([*contents.labelled, *_cells(texts, whole)]))
    found = _ended_as_in_fields(finders.find(whole), whole, given_away)
    values = [(whole[start:end], kind) for start, end, kind in found] + given_away
    for word in {old for old, _ in values if old in EVERYDAY and old not in known.secrets}:
        unlabelled = "\0".join([*plain[: len(contents.unlabelled)], *tools])
        if is_used_as_a_word(word, unlabelled, {one.start for one in found}):
            known.words.add(word)
    for old, kind in values:
        if old not in known.words and not is_stand_in(old):
            known.add(kind, old)
    found += known.find(whole)
    if not found:
        return {}

    ends = list(map(add, accumulate(map(len, plain)), count()))
    edits: dict[int, list[tuple[int, int, str]]] = {}
    for start, end, kind in _without_overlaps(found):
        old, index = whole[start:end], bisect_left(ends, start)
        is_real = end <= ends[index] and old not in known.words and not is_stand_in(old)
        if is_real and (new := rename(kind, old)) != old:
            offset = ends[index] - len(plain[index])
            edits.setdefault(index, []).append((start - offset, end - offset, new))
    return {texts[index]: spelling.rewrite(texts[index], edits[index]) for index in edits}


def _cells(texts: list[str], whole: str) -> list[tuple[Label, str]]:
    """The labelled ones of the tables that are written as text, be it JSON."""
    cells = tables.in_text(whole)
    for text in filter(_HAS_ROWS.search, texts) if "[" in whole else ():
        with suppress(ValueError, RecursionError):
            cells += Texts(parse(text)).labelled
    return cells


def _given_away(labelled: list[tuple[Label, str]]) -> Iterator[tuple[str, Kind]]:
    """The values that are known by the field or the column that holds them."""
    for label, text in labelled:
        text = spelling.plain(text).strip(labels.EDGES)
        if label is Label.HIDDEN:
            if not is_placeholder(text):
                yield text, Kind.SECRET
        elif part := labels.in_value(label, text, 0, len(text)):
            yield text[part.start : part.end], part.kind


def _ended_as_in_fields(found: list[Found], whole: str, given_away: list[tuple[str, Kind]]) -> list[Found]:
    """In a sentence, a phone number may or may not go on in the next digits. A field shows its end."""
    phones = [one for one in found if one.kind is Kind.PHONE]
    if not phones:
        return found
    fields = Known((kind, value) for value, kind in given_away if kind is Kind.PHONE)
    for start, end, kind in phones:
        if whole[start - 1 : start] in "\0" and whole[end : end + 1] in "\0":
            fields.add(kind, whole[start:end])
    ended = [one for one in found if one.kind is not Kind.PHONE]
    for one in phones:
        inner = next(fields.find(whole[one.start : one.end + _LONGEST_EXTENSION]), None)
        is_same = inner and one.start + inner.start < one.end
        ended.append(one._replace(end=one.start + inner.end) if inner and is_same else one)
    return ended


def _without_overlaps(found: list[Found]) -> Iterable[Found]:
    done = 0
    for one in sorted(found, key=lambda one: (one.start, -one.end, one.kind)):
        if one.start >= done:
            done = one.end
            yield one
