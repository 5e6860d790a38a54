"""Applies a run's redactor to its fields. Masking fails closed: a fault here loses the run."""

from __future__ import annotations

import hmac
from collections.abc import Iterable
from contextlib import suppress
from contextvars import copy_context
from typing import Any, NamedTuple

from opentelemetry import context

from evalshift_otel._internal import lifecycle
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import reraise_if_application
from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel._internal.suppression import SUPPRESSED
from evalshift_otel.format.paths import input_hash
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import FOLDER, Conversation
from evalshift_otel.model.protocols import Redactor, Redactors
from evalshift_otel.model.toolsets import Toolset
from evalshift_otel.model.values import snapshot
from evalshift_otel.settings.configuration import Settings
from evalshift_otel.settings.environment import NamedRedactor
from evalshift_otel_exporters.masking import spelling
from evalshift_otel_exporters.masking.known import Clue, Clues
from evalshift_otel_exporters.masking.related import revealed
from evalshift_otel_exporters.masking.renamer import IS_SOLE, Renamer, run_being_masked, stand_in_redactor
from evalshift_otel_exporters.masking.walks import Changes, changed, changed_name
from evalshift_otel_exporters.sinks.key import hidden_conversation

_PROSE = frozenset({"description", "title"})
_VALUE = frozenset({"const", "default", "example"})
_VALUES = frozenset({"enum", "examples"})
_SCHEMAS_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})


class Input(NamedTuple):
    """What a capture's `input_hash` is of."""

    value: Json
    conversation: Conversation | None
    turn_index: int | None


class _MaskedToolset(NamedTuple):
    """A toolset as it is masked outside any run."""

    toolset: Toolset
    text: str
    clues: Clues
    key: bytes | None
    """The key that it was masked with, if that changed it."""
    redactors: Redactors
    """Holding the redactors keeps their ids, by which this entry is looked up, from being reused."""


_toolsets: Recent[tuple[object, ...], _MaskedToolset] = Recent(256, 16 * 2**20)
_ids: Recent[tuple[object, ...], tuple[bool, Redactors]] = Recent(1024, 2**20)
lifecycle.after_fork(_toolsets.reset)
lifecycle.after_fork(_ids.reset)


