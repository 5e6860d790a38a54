"""Finds and loads the captures that `show` is asked for."""

from __future__ import annotations

import os
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from evalshift_otel._internal.jsonio import parse
from evalshift_otel.cli import folders
from evalshift_otel.cli.promotion import files
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.format.reading import MigrationError, load_envelope
from evalshift_otel.model.conversations import FOLDER, Conversation
from evalshift_otel_exporters.sinks.key import hidden_conversation, key_for

_SURE_DIGITS = 8  # So many digits of an id match no conversation's name by chance.
_events: TypeAdapter[files.Events] = TypeAdapter(files.Events)
_turn_index: TypeAdapter[int | None] = TypeAdapter(int | None)


def paths_of(wanted: str, base: Path) -> list[Path]:
    """Raises `LookupError`, with a message for the user."""
    if os.path.isfile(wanted):
        return [Path(wanted)]
    if os.path.isdir(wanted) and (inside := folders.captures_in(Path(wanted))):
        return inside
    found = [file.path for file in files.find(str(base))]
    word = wanted.strip().lower()
    conversation = word if FOLDER.fullmatch(word) else Conversation.named(wanted).folder
    key = key_for(str(base))
    names = conversation, hidden_conversation(key, wanted)  # The second is for an id that was masked.
    if turns := [Path(path) for path in found if path.rsplit(os.sep, 2)[1] in names]:
        return turns

    beginning = "cap_" + word.removeprefix("cap_")
    matches = [Path(path) for path in found if word and os.path.basename(path).startswith(beginning)]
    # A conversation may be called "42", so its flat turns go before a capture whose id begins so by chance.
    is_id = word.startswith("cap_") or (matches and len(word) >= _SURE_DIGITS)
    if not is_id and (turns := [Path(p) for p in found if _conversation_id(p) in (wanted, *names)]):
        return turns
    if len({path.name for path in matches}) > 1:
        raise LookupError(f"{len(matches):,} captures begin with {beginning}. Give more of the id.")
    if not matches:
        raise LookupError(f"{wanted} is no capture or conversation in {base}, and no path to one.")
    return matches[:1]


def _conversation_id(path: str) -> object:
    try:
        return parse(Path(path).read_bytes())["conversation_id"]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def load(paths: list[Path]) -> tuple[list[CaptureEnvelope], list[str]]:
    """The captures in the order of their turns, and a message for each file that cannot be read."""
    captures, faults = [], []
    for path in paths:
        try:
            capture = load_envelope(path.read_bytes())
            capture.turn_index = _turn_index.validate_python(capture.turn_index)
            for events in (capture.trace.events, capture.later_events):
                events[:] = _events.validate_python(list(map(vars, events)))
        except ValidationError as error:
            faults.append(f"{path}: {files.first_fault(error)}")
        except (OSError, MigrationError) as error:
            faults.append(f"{path}: {getattr(error, 'strerror', error)}")
        else:
            capture.trace.events.sort(key=lambda event: event.sequence_index)
            captures.append(capture)
    captures.sort(
        key=lambda c: (str(c.suite), str(c.conversation_id), c.turn_index is None, c.turn_index, c.created_at)
    )
    return captures, faults
