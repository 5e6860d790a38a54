"""A deterministic loopback LLM speaking four provider protocols. Standard library only.

    with serve() as url:                      # a str: "http://127.0.0.1:<port>"
        OpenAI(base_url=url + "/v1", api_key="test")
        Anthropic(base_url=url, api_key="test")
        genai.Client(api_key="test", http_options={"base_url": url})
        url.requests                          # decoded request bodies, in arrival order
        url.exchanges                         # those that were answered, with their paths and replies
        url.script.append(Canned(status=503))  # what the next request gets instead

The reply depends only on the request: tool results get ANSWER, "Thanks!" gets WELCOME,
and anything else gets both CALLS (or ANSWER when no tools were offered).
"""

from __future__ import annotations

import argparse
import json
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

SYSTEM = "You are a support agent."
QUESTION = "Where is order A-17, and is it raining in Zürich?"
ANSWER = "Order A-17 has shipped; it is raining in Zürich."
THANKS = "Thanks!"
WELCOME = "You're welcome."
CREATED = 1_700_000_000

Json = dict[str, Any]


class Call(NamedTuple):
    id: str
    name: str
    args: Json

    @property
    def text(self) -> str:
        return json.dumps(self.args, ensure_ascii=False)


class Reply(NamedTuple):
    text: str
    calls: tuple[Call, ...]
    tokens_in: int
    tokens_out: int


class Canned(NamedTuple):
    """How to answer one request, where the usual answer will not do."""

    reply: Reply | None = None
    body: Any = None
    """The JSON body, a list of stream events, or raw bytes."""
    status: int = 200
    gzip: bool = False
    cut_after: int | None = None
    """Close the connection after this many events."""
    hold: threading.Event | None = None
    """Send the first event, and the rest once this is set."""


class Exchange(NamedTuple):
    path: str
    request: Json
    reply: Any
    """The JSON body, a list of stream events, or raw bytes."""


CALLS = (
    Call("call_order", "lookup_order", {"order_id": "A-17"}),
    Call("call_weather", "get_weather", {"city": "Zürich"}),
)


def decide(body: Json) -> Reply:
    """Pick the scenario step from the last message, whichever protocol it is in."""
    history = body.get("messages") or body.get("input") or body.get("contents")
    last = json.dumps(history[-1] if isinstance(history, list) else history)
    if THANKS in last:
        return Reply(WELCOME, (), 210, 4)
    results = ('"tool_call_id"', '"function_call_output"', '"tool_result"', '"functionResponse"')
    if any(mark in last for mark in results) or not body.get("tools"):
        return Reply(ANSWER, (), 180, 14)
    return Reply("", CALLS, 120, 32)


def pieces(text: str) -> list[str]:
    return [text[i : i + 7] for i in range(0, len(text), 7)]


def chat(reply: Reply, model: str, n: int) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.text}}
            for c in reply.calls
        ]
    finish = "tool_calls" if reply.calls else "stop"
    return {
        "id": f"chatcmpl-{n}",
        "object": "chat.completion",
        "created": CREATED,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": reply.tokens_in,
            "completion_tokens": reply.tokens_out,
            "total_tokens": reply.tokens_in + reply.tokens_out,
        },
    }


