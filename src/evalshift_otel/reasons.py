"""The reasons for which a run is left out, incomplete or lost."""

from evalshift_otel import limits
from evalshift_otel.outcomes import Reason

# Left out on purpose.
SAMPLED_OUT = Reason("sampled_out", "The run was not drawn. Raise EVALSHIFT_SAMPLE_RATE to keep more.")
DUPLICATE = Reason("duplicate", "The same run is stored already. Set EVALSHIFT_DEDUP=0 to keep repeats.")
NO_MODEL_CALL = Reason(
    "no_model_call", "The run shows no model call. Instrument its model client if it made one."
)

# Written, but no case.
CUT_SHORT = Reason(
    "cut_short", "A stream ended or was abandoned before the reply was whole. Read streams to their end."
)
UNFINISHED = Reason(
    "unfinished",
    "Part of the run was still going at its deadline or at exit. Let its tasks and streams finish.",
)
REPLY_STOPPED = Reason(
    "reply_stopped",
    "The provider stopped the reply early (token limit, content filter or a malformed tool call). "
    "Raise the token limit if this is common.",
)
UNANSWERED = Reason(
    "unanswered_request",
    "The run ends on a tool request, so its last words are no answer. "
    "If the loop goes on, send the tool results from the same process, within five minutes.",
)
ROUND_MISSING = Reason(
    "round_missing",
    "A round of the tool loop is missing. Export every span, or use EvalShiftSpanProcessor, "
    "which drops none.",
)
AMBIGUOUS = Reason(
    "ambiguous_loop",
    "A round fits several different tool loops. Name conversations with capture.conversation(), "
    "or mark runs with @capture.agent.",
)
HISTORY_LOST = Reason(
    "history_lost",
    "Part of the prompt is held by the provider, and this process never saw it (previous_response_id, "
    "a thread, conversation, stored prompt, item reference or cached content). Send the whole history.",
)
HISTORY_UNKNOWN = Reason(
    "history_unknown",
    "The emitter does not record previous_response_id, so a Responses API prompt with no history may be "
    "the end of a longer one. Capture with EvalShiftInstrumentor, or trace with OpenInference.",
)
NO_QUESTION = Reason(
    "no_question",
    "The prompt does not end with a user message, and replay drops whatever follows the last one. "
    "Put instructions and context before it.",
)
BUILT_IN_TOOL = Reason(
    "built_in_tool",
    "The model had a tool that is not a plain function (such as web search), which replay cannot offer. "
    "Only runs with function tools alone can be replayed.",
)
NON_TEXT = Reason(
    "non_text",
    "A prompt, reply or tool result holds more than text (an image, say), which replay cannot carry. "
    "Only text runs can be replayed.",
)
TRUNCATED = Reason(
    "attribute_truncated",
    "A span attribute that the case needs was cut. Unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and "
    "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT.",
)
UNREADABLE = Reason(
    "unreadable",
    "A request or reply was not in a form that evalshift-otel knows. "
    "Record such calls with record_model_call(), giving it a list of messages and the reply's text.",
)
TOOLS_UNKNOWN = Reason(
    "tools_unknown",
    "The tools offered to the model are not known. When recording by hand pass tools= (tools=[] for none); "
    "for third-party spans, have the emitter record tool definitions with their schemas.",
)
TOOLS_CHANGED = Reason(
    "tools_changed",
    "The tools changed within the run, and a case has one toolset. "
    "Offer the same tools in every round, or record each phase as its own run.",
)

# Lost.
NO_CONTENT = Reason(
    "no_content",
    "The spans hold no prompts or replies. Switch on the emitter's content capture, for most with "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, and for ours with EVALSHIFT_EXPORT_CONTENT=1.",
)
FIRST_ROUND_MISSING = Reason(
    "first_round_missing",
    "A call carries tool results, but the call that asked for them was never seen. "
    "Keep a tool loop in one process, and its pauses under five minutes.",
)
BAD_ARGUMENT = Reason(
    "bad_argument", "A recording call got an argument that cannot be made to fit. Correct the call."
)
REDACTOR_FAILED = Reason(
    "redactor_failed",
    "The redactor raised, or changed the type of a field, so nothing was written. "
    "Make it accept every JSON value and return the same kind.",
)
SINK_FAILED = Reason(
    "sink_failed", "The capture could not be stored. Check the sink, or that EVALSHIFT_DIR is writable."
)
TOO_LARGE = Reason(
    "too_large",
    f"The run is past {limits.BYTES_PER_RUN // limits.MIB} MiB or {limits.SPANS_PER_RUN:,} spans. "
    "Record one turn per run, and keep bulk data out of arguments.",
)
TOO_DEEP = Reason("too_deep", f"A recorded value is nested more than {limits.DEPTH} deep. Flatten it.")
TOO_MANY_OPEN = Reason(
    "too_many_open",
    "Too many runs were in progress at once, and the oldest was dropped. "
    "Make sure that runs end, or lower EVALSHIFT_SAMPLE_RATE.",
)
