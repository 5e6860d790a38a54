"""Lets an import replace the captures that an earlier one made of a part of the same spans."""

from __future__ import annotations

import os
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path

from evalshift_otel._internal.guard import ignoring
from evalshift_otel.format import paths
from evalshift_otel.format.envelope import CaptureEnvelope, refusal
from evalshift_otel.format.reading import load_envelope
from evalshift_otel.format.traits import own_field
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Record
from evalshift_otel.settings.arguments import Sink
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.intake.trees import stand_in
from evalshift_otel_exporters.ledger import Entry
from evalshift_otel_exporters.sinks.eviction import CLI_MAX_AGE
from evalshift_otel_exporters.sinks.file import FileSink, capture_path
from evalshift_otel_exporters.writer import Writer


class ImportWriter(Writer):
    """Replaces what an earlier import made of a part of a run's spans, and counts what is new."""

    def __init__(self, folder: str, suite_setting: str | None) -> None:
        super().__init__()
        self._folder, self._suite_setting = folder, suite_setting
        self._earlier = {path.stem: str(path) for path in Path(folder, "captures").rglob("cap_*.json")}
        """The captures that were there before this import, by their ids."""
        self._recognized: dict[str, str] = {}
        """By id and by first span, those of them that were imported from spans which are here again."""
        self.added: Counter[str] = Counter()
        """The new and the replaced captures, by suite."""
        self.too_old: Counter[str] = Counter()
        """Those of them that the CLI leaves out by default."""
        self.present = 0
        """The captures that were there already. They count as stored, so that their duplicates stay out."""

    def recognize(self, records: list[Record]) -> None:
        """Find the captures that these spans gave before. Without their root, any may have given the id."""
        for anchor in (*records, *map(stand_in, records)) if self._earlier else ():
            path = self._earlier.pop(paths.capture_id(anchor, self._suite_setting), "")
            if (capture := _load(path)) and own_field(first := capture.trace.events[0], "imported"):
                self._recognized |= {capture.capture_id: path, own_field(first, "span_id"): path}

    def _put(self, run: Run, entry: Entry, envelope: CaptureEnvelope, sink: Sink) -> None:
        for event in envelope.trace.events[:1]:  # Retention neither counts nor deletes what has this mark.
            event.metadata.setdefault("evalshift", {})["imported"] = True
        if entry.is_stored:  # This version takes the place of one that is counted.
            return super()._put(run, entry, envelope, sink)
        path = os.path.normpath(f"{self._folder}/{capture_path(envelope, None)}")
        outdone = self._outdone_by(run, envelope) if self._recognized else []
        envelope.revision = int(path in outdone)
        is_new = path in outdone or not os.access(path, os.F_OK)
        super()._put(run, entry, envelope, sink)
        for other in set(outdone) - {path}:
            FileSink(self._folder).remove(Path(other))
        self.present += not is_new
        if is_new:
            self.added[envelope.suite] += 1
            self.too_old[envelope.suite] += datetime.now(timezone.utc) - envelope.created_at > CLI_MAX_AGE
        return None

    def _outdone_by(self, run: Run, new: CaptureEnvelope) -> list[str]:
        """The imported captures that hold less of this run."""
        spans = (*run.others, *(record for each in run.rounds for record in (each.call, *each.tools)))
        keys = {new.capture_id, *(f"{record.span_id:016x}" for record in spans)}
        found = {path: _load(path) for key in keys if (path := self._recognized.get(key))}
        return [
            path
            for path, old in found.items()
            # Another run of the same trace may have taken the file's place since it was recognized.
            if old
            and keys & {old.capture_id, own_field(old.trace.events[0], "span_id")}
            and _holds_less(old, new)
        ]


def _load(path: str) -> CaptureEnvelope | None:
    with ignoring(Exception):  # The file may hold anything, or be gone.
        if path and (capture := load_envelope(Path(path).read_bytes())).trace.events:
            return capture
    return None


def _holds_less(old: CaptureEnvelope, new: CaptureEnvelope) -> bool:
    why_not = refusal(old.trace.events)
    if why_not and why_not.name == reasons.REPLY_REJECTED.name:
        return False  # The call that rejected the reply may be missing from this import.
    if old.capture_id != new.capture_id:  # The new one has a span further out, which gave it its id.
        return old.created_at <= new.created_at
    return _completeness(old) < _completeness(new)


def _completeness(capture: CaptureEnvelope) -> tuple[float, datetime, bool, bool, int]:
    """More of a run's spans make it begin earlier, end later, gain a parent or a case, or take more steps."""
    events = capture.trace.events
    begin, has_parent = events[0].timestamp.timestamp(), bool(capture.parent_capture_id)
    steps = len(events) + len({own_field(event, "span_id") for event in events})
    return -begin, capture.created_at, has_parent, refusal(events) is None, steps
