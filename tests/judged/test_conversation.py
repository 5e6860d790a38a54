"""The real CLI's verdict on whole conversations."""

import json

import openai

import fake_llm
from evalshift_otel import capture, record_model_call
from tests.support import agents
from tests.support.captures import assert_support_cases


def test_a_conversation_recorded_by_hand_gives_a_case_for_each_turn(llm, captures):
    client = openai.OpenAI(base_url=f"{llm}/v1", api_key="test")
    tools = {name: capture.tool(function) for name, function in agents.FUNCTIONS.items()}
    messages = [{"role": "system", "content": fake_llm.SYSTEM}]

    @capture.agent(suite="support", tools=agents.CHAT_TOOLS)
    def answer(question):
        messages.append({"role": "user", "content": question})
        while True:
            reply = client.chat.completions.create(model="m", messages=messages, tools=agents.CHAT_TOOLS)
            message = reply.choices[0].message
            calls = message.tool_calls or []
            record_model_call(
                model_id="m", input=messages, output=message.content, requested_tool_calls=calls
            )
            messages.append(message)
            for call in calls:
                result = tools[call.function.name](**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
            if not calls:
                return message.content

    with capture.conversation("conv-42"):
        answer(fake_llm.QUESTION)
        answer(fake_llm.THANKS)

    assert {path.parent.name for path in captures.paths()} == {"conv_49933ea253b58d70"}
    assert_support_cases(captures.cases("support"))


def test_an_unmodified_loop_gives_a_case_for_each_turn(llm, captures, instrumented):
    client = openai.OpenAI(base_url=f"{llm}/v1", api_key="test")
    with capture.conversation("conv-42"):
        agents.converse(agents.chat_dialogue(), client.chat.completions.create)
    assert_support_cases(captures.cases())
