"""Reasons for no case that only other emitters' spans can have."""

from evalshift_otel.outcomes import Reason

ATTRIBUTES_EVICTED = Reason(
    "attributes_evicted",
    "A model call had more span attributes than the limit (128 by default), and some were dropped. "
    "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT.",
)
EVENTS_EVICTED = Reason(
    "events_evicted",
    "A model call had more span events than the limit (128 by default), and some messages were dropped. "
    "Raise OTEL_SPAN_EVENT_COUNT_LIMIT.",
)
CONTENT_SHORTENED = Reason(
    "content_shortened",
    "The anthropic client shortened the content on its span. "
    "Raise ANTHROPIC_OPEN_TELEMETRY_TRACES_MAX_CONTENT_BYTES.",
)
CONTENT_SCRUBBED = Reason(
    "content_scrubbed",
    "The emitter put a placeholder in a tool call's arguments or result. "
    "Exempt messages from its scrubbing, or capture with EvalShiftInstrumentor.",
)
