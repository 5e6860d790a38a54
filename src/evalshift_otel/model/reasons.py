"""The reasons for which a run is left out, incomplete or lost.

Their order here is their rank: a run with several flaws is reported with the first. Causes come before the
symptoms that they lead to.
"""

from evalshift_otel._internal import limits
from evalshift_otel._internal.outcomes import Reason

# Left out on purpose.
SAMPLED_OUT = Reason("sampled_out", "The run was not drawn. Raise EVALSHIFT_SAMPLE_RATE to keep more.")
DUPLICATE = Reason("duplicate", "The same run is stored already. Set EVALSHIFT_DEDUP=0 to keep repeats.")
NOT_EXPORTED = Reason(
    "not_exported",
    "The exporter given to EvalShiftSpanProcessor did not pass the run's spans on to EvalShiftSpanExporter.",
)
NO_MODEL_CALL = Reason(
    "no_model_call", "The run shows no model call. Instrument its model client if it made one."
)
OVER_CAP = Reason(
    "over_cap",
    "A suite is at its cap, so each new capture takes the place of an old one, of the kind that it has most "
    "of. Raise EVALSHIFT_MAX_CAPTURES to keep more.",
)

# Flaws: written, but no case. With NO_CONTENT there is nothing to write, and the run is lost.
MOVED = Reason(
    "moved",
    "The loop went on in a marked run, whose suite has the whole of it. "
    "Begin the loop inside that run to have only one capture.",
)
UNFINISHED = Reason(
    "unfinished",
    "Part of the run was still going at its deadline or at exit. Let its tasks and streams finish.",
)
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
TRUNCATED = Reason(
    "attribute_truncated",
    "A span attribute that the case needs was cut, or looks it. Unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and "
    "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT, or capture with EvalShiftInstrumentor.",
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
UNREADABLE = Reason(
    "unreadable",
    "A request or reply was not in a form that evalshift-otel knows. "
    "Record such calls with record_model_call(), giving it a list of messages and the reply's text.",
)
NO_CONTENT = Reason(
    "no_content",
    "The spans hold no prompts or replies. Switch on the emitter's content capture, for most with "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, and for ours with EVALSHIFT_EXPORT_CONTENT=1.",
)
HISTORY_LOST = Reason(
    "history_lost",
    "Part of the prompt is held by the provider, and this process never saw it (previous_response_id, "
    "a thread, conversation, stored prompt, item reference or cached content). Send the whole history.",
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
CONTEXT_HIDDEN = Reason(
    "context_hidden",
    "The model saw a prompt other than the recorded one: the provider changed it (a plugin, a preset, "
    "context editing), or counted far more input tokens than it holds. Send the whole prompt yourself.",
)
SCHEMA_UNKNOWN = Reason(
    "schema_unknown",
    "The model answered in JSON, and the emitter does not record the schema that it may have been given. "
    "Capture with EvalShiftInstrumentor, or trace with OpenInference.",
)
CACHED_REPLY = Reason(
    "cached_reply", "A cache answered, and no model did. Switch the cache off while capturing."
)
CUT_SHORT = Reason(
    "cut_short",
    "A stream failed, ended or was abandoned before the reply was whole. "
    "Unless the provider broke it off, read streams to their end.",
)
REPLY_STOPPED = Reason(
    "reply_stopped",
    "The reply did not end as a whole one does (token limit, content filter, a malformed tool call or an "
    "unknown finish reason). Raise the token limit if this is common.",
)
CALL_AS_TEXT = Reason(
    "tool_call_as_text",
    "The model wrote a tool call as text, which is neither an answer nor a call that replay can expect. "
    "Switch on the server's tool call parser for this model.",
)
OUTPUT_CONSTRAINED = Reason(
    "output_constrained",
    "The server held the reply to a list of choices, a pattern or a grammar, which replay cannot send. "
    "Give a JSON schema instead.",
)
HISTORY_UNKNOWN = Reason(
    "history_unknown",
    "The emitter does not record previous_response_id, so a Responses API prompt with no history may be "
    "the end of a longer one. Capture with EvalShiftInstrumentor, or trace with OpenInference.",
)
AGENT_MISSING = Reason(
    "agent_span_missing",
    "Steps arrived without the span that they were made in, which may have failed or held more. "
    "Export every span, and import all the files of a period together.",
)
STEP_ELSEWHERE = Reason(
    "step_on_other_thread",
    "A tool or model call that may be this run's was made on a thread that is not part of it. "
    "Use a ThreadPoolExecutor, or start the thread with target=contextvars.copy_context().run.",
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
NO_SUCH_TOOL = Reason(
    "no_such_tool",
    "The model called a tool that was not offered, or only after a tool search, so replay cannot offer it. "
    "If this is common, offer that tool, or stop naming it in the prompt.",
)
REPLY_REJECTED = Reason(
    "reply_rejected",
    "The application rejected a reply and asked again, so that reply is not what to expect. "
    "If this is common, say in the prompt or the schema what the validator demands.",
)
NO_QUESTION = Reason(
    "no_question",
    "The prompt does not end with a user message, and replay drops whatever follows the last one. "
    "Put instructions and context before it.",
)
TOOLS_UNKNOWN = Reason(
    "tools_unknown",
    "The tools offered to the model are not known. When recording by hand pass tools= (tools=[] for none); "
    "for third-party spans, have the emitter record tool definitions with their schemas.",
)
TOOLS_NOT_OFFERED = Reason(
    "tools_not_offered", "The run calls tools, but its toolset is empty. Pass the real tools as tools=."
)
RUN_FAILED = Reason(
    "run_failed",
    "The run ended in an error, so it is no ground truth. "
    "If it has a model call, sync with --allow-errored to promote it anyway.",
)
REQUESTS_UNKNOWN = Reason(
    "requests_unknown",
    "A tool ran, and nothing tells whether or how the model asked for it. "
    "Pass requested_tool_calls= on every call ([] for none).",
)

# Shortened: the case ends before the run did. Some leave no case, if no round would be left.
TOOLS_CHANGED = Reason(
    "tools_changed",
    "The tools changed within the run, and a case has one toolset. "
    "Offer the same tools in every round, or record each phase as its own run.",
)
SEVERAL_PROMPTS = Reason(
    "several_prompts",
    "The run went on with another prompt after the model had answered, and a case has one prompt. "
    "Record each prompt as its own run.",
)
SETTINGS_CHANGED = Reason(
    "settings_changed",
    "A later round had another model, tool choice, temperature or output format, and replay sends the first "
    "round's throughout. Keep them the same to have the whole loop replayed.",
)
PROMPT_CHANGED = Reason(
    "prompt_changed",
    "Between two rounds a message was added, changed or removed, and replay adds only tool calls and their "
    "results. Put what the model must be told into a tool's result.",
)
ARGUMENT_MASKED = Reason(
    "argument_masked",
    "A tool call uses a masked value, or a part of one, that no model could read from the masked prompt. "
    "Have the tool take the value as the prompt gives it, or give that value in the prompt as well.",
)
RESULT_UNKNOWN = Reason(
    "result_unknown",
    "A tool returned a lazy object, such as a query or an iterator, which is never read, and no prompt shows "
    "what the model was sent. Return plain data, or record each call with all its messages.",
)
UNANSWERED = Reason(
    "unanswered_request",
    "The run ends on a tool request whose results were never seen. "
    "To have the whole loop replayed, send them from the same process, within five minutes.",
)

# Lost.
FIRST_ROUND_MISSING = Reason(
    "first_round_missing",
    "A call carries tool results, but no call was seen to ask for them. Unless the application made that "
    "call up, keep the loop in one process, its ids as they are, and its pauses under five minutes.",
)
UNSUPPORTED_ENDPOINT = Reason(
    "unsupported_endpoint",
    "A model was called over a WebSocket, with a streamed upload, or at an endpoint that we cannot read. "
    "Use the provider's chat endpoint (on Bedrock, Converse), or record the call with record_model_call().",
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
SINK_STALLED = Reason(
    "sink_stalled",
    "The disk or sink was so slow that captures piled up, or were still waiting at exit. Check the storage.",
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

BY_NAME = {reason.name: reason for reason in list(globals().values()) if isinstance(reason, Reason)}
RANKS = {reason: rank for rank, reason in enumerate(BY_NAME.values())}
