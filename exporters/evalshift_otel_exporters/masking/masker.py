"""Applies a run's redactor to its fields. Masking fails closed: a fault here loses the run."""

from __future__ import annotations

import hmac
from collections.abc import Iterable
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from opentelemetry import context

from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import reraise_if_application
from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel._internal.suppression import SUPPRESSED
from evalshift_otel.format.paths import input_hash
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import FOLDER, Conversation
from evalshift_otel.model.toolsets import Toolset
from evalshift_otel.model.values import snapshot
from evalshift_otel.settings.arguments import Redactor, Redactors
from evalshift_otel.settings.configuration import Settings
from evalshift_otel.settings.environment import NamedRedactor
from evalshift_otel_exporters.masking import spelling, stand_in_redactor
from evalshift_otel_exporters.masking.known import Clues
from evalshift_otel_exporters.masking.related import revealed
from evalshift_otel_exporters.masking.renamer import IS_SOLE, Findings, Renamer, Rewriter, run_being_masked
from evalshift_otel_exporters.sinks.key import hidden_conversation

_PROSE = frozenset({"description", "title"})
_VALUE = frozenset({"const", "default", "example"})
_VALUES = frozenset({"enum", "examples"})
_SCHEMAS_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})

_Tools = tuple[str, Clues | None, Redactors]
"""A toolset as it is masked outside any run: its text, its private values if masking changed it, and the
redactors. Holding those keeps their ids, by which the entry is looked up, from being reused."""
_toolsets: Recent[tuple[object, ...], _Tools] = Recent(256, 16 * 2**20)


