"""OpenTelemetry set-ups that are known to cost captures. Nothing is started to find them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from importlib.metadata import entry_points

from opentelemetry.sdk.trace import SpanLimits

from evalshift_otel.cli.checkup.diagnosis import Diagnosis, variable
from evalshift_otel.cli.terminal import counted
from evalshift_otel.settings.configuration import settings

_OTLP = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}
_EXPORTERS = {signal: f"OTEL_{signal.upper()}_EXPORTER" for signal in ("traces", "metrics", "logs")}
_USUAL_ATTRIBUTES = 128


def findings() -> Iterator[Diagnosis]:
    found = [*_switched_off(), *_exporters(), *_sampler(), *_limits()]
    yield from found or [Diagnosis("ok", "No known fault in the OpenTelemetry set-up.")]


def _names(group: str) -> set[str]:
    return {entry.name for entry in entry_points(group=f"opentelemetry_{group}")}


def _listed(text: str) -> list[str]:
    return [] if text.lower() in ("", "none") else [name.strip() for name in text.split(",")]


def _switched_off() -> Iterator[Diagnosis]:
    if settings().sdk_disabled:
        yield Diagnosis(
            "problem",
            "OTEL_SDK_DISABLED switches off all spans, and so capture.",
            "Unset it. To export nothing, set OTEL_TRACES_EXPORTER=none instead.",
        )
    name = "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"
    for entry in sorted({"evalshift", "*"}.intersection(_listed(variable(name)))):
        text = f"{name} keeps opentelemetry-instrument from loading evalshift-otel."
        yield Diagnosis("warning", text, f"Take {entry} out of it.")


def _exporters() -> Iterator[Diagnosis]:
    if not _names("configurator"):
        if _listed(variable(_EXPORTERS["traces"])):
            yield Diagnosis(
                "warning",
                "OTEL_TRACES_EXPORTER is ignored, because no OpenTelemetry distro is installed.",
                "Capture works without it. To have it read: pip install opentelemetry-distro",
            )
        return
    if variable("OTEL_CONFIG_FILE"):  # It takes the place of the variables.
        return
    default = "otlp" if "distro" in _names("distro") else ""  # As opentelemetry-distro sets it.
    missing: dict[str, str] = {}
    for signal, name in _EXPORTERS.items():
        protocol = variable(f"OTEL_EXPORTER_OTLP_{signal.upper()}_PROTOCOL")
        protocol = protocol or variable("OTEL_EXPORTER_OTLP_PROTOCOL") or "grpc"
        for exporter in _listed(os.environ.get(name, default).strip()):
            exporter = _OTLP.get(protocol, f"otlp over {protocol}") if exporter == "otlp" else exporter
            if exporter not in _names(f"{signal}_exporter"):
                missing[name] = exporter
    if missing:
        wanted = ", ".join(dict.fromkeys(missing.values()))
        install = "opentelemetry-exporter-otlp" if set(missing.values()) <= {*_OTLP.values()} else "it"
        yield Diagnosis(
            "warning",
            "opentelemetry-instrument will load no instrumentor: "
            f"the OpenTelemetry distro wants an exporter that is not installed ({wanted}). "
            "Nothing is captured unless the application calls instrument() or records by hand.",
            f"Install {install}, or set {' '.join(f'{name}=none' for name in missing)}",
        )


def _sampler() -> Iterator[Diagnosis]:
    if (sampler := variable("OTEL_TRACES_SAMPLER")).endswith(("always_off", "traceidratio")):
        yield Diagnosis(
            "note",
            f"Spans of other instrumentations that the sampler {sampler} drops are not captured. "
            "Hooked libraries and runs recorded by hand are not affected.",
            "Give the provider sampler=ConversationSampler(host=<your sampler>). It exports nothing more.",
        )


def _limits() -> Iterator[Diagnosis]:
    try:
        limits = SpanLimits()
    except ValueError as error:
        yield Diagnosis("warning", f"No tracer provider can be made: {error}.", "Correct it, or unset it.")
        return
    whose = "Runs known only from another instrumentation's spans may give no case."
    if limits.max_span_attribute_length is not None:
        yield Diagnosis(
            "warning",
            f"Span attributes are cut at {limits.max_span_attribute_length:,} characters. {whose}",
            _unset("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"),
        )
    if limits.max_span_attributes is not None and limits.max_span_attributes < _USUAL_ATTRIBUTES:
        yield Diagnosis(
            "warning",
            f"Spans keep only {counted(limits.max_span_attributes, 'attribute')}. {whose}",
            _unset("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"),
        )


def _unset(*names: str) -> str:
    return f"Unset {' and '.join(filter(variable, names))}."
