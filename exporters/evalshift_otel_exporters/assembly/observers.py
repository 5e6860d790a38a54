"""One thing, one event: merges what several observers recorded of the same model call or tool call."""

from __future__ import annotations

from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from evalshift_otel._internal.jsonio import encode, fingerprint
from evalshift_otel.messages.transcript import without_thinking
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ABSENT, ModelCall, Record, Source, ToolRun
from evalshift_otel_exporters.assembly.tree import IN_ORDER, Tree

_NEIGHBOURS = 256  # Spans in progress at once that are compared, which keeps the work linear.
_LOG_DELAY = 5 * 10**9  # In nanoseconds.


def _earliest_start(record: Record) -> int:
    """Logfire reports a stream in a log, which is a span without length, a moment after the stream's end."""
    is_log = record.start == record.end and record.source is Source.THIRD_PARTY
    return record.start - _LOG_DELAY if is_log else record.start


def is_readable(call: ModelCall) -> bool:
    return call.input is not None and reasons.UNREADABLE not in call.flaws


def _fullness(call: ModelCall) -> tuple[bool | int, ...]:
    return is_readable(call), call.source, not call.flaws, call.tools is not None, call.input is not None


class CallSignature(NamedTuple):
    """Enough of a call to recognise another emitter's span for it."""

    emitter: str
    start: int
    end: int
    response_id: str | None
    exchange: int | None
    output_tokens: int

    @classmethod
    def of(cls, call: ModelCall) -> CallSignature:
        exchange = None
        if is_readable(call) and call.input:
            asked, last = encode([request[:2] for request in call.requested or ()], sort=True), call.input[-1]
            exchange = hash((last["role"] == "user" and str(last["content"]), call.output, asked))
        start = _earliest_start(call)
        return cls(call.emitter, start, call.end, call.response_id, exchange, call.output_tokens)

    def is_twin(self, other: CallSignature) -> bool:
        if self.emitter == other.emitter or self.start > other.end or other.start > self.end:
            return False
        if self.response_id and other.response_id:
            return self.response_id == other.response_id
        if self.exchange is not None and other.exchange is not None:
            return self.exchange == other.exchange
        return self._wraps(other) or other._wraps(self)

    def _wraps(self, inner: CallSignature) -> bool:
        """Whether this is a framework's span, with no id, around the client's, which has only an id."""
        return (
            bool(self.exchange and inner.response_id)
            and self.start <= inner.start <= inner.end <= self.end
            and self.output_tokens == inner.output_tokens > 0
        )

    @property
    def keys(self) -> list[str | int]:
        """A twin has one of them too. The token count stands in for an id or exchange that is not known."""
        return [key for key in (self.response_id, self.exchange, self.output_tokens) if key][:2]


def distinct_calls(tree: Tree) -> list[ModelCall]:
    """The fullest record of each of the tree's model calls, in order."""
    if len(tree.calls) < 2 or set(map(attrgetter("source"), tree.calls)) == {Source.HAND}:
        return tree.calls
    observed: dict[ModelCall, CallSignature] = {}
    stands_for: dict[Record, ModelCall] = {}
    by_hand, claimed = [], set()
    calls = [
        record for record in tree.position if isinstance(record, ModelCall)
    ]  # Parents go first in a tie.
    for call in sorted(calls, key=lambda call: call.end if call.source is Source.HAND else call.start):
        latest = islice(reversed(observed), _NEIGHBOURS)
        if call.source is Source.HAND:  # It is the latest unclaimed observed call with its output, if any.
            if twin := next(
                (each for each in latest if each not in claimed and _same_reply(call, each)), None
            ):
                claimed.add(twin)
                _absorb(twin, call)
            else:
                by_hand.append(call)
            continue
        signature, outer = CallSignature.of(call), stands_for.get(tree.position[call].nearest)
        twin = (
            outer if outer in observed else next((c for c in latest if signature.is_twin(observed[c])), None)
        )
        if twin and (_fullness(twin), twin is not outer) > (_fullness(call), False):
            stands_for[call] = twin
            _absorb(twin, call)
            continue
        observed[call], stands_for[call] = signature, call
        if twin:  # Any further call inside the one that gives way is another attempt, and so stands too.
            del observed[twin]
            _absorb(call, twin)
    return sorted([*observed, *by_hand], key=IN_ORDER)


