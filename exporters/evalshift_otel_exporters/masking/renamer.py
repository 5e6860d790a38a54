"""Reads all the texts of a value together, and gives each private value one new name in all of them."""

from __future__ import annotations

import re
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from itertools import accumulate, count
from operator import add, itemgetter
from typing import Any

from evalshift_otel._internal.jsonio import parse
from evalshift_otel.settings import environment
from evalshift_otel.settings.configuration import Settings, settings
from evalshift_otel_exporters.masking import finders, spelling
from evalshift_otel_exporters.masking.finders import labels, tables
from evalshift_otel_exporters.masking.finders.credentials import is_placeholder
from evalshift_otel_exporters.masking.finders.found import Found, Kind
from evalshift_otel_exporters.masking.finders.label_names import Label
from evalshift_otel_exporters.masking.known import EVERYDAY, Clue, Clues, Known
from evalshift_otel_exporters.masking.stand_ins import STAND_IN, StandIns
from evalshift_otel_exporters.masking.walks import Changes, Texts, changed
from evalshift_otel_exporters.sinks.file import FolderSink
from evalshift_otel_exporters.sinks.key import shared_key

_HAS_ROWS = re.compile(r"\[\s{0,40}\[")
_LONGEST_EXTENSION = 8
_GIVEN_AS_A_PASSWORD = re.compile(r"passw(?:or)?d(?: is| to)?\W{1,3}$", re.IGNORECASE)
_MARKER_FOR_A_NUMBER = re.compile(r'(\\{0,7}")(: ?)(\[REDACTED_[A-Z]+\])(?=\s{0,80}(?:[,}]|\\n))')


class Findings:
    """The private values that a value shows by their form or by a label.

    All its texts are searched as one: most are so short that a search costs more to start than to do.
    """

    def __init__(self, value: Any) -> None:
        contents = Texts(value)
        cells = contents.labelled
        self.texts = list(contents.unlabelled | dict.fromkeys(map(itemgetter(1), cells)))
        self.unlabelled = len(contents.unlabelled)
        """This many of the first texts are in a field without a label."""
        self.plain = list(map(spelling.plain, self.texts))
        self.whole = whole = "\0".join(self.plain)
        if "\n" in whole:
            cells += tables.in_text(whole)
        for text in filter(_HAS_ROWS.search, self.texts) if "[" in whole else ():
            with suppress(ValueError, RecursionError):
                cells += Texts(parse(text)).labelled

        self.values: list[Clue] = []
        for label, text in cells:
            text = spelling.plain(text).strip(labels.EDGES)
            if label is Label.HIDDEN:
                self.values += [] if is_placeholder(text) else [(Kind.SECRET, text)]
            elif part := labels.in_value(label, text, 0, len(text)):
                self.values.append((part.kind, text[part.start : part.end]))
        self.found = finders.find(whole)
        if Kind.PHONE in map(itemgetter(2), self.found):
            self._end_phones_as_in_fields()
        for start, end, kind in self.found:
            self.values.append((kind, whole[start:end]))

    def _end_phones_as_in_fields(self) -> None:
        """In a sentence, a phone number may or may not go on in the next digits. A field shows its end."""
        whole, fields = self.whole, Known()
        numbers = {value for kind, value in self.values if kind is Kind.PHONE}
        for start, end, kind in self.found:
            if kind is Kind.PHONE and whole[start - 1 : start] in "\0" and whole[end : end + 1] in "\0":
                numbers.add(whole[start:end])
        for index, (start, end, kind) in enumerate(self.found if numbers else ()):
            if kind is Kind.PHONE and whole[start:end] not in numbers:
                for number in () if fields.numbers else numbers:
                    fields.add(kind, number)
                inner = next(fields.find("", whole[start : end + _LONGEST_EXTENSION]), None)
                if inner and start + inner.start < end:
                    self.found[index] = Found(start, start + inner.end, kind)

    def uses_as_a_word(self, word: str, tools: Sequence[str]) -> bool:
        """Whether the value, or one of the `tools`, has `word` other than as a password."""
        text = "\0".join([*self.plain[: self.unlabelled], *tools])
        uses = {use.start() for use in re.finditer(rf"{word}(?<!\w{word})(?!\w)", text)}
        unlabelled = uses - {one.start for one in self.found}
        return any(not _GIVEN_AS_A_PASSWORD.search(text, max(0, use - 16), use) for use in unlabelled)


