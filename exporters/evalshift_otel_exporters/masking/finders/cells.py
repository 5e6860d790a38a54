"""Gathers the texts of a JSON value, and the cells: those that a field or a column's heading gives away."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, filterfalse, takewhile
from operator import itemgetter
from typing import Any

from evalshift_otel._internal.jsonio import parse
from evalshift_otel.model.values import Hidden
from evalshift_otel_exporters.masking.finders import people
from evalshift_otel_exporters.masking.finders.kinds import Cell, Label, label_of

_HOLD_THE_VALUE = frozenset(
    {"value", "default", "const", "enum", "example", "examples", "old", "current", "new", "number"}
)
"""Under these keys a label still applies: `"password": {"type": "string", "default": ...}`."""
_PARTS_OF_A_NAME = frozenset({"first", "last", "middle", "given", "family"})
_NAMING = (Label.NAME, Label.BARE_NAME, Label.PERSON)
_PLURALS, _OF_A_SCHEMA = ("secrets", "keys", "passwords", "cookies"), frozenset({"type", "$ref"})
_LOGINS = "login", "user", "username", "user name", "handle", "account"
_TELLING = *_LOGINS, "value", "columns"
"""These keys are no labels, but may show what a field holds."""
_SECRET = (Label.PASSWORD, Label.PASSWORDS, Label.TOKEN)
_SMALLEST, _LARGEST = 100, 10**40
_SEQUENCES, _NUMBERS = (list, tuple), (int, float)

_IS_WORTH_PARSING = re.compile(r'\[\s{0,40}\[|name\\*": ?(?:[\[{]|\\*"[^a-z"\\])')
"""JSON text with rows, or with a name whose place in the structure may show that it is a person's."""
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


class Contents:
    """Each use of a text in a value, and its cells. A message is read once, however many rounds share it."""

    def __init__(self, value: Any, most_items: int | None = None) -> None:
        self.texts: list[str] = []
        """They are in the order of reading, since one may ask for the login or the password in the next."""
        self.cells: list[Cell] = []
        self._records: dict[int, dict[Any, Any]] = {}
        self._read(value, most_items)
        records = self._records.values()
        keys = [key for key in set().union(*records) if isinstance(key, str)]
        telling = {key for key in keys if label_of(key) or key.lower().endswith(_TELLING)}
        for fields in filterfalse(telling.isdisjoint, records) if telling else ():
            for key in filter(telling.__contains__, fields):
                self.cells += _in_field(fields, key)
                if key.lower().endswith(_LOGINS):  # Said in words, `jsmith` is seen to be John Smith's.
                    logins = _under(Label.TOKEN, fields[key])
                    self.texts += (f"login {text}" for _, text in logins if text.isalpha())

    def _read(self, part: Any, most_items: int | None) -> None:
        texts, records = self.texts, self._records
        if isinstance(part, dict):
            records[id(part)] = part
            for key, item in part.items():
                if type(key) is str:
                    texts.append(key)
                else:
                    self._read(key, most_items)
                if type(item) is str:
                    texts.append(item)
                elif not (type(item) in _NUMBERS and item < _SMALLEST) and id(item) not in records:
                    self._read(item, most_items)
        elif isinstance(part, _SEQUENCES):
            self.cells += _in_items(part) if len(part) > 1 and type(part[0]) is not dict else ()
            for item in part[:most_items]:
                if id(item) not in records:
                    self._read(item, most_items)
        elif text := _text_of(part):
            texts.append(text)
            if isinstance(part, Hidden):
                self.cells.append((Label.HIDDEN, text))


def _in_items(items: Sequence[Any]) -> Iterator[Cell]:
    if len(items) == 2 and type(items[0]) is type(items[1]) is str and label_of(items[0]) in _SECRET:
        yield Label.TOKEN, items[1]  # A header, if it is not just a second name.
    elif type(items[0]) is list and len(items[0]) > 2:  # Pairs are no table.
        yield from _in_table(items[0], items[1:])


def _in_table(header: list[Any], rows: Iterable[Any]) -> Iterator[Cell]:
    labels = [(n, label) for n, name in enumerate(header) if type(name) is str and (label := label_of(name))]
    if labels and not people.are_personal(":".join(map(str, header)) + ":"):
        labels = [(n, label) for n, label in labels if label is not Label.BARE_NAME]
    for row in rows if labels else ():
        for n, label in labels if isinstance(row, _SEQUENCES) and len(row) == len(header) else ():
            yield from _under(label, row[n])


def _in_field(fields: dict[Any, Any], key: str) -> Iterator[Cell]:
    label, item = label_of(key), fields[key]
    if key == "value" and isinstance(name := fields.get("name") or fields.get("key"), str):
        label, item = label_of(name), fields
    elif key == "user" and type(item) is dict:  # A text under this key may be a turn of a chat.
        label = Label.PERSON
    elif key == "columns" and type(item) is list:
        rows = fields.get("rows") or fields.get("data")
        yield from _in_table(item, rows if isinstance(rows, _SEQUENCES) else ())
    # `"api_keys": {"openai": ...}`, unless it is a schema.
    elif label and type(item) is dict and key.lower().endswith(_PLURALS) and _OF_A_SCHEMA.isdisjoint(item):
        yield from ((Label.TOKEN, text) for text in item.values() if isinstance(text, str))
    if label and _applies(label, item, fields):
        yield from _under(label, item)


def _applies(label: Label, item: Any, fields: dict[Any, Any]) -> bool:
    """A bare `name` is a person's only beside other personal fields. Every other label always applies."""
    if label is not Label.BARE_NAME or type(item) is not str:
        return True
    may_be_a_name = " " in item or not item.islower()
    return may_be_a_name and people.are_personal(f"{':'.join(map(str, fields))}:{fields.get('email')}")


def _under(label: Label, value: Any) -> Iterator[Cell]:
    """The texts in `value` that its label applies to."""
    if isinstance(value, dict):
        for key, item in value.items():
            if label in _NAMING and key in _PARTS_OF_A_NAME:
                yield from _under(Label.NAME, item)
            elif key in _HOLD_THE_VALUE and _applies(label, item, value):
                yield from _under(label, item)
            elif label is Label.PERSON and label_of(str(key)) is Label.BARE_NAME:
                yield from _under(Label.BARE_NAME, item)
    elif isinstance(value, _SEQUENCES):
        for item in value:
            yield from _under(label, item)
    elif not isinstance(value, Hidden) and (text := _text_of(value)):
        yield label, text


def _text_of(value: Any) -> str:
    """A text itself, the digits of a whole number that is large enough to be private, or else ""."""
    if isinstance(value, str):
        return value
    is_whole = isinstance(value, _NUMBERS) and _SMALLEST <= value < _LARGEST and value % 1 == 0
    return str(int(value)) if is_whole else ""


def cells_in_json(text: str) -> list[Cell]:
    """The cells of JSON text, and of the JSON text within that."""
    with suppress(ValueError, RecursionError):
        if _IS_WORTH_PARSING.search(text):
            inner = Contents(parse(text))
            return inner.cells + [cell for one in dict.fromkeys(inner.texts) for cell in cells_in_json(one)]
    return []


def cells_in_lines(text: str) -> list[Cell]:
    """The cells of CSV, and of tables drawn with bars."""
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
                cells += _in_table(names, rows)
    return cells


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """The rows before the first line that is none. A quote ends a cell: the table may be in a JSON string."""
    table = takewhile(lambda line: delimiter in line, filterfalse(_RULE.fullmatch, lines))
    for row in csv.reader(table, delimiter=delimiter):
        yield [cell.strip().strip('"').partition('"')[0] for cell in row]
