"""Reads all the texts of a value together, and gives each private value one new name in all of them."""

from __future__ import annotations

import re
import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from contextvars import ContextVar
from functools import wraps
from itertools import accumulate, count, pairwise, takewhile
from operator import add, itemgetter
from typing import Any

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel.model.values import unused_key
from evalshift_otel.settings.arguments import Redactor
from evalshift_otel.settings.configuration import Settings, settings
from evalshift_otel_exporters.masking import finders, spelling
from evalshift_otel_exporters.masking.finders import labels
from evalshift_otel_exporters.masking.finders.cells import Contents, cells_in_json, cells_in_lines
from evalshift_otel_exporters.masking.finders.kinds import OF_PEOPLE, Cell, Found, Kind, Label, label_of
from evalshift_otel_exporters.masking.finders.vocabulary import EVERYDAY, PLACE_FIELDS
from evalshift_otel_exporters.masking.known import Clue, Clues, Known
from evalshift_otel_exporters.masking.stand_ins import StandIns

Changes = dict[str | float, str]
"""Each text or number that masking changes, and the text that it becomes."""

_PLACE = re.compile(rf"(?:{PLACE_FIELDS})(?:_?(?:name|code))?$", re.IGNORECASE)
_NUMBERS = int, float
IS_SOLE = "evalshift_is_sole_redactor"
_GIVEN_AS_A_PASSWORD = re.compile(r"passw(?:or)?d(?: is| to)?\W{1,3}$", re.IGNORECASE)
_MARKERS = {Kind.SECRET: "KEY", Kind.DOCUMENT: "ID"}
_MARKER_FOR_A_NUMBER = re.compile(r'(\\{0,7}")(: ?)(\[REDACTED_[A-Z]+\])(?=\s{0,80}(?:[,}]|\\n))')
_WHOLE_NUMBER = re.compile("[1-9][0-9]{2,39}")

_LONG = 256  # A shorter text is quicker to search again than to remember.
_Searched = tuple[str | None, int, tuple[Found, ...], tuple[Cell, ...]]
"""A text's plain spelling if that differs, the place from which its findings count, those, and its cells."""
_BYTES_PER_FINDING = 150
_searched: Recent[int, _Searched] = Recent(32_768, 16 * limits.MIB)
"""By the hash of each long text. Every turn of a chat repeats the instructions and the history."""


class Findings:
    """The private values that a value shows by their form or by a label.

    Its new texts are searched as one: most are so short that a search costs more to start than to do.
    """

    def __init__(self, value: Any, most_items: int | None = None, *, people: bool = True) -> None:
        contents = Contents(value, most_items)
        self._uses, self._labelled = contents.texts, contents.cells
        long = [text for text in self._uses if len(text) >= _LONG]
        seen = {text: searched for text in long if (searched := _searched.get(hash(text)))}
        self.texts = [text for text in dict.fromkeys(self._uses) if text not in seen]
        self.plain, cells = list(map(spelling.plain, self.texts)), self._labelled.copy()
        self.found = self._search(cells)
        offset = sum(map(len, self.plain)) + len(self.plain)
        for text, (plain, origin, found, its_cells) in seen.items():
            self.texts.append(text)
            self.plain.append(plain or text)
            cells += its_cells
            for start, end, kind in found:
                self.found.append(Found(start - origin + offset, end - origin + offset, kind))
            offset += len(plain or text) + 1
        self.whole = whole = "\0".join(self.plain)
        by_form = dict.fromkeys([(kind, whole[start:end]) for start, end, kind in self.found])
        self.values = dict.fromkeys(_in_cells(cells, by_form)) | by_form
        if not people:
            self.values = {clue: None for clue in self.values if clue[0] not in OF_PEOPLE}
            self.found = [one for one in self.found if one.kind not in OF_PEOPLE]

    def _search(self, cells: list[Cell]) -> list[Found]:
        """Search the new texts, add the cells of their tables to `cells`, and remember the long texts."""
        found = sorted(finders.find("\0".join([*self.plain, ""])))  # The last text ends as all others do.
        end = -1
        for text, plain in zip(self.texts, self.plain, strict=True):
            start, end = end + 1, end + 1 + len(plain)
            its_cells = tuple(cells_in_lines(plain)) if "\n" in plain else ()
            if '"' in text and text[0] in '[{"':
                its_cells += tuple(cells_in_json(text))
            cells += its_cells
            if len(text) >= _LONG:
                its = tuple(found[bisect_left(found, (start,)) : bisect_left(found, (end,))])
                size = _BYTES_PER_FINDING * (2 + len(its) + len(its_cells))
                size += 4 * len(text) if its_cells or plain is not text else 0
                _searched.put(hash(text), (None if plain is text else plain, start, its, its_cells), size)
        return found

    def uses_as_a_word(self, word: str, tools: Sequence[str]) -> bool:
        """Whether the value, or one of the `tools`, has `word` other than as a password."""
        unlabelled = Counter(self._uses) - Counter(map(itemgetter(1), self._labelled))
        if unlabelled.pop(word, 0) and not self._is_asked_for(word):
            return True
        texts = zip(self.texts, self.plain, strict=True)
        shown = [plain if one in unlabelled else " " * len(plain) for one, plain in texts]
        text = "\0".join([*shown, *tools])
        uses = {use.start() for use in re.finditer(rf"{word}(?<!\w{word})(?!\w)", text)}
        uses -= {one.start for one in self.found}
        return any(not _GIVEN_AS_A_PASSWORD.search(text, max(0, use - 16), use) for use in uses)

    def _is_asked_for(self, password: str) -> bool:
        """Whether `password`, as a whole text, always follows a label, or first follows a request."""
        pairs = pairwise(["", *self._uses])
        uses = [use for last, use in pairs if use != password or label_of(last) is not Label.PASSWORD]
        before = "\0".join(dict.fromkeys(takewhile(password.__ne__, uses)))  # Keys and roles come but once.
        return password not in uses or _GIVEN_AS_A_PASSWORD.search(f"{before[-16:]}\0") is not None


