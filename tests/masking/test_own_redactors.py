"""Redactors of the user's own: given in code, or named by `EVALSHIFT_REDACT`."""

import json

import pytest

from evalshift_otel import capture, configure, default_redactor, sole_redactor, stand_in_redactor, stats
from tests.support import processes
from tests.support.captures import events
from tests.support.recording import ask, run, warnings

APP = """
    from evalshift_otel import capture, record_model_call

    def redact(value):
        return value.replace("Ada", "Eve") if isinstance(value, str) else value

    print("started")
    with capture.agent_session(suite="s"):
        record_model_call(model_id="m", input="Ada", output="ok", tools=[])
"""


def test_a_runs_redactor_beats_the_configured_one_which_beats_the_variable(captures, monkeypatch):
    monkeypatch.setenv("EVALSHIFT_REDACT", "off")
    run("1 ada@example.com")
    configure(redact=lambda value: "custom" if isinstance(value, list) else value)
    run("2 ada@example.com")
    run("3 ada@example.com", redact=True)
    inputs = [events(written)[0]["input"] for written in captures.all()]
    assert inputs == [
        [{"role": "user", "content": "1 ada@example.com"}],
        "custom",
        [{"role": "user", "content": stand_in_redactor("3 ada@example.com")}],
    ]


def quoting(value):
    raise ValueError(f"cannot mask {value}")


@pytest.mark.parametrize("redactor", [quoting, lambda value: "no longer an object"])
def test_a_redactor_that_fails_writes_nothing_and_is_not_quoted(redactor, captures, caplog):
    caplog.set_level("DEBUG")
    with capture.agent_session(suite="s", redact=redactor):
        ask("MARKER", requested_tool_calls=[{"name": "t"}])
    assert not captures.base.exists()
    assert stats()["lost"] == {"redactor_failed": 1}
    assert "MARKER" not in caplog.text


def test_the_stand_in_redactor_knows_the_whole_run_however_often_it_is_called(captures):
    def redact(value):
        value = stand_in_redactor(value)
        if isinstance(value, dict):
            return {key: redact(item) for key, item in value.items()}
        return [redact(item) for item in value] if isinstance(value, list) else value

    arguments = {"password": "hunter2", "phone": "4155550132"}
    with capture.agent_session(suite="s", redact=redact):
        ask("hunter2 4155550132", requested_tool_calls=[{"name": "t", "arguments": arguments}])
    [call] = events(captures.one(), "model_call")
    masked = call["requested_tool_calls"][0]["arguments"]
    assert call["input"][0]["content"].split() == list(masked.values())
    assert not set(masked.values()) & set(arguments.values())


def test_a_redactor_gets_the_prose_and_values_of_a_tool_but_cannot_break_its_schema(captures):
    def tool(text, choice):
        schema = {"type": "object", "properties": {"to": {"type": "string", "enum": [choice]}}}
        return {"name": "send", "description": text, "input_schema": {**schema, "required": ["to"]}}

    with capture.agent_session(suite="s", redact=lambda v: v.upper() if isinstance(v, str) else v):
        ask("Hello", tools=[tool("Mails Ada.", "Ada")])
    [sidecar] = (captures.base / "toolsets").glob("*.json")
    assert json.loads(sidecar.read_bytes())["tools"] == [tool("MAILS ADA.", "ADA")]


def test_a_redactor_gets_no_bare_number_or_flag_of_a_tool(captures):
    def redact(value):
        return value if isinstance(value, (dict, list)) else value.replace("Ada", "Eve")

    properties = {"limit": {"default": 500, "enum": [5, 500]}, "exact": {"default": True}}
    with capture.agent_session(suite="s", redact=redact):
        ask("Hello", tools=[{"name": "find", "input_schema": {"properties": properties}}])
    [sidecar] = (captures.base / "toolsets").glob("*.json")
    assert json.loads(sidecar.read_bytes())["tools"][0]["input_schema"]["properties"] == properties


def test_the_default_redactor_keeps_its_markers(captures):
    run("Mail ada@example.com", redact=default_redactor)
    assert events(captures.one())[0]["input"][0]["content"] == "Mail [REDACTED_EMAIL]"


@pytest.mark.parametrize("name", ["rules:redact", "app:redact"])
def test_the_variable_names_a_redactor_even_in_the_running_script(captures, name):
    processes.script("def redact(value): return value.replace('Ada', 'Eve')", "rules.py")
    assert processes.python(APP, EVALSHIFT_REDACT=name).stdout.count("started") == 1
    assert events(captures.one())[0]["input"] == "Eve"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent.rules:redact", "no module absent"),
        ("json:absent", "AttributeError"),
        ("json:__name__", "not a function"),
        ("exiting:redact", "SystemExit"),
        ("rules.py:", "no module rules"),
    ],
)
def test_a_redactor_that_cannot_be_loaded_writes_nothing(name, cause, captures, monkeypatch, caplog, capsys):
    monkeypatch.syspath_prepend(processes.script("print('ran'); raise SystemExit", "exiting.py").parent)
    monkeypatch.setenv("EVALSHIFT_REDACT", name)
    run("one")
    run("two")
    assert not captures.base.exists()
    assert stats()["lost"] == {"redactor_failed": 2}
    assert f"EVALSHIFT_REDACT={name} cannot be loaded ({cause})" in warnings(caplog)[0]
    assert capsys.readouterr().out.count("ran") <= 1


def no_project(value):
    return json.loads(json.dumps(value).replace("Apollo", "the project"))


def test_a_redactor_sees_the_real_values_and_the_default_masks_what_it_left(captures):
    seen = []
    question = "Apollo: ada@acme.com, 4111 1111 1111 1111, password=hunter2, my name is Mia Li"
    run(question, redact=lambda value: seen.append(value) or no_project(value))
    assert question in str(seen)
    assert events(captures.one())[0]["input"][0]["content"] == stand_in_redactor(no_project(question))
    assert not [word for word in (b"Apollo", b"ada@", b"hunter2", b"Mia") if word in captures.every_byte()]


def test_a_stand_in_that_a_redactor_was_given_is_not_masked_again(captures):
    question = (
        "My name is Mia Li, mia.li123456@acme.com, DOB: 1990-04-05, +1 415-555-0132, password=hunter2, "
        "passport number X1234567, and I live at 975 Sunset Drive, Austin, TX 78750"
    )
    run(question, redact=lambda value: stand_in_redactor(value))
    assert events(captures.one())[0]["input"][0]["content"] == stand_in_redactor(question)


@pytest.mark.parametrize("named", [False, True])
def test_a_sole_redactor_is_not_followed_by_the_default(captures, monkeypatch, named):
    if named:
        source = "import evalshift_otel\n@evalshift_otel.sole_redactor\ndef redact(value): return value"
        monkeypatch.syspath_prepend(processes.script(source, "sole_rules.py").parent)
        monkeypatch.setenv("EVALSHIFT_REDACT", "sole_rules:redact")
    run("Mail ada@acme.com", redact=None if named else sole_redactor(no_project))
    assert events(captures.one())[0]["input"][0]["content"] == "Mail ada@acme.com"
