"""What `doctor` finds out: of our settings, the destination, the libraries and the OpenTelemetry set-up."""

from __future__ import annotations

import difflib
import os
import shlex
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

from opentelemetry.sdk.trace import SpanLimits

from evalshift_otel.cli.terminal import counted
from evalshift_otel.settings import environment, switch
from evalshift_otel.settings.configuration import Settings, SinkConfigurationError, settings
from evalshift_otel.settings.environment import NamedRedactor
from evalshift_otel_exporters.sinks import key, layout
from evalshift_otel_exporters.sinks.buckets import spool, uri

_DIR = "EVALSHIFT_DIR"
_OURS = {field: v.name for field, v in environment.VARIABLES.items() if v.name.startswith("EVALSHIFT_")}
_NONE_MEANS = {
    "suite": "the agent's or service's name",
    "code_version": "service.version",
    "sample_rate": "all",
    "store": "none",
    "mask_key": "keys/mask.key",
}
_MOVE_DIR = "Point EVALSHIFT_DIR at a folder that the application can write to."
_OTLP = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}
_EXPORTERS = {signal: f"OTEL_{signal.upper()}_EXPORTER" for signal in ("traces", "metrics", "logs")}
_USUAL_ATTRIBUTES = 128

_COVERED = (
    *("openai", "anthropic", "google-genai", "boto3", "groq", "mistralai", "cohere", "ollama"),
    *("litellm", "dspy", "langchain-core", "langgraph"),
    *("strands-agents", "openai-agents", "pydantic-ai-slim"),
)
"""The libraries that the tests run."""

_LIKELY_COVERED = (
    *("together", "fireworks-ai", "cerebras-cloud-sdk", "openrouter", "portkey-ai", "azure-ai-inference"),
    *("huggingface-hub", "llama-index-core", "crewai", "autogen-core", "ag2", "semantic-kernel", "agno"),
    *("agent-framework-core", "google-adk", "smolagents", "haystack-ai", "instructor", "mirascope"),
    "aiobotocore",
)

_BY_HAND = "Record its calls with record_model_call()."
_OVER_GRPC = ("calls Gemini over gRPC", "Call it with google-genai.")
_IN_PROCESS = ("can run a model in this process", "Serve it over HTTP, or use record_model_call().")
_NOT_COVERED = {
    **dict.fromkeys(["google-generativeai", "google-cloud-aiplatform"], _OVER_GRPC),
    "xai-sdk": ("calls models over gRPC", "Use xAI's OpenAI-compatible endpoint."),
    "claude-agent-sdk": ("calls the model from another process", _BY_HAND),
    "replicate": ("has a protocol of its own", _BY_HAND),
    "ibm-watsonx-ai": ("has a protocol of its own", _BY_HAND),
    **dict.fromkeys(["transformers", "vllm", "llama-cpp-python", "mlx-lm"], _IN_PROCESS),
}


class Diagnosis(NamedTuple):
    level: Literal["ok", "note", "warning", "problem"]
    """With a problem, nothing is written at all."""
    text: str
    fix: str = ""
    command: str = ""


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def settings_in_force() -> Iterator[tuple[str, str, str]]:
    """Each variable, the value in force, and where that came from."""
    values, complaints = environment.read()
    yield switch.VARIABLE, "on" if switch.is_on() else "off", _source(bool(variable(switch.VARIABLE)))
    yield _DIR, variable(_DIR) or ".evalshift", _source(bool(variable(_DIR)))
    for field, name in _OURS.items():
        source = "malformed" if field in complaints else _source(field in values)
        yield name, _shown(field, settings()), source


def _source(is_set: bool) -> str:
    return "environment" if is_set else "default"


def _shown(field: str, current: Settings) -> str:
    value = getattr(current, field)
    if field == "layout":
        return layout.effective_layout(None)
    if field in ("store", "mask_key") and value is not None:
        return "set (not shown)"  # A mistyped URI may hold a key.
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value) if value else _NONE_MEANS.get(field, "no limit")


def findings() -> Iterator[Diagnosis]:
    yield _switch()
    store = settings().store
    yield from _folder() if store is None else _bucket(store)
    yield from _settings()
    yield from _masking()
    yield _cli()
    yield from _libraries()
    in_otel = [*_switched_off(), *_exporters(), *_sampler(), *_limits()]
    yield from in_otel or [Diagnosis("ok", "No known fault in the OpenTelemetry set-up.")]