class Masker:
    """Call `read` with all of a run's content, and then mask it field by field."""

    def __init__(self, redactors: Redactors, settings: Settings, renamer: Renamer | None = None) -> None:
        self._own: list[Redactor] = []  # The users' own go first, since they were written for real values.
        self._has_ours = False
        for given in redactors or (None,):
            redact = settings.redact if given is None else given
            if redact is True or redact is stand_in_redactor:
                self._has_ours = True
            elif callable(redact) and redact not in self._own:
                self._own.append(redact)
                self._has_ours |= not _is_sole(redact)
        self._redactors = (*self._own, stand_in_redactor) if self._has_ours else tuple(self._own)
        self._is_default = self._has_ours and not self._own
        self._people = True
        self._settings = settings
        self._renamer = renamer or Renamer(settings)
        self._read: dict[int, Json] = {}
        self._changes: Changes = {}
        self._copies: dict[int, Json] = {}
        self._toolsets: dict[str, Toolset] = {}

    def read(self, contents: list[Json], toolsets: Iterable[Toolset] = (), clues: Clues = ()) -> None:
        """What one field gives away is then masked in all of them, as are the `clues`."""
        if self._redactors:
            tools, clues = [], list(clues)
            for usual in map(self._outside_any_run, toolsets):
                tools.append(usual.text)
                clues += usual.clues
            self._changes.update(self._renamer.changes_in(contents, tools, clues, people=self._people))
            self._read.update(zip(map(id, contents), contents, strict=True))

    def stand_ins(self) -> dict[Clue, str]:
        """The stand-in for each value so far."""
        return self._renamer.stand_ins.chosen

    def value(self, value: Json) -> Json:
        if value and id(value) not in self._read:
            self.read([value])
        return self._masked(value)

    def _masked(self, value: Json) -> Json:
        if self._is_default:
            return changed(value, self._changes, self._copies) if value and self._changes else value
        for redactor in self._own:
            value = None if value is None else copy_context().run(self._by_redactor, redactor, value)
        return self._by_default(value) if self._has_ours else value

    def _by_default(self, value: Json) -> Json:
        """Mask what a user's redactor has left, with all that the run's real values gave away."""
        return changed(value, self._renamer.changes_in(value, people=self._people), {})

    def _for_redactor(self, value: Json) -> Json:
        """What `stand_in_redactor` does when a user's redactor calls it."""
        masked = self._by_default(value)
        self._renamer.stand_ins.are_in_use = True
        return masked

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
        if not self._redactors or (self._is_default and not self._changes):
            return definition
        return self._in_schema(definition)

    def toolset(self, toolset: Toolset) -> Toolset:
        """The masked toolset has the ref of its masked content."""
        if not self._redactors:
            return toolset
        if toolset.ref not in self._toolsets:
            usual = self._outside_any_run(toolset)
            with self._renamer.lock:  # A stand-in gives way to the run's other values.
                known = self._renamer.known
                depends_on_run = self._read and (usual.key or any(known.find(usual.text, usual.text, False)))
            self._toolsets[toolset.ref] = (
                self._masked_toolset(toolset, self._renamer) if depends_on_run else usual.toolset
            )
        masked = self._toolsets[toolset.ref]
        return toolset if masked.ref == toolset.ref else masked

    def conversation(self, conversation: Conversation) -> Conversation:
        """If masking would change its id, a keyed hash takes the place of all that was derived from that."""
        if FOLDER.fullmatch(conversation.id) or not self._masks_id(conversation.id):
            return conversation
        name = hidden_conversation(self._renamer.stand_ins.key(), conversation.id)
        return Conversation(name, conversation.folder and name, draw=0.0)

    def input_hash(self, given: Input | str) -> str:
        """A hash that confirms no guess, of an input or, if that was not kept, of its digest."""
        is_harmless = not self._redactors or (self._is_default and not self._renamer.stand_ins.chosen)
        if self._is_default and not is_harmless and isinstance(given, Input):
            conversation = given.conversation and self.conversation(given.conversation)
            return input_hash(self.value(given.value), conversation, given.turn_index)
        digest = input_hash(*given) if isinstance(given, Input) else given
        if is_harmless:
            return digest
        return hmac.digest(
            self._renamer.stand_ins.key(), f"digest {digest}".encode(errors="replace"), "sha256"
        ).hex()

    def _masks_id(self, name: str) -> bool:
        """The answer is remembered outside a run, since each span of a conversation asks."""
        if self._read:
            return bool(self.value(name) != name)
        place = name, *map(id, self._redactors)
        if (usual := _ids.get(place)) is None:
            usual = self.value(name) != name, self._redactors
            _ids.put(place, usual, len(name))
        return usual[0]

    def _in_schema(self, node: Json, key: str = "") -> Json:
        """Mask the prose and the values under `key` one by one, so that a schema stays a schema."""
        if key in _VALUE and isinstance(node, (int, float)):  # Few users' redactors take a bare number.
            return changed(node, self._changes, {})
        if key in _VALUE or (key in _PROSE and isinstance(node, str)):
            return self._masked(node) if key in _VALUE else str(self._masked(node))
        if isinstance(node, dict):
            names = [changed_name(name, self._changes) for name in node]
            keys = [""] * len(node) if key in _SCHEMAS_BY_NAME else node
            return dict(zip(names, map(self._in_schema, node.values(), keys), strict=True))
        if not isinstance(node, list):
            return changed_name(node, self._changes) if isinstance(node, str) else node
        items = [self._in_schema(item, "const" if key in _VALUES else "") for item in node]
        if key in _VALUES and items != node:  # Two spellings of one address may have become one choice.
            return list({repr(item): item for item in items}.values())
        return items

    def _by_redactor(self, redactor: Redactor, value: Json) -> Json:
        """Call this in a context of its own, in which the redactor's calls to a model do not become runs."""
        run_being_masked.set(self._for_redactor)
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

    def _outside_any_run(self, toolset: Toolset) -> _MaskedToolset:
        """The result is remembered, since nearly every run offers the same tools as the last."""
        place = toolset.ref, *map(id, self._redactors)
        usual = _toolsets.get(place)
        if usual is None or (usual.key and usual.key != self._renamer.stand_ins.key()):
            renamer = Renamer(self._settings)
            masked = self._masked_toolset(toolset, renamer)
            text = spelling.plain(encode(masked.tools).decode())
            key = None if masked is toolset else renamer.stand_ins.key()
            usual = _MaskedToolset(masked, text, list(renamer.values) if key else (), key, self._redactors)
            _toolsets.put(place, usual, len(text))
        return usual


def _is_sole(redactor: Redactor) -> bool:
    with suppress(ImportError):  # The run is refused when that redactor is called.
        redactor = redactor.load() if isinstance(redactor, NamedRedactor) else redactor
    return getattr(redactor, IS_SOLE, None) is True
