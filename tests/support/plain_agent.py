"""The support agent on plain JSON, for any protocol and client. Nothing here imports our package.

`send(request)` only has to make the call and read its reply: what the model asked for is known beforehand.
"""

import inspect
import json

from fake_llm import ANSWER, CALLS, QUESTION, SYSTEM, THANKS
from tests.support.agents import ANTHROPIC_TOOLS, CHAT_TOOLS, DEFINITIONS, execute

_RESULTS = [(call, execute(call.name, call.args)) for call in CALLS]


def _rounds(fields, say, asking, results, system=()):
    messages = [*system, say("user", QUESTION)]
    yield {**fields, "messages": messages}
    yield {**fields, "messages": (messages := [*messages, {"role": "assistant", **asking}, *results])}
    yield {**fields, "messages": [*messages, say("assistant", ANSWER), say("user", THANKS)]}


def _say(role, text):
    return {"role": role, "content": text}


def chat(**fields):
    """Cohere's requests are the same."""
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.text}} for c in CALLS
    ]
    results = [{**_say("tool", result), "tool_call_id": call.id} for call, result in _RESULTS]
    fields = {"model": "m", "tools": CHAT_TOOLS, "temperature": 0.2, **fields}
    return _rounds(fields, _say, {"tool_calls": calls}, results, [_say("system", SYSTEM)])


def ollama(**fields):
    calls = [{"function": {"name": call.name, "arguments": call.args}} for call in CALLS]
    results = [{**_say("tool", result), "tool_name": call.name} for call, result in _RESULTS]
    fields = {"model": "m", "tools": CHAT_TOOLS, "options": {"temperature": 0.2}, **fields}
    return _rounds(fields, _say, {"tool_calls": calls}, results, [_say("system", SYSTEM)])


def anthropic(**fields):
    uses = [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.args} for c in CALLS]
    results = [{"type": "tool_result", "tool_use_id": c.id, "content": result} for c, result in _RESULTS]
    fields = {"system": SYSTEM, "tools": ANTHROPIC_TOOLS, "max_tokens": 512, **fields}
    return _rounds(fields, _say, {"content": uses}, [_say("user", results)])


def converse(**fields):
    specs = [
        {
            "name": tool["name"],
            "description": tool["description"],
            "inputSchema": {"json": tool["parameters"]},
        }
        for tool in DEFINITIONS
    ]
    uses = [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.args}} for c in CALLS]
    results = [
        {"toolResult": {"toolUseId": c.id, "content": [{"json": json.loads(r)} if "{" in r else {"text": r}]}}
        for c, r in _RESULTS
    ]
    fields = {
        "system": [{"text": SYSTEM}],
        "toolConfig": {"tools": [{"toolSpec": spec} for spec in specs]},
        "inferenceConfig": {"temperature": 0.2, "maxTokens": 512},
        **fields,
    }
    return _rounds(
        fields, lambda role, text: _say(role, [{"text": text}]), {"content": uses}, [_say("user", results)]
    )


async def run(requests, send):
    """`send` may be async, and may return a stream. Returns the replies, each as the list of what it gave."""
    replies = []
    for request in requests:
        reply = send(request)
        if is_async := inspect.isawaitable(reply):
            reply = await reply
        if hasattr(reply, "__aiter__") and (is_async or not hasattr(reply, "__next__")):
            replies.append([item async for item in reply])
        else:
            replies.append(list(reply) if hasattr(reply, "__next__") else [reply])
    return replies