def _switch() -> Diagnosis:
    if switch.is_on():
        return Diagnosis("ok", "Capture is on.")
    word = variable(switch.VARIABLE).lower()
    why = (
        f", because {switch.VARIABLE} is not one of 1, true, yes, on"
        if word and word not in switch.OFF
        else ""
    )
    return Diagnosis(
        "problem", f"Capture is off{why}.", f"Set {switch.VARIABLE}=1 where the application runs."
    )


def _settings() -> Iterator[Diagnosis]:
    for complaint in environment.read()[1].values():
        yield Diagnosis("warning", complaint, "Correct it, or unset it.")
    known = {name.removeprefix("EVALSHIFT_"): name for name in (switch.VARIABLE, _DIR, *_OURS.values())}
    for name in sorted(os.environ.keys() - known.values()):
        prefix, _, rest = name.upper().partition("_")
        if prefix == "EVALSHIFT" and (meant := difflib.get_close_matches(rest, known, 1, 0.75)):
            yield Diagnosis("warning", f"{name} is not a setting.", f"Rename it to {known[meant[0]]}.")
    if (rate := settings().sample_rate or 1) < 1:
        text = f"Only {rate * 100:g}% of runs are kept."
        yield Diagnosis("note", text, f"Unset {_OURS['sample_rate']} to keep all.")


def _masking() -> Iterator[Diagnosis]:
    current, base = settings(), environment.base_folder()
    if not current.redact:
        text = "Emails, keys, card numbers and the like are written unmasked."
        yield Diagnosis("warning", text, f"Unset {_OURS['redact']}.")
    elif isinstance(current.redact, NamedRedactor):
        try:
            current.redact.load()
        except ImportError as error:
            yield Diagnosis("problem", "The redactor cannot be used, so nothing is captured.", str(error))
    elif current.mask_key is None:
        fix = f"Give all writers the same secret in {_OURS['mask_key']}."
        if os.path.exists(path := key.key_path(base)) and not key.stored_key(base):
            text = f"{path} cannot be read, so each process masks the same value differently."
            yield Diagnosis("warning", text, fix)
        elif current.store is not None:
            yield Diagnosis("note", "Each machine masks the same value differently.", fix)


def _cli() -> Diagnosis:
    version, upgrade = layout.cli_version(), "pip install --upgrade 'evalshift>=1.6'"
    if version is None:
        text = "The evalshift CLI is not in this environment. Wherever it runs, it must be 1.6 or later."
        return Diagnosis("note", text)
    if not layout.cli_is_too_old():
        return Diagnosis("ok", f"The evalshift CLI {version} is installed.")
    effect = (
        "captures are written flat" if layout.effective_layout(None) == "flat" else "it misses those turns"
    )
    text = f"The evalshift CLI {version} cannot see conversation folders, so {effect}."
    return Diagnosis("warning", text, upgrade)


def _write_fault(folder: Path) -> str:
    """Why nothing can be written in `folder`, or "". Unlike `os.access`, a trial meets every refusal."""
    nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    try:
        with tempfile.TemporaryFile(dir=nearest) as file:
            file.write(b"0")
    except OSError as error:
        return str(error.strerror)
    return ""


def _folder() -> Iterator[Diagnosis]:
    base = Path(environment.base_folder())
    captures = base / "captures"
    if fault := _write_fault(captures) or _write_fault(base / "toolsets"):
        yield Diagnosis("problem", f"Captures cannot be written to {base}: {fault}.", _MOVE_DIR)
        return
    yield Diagnosis(
        "ok", f"Captures go to {base}, which {'is writable' if base.exists() else 'can be made'}."
    )
    is_open = os.name == "posix" and captures.exists() and captures.stat().st_mode & 0o055
    readable = (file.stat().st_mode & 0o044 for file in captures.rglob("cap_*.json") if file.exists())
    if is_open and not settings().share_captures and any(readable):
        yield Diagnosis(
            "warning",
            f"Other accounts on this machine can read {captures}.",
            "Unless you share it on purpose:",
            f"chmod 700 {shlex.quote(str(captures))}",
        )


def _bucket(store: str) -> Iterator[Diagnosis]:
    try:
        uri.parse(store)
    except SinkConfigurationError as error:
        yield Diagnosis(
            "problem",
            f"{environment.VARIABLES['store'].name} cannot be used, so nothing is captured.",
            str(error),
        )
        return
    yield Diagnosis("ok", "Captures go to a bucket. Access to it was not tried.")
    folders = spool.folders_for(store)
    yield from _spool_room(folders)
    stranded = [finding for folder in folders for finding in _stranded(folder)]
    folder, waiting, size = spool.backlog(store)
    if waiting:
        yield Diagnosis(
            "warning",
            f"Waiting for upload in {folder}: {counted(waiting, 'capture')}, {size / 1000:,.0f} kB.",
            "The next process that captures to this bucket sends them. If they stay, check its credentials.",
        )
    elif not stranded:
        yield Diagnosis("ok", "Nothing is waiting for upload.")
    yield from stranded


