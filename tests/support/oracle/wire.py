"""Reads providers' requests and replies. It shares nothing with the product's readers, which it judges."""

import json
import re
from contextlib import suppress

from fake_llm import Call
from tests.support.oracle.meaning import Message, Request

_ROLES = {"developer": "system", "model": "assistant", "function": "tool", "human": "user", "ai": "assistant"}
_UNSAID = {"thinking", "redacted_thinking", "reasoning", "reasoningContent", "cachePoint", "thoughtSignature"}
# Newer LiteLLM, inside the CLI, sends Anthropic this for an empty text, as beside each tool call.
_NO_TEXT = "[System: Empty message content sanitised to satisfy protocol]"
_MODES = {"any": "required", "tool": "required", "function": "required", "validated": "auto"}


def camel(fields):
    """Gemini takes both spellings of a key."""
    return {
        re.sub(r"_(\w)", lambda m: m[1].upper(), k): v for k, v in (fields or {}).items() if v is not None
    }


def _listed(value):
    return value if isinstance(value, list) else [] if value is None else [value]


def _call(call_id, name, arguments):
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = json.loads(arguments.strip() or "{}")
    return Call(call_id, name, arguments or {})


def _text(content):
    return " ".join(message.text for message in _turn({"role": "user", "content": content}))


def _without_thinking(text):
    return re.sub(r"(?s)^(\s*<think>.*?</think>)+", "", text)


def _turn(item, glue=" "):
    """The messages in one item of any provider's history. What is not text leaves a mark."""
    kind, role = item.get("type"), item.get("role") or "user"
    role = _ROLES.get(role, role)
    if kind in _UNSAID:
        return []
    if kind == "function_call":
        return [Message("assistant", calls=(_call(item.get("call_id"), item["name"], item["arguments"]),))]
    if kind == "function_call_output":
        return [Message("tool", _text(item["output"]), answers=item["call_id"])]
    if kind not in (None, "message"):
        return [Message(role, f"<unreadable {kind}>")]

    texts, calls, results = [], [], []
    for part in _listed(item.get("content") or item.get("parts") or item.get("refusal")):
        part = {"text": part} if isinstance(part, str) else camel(part)
        kind = part.get("type") or next((key for key in part if key not in _UNSAID), "thinking")
        if kind in _UNSAID or part.get("thought") or part.get("text") == _NO_TEXT:
            continue
        if "text" in part or "refusal" in part:
            texts.append(part.get("text", part.get("refusal")))
        elif kind == "json":
            texts.append(json.dumps(part["json"]))
        elif use := (part if kind == "tool_use" else part.get("toolUse")):
            calls.append(_call(use.get("id") or use.get("toolUseId"), use["name"], use.get("input")))
        elif use := part.get("functionCall"):
            calls.append(_call(use.get("id"), use["name"], use.get("args")))
        elif result := (part if kind == "tool_result" else part.get("toolResult")):
            results.append(Message("tool", _text(result.get("content")), answers=result["toolUseId"]))
        elif result := part.get("functionResponse"):
            text = json.dumps(result.get("response")) + "<unreadable parts>" * bool(result.get("parts"))
            results.append(Message("tool", text, answers=result.get("id") or result["name"]))
        else:
            texts.append(f"<unreadable {kind}>")
    for call in [*_listed(item.get("tool_calls")), *_listed(item.get("function_call"))]:
        function = call.get("function") or call.get("custom") or call
        if function.get("name"):
            calls.append(
                _call(call.get("id"), function["name"], function.get("arguments", function.get("input")))
            )
    if item.get("images"):
        texts.append("<unreadable images>")
    if role == "tool" and not results:
        answers = item.get("tool_call_id") or item.get("name") or item.get("tool_name")
        return [Message(role, " ".join(texts), answers=answers)]
    text = _without_thinking(glue.join(texts)) if role == "assistant" else glue.join(texts)
    said = Message(role, text, tuple(calls), speaker=item.get("name"))
    return [*results, said] if texts or calls else results


def history(body):
    """The messages of a request, without its separate instructions."""
    if "contents" not in body:
        items = body.get("messages") or body.get("input")
        items = [{"content": items}] if isinstance(items, str) else items or []
        return [message for item in items for message in _turn(item)]
    contents = []
    for content in _listed(body["contents"]):  # Gemini's chats keep each chunk of a reply as a content.
        if contents and content.get("role") == contents[-1].get("role") == "model":
            content = {"role": "model", "parts": [*contents.pop()["parts"], *content["parts"]]}
        contents.append(content)
    return [message for c in contents for message in _turn(c, "" if c.get("role") == "model" else " ")]


