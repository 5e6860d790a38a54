"""The question and history that the CLI finds in a recorded input, in any provider's spelling.

This is apart from `messages/`, which reads what the model saw: here the CLI's blind spots are the point.
"""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json, encode, fingerprint
from evalshift_otel.format.envelope import Event

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system"}
_ITEMS = ("message", "function_call", "function_call_output", "reasoning")
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


class CaseCall(NamedTuple):
    id: str | None
    name: str
    arguments: dict[str, Json]


class CaseMessage(NamedTuple):
    role: str
    text: str
    calls: tuple[CaseCall, ...] = ()
    answers: str | None = None
    """The id of the call whose result this is."""


class CaseHistory:
    """A recorded list of messages as plain text, and the types of the parts that have none."""

    def __init__(self, items: list[dict[str, Json]]) -> None:
        self.messages: list[CaseMessage] = []
        self.non_text: list[str] = []
        for item in items:
            kind = item.get("type")
            if kind == "function_call":
                joins = self.messages and self.messages[-1].role == "assistant"
                last = self.messages.pop() if joins else CaseMessage("assistant", "")
                call = self._call(item.get("call_id"), item, "arguments")
                self.messages.append(last._replace(calls=(*last.calls, call)))
            elif kind == "function_call_output":
                output = item.get("output")
                text = json.dumps(output) if isinstance(output, dict) else output
                self.messages.append(self._result(text, item.get("call_id")))
            elif kind in (None, "message") and isinstance(item.get("role"), str):
                self._add_message(item)
            elif kind != "reasoning":
                self.non_text.append(str(kind))

    @classmethod
    def of(cls, value: Json) -> CaseHistory | None:
        """None if the CLI does not take `value` for a list of messages."""
        if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
            return None
        roleless = [item.get("type") for item in value if not isinstance(item.get("role"), str)]
        known = len(roleless) < len(value) or any(kind in _ITEMS for kind in roleless)
        return cls(value) if known and all(isinstance(kind, str) for kind in roleless) else None

    def _add_message(self, item: dict[str, Json]) -> None:
        role = _ROLES.get(item["role"]) or str(item["role"])
        texts, calls, results = self._parts(item.get("content"))
        if role == "assistant" and isinstance(listed := item.get("tool_calls"), list):
            calls = [*map(self._listed_call, listed), *calls]
        elif role != "assistant" and calls:
            self.non_text.append("tool_use")
        self.messages += results
        if texts or calls or not results:
            text = "\n".join(texts)
            if not text and role == "assistant" and isinstance(item.get("refusal"), str):
                text = item["refusal"]
            answers = _id(item.get("tool_call_id")) if role == "tool" else None
            self.messages.append(CaseMessage(role, text, tuple(calls), answers))

    def _parts(self, content: Json) -> tuple[list[str], list[CaseCall], list[CaseMessage]]:
        if isinstance(content, str):
            return [content], [], []
        if not isinstance(content, (dict, list)):
            return [] if content is None else [json.dumps(content)], [], []
        texts, calls, results = [], [], []
        for part in content if isinstance(content, list) else [content]:
            kind = str(part.get("type")) if isinstance(part, dict) else None
            if isinstance(part, str):
                texts.append(part)
            elif kind in _TEXT_KEYS:
                if isinstance(text := part.get(_TEXT_KEYS[kind]), str):
                    texts.append(text)
            elif kind == "tool_use":
                calls.append(self._call(part.get("id"), part, "input"))
            elif kind == "tool_result":
                results.append(self._result(part.get("content"), part.get("tool_use_id")))
            elif kind not in ("thinking", "redacted_thinking"):
                self.non_text.append(kind or type(part).__name__)
        return texts, calls, results

    def _result(self, content: Json, call_id: Json) -> CaseMessage:
        return CaseMessage("tool", "\n".join(self._parts(content)[0]), (), _id(call_id))

    def _listed_call(self, entry: Json) -> CaseCall:
        entry = entry if isinstance(entry, dict) else {}
        body = entry["function"] if isinstance(entry.get("function"), dict) else entry
        return self._call(entry.get("id"), body, "arguments")

    def _call(self, call_id: Json, body: dict[str, Json], arguments_key: str) -> CaseCall:
        name, arguments = body.get("name"), body.get(arguments_key)
        if not (name and isinstance(name, str)):
            self.non_text.append("nameless tool call")
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                arguments = json.loads(arguments)
        return CaseCall(_id(call_id), str(name), arguments if isinstance(arguments, dict) else {})


def _id(value: Json) -> str | None:
    return None if value in (None, "") else str(value)


class CasePrompt:
    """The CLI reads only the first model call's input."""

    def __init__(self, events: list[Event]) -> None:
        value = next((event.input for event in events if event.type == "model_call"), None)
        recorded = CaseHistory.of(value) or CaseHistory([])
        self.non_text = recorded.non_text
        self.history: list[CaseMessage] | None = None
        """None when the input was no list of messages. The CLI then builds it from earlier turns."""
        self.dropped: list[CaseMessage] = []
        """The messages that replay leaves out."""
        if asked := [place for place, message in enumerate(recorded.messages) if message.role == "user"]:
            self.history, self.dropped = _history(recorded.messages[: asked[-1]])
            self.dropped += recorded.messages[asked[-1] + 1 :]
            value = {"input": recorded.messages[asked[-1]].text}
        elif value and isinstance(value, str):
            value = {"input": value}
        self.inputs: dict[str, Json] = value if isinstance(value, dict) else {}
        self.question = text if isinstance(text := self.inputs.get("input"), str) else json.dumps(self.inputs)


def _history(messages: list[CaseMessage]) -> tuple[list[CaseMessage], list[CaseMessage]]:
    """One leading system message, and an id on every call and result. Also the messages that are lost.

    Missing ids are made up as the CLI makes them, since a history is compared with those of its cases.
    """
    history: list[CaseMessage] = []
    unanswered: list[str | None] = []
    dropped = []
    for place, message in enumerate(messages):
        if message.role == "system" and all(earlier.role == "system" for earlier in history):
            history = [CaseMessage("system", "\n".join(part.text for part in (*history, message)))]
        elif message.role == "tool":
            answers = message.answers or (unanswered[0] if unanswered else f"_pos{place}")
            if answers in unanswered:
                unanswered.remove(answers)
            history.append(message._replace(answers=answers))
        elif message.role in ("user", "assistant"):
            calls = tuple(c._replace(id=c.id or f"call_p{place}_{n}") for n, c in enumerate(message.calls))
            unanswered = [call.id for call in calls]
            history.append(message._replace(calls=calls) if calls else message)
        else:
            dropped.append(message)
    return history, dropped


class PromptKey:
    """Adds up a history, for telling whether two cases replay the same prompt."""

    def __init__(self, history: list[CaseMessage]) -> None:
        self.system: str | None = None
        self._rest = hashlib.sha256()
        self.extend(history)

    def extend(self, messages: list[CaseMessage]) -> None:
        for role, text, calls, answers in messages:
            if role == "system":
                self.system = text if self.system is None else self.system
            else:
                self._rest.update(encode([role, text, list(map(tuple, calls)), answers], sort=True))

    def asking(self, inputs: dict[str, Json]) -> bytes:
        return fingerprint([inputs, self.system, self._rest.hexdigest()])
