"""`evalshift-otel show`: finds and loads the captures that are asked for."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated

import typer
from pydantic import TypeAdapter, ValidationError

from evalshift_otel._internal.jsonio import parse
from evalshift_otel.cli import folders, terminal
from evalshift_otel.cli.promotion import files
from evalshift_otel.cli.show import timeline
from evalshift_otel.format.envelope import CaptureEnvelope
from evalshift_otel.format.reading import MigrationError, load_envelope
from evalshift_otel.model.conversations import FOLDER, Conversation
from evalshift_otel_exporters.sinks.key import hidden_conversation, key_for

_SURE_ID = re.compile(r"cap_|.{8}")  # So many digits of an id match no conversation's name by chance.
_events: TypeAdapter[files.Events] = TypeAdapter(files.Events)
_turn_index: TypeAdapter[int | None] = TypeAdapter(int | None)


def command(
    wanted: Annotated[
        str,
        typer.Argument(
            metavar="PATH_OR_ID",
            help="A capture's file, id or the beginning of its id; a conversation's folder or id; "
            "or a suite's folder.",
        ),
    ],
    folder: folders.DirOption = None,
    full: Annotated[bool, typer.Option("--full", help="Show long texts and the whole history.")] = False,
) -> None:
    """Show a capture, or a whole conversation, as a timeline."""
    captures, faults = [], []
    for path in _paths_of(wanted, folders.base(folder)):
        try:
            captures.append(_load(path))
        except ValidationError as error:
            faults.append(f"{path}: {files.first_fault(error)}")
        except (OSError, MigrationError) as error:
            faults.append(f"{path}: {getattr(error, 'strerror', error)}")
    terminal.write(timeline.lines_of(captures, full=full))
    for fault in faults:
        terminal.complain(fault)
    raise typer.Exit(1 if faults else 0)


def _load(path: Path) -> CaptureEnvelope:
    """Only what a timeline needs is checked, so that a file which the CLI refuses can still be looked at."""
    capture = load_envelope(path.read_bytes())
    capture.turn_index = _turn_index.validate_python(capture.turn_index)
    for events in capture.trace.events, capture.later_events:
        events[:] = _events.validate_python(list(map(vars, events)))
    return capture


def _paths_of(wanted: str, base: Path) -> list[Path]:
    if os.path.isfile(wanted):
        return [Path(wanted)]
    if os.path.isdir(wanted) and (inside := folders.captures_in(Path(wanted))):
        return inside
    found = [file.path for file in files.find(str(base))]
    word = wanted.strip().lower()
    conversation = word if FOLDER.fullmatch(word) else Conversation.named(wanted).folder
    # The second name is for an id that was masked.
    names = conversation, hidden_conversation(key_for(str(base)), wanted)
    turns = [Path(path) for path in found if path.rsplit(os.sep, 2)[1] in names]
    beginning = "cap_" + word.removeprefix("cap_")
    by_name = {os.path.basename(path): path for path in reversed(found)}
    matches = [path for name, path in by_name.items() if word and name.startswith(beginning)]
    # A conversation may be called "42", so its flat turns go before a capture whose id begins so by chance.
    if not (turns or (matches and _SURE_ID.match(word))):
        turns = [Path(path) for path in found if _conversation_id(path) in (wanted, *names)]
    if not turns and len(matches) > 1:
        terminal.fail(f"{len(matches):,} captures begin with {beginning}. Give more of the id.")
    if not (turns or matches):
        terminal.fail(f"{wanted} is no capture or conversation in {base}, and no path to one.")
    return turns or list(map(Path, matches))


def _conversation_id(path: str) -> object:
    try:
        return parse(Path(path).read_bytes())["conversation_id"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
