"""Requests that the CLI would misread as they are. Each is recorded in a form that means the same."""

import anthropic
import pytest
from google import genai

import fake_llm
from fake_llm import Call, Canned, Reply
from tests.support.captures import events

TOOLS = [{"name": name, "description": "Looks."} for name in ("order", "weather", "refund")]
CHAT_TOOLS = [{"type": "function", "function": tool} for tool in TOOLS]
FLAT_TOOLS = [{"type": "function", **tool} for tool in TOOLS]
ASKS = Canned(Reply("", (Call("c1", "order", {}),), 9, 1))


def user(text, **more):
    return {"role": "user", "content": text, **more}


def first_call(captures):
    return events(captures.all()[0], "model_call")[0]


@pytest.fixture
def gemini(llm):
    client = genai.Client(api_key="test", http_options={"base_url": llm})
    yield lambda text, **config: client.models.generate_content(model="g", contents=text, config=config)


def test_names_that_tell_no_one_apart_stay_out_of_the_text(client, captures):
    earlier = [user("Hi", name="ann"), {"role": "assistant", "name": "bot", "content": "Hello"}]
    client.chat.completions.create(model="m", messages=[*earlier, user("Tea?", name="ann")])
    assert [message["content"] for message in first_call(captures)["input"]] == ["Hi", "Hello", "Tea?"]


def test_geminis_bare_enum_becomes_a_schema_that_every_provider_takes(gemini, captures):
    gemini("?", response_mime_type="text/x.enum", response_schema={"type": "STRING", "enum": ["yes", "no"]})
    config = first_call(captures)["metadata"]["generation_config"]
    assert config["response_mime_type"] == "application/json"
    assert config["response_schema"]["properties"] == {"value": {"type": "string", "enum": ["yes", "no"]}}


def test_gemini_takes_one_tool_where_it_expects_a_list(gemini, llm, captures):
    llm.script.append(Canned(Reply("No.", (), 9, 1)))
    gemini("?", http_options={"extra_body": {"tools": {"functionDeclarations": TOOLS[0]}}})
    assert first_call(captures)["tools_offered"] == ["order"]


def test_settings_that_replay_ignores_are_recorded_and_unknown_fields_named(client, captures):
    ignored = {
        "stop": ["."],
        "reasoning_effort": "low",
        "verbosity": "low",
        "seed": 0,
        "logit_bias": {"1": 5},
    }
    ignored |= {"thinking": {"type": "enabled"}, "guided_choice": ["yes", "no"]}
    extra = {**ignored, "user": "u1", "store": True, "never_heard_of": "MARKER"}
    client.chat.completions.create(model="m", messages=[user("?")], extra_body=extra)
    metadata = first_call(captures)["metadata"]
    assert metadata["generation_config"] == ignored
    assert metadata["evalshift"]["unknown_fields"] == ["never_heard_of"]
    assert b"MARKER" not in captures.every_byte()


def test_settings_inside_other_fields_are_recorded_too(client, llm, captures):
    client.responses.create(model="m", input="?", text={"verbosity": "low"})
    create = anthropic.Anthropic(base_url=llm, api_key="test").messages.create
    more = {"output_config": {"effort": "low"}, "stop_sequences": ["."]}
    create(model="m", messages=[user("!")], max_tokens=99, extra_body=more)
    assert [events(written)[0]["metadata"]["generation_config"] for written in captures.all()] == [
        {"verbosity": "low"},
        {"max_tokens": 99, "stop": ["."], "reasoning_effort": "low"},
    ]


def test_a_result_with_the_status_failed_is_an_error(llm, captures):
    asked = {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "order", "input": {}}]}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "down", "status": "failed"}
    history = [user("?"), asked, user([result]), {"role": "assistant", "content": "Sorry."}]
    create = anthropic.Anthropic(base_url=llm, api_key="test").messages.create
    create(model="m", messages=[*history, user(fake_llm.THANKS)], max_tokens=99)
    assert first_call(captures)["input"][2]["is_error"] is True


def test_the_free_text_of_a_custom_call_stays_in_the_history(client, captures):
    custom = {"id": "t", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
    history = [user("?"), {"role": "assistant", "tool_calls": [custom]}]
    history += [
        {"role": "tool", "tool_call_id": "t", "content": "1"},
        {"role": "assistant", "content": "One."},
    ]
    client.chat.completions.create(model="m", messages=[*history, user(fake_llm.THANKS)])
    assert first_call(captures)["input"][1]["tool_calls"][0]["arguments"] == {"input": "SELECT 1"}


def test_a_system_message_that_anthropic_has_cleared_is_left_out(llm, captures):
    reminder = {"role": "system", "content": "Be brief.", "clear_at": "next_user_message"}
    history = [user("?"), reminder, {"role": "assistant", "content": "Yes."}, user(fake_llm.THANKS)]
    anthropic.Anthropic(base_url=llm, api_key="test").messages.create(
        model="m", messages=history, max_tokens=99
    )
    assert [message["content"] for message in first_call(captures)["input"]] == ["?", "Yes.", fake_llm.THANKS]


def test_a_deferred_tool_is_not_among_those_that_the_model_had(client, llm, captures):
    llm.script.append(Canned(Reply("No.", (), 9, 1)))
    client.responses.create(
        model="m", input="?", tools=[FLAT_TOOLS[0], {**FLAT_TOOLS[1], "defer_loading": True}]
    )
    assert first_call(captures)["tools_offered"] == ["order"]
