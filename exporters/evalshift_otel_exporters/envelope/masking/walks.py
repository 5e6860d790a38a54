"""Two walks over a JSON value: one gathers its texts, and the other copies it with some of them changed.

Each visits a message once, however many rounds share it.
"""

from __future__ import annotations

from typing import Any

from evalshift_otel.model.values import Hidden, unused_key
from evalshift_otel_exporters.envelope.masking.finders.label_names import Label, label_of

Changes = dict[str, str]
"""Each text that masking changes, and what it becomes. A whole number is here as its digits."""

_HOLD_THE_VALUE = frozenset({"value", "default", "const", "enum", "example", "examples"})
"""Under these keys a label still applies: `"password": {"type": "string", "default": ...}`."""
_SMALLEST, _LARGEST = 100, 10**40
_SEQUENCES, _NUMBERS = (list, tuple), (int, float)


class Texts:
    """The distinct texts in a value, and those of them that a field gives away."""

    def __init__(self, value: Any) -> None:
        self.all: dict[str, None] = {}
        self.labelled: list[tuple[Label, str]] = []
        self.hidden: list[str] = []
        self._labels: dict[Any, Label | None] = {}
        self._seen: set[int] = set()
        self._read(value, None)

    def _read(self, value: Any, label: Label | None) -> None:
        if isinstance(value, dict):
            self._read_fields(value, label)
        elif isinstance(value, _SEQUENCES):
            seen = self._seen
            for item in value:
                if label or id(item) not in seen:
                    seen.add(id(item))
                    self._read(item, label)
        elif text := _text_of(value):
            self.all[text] = None
            if isinstance(value, Hidden):
                self.hidden.append(text)
            elif label:
                self.labelled.append((label, text))

    def _read_fields(self, fields: dict[Any, Any], outer: Label | None) -> None:
        texts, labels = self.all, self._labels
        if "value" in fields and isinstance(name := fields.get("name") or fields.get("key"), str):
            outer = outer or label_of(name)
        for key, item in fields.items():
            if key not in labels:
                self._read(key, None)
                labels[key] = label_of(key) if isinstance(key, str) else None
            label = outer if outer and key in _HOLD_THE_VALUE else labels[key]
            if label is None and type(item) is str:
                texts[item] = None
            elif not (isinstance(item, _NUMBERS) and item < _SMALLEST):
                self._read(item, label)


def changed(value: Any, changes: Changes, copies: dict[int, Any]) -> Any:
    """A copy of `value` with the changes made. By way of `copies`, what was shared stays shared."""
    if isinstance(value, dict):
        copy = copies[id(value)] = _changed_fields(value, changes, copies)
        return copy
    if isinstance(value, _SEQUENCES):
        items = [copies.get(id(item)) or changed(item, changes, copies) for item in value]
        return items if isinstance(value, list) else tuple(items)
    new = changes.get(_text_of(value))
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
        if type(item) is str:
            item = changes.get(item, item)
        elif not (isinstance(item, _NUMBERS) and item < _SMALLEST):
            item = changed(item, changes, copies)
        result[key] = item
    return result


def _text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, _NUMBERS) and _SMALLEST <= value < _LARGEST and value % 1 == 0:
        return str(int(value))
    return ""
