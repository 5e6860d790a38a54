"""Records of model calls as a hook makes them, for tests of assembly alone."""

import itertools
import json

from evalshift_otel.messages import chat
from evalshift_otel.model.records import ModelCall, Source, ToolRequest
from evalshift_otel.model.toolsets import read_toolset
from tests.support.agents import CHAT_TOOLS

_clock = itertools.count(1, 2)


def user(text):
    return {"role": "user", "content": text}


def asks(*requests):
    calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for call_id, name, arguments in requests
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def hooked(messages, output="", requests=(), **fields):
    """Each is later than the last, and in a trace of its own."""
    now = next(_clock)
    call = ModelCall(
        source=Source.HOOK,
        trace_id=now,
        span_id=now,
        start=now,
        end=now + 1,
        **{"model": "m", "tools": read_toolset(CHAT_TOOLS), **fields},
        input=chat.read_messages(json.loads(json.dumps(messages))),
        output=output,
        requested=[ToolRequest(name, arguments, call_id) for call_id, name, arguments in requests],
    )
    call.weigh()
    return call
