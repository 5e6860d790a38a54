"""Masked cases, judged by the real `evalshift compare`."""

import openai
import pytest

from evalshift_otel import stand_in_redactor
from fake_llm import Call, Canned, Reply
from tests.support import oracle


def record(llm, question, arguments, schema):
    parameters = {"type": "object", "properties": dict.fromkeys(arguments, schema)}
    tools = [{"type": "function", "function": {"name": "send", "parameters": parameters}}]
    create = openai.OpenAI(base_url=f"{llm}/v1", api_key="test").chat.completions.create
    llm.script.append(Canned(reply=Reply("", (Call("call_1", "send", arguments),), 9, 9)))
    llm.script.append(Canned(reply=Reply("Sent.", (), 9, 9)))
    messages = [{"role": "user", "content": question}]
    messages.append(create(model="gpt-4o-mini", messages=messages, tools=tools).choices[0].message)
    messages.append({"role": "tool", "tool_call_id": "call_1", "content": "ok"})
    create(model="gpt-4o-mini", messages=messages, tools=tools)


@pytest.mark.parametrize(
    ("field", "old", "new", "schema"),
    [
        ("to", "old@a.org", "new@a.org", {"type": "string"}),
        ("to", "old@a.org", "new@a.org", {"type": "string", "enum": ["old@a.org", "new@a.org"]}),
        ("to", "+14155550132", "+14155550199", {"type": "string"}),
        ("password", "hunter2", "swordfish", {"type": "string"}),
    ],
)
def test_the_recorded_model_passes_and_one_that_picks_the_other_value_fails(
    captures, llm, instrumented, field, old, new, schema
):
    record(llm, f"Not {field}={old}, use {new}", {field: new}, schema)
    rename = {value: stand_in_redactor({field: value})[field] for value in (old, new)}
    assert not [value for value in rename if value.encode() in captures.every_byte()]

    def mistaken(reply):
        return reply._replace(calls=tuple(call._replace(args={field: rename[old]}) for call in reply.calls))

    assert oracle.verdict(captures, llm.exchanges, lambda reply: reply, rename=rename) == "pass"
    assert oracle.verdict(captures, llm.exchanges, mistaken, rename=rename) == "fail"