class Renamer:
    """What masking knows and has chosen in one run. Thread-safe, since spans may end on any thread."""

    def __init__(self, settings: Settings, rename: Callable[[Kind, str], str] | None = None) -> None:
        self._settings = settings
        self._key = settings.mask_key.secret if settings.mask_key else b""
        self.known = Known()
        self.stand_ins = StandIns(self.key, self.known)
        self._rename = rename or self.stand_ins
        self.values: dict[Clue, None] = {}
        """The private values that were found so far."""
        self.lock = threading.RLock()

    def key(self) -> bytes:
        """The key is read, or made, only once there is something to mask."""
        if not self._key:
            sink = self._settings.sink
            folder = sink.base_folder if isinstance(sink, FolderSink) else environment.base_folder
            self._key = shared_key(self._settings.base or folder())
        return self._key

    def changes_in(self, value: Any, tools: Sequence[str] = (), clues: Clues = ()) -> Changes:
        """What to change in `value`, given the run's `tools` as text, and `clues` from outside the run."""
        findings = Findings(value)
        with self.lock:
            known = self.known
            for kind, old in clues:
                if old not in EVERYDAY:  # Each run judges those by its own use of them.
                    known.add(kind, old)
            for kind, old in dict.fromkeys(findings.values):
                if old in EVERYDAY and old not in known.secrets and findings.uses_as_a_word(old, tools):
                    known.words.add(old)
                if old not in known.words and not STAND_IN.fullmatch(old):
                    known.add(kind, old)
                    self.values[kind, old] = None
            rest = spelling.rewrite(findings.whole, True, _blanks(findings.found))
            found = [*findings.found, *known.find(findings.whole, rest)]
            return self._changes(findings, found) if found else {}

    def _changes(self, findings: Findings, found: list[Found]) -> Changes:
        texts, plain, whole = findings.texts, findings.plain, findings.whole
        ends = list(map(add, accumulate(map(len, plain)), count()))
        edits: dict[int, list[tuple[int, int, str]]] = {}
        for start, end, kind in _without_overlaps(found):
            old, index = whole[start:end], bisect_left(ends, start)
            is_real = end <= ends[index] and old not in self.known.words and not STAND_IN.fullmatch(old)
            if is_real and (new := self._rename(kind, old)) != old:
                offset = ends[index] - len(plain[index])
                edits.setdefault(index, []).append((start - offset, end - offset, new))
        changes = {}
        for index, its_edits in edits.items():
            changes[texts[index]] = spelling.rewrite(texts[index], texts[index] is plain[index], its_edits)
        return changes


def _blanks(found: list[Found]) -> Iterable[tuple[int, int, str]]:
    for start, end, _ in _without_overlaps(found):
        yield start, end, "\1" * (end - start)


def _without_overlaps(found: list[Found]) -> Iterable[Found]:
    """Of findings that overlap, the first wins, then the longest, and then the lowest kind."""
    found.sort(key=itemgetter(2))
    found.sort(key=itemgetter(1), reverse=True)
    done = 0
    for one in sorted(found, key=itemgetter(0)):
        if one.start >= done:
            done = one.end
            yield one


run_being_masked: ContextVar[Renamer | None] = ContextVar("evalshift_run_being_masked", default=None)
"""Set while a user's redactor runs."""


def stand_in_redactor(value: Any) -> Any:
    """Return a copy of `value` with a made-up address, secret or personal number for each real one.

    This is the default masking. Called from your own redactor it knows the whole run, so a password that one
    field gives away is masked in the others too.

    Strings, numbers, dicts, lists and tuples are masked; anything else is returned as it is.
    """
    renamer = run_being_masked.get() or Renamer(settings())
    return changed(value, renamer.changes_in(value), {})


def default_redactor(value: Any) -> Any:
    """As `stand_in_redactor`, but with one marker for each kind, such as `[REDACTED_EMAIL]`.

    It needs no key. Different values become equal, so a case cannot tell a right argument from a wrong one.
    """
    changes = Renamer(Settings(), _marker).changes_in(value)
    still_json = {old: _MARKER_FOR_A_NUMBER.sub(r"\1\2\1\3\1", new) for old, new in changes.items()}
    return changed(value, still_json, {})


def _marker(kind: Kind, value: str) -> str:
    if kind is Kind.DOMAIN:
        return value
    return "[REDACTED_KEY]" if kind is Kind.SECRET else f"[REDACTED_{kind.name}]"
