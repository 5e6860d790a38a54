"""Structured replies that the application discards without a word, and asks for again.

That looks just like two users with one prompt. Of those only one is stored, so the later reply serves both.
"""

from __future__ import annotations

from evalshift_otel._internal.jsonio import fingerprint
from evalshift_otel_exporters.assembly import structured
from evalshift_otel_exporters.assembly.main_loop import ToolUse, tool_use
from evalshift_otel_exporters.assembly.run import Run


class Attempts:
    """Of the waiting runs that are one structured reply, the first for each request."""

    def __init__(self) -> None:
        self._runs: dict[bytes, Run] = {}
        self._requests: dict[Run, bytes] = {}

    def remember(self, run: Run) -> None:
        if (request := _request(run)) and self._runs.setdefault(request, run) is run:
            self._requests[run] = request

    def forget(self, run: Run) -> None:
        if request := self._requests.pop(run, None):
            del self._runs[request]

    def replace_with(self, run: Run) -> Run | None:
        """If `run` asks again and gets another reply, it takes over the capture of the run returned."""
        earlier = self._runs.get(_request(run) or b"") if self._runs and not run.revision else None
        if earlier is None or earlier.last.end > run.first.start or _reply(earlier) == _reply(run):
            return None
        run.destination = run.destination._replace(capture_id=earlier.destination.capture_id)
        run.revision = earlier.revision
        run.mask_by(earlier.redactors)
        return earlier


def is_attempt(run: Run) -> bool:
    """Whether the run is one structured reply, to a request that we would know again."""
    if len(run.rounds) != 1 or run.lost or run.failure or run.flaws:
        return False
    call, place = run.first, run.destination
    if call.flaws or call.failure or run.rounds[0].rejected or not (place.kept and call.input):
        return False
    if run.by_hand and place.conversation and place.turn_index is None:
        return False  # Its prompt may be given without the history, and "yes" can come twice.
    return structured.is_structured(call) and tool_use(run) is not ToolUse.CALLED


def _request(run: Run) -> bytes | None:
    if not is_attempt(run):
        return None
    call, place = run.first, run.destination
    turn = place.conversation and place.conversation.id, place.turn_index
    where = [place.suite, *turn, place.input_hash if place.input is None else place.input]
    return fingerprint([where, call.model, call.tools and call.tools.ref, call.config, call.input])


def _reply(run: Run) -> object:
    return run.last.output, [request[:2] for request in run.last.requested or ()]
