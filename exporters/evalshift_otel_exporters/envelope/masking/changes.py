"""Masks JSON values: first reads all of them, then gives each thing that it found its new name everywhere."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

from evalshift_otel.model.values import Hidden, unused_key
from evalshift_otel_exporters.envelope.masking import finders, spelling
from evalshift_otel_exporters.envelope.masking.finders import labels
from evalshift_otel_exporters.envelope.masking.finders.credentials import is_placeholder
from evalshift_otel_exporters.envelope.masking.finders.found import Found, Kind
from evalshift_otel_exporters.envelope.masking.finders.label_names import LONGEST_NAME, Label, label_of
from evalshift_otel_exporters.envelope.masking.known import Known
from evalshift_otel_exporters.envelope.masking.stand_ins import is_stand_in

Changes = dict[str, str]
"""Each text that masking changes, and what it becomes. A whole number is here as its digits."""

_HOLD_THE_VALUE = frozenset({"value", "default", "const", "enum", "example", "examples"})
"""Under these keys a label still applies: `"password": {"type": "string", "default": ...}`."""
_SMALLEST, _LARGEST = 100, 10**40


class Contents:
    """The distinct texts in a value, and those of them that a field's name gives away."""

    def __init__(self, value: Any) -> None:
        self.texts: dict[str, None] = {}
        self.labelled: list[tuple[Label, str]] = []
        self.hidden: list[str] = []
        self._seen: set[int] = set()
        self._read(value, None)

    def _read(self, value: Any, label: Label | None) -> None:
        if isinstance(value, (dict, list, tuple)):
            if label is None and id(value) in self._seen:
                return
            self._seen.add(id(value))
            if isinstance(value, dict):
                self._read_fields(value, label)
            else:
                for item in value:
                    self._read(item, label)
        elif text := _text_of(value):
            self.texts[text] = None
            if isinstance(value, Hidden):
                self.hidden.append(text)
            elif label:
                self.labelled.append((label, text))

    def _read_fields(self, fields: dict[Any, Any], outer: Label | None) -> None:
        texts = self.texts
        if "value" in fields and isinstance(name := fields.get("name") or fields.get("key"), str):
            outer = outer or label_of(name[-LONGEST_NAME:])
        for key, item in fields.items():
            if isinstance(key, str):
                texts[key] = None
                label = outer if outer and key in _HOLD_THE_VALUE else label_of(key[-LONGEST_NAME:])
            else:
                self._read(key, label := None)
            if label is None and type(item) is str:
                texts[item] = None
            else:
                self._read(item, label)


def changes_in(value: Any, known: Known, rename: Callable[[Kind, str], str]) -> Changes:
    """What to change in `value`. What is found there joins `known`."""
    contents = Contents(value)
    # All texts are searched as one: most are so short that a search costs more to start than to do.
    texts = plain = list(contents.texts)
    whole = "\0".join(texts)
    if spelling.has_escapes(whole):
        plain = list(map(spelling.plain, texts))
        whole = "\0".join(plain)

    found = finders.find(whole)
    for start, end, kind in found:
        _learn(known, kind, whole[start:end])
    for label, text in contents.labelled:
        text = spelling.plain(text).strip()
        if part := labels.in_value(label, text, 0, len(text)):
            _learn(known, part.kind, text[part.start : part.end])
    for text in contents.hidden:
        if not is_placeholder(text):
            _learn(known, Kind.SECRET, spelling.plain(text))
    found += known.find(whole)
    if not found:
        return {}

    starts = [0, *accumulate(len(text) + 1 for text in plain)]
    edits: dict[int, list[tuple[int, int, str]]] = {}
    for start, end, kind in _without_overlaps(found):
        old = whole[start:end]
        if not is_stand_in(old) and (new := rename(kind, old)) != old:
            index = bisect_right(starts, start) - 1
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


def _text_of(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, (int, float)) and _SMALLEST <= value < _LARGEST and value % 1 == 0:
        return str(int(value))
    return None


def changed(value: Any, changes: Changes, copies: dict[int, Any]) -> Any:
    """A copy of `value` with the changes made. By way of `copies`, what was shared stays shared."""
    if isinstance(value, (dict, list, tuple)):
        if id(value) not in copies:
            if isinstance(value, dict):
                copies[id(value)] = _changed_fields(value, changes, copies)
            else:
                items = [changed(item, changes, copies) for item in value]
                copies[id(value)] = items if isinstance(value, list) else tuple(items)
        return copies[id(value)]
    new = changes.get(_text_of(value) or "")
    if new is None:
        return value
    if isinstance(value, str) or not new.isdigit():
        return new
    return float(new) if isinstance(value, float) else int(new)


def changed_name(name: str, changes: Changes) -> str:
    """A plain word that is some weak password is still the name of a field."""
    return name if name.isalpha() and len(name) < 20 else changes.get(name, name)


def _changed_fields(fields: dict[Any, Any], changes: Changes, copies: dict[int, Any]) -> dict[Any, Any]:
    result: dict[Any, Any] = {}
    for key, item in fields.items():
        if key in changes or type(key) is not str:
            new = changed_name(key, changes) if isinstance(key, str) else changed(key, changes, copies)
            if new != key:
                # Two spellings of one address, or two markers, must not become one entry.
                is_free = new not in fields and new not in result
                key = new if is_free else unused_key(str(new), fields, result)
        result[key] = changes.get(item, item) if type(item) is str else changed(item, changes, copies)
    return result