def merge_flaws(kept: ModelCall, other: ModelCall) -> None:
    """Emitters leave things out, so what rules a case out counts even if only the `other` span shows it."""
    if kept.source is not Source.THIRD_PARTY:
        return
    if kept.emitter == other.emitter and not other.failure:  # Another view of it, and no earlier attempt.
        kept.mark_incomplete(*other.flaws - {reasons.UNREADABLE, reasons.NO_CONTENT})
    elif not kept.config.keys() & {"response_format", "response_schema"}:
        kept.mark_incomplete(*other.flaws & {reasons.SCHEMA_UNKNOWN})


def _absorb(winner: ModelCall, loser: ModelCall) -> None:
    winner.mask_by(loser.redactors)
    merge_flaws(winner, loser)
    winner.conversation = winner.conversation or loser.conversation
    winner.response_id = winner.response_id or loser.response_id
    winner.cost_usd = winner.cost_usd or loser.cost_usd
    if not (winner.input_tokens or winner.output_tokens):
        winner.input_tokens, winner.output_tokens = loser.input_tokens, loser.output_tokens


def _same_reply(by_hand: ModelCall, observed: ModelCall) -> bool:
    if bool(by_hand.failure) != bool(observed.failure or reasons.CUT_SHORT in observed.flaws):
        return False
    same_requests = _requests(by_hand) == _requests(observed)
    if not (same_requests or by_hand.requested is None or observed.requested is None):
        return False
    text = without_thinking(said, observed.input).strip() if isinstance(said := by_hand.output, str) else None
    if text is not None and not by_hand.failure and text != str(observed.output).strip():
        return False
    # With no words to go by, as for a failure or the client's response object, something else must agree.
    same_model = observed.model in by_hand.model or by_hand.model in observed.model
    return bool(text or (same_requests and by_hand.requested) or same_model)


def _requests(call: ModelCall) -> list[bytes]:
    return sorted(fingerprint(request[:2]) for request in call.requested or ())


def distinct_steps(tree: Tree) -> list[Record]:
    """A framework's tool span and the `@capture.tool` function inside it are one call."""
    if len(set(map(attrgetter("emitter"), tree.steps))) < 2:
        return tree.steps
    kept: list[Record] = []
    merged: dict[ToolRun | None, ToolRun] = {}
    for step in tree.steps:
        step.within = merged.get(step.within, step.within)
        for outer in islice(reversed(kept), _NEIGHBOURS):
            if isinstance(outer, ToolRun) and isinstance(step, ToolRun) and _same_tool(outer, step):
                # The outer one's result is what the model was given.
                merged[step] = outer
                outer.mask_by(step.redactors)
                outer.call_id = outer.call_id or step.call_id
                outer.arguments = step.arguments if outer.arguments is None else outer.arguments
                if outer.result is ABSENT and not (outer.failure and outer.failure.message):
                    outer.result, outer.failure = step.result, step.failure
                break
        else:
            kept.append(step)
    for record in tree.position:
        record.within = merged.get(record.within, record.within)
    return kept


def _same_tool(outer: ToolRun, inner: ToolRun) -> bool:
    if outer.emitter == inner.emitter or outer.end < _earliest_start(inner):
        return False
    if inner.within is outer:
        return outer.name == inner.name or (bool(outer.arguments) and outer.arguments == inner.arguments)
    if outer.name != inner.name or (inner.within is not None and inner.within is not outer.within):
        return False
    both_ids = outer.call_id and inner.call_id
    return outer.call_id == inner.call_id if both_ids else outer.arguments == inner.arguments
