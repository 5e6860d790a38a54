"""Each OpenTelemetry pitfall is also run for real, to show that `doctor` says what is so."""

import os
import sys
from pathlib import Path

import pytest

from evalshift_otel import __version__, reset_config
from evalshift_otel_exporters.sinks import file
from tests.cli.tools import ours, said
from tests.support.processes import BIN, instrumented_python, python, run, script

APP = """
    from opentelemetry import trace
    from evalshift_otel import EvalShiftInstrumentor, capture, record_model_call

    with capture.agent_session(suite="support"):
        record_model_call(model_id="m", input="Hello", output="Hi", tools=[])
    loaded = EvalShiftInstrumentor().is_instrumented_by_opentelemetry
    print(loaded, type(trace.get_tracer_provider()).__name__)
"""
GRPC_EXPORTER = "opentelemetry_exporter_otlp_proto_grpc"
SIGNALS = ("OTEL_TRACES_EXPORTER", "OTEL_METRICS_EXPORTER", "OTEL_LOGS_EXPORTER")


@pytest.fixture
def doctor(monkeypatch):
    def examine(**variables):
        for name, value in variables.items():
            monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, value)
        reset_config()
        result = ours("doctor")
        return result.exit_code, said(result)

    return examine


@pytest.fixture
def hide(tmp_path, monkeypatch):
    """A distribution of the same name, earlier on the path and without entry points, hides the real one."""

    def path_without(name):
        shadow = tmp_path / f"shadow/{name}-0.dist-info"
        shadow.mkdir(parents=True)
        (shadow / "METADATA").write_text(f"Name: {name}\nVersion: 0\n")
        monkeypatch.syspath_prepend(shadow.parent)
        return shadow.parent

    return path_without


def test_a_sound_set_up_has_no_finding_and_is_left_untouched(doctor, captures):
    code, output = doctor()
    assert code == 0
    assert not {"✗", "!", "Fix:"} & set(output.split())
    assert f"Captures go to {captures.base}" in output
    assert "evalshift CLI 1.6" in output
    assert all(f"{name} " in output for name in ("openai", "anthropic", "google-genai", "langchain-core"))
    assert os.listdir() == []


def test_each_setting_has_its_value_and_source(doctor):
    _, output = doctor(EVALSHIFT_SAMPLE_RATE=" 0.25", EVALSHIFT_MAX_CAPTURES="many", EVALSHIFT_REDACT="OFF")
    assert "EVALSHIFT_SAMPLE_RATE environment 0.25" in output
    assert "EVALSHIFT_MAX_CAPTURES malformed 200" in output
    assert "EVALSHIFT_DEDUP default on" in output
    assert "should be a whole number" in output
    assert "Only 25% of runs" in output
    assert "unmasked" in output


@pytest.mark.parametrize(("rate", "status"), [("0%", 1), ("0.0", 1), ("0", 0)])
def test_a_sample_rate_that_keeps_no_run_is_a_problem(doctor, rate, status):
    found, output = doctor(EVALSHIFT_SAMPLE_RATE=rate)
    assert (found, "No run is kept" in output) == (status, bool(status))


def test_a_complaint_is_made_once():
    result = run(BIN / "evalshift-otel", "doctor", EVALSHIFT_DEDUP="maybe")
    assert (result.stdout.count("should be on or off"), result.stderr) == (1, "")


@pytest.mark.parametrize(("value", "text"), [(None, "Capture is off."), ("enabled", "is not one of")])
def test_a_closed_gate_is_a_problem(doctor, value, text):
    code, output = doctor(EVALSHIFT_CAPTURE=value)
    assert code == 1
    assert text in output
    assert "Fix: Set EVALSHIFT_CAPTURE=1" in output


def test_a_mistyped_name_is_pointed_out_and_the_names_of_other_tools_are_not(doctor):
    others = dict.fromkeys(["EVALSHIFT_MAX_RUNS", "EVALSHIFT_TOKEN", "EVALSHIFT_SERVE_TOKEN"], "secret")
    _, output = doctor(EVALSHIFT_CAPTURES="1", **others)
    assert "EVALSHIFT_CAPTURES is not a setting. Fix: Rename it to EVALSHIFT_CAPTURE." in output
    assert output.count("is not a setting") == 1
    assert "secret" not in output


def test_a_folder_that_cannot_be_written_is_a_problem(doctor):
    Path("taken").write_text("")
    code, output = doctor(EVALSHIFT_DIR="taken/below")
    assert code == 1
    assert "cannot be written to" in output
    assert "sink_failed" in python(APP).stderr


@pytest.mark.parametrize(
    ("uri", "expected"), [("s3://hidden-name/x", 0), ("s3://key:hidden@b/x", 1), ("hidden://b", 1)]
)
def test_the_store_is_judged_and_never_shown(doctor, uri, expected):
    code, output = doctor(EVALSHIFT_CAPTURE_STORE=uri)
    assert code == expected
    assert "hidden" not in output


def test_captures_that_wait_for_upload_are_counted(doctor, llm):
    # The model server is no bucket, so the upload fails and the capture stays.
    store = {"EVALSHIFT_CAPTURE_STORE": "s3://hidden-name/x", "AWS_ENDPOINT_URL": str(llm)}
    python(f"{APP}\n    import os; os._exit(0)", **store)
    _, output = doctor(**store)
    assert "Waiting for upload" in output
    assert ": 1 capture," in output
    assert "hidden" not in output


