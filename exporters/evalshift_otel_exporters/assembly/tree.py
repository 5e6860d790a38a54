"""A tree of spans: where each record stands, and one record for what several observers saw of one call."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from evalshift_otel._internal.jsonio import encode
from evalshift_otel.messages.transcript import without_thinking
from evalshift_otel.model import reasons
from evalshift_otel.model.attributes import SCOPE
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.records import ABSENT, Agent, ModelCall, Record, Role, Source, ToolRun, is_run

_IN_ORDER = attrgetter("start", "span_id")
_NEIGHBOURS = 256  # Spans in progress at once that are compared, which keeps the work linear.
_LOG_DELAY = 5 * 10**9  # In nanoseconds.


class Position(NamedTuple):
    nearest: Record
    """The closest record above that says anything."""
    agent: Agent | None = None
    """The closest agent or flow above."""
    owner: Agent | None = None
    """The agent whose work this is: flows inside an agent do not count, unless a tool runs them."""
    tool: ToolRun | None = None
    """The owner's tool that this is inside."""
    conversation: Conversation | None = None


_TOP = Position(Record(redactors=(None,)))


class Tree:
    """`position` has the records that say anything, parents first. Each takes what it lacks from above."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.position: dict[Record, Position] = {}
        ids = {record.span_id for record in records}
        children: dict[int, list[Record]] = {}
        for record in records:
            children.setdefault(record.parent_id if record.parent_id in ids else -1, []).append(record)

        stack = [(-1, _TOP)]
        while stack:
            parent_id, position = stack.pop()
            above = position.nearest
            for record in children.pop(parent_id, ()):
                if type(record) is not Record and not record.withdrawn:
                    self.position[record] = position
                    record.within, record.origin = position.tool, record.origin or above.origin
                    record.redactors = above.redactors if record.redact is None else (record.redact,)
                if record.span_id in children:
                    stack.append((record.span_id, _inside(record, position)))

        self.root = next(iter(self.position), _TOP.nearest)
        self.is_marked = is_run(self.root)
        """Whether the user marked the tree as a run. Such a run is always a tree of its own."""
        self.calls: list[ModelCall] = []
        self.steps: list[Record] = []
        """Tools, retrievals and guardrails. Like the calls, they are in order of their start."""
        self.conversations: dict[Agent | None, Conversation] = {}
        """By agent, the first that one of its calls or steps names."""
        for record in sorted(self.position, key=_IN_ORDER):
            if record.conversation and not isinstance(record, Agent):
                self.conversations.setdefault(self.position[record].owner, record.conversation)
            if isinstance(record, ModelCall):
                self.calls.append(record)
                record.conversation = self.position[record].conversation or record.conversation
            elif not isinstance(record, Agent):
                self.steps.append(record)
        if len(self.calls) > 1 and any(call.source is not Source.HAND for call in self.calls):
            self.calls = _distinct_calls(_unnested_calls(self.position))
        if len(self.steps) > 1 and len({step.emitter for step in self.steps}) > 1:
            self.steps = _distinct_steps(self)


def _inside(record: Record, around: Position) -> Position:
    _, agent, owner, tool, conversation = around
    conversation = conversation or record.conversation
    if type(record) is Record or record.withdrawn:
        return around._replace(conversation=conversation)
    if isinstance(record, Agent):
        agent = record
        if record.role is not Role.FLOW or owner is None or tool is not None:
            owner, tool = record, None
    elif isinstance(record, ToolRun):
        tool = record
    return Position(record, agent, owner, tool, conversation)


def own_spans_missing(records: Iterable[Record]) -> bool:
    """Whether fewer of our own spans are here than their roots say that there were."""
    own = [record for record in records if record.emitter.startswith(SCOPE)]
    return sum([record.spans for record in own if isinstance(record, Agent)]) > len(own)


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
            last = call.input[-1]
            exchange = hash((last["role"] == "user" and str(last["content"]), call.output, *_requests(call)))
        start = _earliest_start(call)
        return cls(call.emitter, start, call.end, call.response_id, exchange, call.output_tokens)

    def is_twin(self, other: CallSignature) -> bool:
        if self.emitter == other.emitter or self.start > other.end or other.start > self.end:
            return False
        if self.response_id and other.response_id:
            return self.response_id == other.response_id
        if self.exchange is not None and other.exchange is not None:
            return self.exchange == other.exchange
        # A framework's span, with no id, may be around the client's, which has only an id.
        outer, inner = (self, other) if self.exchange else (other, self)
        is_around = outer.start <= inner.start <= inner.end <= outer.end
        same_tokens = outer.output_tokens == inner.output_tokens > 0
        return bool(outer.exchange and inner.response_id) and is_around and same_tokens

    @property
    def keys(self) -> list[str | int]:
        """A twin has one of them too. The token count stands in for an id or exchange that is not known."""
        return [key for key in (self.response_id, self.exchange, self.output_tokens) if key][:2]


def _unnested_calls(position: dict[Record, Position]) -> list[ModelCall]:
    """Of an observed call and those inside its span, the fuller side stands."""
    standing: dict[Record | None, list[ModelCall]] = {}
    for call in reversed(position):  # Children first.
        if isinstance(call, ModelCall):
            inner = standing.pop(call, [])
            if inner and max(map(_fullness, inner)) >= _fullness(call):
                _absorb(inner[0], call, whole=len(inner) == 1)
            else:
                for other in inner:
                    _absorb(call, other, whole=len(inner) == 1)
                inner = [call]
            outer = position[call].nearest
            is_nested = isinstance(outer, ModelCall) and Source.HAND not in (outer.source, call.source)
            standing.setdefault(outer if is_nested else None, []).extend(inner)
    return sorted(standing[None], key=_IN_ORDER)


def _distinct_calls(calls: list[ModelCall]) -> list[ModelCall]:
    """The fullest record of each. A call by hand joins the latest unclaimed observed one with its output."""
    if len({(call.emitter, call.source) for call in calls}) < 2:
        return calls
    observed: dict[ModelCall, CallSignature] = {}
    by_hand, claimed = [], set()
    for call in sorted(calls, key=lambda call: call.end if call.source is Source.HAND else call.start):
        latest = islice(reversed(observed), _NEIGHBOURS)
        if call.source is not Source.HAND:
            signature = CallSignature.of(call)
            twin = next((each for each in latest if signature.is_twin(observed[each])), None)
            observed[call] = signature
            if twin:
                winner, loser = sorted((twin, call), key=_fullness, reverse=True)
                _absorb(winner, loser, whole=True)
                del observed[loser]
        elif twin := next((each for each in latest if each not in claimed and _same_reply(call, each)), None):
            claimed.add(twin)
            _absorb(twin, call, whole=True)
        else:
            by_hand.append(call)
    return sorted([*observed, *by_hand], key=_IN_ORDER)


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
    merge_flaws(winner, loser)
    winner.conversation = winner.conversation or loser.conversation
    if whole:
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
    return sorted(encode(request[:2], sort=True) for request in call.requested or ())


def _distinct_steps(tree: Tree) -> list[Record]:
    """A framework's tool span and the `@capture.tool` function inside it are one call."""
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
