"""Requests that are recorded in another form mean the same at replay."""

import openai
from google import genai

from evalshift_otel._internal import lifecycle
from tests.clients.test_conversions import ASKS, CHAT_TOOLS, FLAT_TOOLS, TOOLS, user
from tests.support import oracle


def test_constraints_and_speakers_reach_the_replayed_request(llm, captures, instrumented):
    client = openai.OpenAI(base_url=f"{llm}/v1", api_key="test")
    google = genai.Client(api_key="test", http_options={"base_url": llm})

    def gemini(text, **config):
        google.models.generate_content(model="g", contents=text, config=config)

    chat, declared = client.chat.completions.create, [{"function_declarations": TOOLS}]
    llm.script.extend([ASKS] * 4)
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": CHAT_TOOLS[:2]}}
    chat(model="m", messages=[user("chat")], tools=CHAT_TOOLS, tool_choice=allowed)
    chat(model="m", messages=[user("legacy")], functions=TOOLS, function_call={"name": "order"})
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": FLAT_TOOLS[:2]}
    client.responses.create(model="m", input="responses", tools=FLAT_TOOLS, tool_choice=allowed)
    calling = {"mode": "ANY", "allowed_function_names": ["order", "weather"]}
    gemini("gemini", tools=declared, tool_config={"function_calling_config": calling})
    either = {"any_of": [{"type": "OBJECT", "properties": {"n": {"type": "INTEGER"}}}, {"type": "STRING"}]}
    gemini("either", response_mime_type="application/json", response_schema=either)
    chat(model="m", messages=[user("Tea.", name="ann"), user("Coffee.", name="bob"), user("Who wants tea?")])
    lifecycle.finish()

    cases = oracle.assert_replays(captures, llm.exchanges)
    assert len(cases) == 6
    assert cases[4]["generation_config"]["response_schema"]["anyOf"][1] == {"type": "string"}
    assert [message["content"] for message in cases[5]["history"]] == ["ann: Tea.", "bob: Coffee."]
