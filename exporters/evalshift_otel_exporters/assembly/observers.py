"""One thing, one event: merges what several observers recorded of the same model call or tool call."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple, TypeVar

from evalshift_otel._internal.jsonio import encode, fingerprint
from evalshift_otel.messages.transcript import without_thinking
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ABSENT, ModelCall, Record, Source, ToolRun
from evalshift_otel_exporters.assembly.tree import IN_ORDER, Tree

R = TypeVar("R", bound=Record)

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


def distinct_calls(tree: Tree) -> tuple[list[ModelCall], list[ModelCall]]:
    """The fullest record of each model call: first those observed, then those only recorded by hand."""
    observed: list[ModelCall] = []
    by_hand: list[ModelCall] = []
    for call in tree.calls:
        (by_hand if call.source is Source.HAND else observed).append(call)
    if len(observed) > 1:
        observed = _distinct_observed(tree, set(observed))
    return observed, _unmerged_hand_calls(by_hand, observed) if by_hand and observed else by_hand


def _distinct_observed(tree: Tree, seen: set[ModelCall]) -> list[ModelCall]:
    standing: dict[Record, list[ModelCall]] = {}
    found: list[ModelCall] = []
    for call in reversed(tree.position):  # Children first.
        if isinstance(call, ModelCall) and call in seen:
            inner = standing.pop(call, [])
            if inner and max(map(_fullness, inner)) >= _fullness(call):
                _absorb(inner[0], call, whole=len(inner) == 1)
            else:
                for other in inner:
                    _absorb(call, other, whole=len(inner) == 1)
                inner = [call]
            outer = tree.position[call].nearest
            (standing.setdefault(outer, []) if outer in seen else found).extend(inner)
    if len({call.emitter for call in found}) < 2:
        return sorted(found, key=IN_ORDER)

    signatures = {call: CallSignature.of(call) for call in found}
    return _merge_overlapping(found, lambda a, b: signatures[a].is_twin(signatures[b]), _fuller_call)


def _fuller_call(one: ModelCall, other: ModelCall) -> ModelCall:
    winner, loser = (one, other) if _fullness(one) >= _fullness(other) else (other, one)
    _absorb(winner, loser, whole=True)
    return winner


def merge_flaws(kept: ModelCall, other: ModelCall) -> None:
    """Emitters leave things out, so what rules a case out counts even if only the `other` span shows it."""
    if kept.source is not Source.THIRD_PARTY:
        return
    if kept.emitter == other.emitter and not other.failure:  # Another view of it, and no earlier attempt.
        kept.mark_incomplete(*other.flaws - {reasons.UNREADABLE, reasons.NO_CONTENT})
    elif not kept.config.keys() & {"response_format", "response_schema"}:
        kept.mark_incomplete(*other.flaws & {reasons.SCHEMA_UNKNOWN})


def _absorb(winner: ModelCall, loser: ModelCall, *, whole: bool) -> None:
    winner.mask_by(loser.redactors)
    winner.conversation = winner.conversation or loser.conversation
    merge_flaws(winner, loser)
    if whole:
        winner.response_id = winner.response_id or loser.response_id
        winner.cost_usd = winner.cost_usd or loser.cost_usd
        if not (winner.input_tokens or winner.output_tokens):
            winner.input_tokens, winner.output_tokens = loser.input_tokens, loser.output_tokens


def _merge_overlapping(records: list[R], same: Callable[[R, R], bool], merge: Callable[[R, R], R]) -> list[R]:
    kept: list[R] = []
    for record in sorted(records, key=IN_ORDER):
        for index in range(len(kept) - 1, max(len(kept) - _NEIGHBOURS, 0) - 1, -1):
            if kept[index].end >= _earliest_start(record) and same(kept[index], record):
                kept[index] = merge(kept[index], record)
                break
        else:
            kept.append(record)
    return sorted(kept, key=IN_ORDER)


def _unmerged_hand_calls(by_hand: list[ModelCall], observed: list[ModelCall]) -> list[ModelCall]:
    """Merge each hand-recorded call into the latest unclaimed observed call with its output."""
    left, free, upcoming = [], [], list(reversed(observed))
    for call in sorted(by_hand, key=lambda call: call.end):
        while upcoming and upcoming[-1].start <= call.end:
            free.append(upcoming.pop())
        twin = next((other for other in reversed(free[-_NEIGHBOURS:]) if _same_reply(call, other)), None)
        if twin is None:
            left.append(call)
        else:
            free.remove(twin)
            _absorb(twin, call, whole=True)
    return sorted(left, key=IN_ORDER)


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
    merged: dict[ToolRun | None, ToolRun] = {}

    def same(outer: ToolRun, inner: ToolRun) -> bool:
        if outer.emitter == inner.emitter:
            return False
        if merged.get(inner.within, inner.within) is outer:
            return outer.name == inner.name or (bool(outer.arguments) and outer.arguments == inner.arguments)
        if outer.name != inner.name or (inner.within is not None and inner.within is not outer.within):
            return False
        both_ids = outer.call_id and inner.call_id
        return outer.call_id == inner.call_id if both_ids else outer.arguments == inner.arguments

    def merge(outer: ToolRun, inner: ToolRun) -> ToolRun:
        # The outer one's result is what the model was given.
        merged[inner] = outer
        outer.mask_by(inner.redactors)
        outer.call_id = outer.call_id or inner.call_id
        outer.arguments = inner.arguments if outer.arguments is None else outer.arguments
        if outer.result is ABSENT and not (outer.failure and outer.failure.message):
            outer.result, outer.failure = inner.result, inner.failure
        return outer

    kept = _merge_overlapping([step for step in tree.steps if isinstance(step, ToolRun)], same, merge)
    for record in tree.position:
        record.within = merged.get(record.within, record.within)
    return [*kept, *(step for step in tree.steps if not isinstance(step, ToolRun))]