def chat_events(reply: Reply, full: Json, body: Json) -> Iterator[Json | str]:
    base = {**full, "object": "chat.completion.chunk", "usage": None}

    def chunk(delta: Json, finish: str | None = None) -> Json:
        return {**base, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant"})
    for piece in pieces(reply.text):
        yield chunk({"content": piece})
    for i, call in enumerate(reply.calls):
        head = {"name": call.name, "arguments": ""}
        yield chunk({"tool_calls": [{"index": i, "id": call.id, "type": "function", "function": head}]})
        for piece in pieces(call.text):
            yield chunk({"tool_calls": [{"index": i, "function": {"arguments": piece}}]})
    yield chunk({}, full["choices"][0]["finish_reason"])
    if (body.get("stream_options") or {}).get("include_usage"):
        yield {**base, "choices": [], "usage": full["usage"]}
    yield "[DONE]"


def responses(reply: Reply, body: Json, n: int) -> Json:
    output: list[Json] = [
        {"type": "function_call", "id": f"fc_{c.id}", "call_id": c.id, "name": c.name, "arguments": c.text}
        for c in reply.calls
    ]
    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        output.append({"type": "message", "id": f"msg_{n}", "role": "assistant", "content": [part]})
    # Like the real API, the response echoes the request's settings, with defaults filled in.
    echoed = {
        "instructions": None,
        "previous_response_id": None,
        "temperature": 1.0,
        "text": {"format": {"type": "text"}},
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
    }
    return {
        "id": f"resp_{n}",
        "object": "response",
        "created_at": CREATED,
        "status": "completed",
        "model": body["model"],
        "output": [{**item, "status": "completed"} for item in output],
        **{key: body.get(key, default) for key, default in echoed.items()},
        "usage": {
            "input_tokens": reply.tokens_in,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": reply.tokens_out,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.tokens_in + reply.tokens_out,
        },
    }


def responses_events(full: Json) -> Iterator[Json]:
    yield {
        "type": "response.created",
        "response": {**full, "status": "in_progress", "output": [], "usage": None},
    }
    for i, item in enumerate(full["output"]):
        at: Json = {"output_index": i, "item_id": item["id"]}
        is_call = item["type"] == "function_call"
        empty = {**item, "status": "in_progress", **({"arguments": ""} if is_call else {"content": []})}
        yield {"type": "response.output_item.added", "output_index": i, "item": empty}
        if is_call:
            for piece in pieces(item["arguments"]):
                yield {"type": "response.function_call_arguments.delta", **at, "delta": piece}
            done = {"name": item["name"], "arguments": item["arguments"]}
            yield {"type": "response.function_call_arguments.done", **at, **done}
        else:
            part = item["content"][0]
            at["content_index"] = 0
            yield {"type": "response.content_part.added", **at, "part": {**part, "text": ""}}
            for piece in pieces(part["text"]):
                yield {"type": "response.output_text.delta", **at, "delta": piece, "logprobs": []}
            yield {"type": "response.output_text.done", **at, "text": part["text"], "logprobs": []}
            yield {"type": "response.content_part.done", **at, "part": part}
        yield {"type": "response.output_item.done", "output_index": i, "item": item}
    yield {"type": "response.completed", "response": full}


def anthropic(reply: Reply, model: str, n: int) -> Json:
    said = [{"type": "text", "text": reply.text}] if reply.text or not reply.calls else []
    blocks = [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.args} for c in reply.calls]
    return {
        "id": f"msg_{n}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": said + blocks,
        "stop_reason": "tool_use" if blocks else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": reply.tokens_in, "output_tokens": reply.tokens_out},
    }


