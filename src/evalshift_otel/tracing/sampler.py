"""The sampler, which keeps or drops runs whole, and a conversation's runs together."""

from __future__ import annotations

from collections.abc import Sequence

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.sdk.trace.sampling import DEFAULT_ON, Decision, Sampler, SamplingResult
from opentelemetry.trace import Link, SpanKind, TraceState, get_current_span
from opentelemetry.util.types import Attributes

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.guard import guard
from evalshift_otel.model import attributes as names
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import Conversation, is_drawn
from evalshift_otel.settings import gate
from evalshift_otel.settings.checks import check_rate
from evalshift_otel.settings.configuration import settings
from evalshift_otel.tracking import inheritance, tracker

KEPT = context.create_key("evalshift-kept")
"""Set while one of our own spans starts: whether its run is kept."""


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
        if self.host is not None and result.decision is not Decision.DROP:
            return result
        with guard:
            ctx = context.get_current() if parent_context is None else parent_context
            kept = self._keeps(ctx, trace_id, attributes)
            if kept and result.decision is Decision.DROP:
                return SamplingResult(Decision.RECORD_ONLY, attributes, result.trace_state)
            if kept is False:
                return SamplingResult(Decision.DROP, None, result.trace_state)
        return result

    def _keeps(self, ctx: Context, trace_id: int, attributes: Attributes) -> bool | None:
        """Whether the span's run is kept, or None if the span is no part of a run."""
        if KEPT in ctx:
            return bool(ctx[KEPT])
        if not gate.is_open():
            return None
        genai = names.is_genai(attributes)
        if (run := tracker.enclosing(ctx)) is not None:
            if run.record.kept is False:
                return False if genai else None
            # A span with no attributes yet may turn out to be the run's model call.
            return True if genai or get_current_span(ctx).is_recording() else None
        if not genai:
            return None
        if inheritance.is_left_out(ctx):
            return False
        if attributes and attributes.get(names.OPERATION) not in (names.INVOKE_AGENT, names.INVOKE_WORKFLOW):
            return True  # A lone call: the exporter draws once for its whole loop.

        named = names.conversation_id(attributes)
        conversation = Conversation.named(named) if named else inheritance.conversation_here(None, ctx)
        rate = settings().sample_rate if self.explicit_rate is None else self.explicit_rate
        if is_drawn(rate, conversation, trace_id):
            return True
        inheritance.dropped_traces.put(trace_id, None)
        outcomes.count("skipped", reasons.SAMPLED_OUT)
        return False


def from_argument(argument: str | None) -> ConversationSampler:
    """The entry point for `OTEL_TRACES_SAMPLER=evalshift`. `OTEL_TRACES_SAMPLER_ARG` is the rate."""
    try:
        return ConversationSampler(float(argument) if argument and argument.strip() else None)
    except ValueError:
        outcomes.warn_once("OTEL_TRACES_SAMPLER_ARG should be a number from 0 to 1, so it is ignored.")
        return ConversationSampler()
