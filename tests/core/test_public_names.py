import inspect
from importlib.metadata import entry_points

import evalshift_otel
from evalshift_otel import capture

NAMES = """
    CaptureEnvelope ConversationSampler EvalShiftCallbackHandler EvalShiftInstrumentor EvalShiftSpanExporter
    EvalShiftSpanProcessor FileSink InvalidSchemaVersionError MemorySink MigrationError
    MissingSchemaVersionError NoMigrationPathError ObjectStoreSink Redactor SCHEMA_VERSION Sink
    SinkConfigurationError UnknownEventTypeError UnreadableCaptureError UnsupportedSchemaVersionError
    __version__ capture configure default_redactor flush_captures load_capture load_envelope
    record_model_call register_migration reset_config sole_redactor stand_in_redactor stats
"""
RUN = "redact tools code_version conversation_id turn_index parent_capture_id"
PARAMETERS = {
    capture.agent: f"suite {RUN}",
    capture.agent_session: f"suite agent_input {RUN}",
    capture.agent_session_async: f"suite agent_input {RUN}",
    capture.conversation: "conversation_id",
    capture.tool: "function name",
    capture.model_call: "model_id input tools generation_config",
    evalshift_otel.record_model_call: "model_id input output tools requested_tool_calls input_tokens "
    "output_tokens cost_usd latency_ms generation_config",
    evalshift_otel.configure: "sink redact sample_rate dedup max_captures capture_ttl require_model_call",
    evalshift_otel.ConversationSampler: "rate host",
    evalshift_otel.EvalShiftCallbackHandler: "suite code_version redact tools",
    evalshift_otel.FileSink: "base layout",
    evalshift_otel.ObjectStoreSink: "uri layout",
    evalshift_otel.load_capture: "raw target default_version",
}


def test_the_public_names_are_these_and_all_load():
    assert evalshift_otel.__all__ == NAMES.split()
    assert all(getattr(evalshift_otel, name) is not None for name in evalshift_otel.__all__)


def test_the_public_parameters_are_these():
    assert {
        function: " ".join(inspect.signature(function).parameters) for function in PARAMETERS
    } == PARAMETERS


def test_opentelemetry_finds_us_by_name():
    def load(kind):
        return entry_points(group=f"opentelemetry_{kind}")["evalshift"].load()

    assert load("instrumentor") is evalshift_otel.EvalShiftInstrumentor
    assert load("traces_exporter") is evalshift_otel.EvalShiftSpanExporter
    assert isinstance(load("traces_sampler")(None), evalshift_otel.ConversationSampler)