def anthropic_events(full: Json) -> Iterator[Json]:
    opening = {**full, "content": [], "stop_reason": None, "usage": {**full["usage"], "output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    for i, block in enumerate(full["content"]):
        if block["type"] == "text":
            empty, kind, key, text = {"text": ""}, "text_delta", "text", block["text"]
        else:
            empty, kind, key = {"input": {}}, "input_json_delta", "partial_json"
            text = json.dumps(block["input"], ensure_ascii=False)
        yield {"type": "content_block_start", "index": i, "content_block": {**block, **empty}}
        for piece in pieces(text):
            yield {"type": "content_block_delta", "index": i, "delta": {"type": kind, key: piece}}
        yield {"type": "content_block_stop", "index": i}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": full["stop_reason"], "stop_sequence": None},
        "usage": {"output_tokens": full["usage"]["output_tokens"]},
    }
    yield {"type": "message_stop"}


def gemini(reply: Reply, model: str, n: int) -> Json:
    parts = [{"functionCall": {"name": c.name, "args": c.args}} for c in reply.calls]  # no call ids
    said = [{"text": reply.text}] if reply.text or not reply.calls else []
    content = {"role": "model", "parts": said + parts}
    return {
        "responseId": f"gem-{n}",
        "modelVersion": model,
        "candidates": [{"index": 0, "content": content, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": reply.tokens_in,
            "candidatesTokenCount": reply.tokens_out,
            "totalTokenCount": reply.tokens_in + reply.tokens_out,
        },
    }


def gemini_events(reply: Reply, full: Json) -> Iterator[Json]:
    """Text arrives in pieces; function calls arrive whole, as they do from Gemini."""
    candidate = full["candidates"][0]
    if reply.calls:
        yield full
        return
    *early, last = ({"role": "model", "parts": [{"text": piece}]} for piece in pieces(reply.text))
    for content in early:
        yield {"modelVersion": full["modelVersion"], "candidates": [{"index": 0, "content": content}]}
    yield {**full, "candidates": [{**candidate, "content": last}]}


def answer(path: str, body: Json, n: int, reply: Reply) -> Json | Iterator[Json | str] | None:
    """A JSON body, a stream of SSE events, or None for an unknown path."""
    stream = body.get("stream")
    if path.endswith("/chat/completions"):
        full = chat(reply, body["model"], n)
        return chat_events(reply, full, body) if stream else full
    if path.endswith("/responses"):
        full = responses(reply, body, n)
        return ({**e, "sequence_number": i} for i, e in enumerate(responses_events(full))) if stream else full
    if path.endswith("/messages"):
        full = anthropic(reply, body["model"], n)
        return anthropic_events(full) if stream else full
    model, _, method = path.rpartition("/")[2].partition(":")
    if method in ("generateContent", "streamGenerateContent"):
        full = gemini(reply, model, n)
        return full if method == "generateContent" else gemini_events(reply, full)
    return None


def sse(event: Json | str) -> str:
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n"


class BaseURL(str):
    """The server's base URL, carrying the request bodies received so far."""

    requests: list[Json]
    exchanges: list[Exchange]
    script: deque[Canned]


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serve(port: int = 0, decide: Callable[[Json], Reply] = decide) -> Iterator[BaseURL]:
    requests: list[Json] = []
    exchanges: list[Exchange] = []
    script: deque[Canned] = deque()
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                requests.append(body)
                n = len(requests)
                canned = script.popleft() if script else Canned()
            result = canned.body
            if canned.status != 200:
                result = {"error": {"code": canned.status, "message": "Try again."}}
            elif result is None:
                result = answer(self.path.partition("?")[0], body, n, canned.reply or decide(body))
            if result is None:
                self.send_error(404)
                return
            if not isinstance(result, (dict, bytes)):
                result = list(result)[: canned.cut_after]
            if canned.status == 200:
                exchanges.append(Exchange(self.path, body, result))
            with suppress(ConnectionError):  # a client may abandon a stream
                self.respond(result, canned)

        def respond(self, result: Any, canned: Canned) -> None:
            plain = isinstance(result, (dict, bytes))
            self.send_response(canned.status)
            self.send_header("Content-Type", "application/json" if plain else "text/event-stream")
            self.send_header("retry-after-ms", "1")
            if canned.gzip:
                self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            if plain:
                chunks = [result if isinstance(result, bytes) else json.dumps(result).encode()]
            else:
                chunks = [sse(event).encode() for event in result]
            packer = zlib.compressobj(wbits=31)
            for chunk in chunks:
                self.wfile.write(
                    packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH) if canned.gzip else chunk
                )
                if canned.hold:
                    canned.hold.wait(30)
            if canned.gzip:
                self.wfile.write(packer.flush())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = BaseURL(f"http://127.0.0.1:{server.server_port}")
        url.requests, url.exchanges, url.script = requests, exchanges, script
        try:
            yield url
        finally:
            server.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A deterministic loopback LLM.")
    parser.add_argument("--port", type=int, default=0)
    with serve(parser.parse_args().port) as base_url, suppress(KeyboardInterrupt):
        print(base_url, flush=True)
        threading.Event().wait()
