"""The support agent on each client, as an application would write it. Nothing here imports our package."""

import json

from fake_llm import QUESTION, SYSTEM, THANKS


def lookup_order(order_id: str) -> dict:
    """Look up an order by id."""
    return {"order_id": order_id, "status": "shipped"}


def get_weather(city: str) -> str:
    """Current weather in a city."""
    return f"rain in {city}"


FUNCTIONS = {"lookup_order": lookup_order, "get_weather": get_weather}
DEFINITIONS = [
    {
        "name": name,
        "description": FUNCTIONS[name].__doc__,
        "parameters": {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]},
    }
    for name, key in (("lookup_order", "order_id"), ("get_weather", "city"))
]
CHAT_TOOLS = [{"type": "function", "function": tool} for tool in DEFINITIONS]
RESPONSES_TOOLS = [{"type": "function", **tool} for tool in DEFINITIONS]
ANTHROPIC_TOOLS = [
    {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
    for tool in DEFINITIONS
]


def execute(name, arguments):
    return json.dumps(FUNCTIONS[name](**(json.loads(arguments) if isinstance(arguments, str) else arguments)))


# Each dialogue is a generator: it yields a request's arguments, and is sent the client's reply. So one
# dialogue serves every calling style, sync or async.


def chat_dialogue(questions=(QUESTION, THANKS), execute=execute, system=SYSTEM):
    messages = [{"role": "system", "content": system}]
    for question in questions:
        messages.append({"role": "user", "content": question})
        while True:
            reply = yield {
                "model": "gpt-4o-mini",
                "messages": messages,
                "tools": CHAT_TOOLS,
                "temperature": 0.2,
            }
            message = reply.choices[0].message
            calls = [
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.function.name, "arguments": c.function.arguments},
                }
                for c in message.tool_calls or ()
            ]
            messages.append(
                {"role": "assistant", "content": message.content, **({"tool_calls": calls} if calls else {})}
            )
            for call in calls:
                messages.append(
                    {"role": "tool", "tool_call_id": call["id"], "content": execute(**call["function"])}
                )
            if not calls:
                break


def responses_dialogue(questions=(QUESTION, THANKS), stored=False):
    items, previous = [], {}
    for question in questions:
        items.append({"role": "user", "content": question})
        while True:
            reply = yield {
                "model": "gpt-4o-mini",
                "instructions": SYSTEM,
                "input": items,
                "tools": RESPONSES_TOOLS,
                **previous,
            }
            calls = [item for item in reply.output if item.type == "function_call"]
            if stored:
                items, previous = [], {"previous_response_id": reply.id}
            elif calls:
                items += [
                    {"type": c.type, "call_id": c.call_id, "name": c.name, "arguments": c.arguments}
                    for c in calls
                ]
            else:
                items.append({"role": "assistant", "content": reply.output_text})
            items += [
                {"type": "function_call_output", "call_id": c.call_id, "output": execute(c.name, c.arguments)}
                for c in calls
            ]
            if not calls:
                break


def anthropic_dialogue(questions=(QUESTION, THANKS)):
    messages = []
    for question in questions:
        messages.append({"role": "user", "content": question})
        while True:
            reply = yield {
                "model": "claude-haiku-4-5",
                "max_tokens": 512,
                "system": SYSTEM,
                "messages": messages,
                "tools": ANTHROPIC_TOOLS,
            }
            messages.append({"role": "assistant", "content": reply.content})
            results = [
                {"type": "tool_result", "tool_use_id": block.id, "content": execute(block.name, block.input)}
                for block in reply.content
                if block.type == "tool_use"
            ]
            if not results:
                break
            messages.append({"role": "user", "content": results})


def gemini_dialogue(questions=(QUESTION, THANKS)):
    """Its replies are lists of chunks."""
    contents = []
    config = {
        "system_instruction": SYSTEM,
        "tools": [{"function_declarations": DEFINITIONS}],
        "temperature": 0.2,
    }
    for question in questions:
        contents.append({"role": "user", "parts": [{"text": question}]})
        while True:
            chunks = yield {"model": "gemini-2.5-flash", "contents": contents, "config": config}
            contents += [chunk.candidates[0].content for chunk in chunks]
            results = [
                {
                    "function_response": {
                        "name": call.name,
                        "response": {"result": execute(call.name, call.args)},
                    }
                }
                for chunk in chunks
                for call in chunk.function_calls or ()
            ]
            if not results:
                break
            contents.append({"role": "user", "parts": results})


def converse(dialogue, send):
    reply = None
    while (request := _next(dialogue, reply)) is not None:
        reply = send(**request)


async def converse_async(dialogue, send):
    reply = None
    while (request := _next(dialogue, reply)) is not None:
        reply = await send(**request)


def _next(dialogue, reply):
    try:
        return dialogue.send(reply)
    except StopIteration:
        return None
