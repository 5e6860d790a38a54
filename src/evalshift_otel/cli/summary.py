"""What became of the runs of an import or a receiver, for people and for programs."""

from __future__ import annotations

from collections.abc import Iterator

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli.terminal import counted

ALREADY_IMPORTED = Reason(
    "already_imported", "Its capture is in the folder already. Delete that file to have it written again."
)
_HEADINGS = {"skipped": "Skipped", "incomplete": "Stored, but no case", "lost": "Not written"}
_SHOWN = {**_HEADINGS, "dropped": "Dropped by the cap"}  # Only `serve` drops.


class Summary:
    def __init__(self, already_imported: int = 0) -> None:
        """Of this process. `already_imported` of the captures that it stored were there before."""
        counts = outcomes.tally()
        self.written = counts.pop(("written", outcomes.STORED), 0) - already_imported
        if already_imported:
            counts["skipped", ALREADY_IMPORTED] = already_imported
        self.others = dict(sorted(counts.items()))

    def to_json(self) -> dict[str, Json]:
        result: dict[str, Json] = {"written": self.written, **{outcome: {} for outcome in _HEADINGS}}
        for (outcome, reason), runs in self.others.items():
            entry = result[outcome].setdefault(reason.name, {"runs": 0, "fix": reason.text})
            entry["runs"] += runs
        return result

    def lines(self) -> Iterator[str]:
        yield f"Written: {counted(self.written, 'run')}"
        for wanted, heading in _SHOWN.items():
            for (outcome, reason), runs in self.others.items():
                if outcome == wanted:
                    yield f"{heading}: {counted(runs, 'run')} ({reason.name}). {reason.text}"
