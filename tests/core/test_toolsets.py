import json
from typing import Literal

import pydantic
import pytest

from evalshift_otel import capture, record_model_call, stats
from evalshift_otel.model.toolsets import read_toolset
from tests.support.captures import events
from tests.support.recording import ask, warnings

EMPTY = "sha256:4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945"
WEATHER = "sha256:66caca364d11d62f6b64de2dd0db80941a58593ad3075435a590143d43bb3e6b"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
NAMED = {"name": "get_weather", "description": "Weather now."}


def get_weather(city: str) -> "NotImported":  # noqa: F821
    """Weather now."""


def offer(captures, tools):
    with capture.agent_session(suite="s"):
        record_model_call(model_id="m", tools=tools)
    return events(captures.all()[-1])[0]["toolset_ref"]


def sidecar(captures, ref):
    return json.loads((captures.base / f"toolsets/{ref.removeprefix('sha256:')}.json").read_bytes())


@pytest.mark.parametrize(
    "tool",
    [
        {**NAMED, "input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}},
        {"type": "function", "function": {**NAMED, "parameters": SCHEMA, "strict": False}},
        {"type": "function", **NAMED, "parameters": SCHEMA},
        {"functionDeclarations": [{**NAMED, "parametersJsonSchema": SCHEMA}]},
        {
            "function_declarations": [
                {
                    **NAMED,
                    "parameters": {**SCHEMA, "type": "OBJECT", "properties": {"city": {"type": "STRING"}}},
                }
            ]
        },
        get_weather,
    ],
)
def test_every_form_of_a_tool_has_the_golden_ref(tool, captures):
    assert offer(captures, [tool]) == WEATHER
    assert sidecar(captures, WEATHER) == {
        "schema_version": "1.0.0",
        "fingerprint": WEATHER,
        "tools": [{**NAMED, "input_schema": SCHEMA}],
    }


def test_no_tools_is_a_real_toolset_and_its_sidecar_comes_back(captures):
    assert offer(captures, []) == EMPTY
    next(captures.base.glob("toolsets/*")).unlink()
    offer(captures, [])
    assert sidecar(captures, EMPTY)["tools"] == []


def test_order_does_not_change_the_ref_but_a_change_in_place_does(captures):
    tools = [{"name": "b", "input_schema": {"minimum": 1e-05}}, {"name": "a", "strict": True}]
    ref = offer(captures, tools)
    assert offer(captures, tools[::-1]) == ref
    assert sidecar(captures, ref)["tools"][1] == {
        "name": "a",
        "description": "",
        "input_schema": {"type": "object", "properties": {}},
        "strict": True,
    }
    tools[0]["input_schema"]["minimum"] = 2
    assert offer(captures, tools) != ref


@pytest.mark.parametrize(
    "tools",
    [
        [get_weather, {"type": "web_search"}],
        [{"google_search": {}}],
        [{"name": "t", "input_schema": {"properties": ["a"]}}],
        ["name"],
        iter([]),
        3,
    ],
)
def test_tools_that_cannot_be_read_are_not_known(tools, captures):
    assert offer(captures, tools) is None
    assert stats()["incomplete"] == {"tools_unknown": 1}


def test_a_function_gives_its_schema_without_defaults(captures):
    class Filter(pydantic.BaseModel):
        title: str = "MARKER"

    @capture.tool(name="search")
    def find(copy: Filter, _order: Literal["new", "old"] = "new", api_key="MARKER", **rest):
        return 1

    with capture.agent_session(suite="s", tools=[find]):
        record_model_call(model_id="m")
        find(Filter(title="x"))
    [tool] = sidecar(captures, events(captures.one())[0]["toolset_ref"])["tools"]
    assert tool["name"] == "search"
    assert tool["input_schema"]["required"] == ["copy"]
    assert tool["input_schema"]["properties"]["_order"] == {"enum": ["new", "old"], "type": "string"}
    assert tool["input_schema"]["$defs"]["Filter"]["properties"] == {"title": {"type": "string"}}
    assert b"MARKER" not in captures.every_byte()


def test_a_calls_tools_beat_its_runs(captures):
    with capture.agent_session(suite="s", tools=[get_weather]):
        ask("hi", tools=None)
        ask("hi", tools=[])
    assert [event["toolset_ref"] for event in events(captures.one())] == [WEATHER, EMPTY]
    assert stats()["incomplete"] == {"tools_changed": 1}


def test_with_one_suite_the_toolset_is_inferred_from_its_tools(captures):
    assert offer(captures, None) == EMPTY
    capture.tool(get_weather)
    assert offer(captures, None) == WEATHER
    assert events(captures.all()[-1])[0]["metadata"]["evalshift"]["toolset_inferred"]


def test_with_two_suites_nothing_is_inferred(captures, caplog):
    capture.tool(get_weather)
    capture.agent(suite="another")
    assert [offer(captures, None), offer(captures, None)] == [None, None]
    [warning] = warnings(caplog)
    assert "tools=" in warning


def test_a_tool_outside_the_inferred_set_makes_it_unknown(captures):
    capture.tool(get_weather)
    with capture.agent_session(suite="s"):
        ask("hi", tools=None, requested_tool_calls=[{"name": "other"}])
    assert events(captures.one())[0]["toolset_ref"] is None


def test_anthropics_input_examples_go_into_the_description():
    tool = {
        "name": "weather",
        "description": "Rain?",
        "input_schema": {},
        "input_examples": [{"city": "Bern"}],
    }
    assert read_toolset([tool]).tools[0]["description"] == 'Rain?\n\nExample inputs: [{"city":"Bern"}]'
