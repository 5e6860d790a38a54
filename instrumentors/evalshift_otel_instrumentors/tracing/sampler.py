"""The sampler, which keeps or drops runs whole, and a conversation's runs together."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.sdk.trace.sampling import DEFAULT_ON, Decision, Sampler, SamplingResult
from opentelemetry.trace import Link, SpanKind, TraceState, get_current_span
from opentelemetry.util.types import Attributes

from evalshift_otel._internal import lifecycle, limits, outcomes
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import Conversation, Draw
from evalshift_otel.model.records import Record, Source, is_run
from evalshift_otel.settings import configuration, switch
from evalshift_otel.settings.arguments import check_rate
from evalshift_otel_instrumentors.tracing.scope import Scope, conversation_here
from evalshift_otel_instrumentors.tracing.tracker import tracker

STARTING = context.create_key("evalshift-starting")
"""While one of our own spans starts: its scope, on whose record the sampler notes its decision."""

rng = random.Random()
"""Ours alone: drawing from the shared generator would change what a seeded program does."""

_dropped: Recent[int, int] = Recent(limits.REMEMBERED)
"""By trace, the parent of a third party's run that was dropped, so that no span marks its extent."""

lifecycle.after_fork(rng.seed)


class ConversationSampler(Sampler):
    """Keeps `rate` of all runs (by default, the `sample_rate` setting).

    Around the `host`'s sampler it only changes DROP to RECORD_ONLY, for runs that are kept: they are
    captured, and the host exports nothing new. With no host it also drops the spans of runs that are not
    kept, and treats all other spans as `ParentBased(ALWAYS_ON)` does.
    """

    def __init__(self, rate: float | None = None, host: Sampler | None = None) -> None:
        check_rate(rate)
        self.explicit_rate = rate
        self.host = host

    def get_description(self) -> str:
        return f"ConversationSampler{{{(self.host or DEFAULT_ON).get_description()}}}"

    def should_sample(
        self,
        parent_context: Context | None,
        trace_id: int,
        name: str,
        kind: SpanKind | None = None,
        attributes: Attributes = None,
        links: Sequence[Link] | None = None,
        trace_state: TraceState | None = None,
    ) -> SamplingResult:
        # As the SDK calls it, without `trace_state`: a host's sampler need not take one.
        result = (self.host or DEFAULT_ON).should_sample(
            parent_context, trace_id, name, kind, attributes, links
        )
        with guard:
            ctx = context.get_current() if parent_context is None else parent_context
            starting: Any = ctx.get(STARTING)
            if starting is not None:
                kept: bool | None = self._keeps_own(starting, ctx)
            elif self.host is None or result.decision is Decision.DROP:
                kept, attributes = self._keeps_other(ctx, trace_id, attributes)
            else:
                return result
            decision = Decision.DROP if kept is False and self.host is None else result.decision
            # A hooked call is read in any case: the next run, which may be kept, can name it as its history.
            if decision is Decision.DROP and (kept or (starting and starting.record.source is Source.HOOK)):
                decision = Decision.RECORD_ONLY
            if decision is not result.decision or (kept and starting is None):
                shown = None if decision is Decision.DROP else attributes
                return SamplingResult(decision, shown, result.trace_state)
        return result

    def _keeps_own(self, scope: Scope, ctx: Context) -> bool:
        """False only if the run is left out for sure. For the rest, assembly reads the draw."""
        record, outer = scope.record, scope.parent and scope.parent.group
        if record.draw is None:
            record.draw = Draw(_rate(self), rng.random())
            record.kept = False if _dropped and _is_in_dropped_run(ctx) else None
        if is_run(record) and record.source is Source.HAND:
            if record.conversation and record.conversation.folder:
                record.kept = record.draw.keeps(record.conversation)
            elif record.kept is None:
                record.kept = record.draw.keeps(outer.root.record.conversation if outer else None)
        return record.kept is not False

    def _keeps_other(
        self, ctx: Context, trace_id: int, attributes: Attributes
    ) -> tuple[bool | None, Attributes]:
        """Whether the span's run is kept (None if it is no part of one), and the span's attributes."""
        if not switch.is_on():
            return None, attributes
        genai = names.is_genai(attributes)
        if (run := tracker.enclosing(ctx)) is not None:
            if run.record.kept is False:
                return False if genai else None, attributes
            # A span with no attributes yet may turn out to be the run's model call.
            return True if genai or get_current_span(ctx).is_recording() else None, attributes
        if not (genai and attributes):
            return None, attributes
        if _is_in_dropped_run(ctx):
            return False, attributes
        draw, above = Draw(_rate(self), rng.random()), get_current_span(ctx)
        is_agent = attributes.get(names.OPERATION) in (names.INVOKE_AGENT, names.INVOKE_WORKFLOW)
        if draw.rate is None or not is_agent:  # A lone call may be any round of its loop.
            return True, attributes
        named = names.conversation_id(attributes)
        conversation = Conversation.named(named) if named else conversation_here(None, ctx)
        if _is_in_kept_run(ctx) or draw.keeps(conversation):
            return True, {**attributes, names.KEPT: True}
        _dropped.put(trace_id, above.get_span_context().span_id)
        outcomes.count("skipped", reasons.SAMPLED_OUT)
        return False, attributes


def _rate(sampler: object) -> float | None:
    rate = sampler.explicit_rate if isinstance(sampler, ConversationSampler) else None
    return configuration.settings().sample_rate if rate is None else rate


def _is_in_dropped_run(ctx: Context) -> bool:
    span = get_current_span(ctx)
    ids = span.get_span_context()
    return not span.is_recording() and _dropped.get(ids.trace_id) not in (None, ids.span_id)


def _is_in_kept_run(ctx: Context) -> bool:
    """Behind a stock processor no tracker knows, but a GenAI span above that was not dropped tells."""
    above = get_current_span(ctx)
    return above.is_recording() and names.is_genai(getattr(above, "attributes", None))


def draw_for_started(record: Record, span: object, ctx: Context) -> None:
    """For a third party's span outside any run, which may only later turn out to begin one."""
    record.draw = Draw.of_span(_rate(getattr(span, "_sampler", None)), record.trace_id, record.span_id)
    if _is_in_dropped_run(ctx):
        record.kept = False
    elif (getattr(span, "attributes", None) or {}).get(names.KEPT):
        record.kept = True


def from_argument(argument: str | None) -> ConversationSampler:
    """The entry point for `OTEL_TRACES_SAMPLER=evalshift`. `OTEL_TRACES_SAMPLER_ARG` is the rate."""
    try:
        return ConversationSampler(float(argument) if argument and argument.strip() else None)
    except ValueError:
        outcomes.warn_once("OTEL_TRACES_SAMPLER_ARG should be a number from 0 to 1, so it is ignored.")
        return ConversationSampler()