class Masker:
    """Call `read` with all of a run's content, and then mask it field by field."""

    def __init__(self, redactors: Redactors, settings: Settings, renamer: Renamer | None = None) -> None:
        given = [settings.redact if redact is None else redact for redact in redactors or (None,)]
        self._own: list[Redactor] = []  # The users' own go first, since they were written for real values.
        for redact in given:
            if callable(redact) and redact not in (stand_in_redactor, *self._own):
                self._own.append(redact)
        self._has_ours = True in given or stand_in_redactor in given or not all(map(_is_sole, self._own))
        self._redactors = (*self._own, stand_in_redactor) if self._has_ours else tuple(self._own)
        self._people = True
        self._settings = settings
        self._renamer = renamer or Renamer(settings)
        self.stand_ins = self._renamer.stand_ins
        self._read: dict[int, Json] = {}
        self._rewriter = Rewriter({})
        self._toolsets: dict[str, Toolset] = {}

    def read(self, contents: list[Json], toolsets: Iterable[Toolset] = (), clues: Clues = ()) -> None:
        """What one field gives away is then masked in all of them, as are the `clues`."""
        if self._redactors:
            tools, clues = [], list(clues)
            for text, its_clues, _ in map(self._outside_any_run, toolsets):
                tools.append(text)
                clues += its_clues or ()
            self._rewriter.changes |= self._renamer.changes_in(contents, tools, clues, people=self._people)
            self._read.update(zip(map(id, contents), contents, strict=True))

    def value(self, value: Json) -> Json:
        if value and id(value) not in self._read:
            self.read([value])
        return self._masked(value)

    def _masked(self, value: Json) -> Json:
        if not self._own:
            return self._rewriter.copy(value) if value and self._rewriter.changes else value
        for redactor in self._own:
            value = None if value is None else copy_context().run(self._by_redactor, redactor, value)
        if not self._has_ours:
            return value
        # The default masks what they have left, with all that the run's real values gave away.
        return Rewriter(self._renamer.changes_in(value, people=self._people)).copy(value)

    def agrees_with_earlier_spans(self, real: list[Json], masked: list[Json]) -> bool:
        """False once a span has a value renamed that an earlier one sent in clear, and from then on."""
        earlier = self._renamer.exported
        held = [*earlier.values()] if earlier else []
        if earlier is None or (held and any(self.value(one) != one for one in revealed(real, held))):
            self._renamer.exported = None
            return False
        for part in masked if self._redactors else ():  # Each prompt repeats the messages before it.
            earlier.update((encode(item), item) for item in (part if type(part) is list else [part]))
        return True

    def same_kind(self, value: Json) -> Any:
        """Mask a field that the format wants as text, an object or a list."""
        result = self.value(value)
        if type(result) is not type(value):
            raise Refused(reasons.REDACTOR_FAILED)
        return result

    def definition(self, definition: Json) -> Any:
        """Mask generation settings or tools. A user's redactor gets no name in them, which it could break."""
        if id(definition) not in self._read:
            self.read([definition])
        return self._in_schema(definition) if self._own or self._rewriter.changes else definition

    def toolset(self, toolset: Toolset) -> Toolset:
        """The masked toolset has the ref of its masked content."""
        if self._redactors and toolset.ref not in self._toolsets:
            text, clues, _ = self._outside_any_run(toolset)
            with self._renamer.lock:  # A stand-in gives way to the run's other values.
                is_private = clues is not None or any(self._renamer.known.find(text, text, False))
            masked = self._masked_toolset(toolset, self._renamer) if is_private else toolset
            self._toolsets[toolset.ref] = masked
        return self._toolsets.get(toolset.ref, toolset)

    def conversation(self, conversation: Conversation) -> Conversation:
        """If masking would change its id, a keyed hash takes the place of all that was derived from that."""
        if FOLDER.fullmatch(conversation.id) or self.value(conversation.id) == conversation.id:
            return conversation
        name = hidden_conversation(self.stand_ins.key(), conversation.id)
        return Conversation(name, conversation.folder and name, draw=0.0)

    def input_hash(
        self, digest: str | None, value: Json, conversation: Conversation | None, turn: int | None
    ) -> str:
        """A hash that confirms no guess, of an input or, if only that was kept, of its `digest`."""
        if not self._redactors or not (self._own or self.stand_ins.chosen):
            return digest or input_hash(value, conversation, turn)
        if not (self._own or digest):
            return input_hash(self.value(value), conversation and self.conversation(conversation), turn)
        message = f"digest {digest or input_hash(value, conversation, turn)}".encode(errors="replace")
        return hmac.digest(self.stand_ins.key(), message, "sha256").hex()

    def _in_schema(self, node: Json, key: str = "") -> Json:
        """Mask the prose and the values under `key` one by one, so that a schema stays a schema."""
        if key in _VALUE and isinstance(node, (int, float)):  # Few users' redactors take a bare number.
            return self._rewriter.copy(node)
        if key in _VALUE or (key in _PROSE and isinstance(node, str)):
            return self._masked(node) if key in _VALUE else str(self._masked(node))
        if isinstance(node, dict):
            keys = [""] * len(node) if key in _SCHEMAS_BY_NAME else node
            items = list(map(self._in_schema, node.values(), keys))
            return dict(zip(map(self._rewriter.name, node), items, strict=True))
        if not isinstance(node, list):
            return self._rewriter.name(node) if isinstance(node, str) else node
        items = [self._in_schema(item, "const" if key in _VALUES else "") for item in node]
        if key in _VALUES and items != node:  # Two spellings of one address may have become one choice.
            return list({repr(item): item for item in items}.values())
        return items

    def _by_redactor(self, redactor: Redactor, value: Json) -> Json:
        """Call this in a context of its own, in which the redactor's calls to a model do not become runs."""
        run_being_masked.set((self._renamer, self._people))
        context.attach(SUPPRESSED)
        try:
            # Copied in, since it may change its argument, and out, since it may return anything.
            return snapshot(redactor(snapshot(value)))
        except Exception as error:
            reraise_if_application(error)
            raise Refused(reasons.REDACTOR_FAILED) from None

    def _masked_toolset(self, toolset: Toolset, renamer: Renamer) -> Toolset:
        """Tools are the same for all customers, so a name in them is an example, and stays."""
        mask, tools = Masker(self._redactors, self._settings, renamer), list(toolset.tools)
        mask._people = False
        masked = mask.definition(tools)
        return toolset if masked == tools else Toolset.of(masked)

    def _outside_any_run(self, toolset: Toolset) -> _Tools:
        """The result is remembered, since nearly every run offers the same tools as the last."""
        place = toolset.ref, *map(id, self._redactors)
        if (usual := _toolsets.get(place)) is None:
            masked = self._masked_toolset(toolset, Renamer(self._settings))
            text = spelling.plain(encode(masked.tools).decode())
            clues = None if masked is toolset else Findings(toolset.tools, people=False).values
            usual = text, clues, self._redactors
            _toolsets.put(place, usual, len(text))
        return usual


def _is_sole(redactor: Redactor) -> bool:
    with suppress(ImportError):  # The run is refused when that redactor is called.
        redactor = redactor.load() if isinstance(redactor, NamedRedactor) else redactor
    return getattr(redactor, IS_SOLE, None) is True