def _in_cells(cells: list[Cell], by_form: Container[Clue]) -> Iterator[Clue]:
    for label, text in dict.fromkeys(cells):
        if label is not Label.PHONE or (Kind.PHONE, text) not in by_form:  # Or it is known already.
            text = spelling.plain(text).strip(labels.EDGES)
            for start, end, kind in labels.in_value(label, text, 0, len(text)):
                yield kind, text[start:end]


class Rewriter:
    """Copies values with the `changes` made. What was shared stays shared, and is copied once."""

    def __init__(self, changes: Changes) -> None:
        self.changes = changes
        self._copies: dict[int, Any] = {}

    def copy(self, value: Any) -> Any:
        changes, copies = self.changes, self._copies
        if isinstance(value, dict):
            if (copy := copies.get(place := id(value))) is None:
                copy = copies[place] = {}
                for key, item in value.items():
                    if key in changes or type(key) is not str:
                        key = self._key(key, value, copy)
                    if type(item) is str:
                        if item in changes and not (item.isalpha() and _PLACE.search(str(key))):
                            item = changes[item]
                    elif type(item) not in _NUMBERS or item in changes:
                        item = self.copy(item)
                    copy[key] = item
            return copy
        if isinstance(value, (list, tuple)):
            items = [copies.get(id(item)) or self.copy(item) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if not isinstance(value, (str, int, float)) or (new := changes.get(value)) is None:
            return value
        if isinstance(value, str) or not new.isdigit():
            return new
        return float(new) if isinstance(value, float) else int(new)

    def name(self, name: str) -> str:
        """A plain word that is some weak password is still the name of a field."""
        new = self.changes.get(name, name)
        return name if name.isalpha() and len(name) < 20 and not new.isalpha() else new

    def _key(self, key: Any, *taken: dict[Any, Any]) -> Any:
        """Two spellings of one address, or two markers, must not become one entry."""
        new = self.name(key) if isinstance(key, str) else self.copy(key)
        return unused_key(str(new), *taken) if new != key and any(new in keys for keys in taken) else new


class Renamer:
    """What masking knows and has chosen in one run. Thread-safe, since spans may end on any thread."""

    def __init__(self, settings: Settings, rename: Callable[[Kind, str], str] | None = None) -> None:
        self.known = Known()
        self.stand_ins = StandIns(settings, self.known)
        self._rename = rename or self.stand_ins.of
        self.exported: dict[bytes, Any] | None = {}
        """The masked content of the run's spans so far, or None once they disagree about a value."""
        self.lock = threading.RLock()

    def changes_in(
        self, value: Any, tools: Sequence[str] = (), clues: Clues = (), *, people: bool = True
    ) -> Changes:
        """What to change in `value`, given the run's `tools` as text, and `clues` from outside the run."""
        findings = Findings(value, people=people)
        with self.lock:
            known = self.known
            for kind, old in clues:
                if kind is not Kind.SECRET or old not in EVERYDAY:  # Each run judges those by its own use.
                    known.add(kind, old)
            for kind, old in findings.values:
                is_stock = old in EVERYDAY and kind is Kind.SECRET and old not in known.phrases
                if is_stock and (old in known.words or findings.uses_as_a_word(old, tools)):
                    known.words.add(old)
                else:
                    known.add(kind, old)
            if known.names.parts or known.names.in_addresses:
                known.names.learn(findings.whole, tools)
            whole, found = findings.whole, _without_overlaps(findings.found)
            blanks = [(start, end, "\1" * (end - start)) for start, end, _ in found]
            if more := list(known.find(whole, spelling.rewrite(whole, True, blanks), people)):
                found = _without_overlaps(found + more)
            return self._changes(findings, found) if found else {}

    def _changes(self, findings: Findings, found: list[Found]) -> Changes:
        texts, plain, whole = findings.texts, findings.plain, findings.whole
        ends = list(map(add, accumulate(map(len, plain)), count()))
        changes: Changes = {}
        edits: dict[int, list[tuple[int, int, str]]] = {}
        for start, end, kind in found:
            old, index = whole[start:end], bisect_left(ends, start)
            is_real = end <= ends[index] and not (old in self.known.words and kind is Kind.SECRET)
            if not is_real or (new := self._rename(kind, old)) == old:
                continue
            if old == texts[index]:  # In rows, most values are a whole text.
                changes[texts[index]] = new
            else:
                offset = ends[index] - len(plain[index])
                edits.setdefault(index, []).append((start - offset, end - offset, new))
        for index, its_edits in edits.items():
            changes[texts[index]] = spelling.rewrite(texts[index], texts[index] is plain[index], its_edits)
        for digits in list(filter(_WHOLE_NUMBER.fullmatch, map(str, changes))):
            changes[int(digits)] = changes[digits]
        return changes


def _without_overlaps(found: list[Found]) -> list[Found]:
    """Of findings that overlap, the first wins, then the longest, and then the lowest kind."""
    kept: list[Found] = []
    for one in sorted(found, key=lambda one: (one.start, -one.end, one.kind)):
        if not kept or one.start >= kept[-1].end:
            kept.append(one)
    return kept


run_being_masked: ContextVar[tuple[Renamer, bool] | None] = ContextVar("evalshift_masking", default=None)
"""While a user's redactor is at work: its run's renamer, and whether people are masked in this field."""


def stand_in_redactor(value: Any) -> Any:
    """Return a copy of `value` with a made-up name, address, secret or personal number for each real one.

    This is the default masking. Called from your own redactor it knows the whole run, so a password that one
    field gives away is masked in the others too.

    Strings, numbers, dicts, lists and tuples are masked; anything else is returned as it is.
    """
    renamer, people = run_being_masked.get() or (Renamer(settings()), True)
    masked = Rewriter(renamer.changes_in(value, people=people)).copy(value)
    renamer.stand_ins.are_in_use = True
    return masked


def default_redactor(value: Any) -> Any:
    """As `stand_in_redactor`, but with one marker for each kind, such as `[REDACTED_EMAIL]`.

    It needs no key. Different values become equal, so a case cannot tell a right argument from a wrong one.
    Names, birthdays and streets get no marker: in a capture, the default masking renames them afterwards.
    """
    changes = Renamer(Settings(), _marker).changes_in(value, people=False)
    still_json = {old: _MARKER_FOR_A_NUMBER.sub(r"\1\2\1\3\1", new) for old, new in changes.items()}
    return Rewriter(still_json).copy(value)


def sole_redactor(redactor: Redactor) -> Redactor:
    """Give `redactor` sole charge: the default masking does not follow it. This also works as a decorator."""

    @wraps(redactor)
    def alone(value: Any) -> Any:
        return redactor(value)

    vars(alone)[IS_SOLE] = True
    return alone


def _marker(kind: Kind, value: str) -> str:
    return value if kind is Kind.DOMAIN else f"[REDACTED_{_MARKERS.get(kind, kind.name)}]"