@pytest.mark.parametrize(
    ("version", "chosen", "text"),
    [
        ("1.5.2", None, "written flat"),
        ("1.5.2", "conversation", "misses those turns"),
        (None, None, "not in this"),
    ],
)
def test_an_old_or_absent_cli_is_reported(doctor, monkeypatch, version, chosen, text):
    monkeypatch.setattr(file, "cli_version", lambda: version)
    assert text in doctor(EVALSHIFT_CAPTURE_LAYOUT=chosen)[1]


def test_an_environment_without_clients_is_reported(doctor, monkeypatch):
    monkeypatch.setattr("importlib.metadata.distributions", lambda **_: [])
    assert "No model library that we know is installed" in doctor()[1]


def test_a_library_that_is_not_covered_is_named_with_what_to_do(doctor, monkeypatch, tmp_path):
    for name in ("xai_sdk", "crewai"):
        (tmp_path / f"{name}-1.2.dist-info").mkdir()
        (tmp_path / f"{name}-1.2.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1.2\n")
    monkeypatch.syspath_prepend(tmp_path)
    output = doctor()[1]
    assert "Not covered: xai-sdk 1.2, which calls models over gRPC. Fix: Use xAI's" in output
    assert "crewai 1.2" in output.partition("not tested:")[2]


def test_a_folder_that_others_can_read_is_pointed_out(doctor, captures):
    python(APP)
    assert "Other accounts" not in doctor()[1]
    (captures.base / "captures").chmod(0o755)
    assert "Other accounts" not in doctor()[1]
    captures.paths()[0].chmod(0o644)
    assert "Other accounts on this machine can read" in doctor()[1]
    assert "Other accounts" not in doctor(EVALSHIFT_SHARE_CAPTURES="1")[1]


def test_the_masking_key_is_never_shown(doctor, captures):
    (captures.base / "keys").mkdir(parents=True)
    (captures.base / "keys/mask.key").write_text("")
    assert "mask.key cannot be read" in doctor()[1]
    (captures.base / "keys/mask.key").write_text("MARKER")
    output = doctor()[1] + doctor(EVALSHIFT_MASK_KEY="MARKER")[1]
    assert ("MARKER" in output, "EVALSHIFT_MASK_KEY environment set (not shown)" in output) == (False, True)


def test_a_redactor_that_cannot_be_loaded_is_a_problem(doctor):
    code, output = doctor(EVALSHIFT_REDACT="no_such_module:redact")
    assert (code, "no module no_such_module" in output) == (1, True)


@pytest.mark.parametrize(
    ("variables", "text"),
    [
        # gRPC is the distro's default, and its exporter is hidden: nothing is ever sent.
        ({"OTEL_LOGS_EXPORTER": None}, "or set OTEL_LOGS_EXPORTER=none"),
        ({"OTEL_TRACES_EXPORTER": "evalshift, zipkin"}, "not installed (zipkin)"),
        ({"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "flask, evalshift"}, "Take evalshift out"),
        ({"OTEL_ATTRIBUTE_COUNT_LIMIT": "many"}, "No tracer provider can be made"),
        ({"OTEL_TRACES_EXPORTER": "evalshift"}, None),
    ],
)
def test_it_warns_just_when_the_instrumentor_would_not_load(doctor, hide, variables, text):
    path = hide(GRPC_EXPORTER)
    _, output = doctor(**variables)
    assert (text or "No known fault") in output
    loaded, _ = instrumented_python(script(APP), PYTHONPATH=path).stdout.split()
    assert loaded == str(text is None)


def test_a_distro_without_its_exporter_is_no_problem_since_runs_are_still_written(doctor, hide, captures):
    path = hide(GRPC_EXPORTER)
    code, output = doctor(OTEL_LOGS_EXPORTER=None)
    assert code == 0
    assert "unless the application calls instrument() or records by hand" in output
    instrumented_python(script(APP), PYTHONPATH=path)
    assert captures.one()["suite"] == "support"


def test_the_command_tells_its_version():
    assert run(BIN / "evalshift-otel", "--version").stdout == f"evalshift-otel {__version__}\n"


def test_otlp_over_http_is_found_installed(doctor):
    _, output = doctor(**dict.fromkeys(SIGNALS), OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf")
    assert "No known fault" in output


def test_without_a_distro_the_exporter_variable_is_ignored(hide):
    variables = {"PYTHONPATH": hide("opentelemetry_distro"), "OTEL_TRACES_EXPORTER": "console"}
    assert "OTEL_TRACES_EXPORTER is ignored" in run(BIN / "evalshift-otel", "doctor", **variables).stdout
    assert instrumented_python(script(APP), **variables).stdout == "True ProxyTracerProvider\n"


def test_a_disabled_sdk_is_a_problem(doctor, captures):
    code, output = doctor(OTEL_SDK_DISABLED="True")
    assert code == 1
    assert "OTEL_SDK_DISABLED switches off" in output
    python(APP)
    assert captures.all() == []


@pytest.mark.parametrize(
    ("name", "value", "text", "kept"),
    [
        ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "2", "cut at 2 characters", "['lo', 'lo']"),
        ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "1", "keep only 1 attribute", "['long']"),
        ("OTEL_TRACES_SAMPLER", "parentbased_always_off", "ConversationSampler", "[]"),
    ],
)
def test_limits_and_samplers_cost_third_party_spans_only(doctor, captures, name, value, text, kept):
    assert text in doctor(**{name: value})[1]
    host = """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(TracerProvider())
    span = trace.get_tracer("other").start_span("chat", attributes={"a": "long", "b": "long"})
    print(list(getattr(span, "attributes", {}).values()))
    """
    assert run(sys.executable, script(host + APP)).stdout.startswith(kept)
    assert captures.one()["trace"]["events"][0]["input"] == "Hello"
