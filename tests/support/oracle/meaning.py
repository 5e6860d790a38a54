"""What a request means, whichever provider's form it had, and how two requests differ.

Two requests mean the same if they differ only in: white space; call ids; the order of one round's results;
how a result is spelled (JSON or Python, bare or under one key); the model's thinking, and its words beside
this turn's tool calls; a hand-off to this agent; tools that `tool_choice` rules out; and settings that replay
never sends.
"""

import ast
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

_HAND_OFF = re.compile(r"(transfer|hand_?off|hand_?over)_(back_)?to_")
_RESULT_KEYS = ("result", "output", "error", "return_value")


class Message(NamedTuple):
    role: str
    text: str = ""
    calls: tuple = ()
    """Of `fake_llm.Call`."""
    answers: str | None = None
    """For a result: its call's id or, with none, the tool's name."""
    speaker: str | None = None


@dataclass
class Request:
    messages: list[Message]
    tools: list[dict] = field(default_factory=list)
    """Each has `name`, `description`, `schema` and `strict`."""
    choice: str = "auto"
    """`auto`, `required` or `none`."""
    allowed: list[str] | None = None
    parallel: bool = True
    temperature: float | None = None
    output: Any = None
    """The reply's schema; or True, for any JSON."""

    @cached_property
    def dialogue(self):
        return _dialogue(self.messages)

    @cached_property
    def constraints(self):
        return {whole: _constraints(self, whole) for whole in (True, False)}


def differences(sent, replayed, *, whole_schemas=True):
    """Each part of `replayed` that does not mean what it did in `sent`, as `(part, sent, replayed)`."""
    before, after = sent.dialogue, replayed.dialogue
    found = [
        (f"message {n}", before[n : n + 1], after[n : n + 1])
        for n in range(max(len(before), len(after)))
        if before[n : n + 1] != after[n : n + 1]
    ]
    before, after = sent.constraints[whole_schemas], replayed.constraints[whole_schemas]
    found += [(part, value, after.get(part)) for part, value in before.items() if value != after.get(part)]
    return found


def _constraints(request, whole_schemas):
    usable = {
        tool["name"]: tool
        for tool in request.tools
        if request.choice != "none" and (request.allowed is None or tool["name"] in request.allowed)
    }
    parts = {"tools": sorted(usable)}
    for name, tool in usable.items():
        schema = _schema(tool["schema"] or {})
        if whole_schemas:
            parts[f"strictness of {name}"] = tool["strict"]
        else:
            schema = {key: schema.get(key) for key in ("properties", "required")}
        parts[f"tool {name}"] = _words(tool["description"]), schema
    if usable:
        parts.update(tool_choice=request.choice, parallel_tool_calls=request.parallel)
    if request.temperature is not None:
        parts["temperature"] = request.temperature
    if whole_schemas:
        parts["output"] = _schema(request.output)
    else:
        parts["output"] = isinstance(request.output, dict)
    return parts


def _schema(schema):
    """One spelling for JSON Schema and for Gemini's kind of it."""
    if isinstance(schema, list):
        return [_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    plain = {}
    for key, value in schema.items():
        key = re.sub(r"_(\w)", lambda letter: letter[1].upper(), key)
        if key in ("properties", "$defs", "defs") and isinstance(value, dict):
            value = {name: _schema(inner) for name, inner in value.items()}
        elif key == "type":
            value = sorted(kind.lower() for kind in ([value] if isinstance(value, str) else value))
        else:
            value = _schema(value)
        if value not in (None, [], {}) and key != "propertyOrdering":
            plain[key] = value
    if plain.pop("nullable", False) and "type" in plain:
        plain["type"] = sorted({*plain["type"], "null"})
    return {} if plain == {"type": ["object"]} else plain


def _dialogue(messages):
    """Runs of one role's words as `(role, words)`, and each tool call as `(name, arguments, result)`."""
    question = max((n for n, message in enumerate(messages) if message.role == "user"), default=-1)
    speakers = {(message.role, message.speaker) for message in messages}
    told, unanswered = [], []
    for n, (role, text, calls, answers, speaker) in enumerate(messages):
        if role == "tool":
            fitting = [entry for entry in unanswered if answers in (None, entry[0].id, entry[0].name)]
            # Where calls have no ids, Ollama pairs them with their results by order.
            fitting = fitting or [entry for entry in unanswered if entry[0].id is None]
            if fitting:
                unanswered.remove(fitting[0])
                told[fitting[0][1]] += (_result(text),)
            else:
                told.append(("stray result", text))
            continue
        if speaker and sum(role == other for other, _ in speakers) > 1:
            text = f"{speaker}: {text}"
        if role == "system" and any(entry[0] != "system" for entry in told) and text.strip():
            role, text = "user", f"<system> {text} </system>"
        narrates = role == "assistant" and n > question and any(later.calls for later in messages[n:])
        if text.strip() and not narrates:
            if told and told[-1][0] == role:
                text = f"{told.pop()[1]} {text}"
            told.append((role, _words(text)))
        if calls and not (n and messages[n - 1].calls):
            told.append(("round",))
        for call in calls:
            unanswered.append((call, len(told)))
            told.append(("call", call.name, call.args))
    return _without_hand_off(told)


def _without_hand_off(told):
    start = max((n + 1 for n, entry in enumerate(told) if entry[0] == "user"), default=0)
    while [e[0] for e in told[start : start + 2]] == ["round", "call"] and _HAND_OFF.match(
        told[start + 1][1]
    ):
        del told[start : start + 2]
    return told


def _words(text):
    return " ".join(text.split())


def _result(value):
    if isinstance(value, dict) and len(value) == 1 and next(iter(value)) in _RESULT_KEYS:
        return _result(*value.values())
    if not isinstance(value, str):
        return value
    for read in (json.loads, ast.literal_eval):
        try:
            return _result(read(value))
        except (ValueError, SyntaxError, TypeError):
            continue
    return _words(value)
