"""`evalshift-otel doctor`: examines our settings, the destination, the libraries and OpenTelemetry."""

from __future__ import annotations

import difflib
import logging
import os
import shlex
import tempfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

import typer
from opentelemetry.sdk.trace import SpanLimits

from evalshift_otel._internal import outcomes
from evalshift_otel.cli.terminal import MARKS, counted, hanging, styled, write
from evalshift_otel.settings import environment, switch
from evalshift_otel.settings.configuration import SinkConfigurationError, settings
from evalshift_otel.settings.environment import NamedRedactor
from evalshift_otel_exporters.sinks import file as file_sink
from evalshift_otel_exporters.sinks import key
from evalshift_otel_exporters.sinks.buckets import spool

_OURS = {field: v.name for field, v in environment.VARIABLES.items() if v.name.startswith("EVALSHIFT_")}
_OURS = {"capture": switch.VARIABLE, "dir": "EVALSHIFT_DIR", **_OURS}
_UNSET_MEANS = {
    "dir": ".evalshift",
    "suite": "the agent's or service's name",
    "code_version": "service.version",
    "sample_rate": "all",
    "store": "none",
    "mask_key": "keys/mask.key",
}
_MOVE_DIR = "Point EVALSHIFT_DIR at a folder that the application can write to."
_SEND = "The next process that captures to this bucket sends them. If they stay, check its credentials."
_RETRY = "Delete them or, once the bucket or its proxy will take them, move them back:"
_ADOPT = "They may be another application's. If they were meant for this URI and endpoint, move them:"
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


def command() -> None:
    """Show the settings in force here, and whatever would keep a run from being captured.

    Run it in the application's environment and folder. Exits with 1 if nothing would be written,
    however the application is started.
    """
    outcomes.log.addHandler(logging.NullHandler())  # The logger's warnings are among the findings.
    lines = [*_settings_in_force(), "A call to configure() in the application beats these.", ""]
    destination = _bucket(store) if (store := settings().store) else _folder()
    found = [*_settings(), *destination, *_masking(), _cli(), *_libraries()]
    in_otel = [*_switched_off(), *_exporters(), *_dropped_content()]
    found += in_otel or [Diagnosis("ok", "No known fault in the OpenTelemetry set-up.")]
    for level, text, fix, shell in found:
        lines.append(hanging(f"{styled(*MARKS[level])} ", text))
        lines += [hanging(styled("  Fix: ", "bold"), fix)] if fix else []
        lines += [styled(f"       {shell}")] if shell else []  # One line can be copied.
    write(lines)
    raise typer.Exit(1 if any(diagnosis.level == "problem" for diagnosis in found) else 0)


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _settings_in_force() -> Iterator[str]:
    """Each variable, where its value came from, and the value in force."""
    given, complaints = environment.read()
    in_force = {**settings()._asdict(), "layout": file_sink.effective_layout(None)}
    in_force |= {"capture": switch.is_on(), "dir": variable(_OURS["dir"])}
    for field, name in _OURS.items():
        is_set = field in given or variable(name)
        source = "malformed" if field in complaints else "environment" if is_set else "default"
        if isinstance(value := in_force[field], bool):
            value = "on" if value else "off"
        elif value and field in ("store", "mask_key"):
            value = "set (not shown)"  # A mistyped URI may hold a key.
        style = "dim" if source == "default" else ""
        shown = _UNSET_MEANS.get(field, "no limit") if value in (None, "") else value
        yield hanging(styled(f"{name:26}{source:13}", style), shown, style)


def _settings() -> Iterator[Diagnosis]:
    if switch.is_on():
        yield Diagnosis("ok", "Capture is on.")
    else:
        is_known = variable(switch.VARIABLE).lower() in ("", *switch.OFF)
        why = "" if is_known else f", because {switch.VARIABLE} is not one of 1, true, yes, on"
        fix = f"Set {switch.VARIABLE}=1 where the application runs."
        yield Diagnosis("problem", f"Capture is off{why}.", fix)
    for complaint in environment.read()[1].values():
        yield Diagnosis("warning", complaint, "Correct it, or unset it.")
    known = {name.removeprefix("EVALSHIFT_"): name for name in _OURS.values()}
    for name in sorted(os.environ.keys() - known.values()):
        prefix, _, rest = name.upper().partition("_")
        if prefix == "EVALSHIFT" and (meant := difflib.get_close_matches(rest, known, 1, 0.75)):
            yield Diagnosis("warning", f"{name} is not a setting.", f"Rename it to {known[meant[0]]}.")
    if (rate := settings().sample_rate) is not None and rate < 1:
        text = f"Only {rate * 100:g}% of runs are kept." if rate else "No run is kept."
        yield Diagnosis("note" if rate else "problem", text, f"Unset {_OURS['sample_rate']} to keep all.")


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
    version, upgrade = file_sink.cli_version(), "pip install --upgrade 'evalshift>=1.6'"
    if version is None:
        text = "The evalshift CLI is not in this environment. Wherever it runs, it must be 1.6 or later."
        return Diagnosis("note", text)
    if not file_sink.cli_is_too_old():
        return Diagnosis("ok", f"The evalshift CLI {version} is installed.")
    is_flat = file_sink.effective_layout(None) == "flat"
    effect = "captures are written flat" if is_flat else "it misses those turns"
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
    yield Diagnosis("ok", f"Captures go to {base}, where they can be written.")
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
        folders = spool.folders_for(store)
    except SinkConfigurationError as error:
        yield Diagnosis("problem", f"{_OURS['store']} cannot be used, so nothing is captured.", str(error))
        return
    yield Diagnosis("ok", "Captures go to a bucket. Access to it was not tried.")
    usable = next((f for f in folders if not (f.is_foreign() or _write_fault(Path(f.path)))), None)
    if usable is None:
        text = "Neither EVALSHIFT_DIR nor the temporary folder can hold captures until their upload."
        yield Diagnosis("problem", text, _MOVE_DIR)
    elif usable.is_full():
        text = f"The spool in {usable.path} is full, so new runs are lost."
        yield Diagnosis("problem", text, "Have its captures sent, or delete them.")
    waiting = [diagnosis for folder in folders for diagnosis in _waiting(folder)]
    yield from waiting or [Diagnosis("ok", "Nothing is waiting for upload.")]


