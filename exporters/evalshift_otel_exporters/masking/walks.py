"""Two walks over a JSON value: one gathers its texts, and the other copies it with some of them changed.

Each visits a message once, however many rounds share it.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from evalshift_otel._internal.jsonio import shared_start
from evalshift_otel.model.values import Hidden, unused_key
from evalshift_otel_exporters.masking.finders import people, tables, vocabulary
from evalshift_otel_exporters.masking.finders.label_names import Label, label_of

Changes = dict[str, str]
"""Each text that masking changes, and what it becomes. A whole number is here as its digits."""

_HOLD_THE_VALUE = frozenset(
    {"value", "default", "const", "enum", "example", "examples", "old", "current", "new", "number"}
)
"""Under these keys a label still applies: `"password": {"type": "string", "default": ...}`."""
_PARTS_OF_A_NAME = frozenset({"first", "last", "middle", "given", "family"})
_NAMING = (Label.NAME, Label.BARE_NAME, Label.PERSON)
_PLACE = re.compile(rf"(?:{vocabulary.PLACE_FIELDS})(?:_?(?:name|code))?$", re.IGNORECASE)
_PLURALS, _OF_A_SCHEMA = ("secrets", "keys", "passwords", "cookies"), frozenset({"type", "$ref"})
_SECRET = (Label.PASSWORD, Label.PASSWORDS, Label.TOKEN)
_SMALLEST, _LARGEST = 100, 10**40
_LONG = 16  # A list of more items may be a prompt that begins with the one before.
_SEQUENCES, _NUMBERS = (list, tuple), (int, float)


class Texts:
    """The distinct texts in a value: those that a field gives away, and the others."""

    def __init__(self, value: Any, most_items: int | None = None) -> None:
        self._most_items = most_items
        self.unlabelled: dict[str, None] = {}
        self.labelled: list[tuple[Label, str]] = []
        self._labels: dict[Any, Label | None] = {}
        self._seen: set[int] = set()
        self._last_long: Sequence[Any] = ()
        self._read(value, None)

    def _read(self, value: Any, label: Label | None) -> None:
        if isinstance(value, dict):
            self._read_fields(value, label)
        elif isinstance(value, _SEQUENCES):
            self._read_items(value, label)
        elif text := value if isinstance(value, str) else _digits_of(value):
            if label := Label.HIDDEN if isinstance(value, Hidden) else label:
                self.labelled.append((label, text))
            else:
                self.unlabelled[text] = None

    def _read_items(self, items: Sequence[Any], label: Label | None) -> None:
        seen = self._seen
        if len(items) == 2 and type(items[0]) is type(items[1]) is str and label_of(items[0]) in _SECRET:
            self.labelled.append((Label.TOKEN, items[1]))  # A header, if it is not just a second name.
        if len(items) > 1 and type(items[0]) is list and len(items[0]) > 2:  # Pairs are no table.
            self._read_table(items[0], items[1:])
        if len(items) > _LONG and not label:
            items, self._last_long = items[shared_start(items, self._last_long) :], items
        for item in items[: self._most_items]:
            if label or id(item) not in seen:
                seen.add(id(item))
                if type(item) is dict:
                    self._read_fields(item, label)
                else:
                    self._read(item, label)

    def _read_fields(self, fields: dict[Any, Any], outer: Label | None) -> None:
        texts, labels = self.unlabelled, self._labels
        if "value" in fields and isinstance(name := fields.get("name") or fields.get("key"), str):
            outer = outer or label_of(name)
        if type(fields.get("columns")) is list:
            self._read_table(fields["columns"], fields.get("rows") or fields.get("data"))
        for key, item in fields.items():
            if key not in labels:
                if type(key) is str:
                    texts[key] = None
                else:
                    self._read(key, None)
                labels[key] = label_of(key) if isinstance(key, str) else None
            label = labels[key]
            if outer:
                is_name = outer in _NAMING and key in _PARTS_OF_A_NAME
                label = Label.NAME if is_name else outer if key in _HOLD_THE_VALUE else label
            if key == "user" and type(item) is dict:  # A text under this key may be a turn of a chat.
                label = Label.PERSON
            elif label is Label.BARE_NAME and type(item) is str and outer is not Label.PERSON:
                may_be_a_name = " " in item or not item.islower()
                is_personal = may_be_a_name and people.are_personal(
                    f"{':'.join(map(str, fields))}:{fields.get('email')}"
                )
                label = label if is_personal else None
            if label:
                self._read(item, label)
                # `"api_keys": {"openai": ...}`, unless it is a schema.
                if type(item) is dict and key.lower().endswith(_PLURALS) and _OF_A_SCHEMA.isdisjoint(item):
                    self.labelled += ((Label.TOKEN, text) for text in item.values() if isinstance(text, str))
            elif type(item) is str:
                texts[item] = None
            elif not (isinstance(item, _NUMBERS) and item < _SMALLEST):
                self._read(item, None)

    def _read_table(self, header: list[Any], rows: Any) -> None:
        for label, cell in tables.in_rows(header, rows if isinstance(rows, _SEQUENCES) else ()):
            self._read(cell, label)


def changed(value: Any, changes: Changes, copies: dict[int, Any]) -> Any:
    """A copy of `value` with the changes made. By way of `copies`, what was shared stays shared."""
    if isinstance(value, dict):
        copy = copies[id(value)] = {}
        for key, item in value.items():
            if key in changes or type(key) is not str:
                key = _changed_key(key, changes, value, copy)
            if type(item) is str:
                if item in changes and not (item.isalpha() and _PLACE.search(str(key))):
                    item = changes[item]
            elif not (isinstance(item, _NUMBERS) and item < _SMALLEST):
                item = changed(item, changes, copies)
            copy[key] = item
        return copy
    if isinstance(value, _SEQUENCES):
        items = []
        for item in value:
            items.append(copies.get(id(item)) or changed(item, changes, copies))
        return items if isinstance(value, list) else tuple(items)
    new = changes.get(value if isinstance(value, str) else _digits_of(value))
    if new is None:
        return value
    if isinstance(value, str) or not new.isdigit():
        return new
    return float(new) if isinstance(value, float) else int(new)


def changed_name(name: str, changes: Changes) -> str:
    """A plain word that is some weak password is still the name of a field."""
    new = changes.get(name, name)
    return name if name.isalpha() and len(name) < 20 and not new.isalpha() else new


def _changed_key(key: Any, changes: Changes, *taken: dict[Any, Any]) -> Any:
    """Two spellings of one address, or two markers, must not become one entry."""
    new = changed_name(key, changes) if isinstance(key, str) else changed(key, changes, {})
    return unused_key(str(new), *taken) if new != key and any(new in keys for keys in taken) else new


def _digits_of(value: Any) -> str:
    """The digits of a whole number that is large enough to be private, or else ""."""
    is_whole = isinstance(value, _NUMBERS) and _SMALLEST <= value < _LARGEST and value % 1 == 0
    return str(int(value)) if is_whole else ""
