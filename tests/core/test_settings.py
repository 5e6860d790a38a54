import pytest

from evalshift_otel import MemorySink, Sink, configure, flush_captures, reset_config
from evalshift_otel.settings.configuration import Settings, settings
from tests.support.processes import python
from tests.support.recording import run, warnings


@pytest.mark.parametrize(
    ("name", "text", "field", "value"),
    [
        ("SAMPLE_RATE", " 0.25\r", "sample_rate", 0.25),
        *[("SAMPLE_RATE", text, "sample_rate", 0.1) for text in ("10%", "10 %", "0,1", ".1")],
        ("SAMPLE_RATE", "off", "sample_rate", None),
        ("MAX_CAPTURES", "7", "max_captures", 7),
        *[
            ("MAX_CAPTURES", text, "max_captures", None)
            for text in ("", "0", "-1", "None", "UNLIMITED", "off")
        ],
        ("CAPTURE_TTL", "1.5", "capture_ttl", 1.5),
        ("CAPTURE_TTL", "-3", "capture_ttl", None),
        *[("DEDUP", text, "dedup", False) for text in ("0", "False", "NO", " off ", "none")],
        ("REDACT", "", "redact", True),
        ("EXPORT_CONTENT", "Yes", "export_content", True),
        ("SUITE", " Support ", "suite", "Support"),
    ],
)
def test_variables_are_read_as_people_type_them(name, text, field, value, monkeypatch, caplog):
    monkeypatch.setenv(f"EVALSHIFT_{name}", text)
    assert settings() == Settings()._replace(**{field: value})
    assert warnings(caplog) == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("SAMPLE_RATE", "150%"),
        ("SAMPLE_RATE", "50"),
        ("SAMPLE_RATE", "nan"),
        ("MAX_CAPTURES", "2.5"),
        ("CAPTURE_TTL", "1h"),
        ("REDACT", "maybe"),
        ("CAPTURE_LAYOUT", "tree"),
    ],
)
def test_a_malformed_variable_gives_the_default_and_one_warning(name, text, monkeypatch, caplog):
    monkeypatch.setenv(f"EVALSHIFT_{name}", text)
    for _ in range(2):
        reset_config()
        assert settings() == Settings()
    [warning] = warnings(caplog)
    assert f"EVALSHIFT_{name}" in warning


@pytest.mark.parametrize("text", ["0.0", "0%", "0,0"])
def test_a_sample_rate_of_nothing_keeps_no_run(text, captures, monkeypatch):
    monkeypatch.setenv("EVALSHIFT_SAMPLE_RATE", text)
    run()
    assert captures.all() == []


def test_a_bare_zero_keeps_every_run_and_says_so_once(captures, monkeypatch, caplog):
    monkeypatch.setenv("EVALSHIFT_SAMPLE_RATE", "0")
    for question in "ab":
        reset_config()
        run(question)
    [warning] = warnings(caplog)
    assert (len(captures.all()), "every run is kept" in warning) == (2, True)


def test_the_gate_and_the_folder_are_read_for_each_run(captures, monkeypatch, tmp_path, caplog):
    for n, word in enumerate([" TRUE\r", "on", "off", "", "enabled"]):
        monkeypatch.setenv("EVALSHIFT_CAPTURE", word)
        monkeypatch.setenv("EVALSHIFT_DIR", f"out{n}")
        run(str(n))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out0", "out1"]
    [warning] = warnings(caplog)
    assert "EVALSHIFT_CAPTURE" in warning


def test_configure_changes_only_what_is_passed_and_beats_the_environment(monkeypatch):
    monkeypatch.setenv("EVALSHIFT_MAX_CAPTURES", "5")
    monkeypatch.setenv("EVALSHIFT_REDACT", "off")
    configure(max_captures=None, redact=True)
    configure(dedup=False)
    assert settings() == Settings(max_captures=None, dedup=False)
    configure(redact=None)
    assert settings().redact is False
    reset_config()
    assert settings() == Settings(max_captures=5, redact=False)


@pytest.mark.parametrize(
    "options",
    [{"sample_rate": 2}, {"redact": "yes"}, {"sink": object()}, {"sink": MemorySink}, {"max_captures": "3"}],
)
def test_a_wrong_option_raises_and_changes_nothing(options):
    with pytest.raises((TypeError, ValueError)):
        configure(dedup=False, **options)
    assert settings() == Settings()


def test_a_rate_of_zero_in_code_keeps_nothing(captures):
    configure(sample_rate=0.0)
    run()
    assert captures.all() == []


def test_the_memory_sink_has_envelopes_with_their_toolsets_and_touches_no_disk(captures):
    configure(sink=(sink := MemorySink()))
    run("one")
    run("two")
    assert isinstance(sink, Sink)
    assert flush_captures()
    assert [envelope.trace.events[0].input[0]["content"] for envelope in sink.captures] == ["one", "two"]
    assert [toolset.tools for toolset in sink.flush()[0].toolsets] == [()]
    assert sink.captures == ()
    assert not captures.base.exists()


def test_with_the_gate_off_opentelemetry_is_never_imported():
    result = python(
        """
        import sys
        from evalshift_otel import capture, configure, record_model_call

        @capture.agent(suite="s")
        def agent():
            with capture.conversation("c"), capture.model_call(model_id="m"):
                record_model_call(model_id="m")

        configure(dedup=False)
        agent()
        print([name for name in sys.modules if name.startswith(("opentelemetry", "pydantic", "wrapt"))])
        """,
        EVALSHIFT_CAPTURE=None,
    )
    assert result.stdout == "[]\n"