def read_request(body, held=()):
    """`held` is the history that the provider keeps for it."""
    body = camel(body)
    system = body.get("system") or body.get("instructions") or body.get("systemInstruction", {}).get("parts")
    request = Request([Message("system", _text(system)), *held, *history(body)])
    tool_config = camel(body.get("toolConfig"))
    for tool in _listed(body.get("tools") or body.get("functions") or tool_config.get("tools")):
        tool = camel(tool)
        if "cachePoint" not in tool and not tool.get("deferLoading"):
            request.tools += map(_tool, tool.get("functionDeclarations") or [tool])
    _read_choice(request, body.get("toolChoice") or body.get("functionCall") or tool_config.get("toolChoice"))
    if calling := camel(tool_config.get("functionCallingConfig")):
        _read_choice(request, calling.get("mode"))
        request.allowed = calling.get("allowedFunctionNames") or None
    request.parallel &= body.get("parallelToolCalls", True)
    settings = camel(body.get("generationConfig") or body.get("inferenceConfig") or body.get("options"))
    request.temperature = {**body, **settings}.get("temperature")
    request.output = _output({**body, **settings})
    return request


def _tool(tool):
    body = camel(tool.get("function") or tool.get("toolSpec") or tool)
    schema = body.get("parameters") or body.get("parametersJsonSchema") or body.get("inputSchema") or {}
    return {
        "name": body.get("name") or f"<built-in {body}>",
        "description": body.get("description", ""),
        "schema": schema["json"] if "toolSpec" in tool else schema,
        "strict": body.get("strict", False),
    }


def _read_choice(request, choice):
    if not choice:
        return
    if isinstance(choice, str):
        choice = {"type": choice}
    choice = choice.get("allowed_tools") or choice
    mode = (choice.get("mode") or choice.get("type") or next(iter(choice))).lower()
    named = choice.get("tools") or [choice.get("tool") or choice]
    names = [name for tool in named if (name := (tool.get("function") or tool).get("name"))]
    request.choice = "required" if mode == "name" else _MODES.get(mode, mode)
    request.allowed = names or None
    request.parallel = not choice.get("disable_parallel_tool_use")


def _output(settings):
    if schema := settings.get("responseJsonSchema") or settings.get("responseSchema"):
        return schema
    if settings.get("responseMimeType") == "application/json" or settings.get("format") == "json":
        return True
    holder = settings.get("text") or settings.get("outputConfig") or {}
    if bedrock := holder.get("textFormat"):
        return json.loads(bedrock["structure"]["jsonSchema"]["schema"])
    form = settings.get("responseFormat") or settings.get("outputFormat") or holder.get("format")
    if not form or form.get("type") == "text":
        return settings.get("format") or None
    form = form.get("json_schema") or form
    return form.get("schema") or ("properties" in form and form) or True


def read_reply(body):
    """The assistant's message in a reply's body, or in the list of its stream's events."""
    if isinstance(body, bytes):
        body = json.loads(body)
    items = (
        _stream_items([e for e in body if isinstance(e, dict)]) if isinstance(body, list) else _items(body)
    )
    answers = [item for item in items if item.get("phase") != "commentary"]
    messages = [message for item in answers for message in _turn({**item, "role": "assistant"}, "")]
    text = _without_thinking("".join(message.text for message in messages))
    return Message("assistant", text, tuple(call for message in messages for call in message.calls))


def reply_id(body):
    events = body if isinstance(body, list) else [body]
    holders = [e.get("response") or e.get("message") or e for e in events if isinstance(e, dict)]
    return next((holder["id"] for holder in holders if isinstance(holder, dict) and "id" in holder), None)


def _items(body):
    if "choices" in body or "candidates" in body:
        first = [c for c in body.get("choices") or body.get("candidates") or () if not c.get("index")]
        return [c.get("message") or c.get("delta") or c.get("content") or {} for c in first]
    if "output" in body:
        return body["output"] if isinstance(body["output"], list) else [body["output"]["message"]]
    return [body.get("message") or {"content": body.get("content")}]


def _stream_items(events):
    if ends := [event["response"] for event in events if event.get("type") == "response.completed"]:
        return ends[-1]["output"] or [e["item"] for e in events if e["type"] == "response.output_item.done"]
    items, calls = [], []
    for event in events:
        for item in _deltas(event):
            items.append({"content": item.get("content") or item.get("parts") or item.get("refusal")})
            for call in [*_listed(item.get("tool_calls")), *_listed(item.get("function_call"))]:
                _extend(calls, call)
    return [*items, {"tool_calls": calls}]


def _deltas(event):
    """An event of any stream, as deltas of a Chat Completions message."""
    block = event.get("contentBlockStart") or event.get("contentBlockDelta") or event
    index = block.get("index", block.get("contentBlockIndex"))
    change = block.get("content_block") or block.get("start") or block.get("delta")
    if change is None:
        return _items(event)
    if "message" in change:
        return [change["message"]]
    use = change.get("toolUse") or change
    if "name" in use or "input" in use or "partial_json" in use:
        arguments = use.get("partial_json") or use.get("input") or ""
        return [{"tool_calls": {"index": index, "name": use.get("name"), "arguments": arguments}}]
    return [{"content": change.get("text")}]


def _extend(calls, piece):
    function, index = piece.get("function") or piece, piece.get("index")
    name, arguments = function.get("name"), function.get("arguments") or ""
    call = next((call for call in reversed(calls) if index in (None, call["index"])), None)
    repeats = call and call["name"] == name and piece.get("id") and piece["id"] == call["id"]
    if name and not repeats:
        calls.append(call := {"index": index, "id": piece.get("id"), "name": name, "arguments": ""})
    if call:
        call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)
