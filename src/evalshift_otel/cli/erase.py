"""`evalshift-otel erase`: finds and deletes all that a base folder holds of one conversation."""

from __future__ import annotations

import re
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel.cli import folders, terminal
from evalshift_otel.model.conversations import FOLDER, Conversation
from evalshift_otel_exporters.intake.serving import journal
from evalshift_otel_exporters.sinks import atomic
from evalshift_otel_exporters.sinks.buckets import spool
from evalshift_otel_exporters.sinks.key import hidden_conversation, key_for

_ID = re.compile(r"cap_[0-9a-f]{32}")
_OUT_OF_REACH = (
    "Out of reach: buckets and their old versions, git's history, CI logs, your tracing backend, other "
    "machines, and the replies that `evalshift` keeps in ~/.evalshift/cache.db."
)


def command(
    conversation: Annotated[str, typer.Argument(help="The conversation's id, or its conv_… folder's name.")],
    folder: folders.DirOption = None,
) -> None:
    """Delete a conversation's captures, with its sub-agents, its cases and whatever still waits on disk."""
    erasure = Erasure(conversation, folders.base(folder))
    erasure.run()
    for path in erasure.removed:  # Only now, so that a closed pipe cannot disturb the erasing.
        terminal.say(f"Removed {path}")
    if counts := [terminal.counted(count, noun) for noun, count in erasure.counts.items() if count]:
        terminal.say(f"Erased {', '.join(counts)}.")
    else:
        terminal.complain(f"Nothing of {conversation} was found in {erasure.base}.")
    for problem in erasure.problems:
        terminal.complain(f"Not reached: {problem}")
    terminal.say(_OUT_OF_REACH)
    raise typer.Exit(0 if counts and not erasure.problems else 1)


class Erasure:
    def __init__(self, wanted: str, base: Path) -> None:
        self.base = base
        self.removed: list[Path] = []
        self.counts: Counter[str] = Counter()
        self.problems: list[str] = []
        self._key = key_for(str(base))
        self._names = {wanted, hidden_conversation(self._key, wanted)}
        self._ids: set[str] = set()
        """The ids of its captures and cases."""
        self._parents: dict[str, str] = {}
        self._traces: set[str] = set()

    def run(self) -> None:
        captures = sorted((self.base / "captures").rglob("cap_*.json"))
        for path in captures:
            with self._reaching(path):
                self._note(parse(path.read_bytes()))
        with self._reaching("the spool"):
            spool.erase(str(self.base), self._note)
        while (
            children := {child for child, parent in self._parents.items() if parent in self._ids} - self._ids
        ):
            self._ids |= children

        # The captures go last, since they alone show the sub-agents should this have to be run again.
        for path in sorted(self.base.glob("suites/*/*.json")):
            with self._reaching(path):
                if self._is_its(case := parse(path.read_bytes()), "from_capture"):
                    self._ids.add(case["example"]["id"])
                    self._remove(path, "case")
        for path in sorted(self.base.glob("suites/*/golden.jsonl")):
            with self._reaching(path):
                lines = path.read_bytes().splitlines(keepends=True)
                kept = [line for line in lines if not (line.strip() and self._is_its(parse(line), "id"))]
                if kept != lines:
                    atomic.write_file(str(path), b"".join(kept), mode=path.stat().st_mode & 0o777)
                    self.counts["golden.jsonl line"] += len(lines) - len(kept)
        for path in sorted(self.base.glob("gate/*/")) if self._ids else ():  # What a killed gate left.
            with self._reaching(path):
                self._remove(path, "gate folder")
        for path in sorted(self.base.glob("runs/*/*.json*")):  # These are the user's results, so they stay.
            with self._reaching(path):
                if not self._ids.isdisjoint(_ID.findall(path.read_text(errors="replace"))):
                    self.problems.append(f"{path} holds replays of it. Delete that run.")
        with self._reaching("the spool"):
            self.counts["waiting upload"] = spool.erase(str(self.base), self._takes)
        for path in (path for path in captures if path.stem in self._ids):
            with self._reaching(path):
                self._takes(parse(path.read_bytes()))
                self._remove(path, "capture")
                if FOLDER.fullmatch(path.parent.name) and not any(path.parent.iterdir()):
                    path.parent.rmdir()  # Its name may confirm a guess at the conversation's id.
        with self._reaching("the receiver's buffer"):
            self.counts["buffered span"] = journal.erase(str(self.base), self._is_named, self._traces)

    def _is_named(self, conversation_id: object) -> bool:
        if not isinstance(conversation_id, str):
            return False
        names = Conversation.named(conversation_id).folder, hidden_conversation(self._key, conversation_id)
        return not self._names.isdisjoint((conversation_id, *names))

    def _is_its(self, record: Json, id_field: str) -> bool:
        return record.get(id_field) in self._ids or self._is_named(record.get("conversation_id"))

    def _note(self, capture: Json) -> bool:
        """Learn the capture's place in its family. Returns False, so that the spool keeps it for now."""
        self._parents[capture["capture_id"]] = capture.get("parent_capture_id")
        if self._is_its(capture, "capture_id"):
            self._ids.add(capture["capture_id"])
        return False

    def _takes(self, capture: Json) -> bool:
        """Whether the capture is to go. If so, its traces are too."""
        if is_its := capture["capture_id"] in self._ids:
            for event in capture["trace"]["events"]:
                self._traces.add(event.get("metadata", {}).get("evalshift", {}).get("trace_id", ""))
        return is_its

    def _remove(self, path: Path, noun: str) -> None:
        (shutil.rmtree if path.is_dir() else Path.unlink)(path)
        self.removed.append(path)
        self.counts[noun] += 1

    @contextmanager
    def _reaching(self, place: object) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.problems.append(f"{place}: {error.strerror or error}")
        except (ValueError, KeyError, TypeError, AttributeError):
            self.problems.append(f"{place}: it cannot be read, so it may be a part of the conversation.")