def _spool_room(folders: list[spool.Folder]) -> Iterator[Diagnosis]:
    usable = next((f for f in folders if not (f.is_foreign() or _write_fault(Path(f.path)))), None)
    if usable is None:
        text = "Neither EVALSHIFT_DIR nor the temporary folder can hold captures until their upload."
        yield Diagnosis("problem", text, _MOVE_DIR)
    elif usable.is_full():
        text = f"The spool in {usable.path} is full, so new runs are lost."
        yield Diagnosis("problem", text, "Have its captures sent, or delete them.")


def _stranded(folder: spool.Folder) -> Iterator[Diagnosis]:
    """Entries that no process will send to this store until they are moved."""
    if rejected := spool.captures_among(folder.entries(rejected=True)):
        yield Diagnosis(
            "warning",
            f"Rejected by the bucket, and kept in {folder.rejected}: {counted(len(rejected), 'capture')}.",
            "Delete them or, once the bucket or its proxy will take them, move them back:",
            _move(folder.rejected, folder.path),
        )
    for sibling in folder.siblings():
        if entries := spool.captures_among(sibling.entries()):
            yield Diagnosis(
                "warning",
                f"Waiting for another store URI or endpoint in {sibling.path}: "
                f"{counted(len(entries), 'capture')}.",
                "They may be another application's. If they were meant for this bucket, move them:",
                _move(sibling.path, folder.path),
            )


def _move(source: str, target: str) -> str:
    """With `find`, since a full spool has more names than a command line can hold."""
    source, target = shlex.quote(source), shlex.quote(target)
    return f"mkdir -p {target} && find {source} -maxdepth 1 -name '*.entry' -exec mv {{}} {target} ';'"


def _libraries() -> Iterator[Diagnosis]:
    installed = {
        name: version for name in (*_COVERED, *_LIKELY_COVERED, *_NOT_COVERED) if (version := _version(name))
    }
    if covered := _with_versions(installed, _COVERED):
        yield Diagnosis("ok", f"Covered: {covered}.")
    if likely := _with_versions(installed, _LIKELY_COVERED):
        yield Diagnosis(
            "note", f"Covered when they call a chat endpoint over HTTP, but not tested: {likely}."
        )
    for name, (why, fix) in _NOT_COVERED.items():
        if name in installed:
            yield Diagnosis("warning", f"Not covered: {name} {installed[name]}, which {why}.", fix)
    if not installed:
        yield Diagnosis(
            "note",
            "No model library that we know is installed. Calls with httpx, requests or aiohttp are covered.",
            "If the application has one, run this in its environment.",
        )


def _version(name: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=name)), None)


def _with_versions(installed: dict[str, str], names: tuple[str, ...]) -> str:
    return ", ".join(f"{name} {installed[name]}" for name in names if name in installed)


def _entry_points(group: str) -> set[str]:
    return {entry.name for entry in metadata.entry_points(group=f"opentelemetry_{group}")}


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
    if not _entry_points("configurator"):
        if _listed(variable(_EXPORTERS["traces"])):
            yield Diagnosis(
                "warning",
                "OTEL_TRACES_EXPORTER is ignored, because no OpenTelemetry distro is installed.",
                "Capture works without it. To have it read: pip install opentelemetry-distro",
            )
        return
    if variable("OTEL_CONFIG_FILE"):  # That file takes the place of the variables.
        return
    default = "otlp" if "distro" in _entry_points("distro") else ""  # As opentelemetry-distro sets it.
    missing: dict[str, str] = {}
    for signal, name in _EXPORTERS.items():
        protocol = variable(f"OTEL_EXPORTER_OTLP_{signal.upper()}_PROTOCOL")
        protocol = protocol or variable("OTEL_EXPORTER_OTLP_PROTOCOL") or "grpc"
        for exporter in _listed(os.environ.get(name, default).strip()):
            exporter = _OTLP.get(protocol, f"otlp over {protocol}") if exporter == "otlp" else exporter
            if exporter not in _entry_points(f"{signal}_exporter"):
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
