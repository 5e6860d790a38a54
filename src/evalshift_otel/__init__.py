"""Record agent runs with OpenTelemetry, as captures that the `evalshift` CLI replays.

Names load on first use, so a program that imports this package with capture off pays for almost nothing.
"""

from __future__ import annotations

from importlib import import_module

TYPE_CHECKING = False  # Spares the import of `typing`.
if TYPE_CHECKING:
    from evalshift_otel import capture as capture
    from evalshift_otel._internal.outcomes import stats as stats
    from evalshift_otel.capture import record_model_call as record_model_call
    from evalshift_otel.controls import configure as configure
    from evalshift_otel.controls import flush_captures as flush_captures
    from evalshift_otel.controls import reset_config as reset_config
    from evalshift_otel.format.envelope import SCHEMA_VERSION as SCHEMA_VERSION
    from evalshift_otel.format.envelope import CaptureEnvelope as CaptureEnvelope
    from evalshift_otel.format.reading import InvalidSchemaVersionError as InvalidSchemaVersionError
    from evalshift_otel.format.reading import MigrationError as MigrationError
    from evalshift_otel.format.reading import MissingSchemaVersionError as MissingSchemaVersionError
    from evalshift_otel.format.reading import NoMigrationPathError as NoMigrationPathError
    from evalshift_otel.format.reading import UnknownEventTypeError as UnknownEventTypeError
    from evalshift_otel.format.reading import UnreadableCaptureError as UnreadableCaptureError
    from evalshift_otel.format.reading import (
        UnsupportedSchemaVersionError as UnsupportedSchemaVersionError,
    )
    from evalshift_otel.format.reading import load_capture as load_capture
    from evalshift_otel.format.reading import load_envelope as load_envelope
    from evalshift_otel.format.reading import register_migration as register_migration
    from evalshift_otel.instrumentor import EvalShiftInstrumentor as EvalShiftInstrumentor
    from evalshift_otel.settings.arguments import Redactor as Redactor
    from evalshift_otel.settings.arguments import Sink as Sink
    from evalshift_otel.settings.configuration import SinkConfigurationError as SinkConfigurationError
    from evalshift_otel_exporters.exporter import EvalShiftSpanExporter as EvalShiftSpanExporter
    from evalshift_otel_exporters.masking import default_redactor as default_redactor
    from evalshift_otel_exporters.masking import sole_redactor as sole_redactor
    from evalshift_otel_exporters.masking import stand_in_redactor as stand_in_redactor
    from evalshift_otel_exporters.sinks.choice import MemorySink as MemorySink
    from evalshift_otel_exporters.sinks.file import FileSink as FileSink
    from evalshift_otel_exporters.sinks.object_store import ObjectStoreSink as ObjectStoreSink
    from evalshift_otel_instrumentors.langchain.handler import (
        EvalShiftCallbackHandler as EvalShiftCallbackHandler,
    )
    from evalshift_otel_instrumentors.tracing.processor import (
        EvalShiftSpanProcessor as EvalShiftSpanProcessor,
    )
    from evalshift_otel_instrumentors.tracing.sampler import ConversationSampler as ConversationSampler

__version__ = "0.3.0.dev0"

_EXPORTS = {
    "evalshift_otel.capture": "record_model_call",
    "evalshift_otel.settings.configuration": "SinkConfigurationError",
    "evalshift_otel.format.envelope": "SCHEMA_VERSION CaptureEnvelope",
    "evalshift_otel.format.reading": (
        "InvalidSchemaVersionError MigrationError MissingSchemaVersionError NoMigrationPathError "
        "UnknownEventTypeError UnreadableCaptureError UnsupportedSchemaVersionError register_migration "
        "load_capture load_envelope"
    ),
    "evalshift_otel.instrumentor": "EvalShiftInstrumentor",
    "evalshift_otel.controls": "configure flush_captures reset_config",
    "evalshift_otel._internal.outcomes": "stats",
    "evalshift_otel.settings.arguments": "Redactor Sink",
    "evalshift_otel_instrumentors.tracing.processor": "EvalShiftSpanProcessor",
    "evalshift_otel_instrumentors.tracing.sampler": "ConversationSampler",
    "evalshift_otel_exporters.exporter": "EvalShiftSpanExporter",
    "evalshift_otel_exporters.masking": "default_redactor sole_redactor stand_in_redactor",
    "evalshift_otel_exporters.sinks.file": "FileSink",
    "evalshift_otel_exporters.sinks.choice": "MemorySink",
    "evalshift_otel_exporters.sinks.object_store": "ObjectStoreSink",
    "evalshift_otel_instrumentors.langchain.handler": "EvalShiftCallbackHandler",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted([*_HOMES, "capture", "__version__"])

    def __getattr__(name: str) -> object:
        if name == "capture":
            return import_module("evalshift_otel.capture")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES[name]), name)
        return value

    def __dir__() -> list[str]:
        return __all__