def _waiting(folder: spool.Folder) -> Iterator[Diagnosis]:
    """Only the entries in `folder` itself will be sent to this store. Any others must first be moved."""
    places = [(folder.path, folder.entries(), "Waiting for upload", _SEND)]
    places += [(folder.rejected, folder.entries(rejected=True), "Rejected by the bucket, and kept", _RETRY)]
    places += [(f.path, f.entries(), "Waiting for another store", _ADOPT) for f in folder.siblings()]
    for path, entries, state, fix in places:
        if sizes := [entries[name] for name in spool.captures_among(entries)]:
            text = f"{state} in {path}: {counted(len(sizes), 'capture')}, {sum(sizes) / 1000:,.0f} kB."
            yield Diagnosis("warning", text, fix, "" if path == folder.path else _move(path, folder.path))


def _move(source: str, target: str) -> str:
    """With `find`, since a full spool has more names than a command line can hold."""
    source, target = shlex.quote(source), shlex.quote(target)
    return f"mkdir -p {target} && find {source} -maxdepth 1 -name '*.entry' -exec mv {{}} {target} ';'"


def _libraries() -> Iterator[Diagnosis]:
    covered, likely, others = map(_installed, (_COVERED, _LIKELY_COVERED, _NOT_COVERED))
    if covered:
        yield Diagnosis("ok", f"Covered: {', '.join(covered.values())}.")
    if names := ", ".join(likely.values()):
        yield Diagnosis("note", f"Covered when they call a chat endpoint over HTTP, but not tested: {names}.")
    for name, with_version in others.items():
        why, fix = _NOT_COVERED[name]
        yield Diagnosis("warning", f"Not covered: {with_version}, which {why}.", fix)
    if not (covered or likely or others):
        yield Diagnosis(
            "note",
            "No model library that we know is installed. Calls with httpx, requests or aiohttp are covered.",
            "If the application has one, run this in its environment.",
        )


def _installed(names: Iterable[str]) -> dict[str, str]:
    """Each of the libraries that is installed, as its name and version."""
    return {n: f"{n} {found.version}" for n in names for found in islice(metadata.distributions(name=n), 1)}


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


def _dropped_content() -> Iterator[Diagnosis]:
    if (sampler := variable("OTEL_TRACES_SAMPLER")).endswith(("always_off", "traceidratio")):
        yield Diagnosis(
            "note",
            f"Spans of other instrumentations that the sampler {sampler} drops are not captured. "
            "Hooked libraries and runs recorded by hand are not affected.",
            "Give the provider sampler=ConversationSampler(host=<your sampler>). It exports nothing more.",
        )
    try:
        limits = SpanLimits()
    except ValueError as error:
        yield Diagnosis("warning", f"No tracer provider can be made: {error}.", "Correct it, or unset it.")
        return
    length, count, cuts = limits.max_span_attribute_length, limits.max_span_attributes, {}
    if length is not None:
        cuts["ATTRIBUTE_VALUE_LENGTH_LIMIT"] = f"Span attributes are cut at {length:,} characters."
    if count is not None and count < _USUAL_ATTRIBUTES:
        cuts["ATTRIBUTE_COUNT_LIMIT"] = f"Spans keep only {counted(count, 'attribute')}."
    for limit, cut in cuts.items():
        text = f"{cut} Runs known only from another instrumentation's spans may give no case."
        names = filter(variable, (f"OTEL_SPAN_{limit}", f"OTEL_{limit}"))
        yield Diagnosis("warning", text, f"Unset {' and '.join(names)}.")
