"""Two walks over a JSON value: one gathers its texts, and the other copies it with some of them changed.

Each visits a message once, however many rounds share it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import chain, compress, filterfalse, repeat
from operator import is_not
from typing import Any

from evalshift_otel._internal.jsonio import shared_start
from evalshift_otel.model.values import Hidden, unused_key
from evalshift_otel_exporters.masking.finders import people, tables, vocabulary
from evalshift_otel_exporters.masking.finders.label_names import Cell, Label, label_of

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
_is_text = str.__instancecheck__


def texts_and_cells(value: Any, most_items: int | None = None) -> tuple[list[str], list[Cell]]:
    """Each use of a text in `value`, and those uses that a field or a column gives away."""
    parts, lists = [value], set()
    records: dict[int, dict[Any, Any]] = {}
    cells: list[Cell] = []
    last_long: Sequence[Any] = ()
    # The list grows as nested parts are met. Most of them are plain texts, which need no step of their own.
    for part in compress(parts, map(is_not, map(type, parts), repeat(str))):
        if isinstance(part, dict):
            if id(part) not in records:
                records[id(part)] = part
                parts += *part, *part.values()
        elif isinstance(part, _SEQUENCES):
            if id(part) not in lists:
                lists.add(id(part))
                if len(part) > 1 and type(part[0]) is not dict:
                    cells += _in_items(part)
                if len(part) > _LONG:
                    part, last_long = part[shared_start(part, last_long) :], part
                parts += part[:most_items]
        elif text := part if isinstance(part, str) else _digits_of(part):
            if text is not part:
                parts.append(text)
            if isinstance(part, Hidden):
                cells.append((Label.HIDDEN, text))
    keys = set(filter(_is_text, chain(*records.values())))
    labels = dict(zip(keys, map(label_of, keys), strict=True))
    telling = {"value", "columns", "user", *filter(labels.get, keys)}
    for fields in filterfalse(telling.isdisjoint, records.values()):
        cells += _in_fields(fields, labels)
    return list(filter(_is_text, parts)), cells


def _in_items(items: Sequence[Any]) -> Iterator[Cell]:
    if len(items) == 2 and type(items[0]) is type(items[1]) is str and label_of(items[0]) in _SECRET:
        yield Label.TOKEN, items[1]  # A header, if it is not just a second name.
    elif type(items[0]) is list and len(items[0]) > 2:  # Pairs are no table.
        yield from _in_table(items[0], items[1:])


def _in_table(header: Any, rows: Any) -> Iterator[Cell]:
    for label, cell in (
        tables.in_rows(header, rows) if type(header) is list and isinstance(rows, _SEQUENCES) else ()
    ):
        yield from _under(label, cell)


def _in_fields(fields: dict[Any, Any], labels: dict[str, Label | None]) -> Iterator[Cell]:
    if "value" in fields and isinstance(name := fields.get("name") or fields.get("key"), str):
        yield from _under(label_of(name), fields)
    if "columns" in fields:
        yield from _in_table(fields["columns"], fields.get("rows") or fields.get("data"))
    if type(fields.get("user")) is dict:  # A text under this key may be a turn of a chat.
        yield from _under(Label.PERSON, fields["user"])
    for key in filter(labels.get, fields):
        label, item = labels[key], fields[key]
        if type(item) is not str or label is not Label.BARE_NAME or _names_a_person(item, fields):
            yield from _under(label, item)
        # `"api_keys": {"openai": ...}`, unless it is a schema.
        if type(item) is dict and key.lower().endswith(_PLURALS) and _OF_A_SCHEMA.isdisjoint(item):
            yield from zip(repeat(Label.TOKEN), filter(_is_text, item.values()))


def _names_a_person(name: str, fields: dict[Any, Any]) -> bool:
    may_be_a_name = " " in name or not name.islower()
    return may_be_a_name and people.are_personal(f"{':'.join(map(str, fields))}:{fields.get('email')}")


def _under(label: Label | None, value: Any) -> Iterator[Cell]:
    """The texts in `value` that its label applies to."""
    if isinstance(value, dict):
        for key, item in value.items():
            if label in _NAMING and key in _PARTS_OF_A_NAME:
                yield from _under(Label.NAME, item)
            elif key in _HOLD_THE_VALUE:
                yield from _under(label, item)
            elif label is Label.PERSON and _is_text(key) and label_of(key) is Label.BARE_NAME:
                yield from _under(Label.BARE_NAME, item)
    elif isinstance(value, _SEQUENCES):
        for item in value:
            yield from _under(label, item)
    elif (
        label and not isinstance(value, Hidden) and (text := value if _is_text(value) else _digits_of(value))
    ):
        yield label, text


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
