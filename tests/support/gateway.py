"""The stand-in model behind every protocol, over HTTP/1.1 with chunked streams, as real servers send them."""

import base64
import gzip
import json
import struct
import threading
import zlib
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

import fake_llm
from fake_llm import Canned, Exchange, pieces

DEPLOYED_MODEL = "gpt-4o-2024-08-06"


def decide(body):
    """As `fake_llm.decide`, which does not know how Converse, Ollama and LiteLLM mark tools and results."""
    last = (body.get("messages") or body.get("contents") or [{}])[-1]
    if last.get("role") == "tool" or any(mark in str(last) for mark in ("toolResult", "function_response")):
        return fake_llm.decide({"messages": [{"tool_call_id": ""}]})
    return fake_llm.decide({"tools": body.get("toolConfig"), **body})


def converse(reply, stream):
    uses = [{"toolUseId": call.id, "name": call.name, "input": call.args} for call in reply.calls]
    stop = {"stopReason": "tool_use" if uses else "end_turn"}
    usage = {"inputTokens": reply.tokens_in, "outputTokens": reply.tokens_out}
    metadata = {"usage": {**usage, "totalTokens": sum(usage.values())}, "metrics": {"latencyMs": 1}}
    if not stream:
        content = [{"toolUse": use} for use in uses] or [{"text": reply.text}]
        return {"output": {"message": {"role": "assistant", "content": content}}, **stop, **metadata}
    events = [{"messageStart": {"role": "assistant"}}]
    for index, call in enumerate(reply.calls or [None]):
        at, deltas = {"contentBlockIndex": index}, [{"text": piece} for piece in pieces(reply.text)]
        if call:
            start = {"toolUse": {"toolUseId": call.id, "name": call.name}}
            events.append({"contentBlockStart": {**at, "start": start}})
            deltas = [{"toolUse": {"input": piece}} for piece in pieces(call.text)]
        events += [*({"contentBlockDelta": {**at, "delta": d}} for d in deltas), {"contentBlockStop": at}]
    return [*events, {"messageStop": stop}, {"metadata": metadata}]


def ollama(reply, body):
    def line(content, calls=(), **more):
        functions = [{"function": {"name": call.name, "arguments": call.args}} for call in calls]
        message = {"role": "assistant", "content": content, **({"tool_calls": functions} if calls else {})}
        return {"model": body["model"], "created_at": "2025-01-01T00:00:00Z", "message": message, **more}

    end = {"done_reason": "stop", "prompt_eval_count": reply.tokens_in, "eval_count": reply.tokens_out}
    if not body.get("stream", True):
        return line(reply.text, reply.calls, done=True, **end)
    said = [line(piece, done=False) for piece in pieces(reply.text)]
    return [*said, *(line("", [call], done=False) for call in reply.calls), line("", done=True, **end)]


def cohere(reply, body, n):
    def event(kind, index, **message):
        return {"type": kind, "index": index, "delta": {"message": message}}

    def call_of(call, arguments):
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}

    billed = {"input_tokens": reply.tokens_in, "output_tokens": reply.tokens_out}
    usage = {"billed_units": billed, "tokens": {**billed, "input_tokens": 2000}}
    end = {"finish_reason": "TOOL_CALL" if reply.calls else "COMPLETE", "usage": usage}
    if not body.get("stream"):
        message = {"content": [{"type": "text", "text": reply.text}]}
        if reply.calls:
            message = {"tool_plan": "I will look.", "tool_calls": [call_of(c, c.text) for c in reply.calls]}
        return {"id": f"co-{n}", "message": {"role": "assistant", **message}, **end}
    events = [{"type": "message-start", "id": f"co-{n}", "delta": {"message": {"role": "assistant"}}}]
    if reply.text:
        events.append(event("content-start", 0, content={"type": "text", "text": ""}))
        events += [event("content-delta", 0, content={"text": piece}) for piece in pieces(reply.text)]
    for i, call in enumerate(reply.calls):
        events.append(event("tool-call-start", i, tool_calls=call_of(call, "")))
        functions = [{"function": {"arguments": piece}} for piece in pieces(call.text)]
        events += [event("tool-call-delta", i, tool_calls=function) for function in functions]
    return [*events, {"type": "message-end", "delta": end}, "[DONE]"]


def answer(path, body, n, reply):
    """A JSON body, or the events of a stream."""
    if path.endswith(("/converse", "/converse-stream")):
        return converse(reply, path.endswith("stream"))
    if path.endswith("/api/chat"):
        return ollama(reply, body)
    if path.endswith("/v2/chat"):
        return cohere(reply, body, n)
    if "anthropic_version" in body:
        return fake_llm.answer("/messages", {**body, "model": "claude", "stream": "stream" in path}, n, reply)
    if "/deployments/" in path:
        body = {**body, "model": DEPLOYED_MODEL}
    return fake_llm.answer(path, body, n, reply)


def frame(event):
    """An event in AWS's binary encoding."""
    if "type" in event:
        event = {"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}}
    [(kind, payload)] = event.items()
    style = "exception" if kind.endswith("Exception") else "event"
    named = {f":{style}-type": kind, ":content-type": "application/json", ":message-type": style}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in named.items()
    )
    rest = headers + json.dumps(payload).encode()
    message = struct.pack(">II", len(rest) + 16, len(headers))
    message += struct.pack(">I", zlib.crc32(message)) + rest
    return message + struct.pack(">I", zlib.crc32(message))


def encoded(path, events):
    if "/model/" in path:
        return "application/vnd.amazon.eventstream", list(map(frame, events))
    if path.endswith("/api/chat"):
        return "application/x-ndjson", [f"{json.dumps(event)}\n".encode() for event in events]
    return "text/event-stream", [fake_llm.sse(event).encode() for event in events]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def body(self):
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        data = b""
        while size := int(self.rfile.readline(), 16):
            data += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return data

    def do_POST(self):
        url, body, path = self.server.url, json.loads(self.body()), unquote(self.path.partition("?")[0])
        if path.startswith("/moved/"):
            return self.whole(307, b"", Location=self.path.removeprefix("/moved"))
        if path.endswith("/api/show"):  # LiteLLM asks what an Ollama model can do.
            return self.whole(200, b'{"template": "tools", "capabilities": ["tools"]}')
        url.requests.append(body)
        url.headers.append(dict(self.headers))
        canned = url.script.popleft() if url.script else Canned()
        if canned.status != 200:
            error = {"error": {"code": canned.status, "message": "Try again."}, "message": "Try again."}
            return self.whole(canned.status, json.dumps(error).encode(), **{"retry-after-ms": "1"})
        result = canned.body or answer(path, body, len(url.requests), canned.reply or decide(body)) or {}
        if not isinstance(result, dict):
            result = list(result)[: canned.cut_after]
        url.exchanges.append(Exchange(path, body, result))
        if not isinstance(result, dict):
            return self.stream(*encoded(path, result), canned.hold)
        if canned.gzip:
            return self.whole(200, gzip.compress(json.dumps(result).encode()), **{"Content-Encoding": "gzip"})
        return self.whole(200, json.dumps(result).encode())

    def head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def whole(self, status, data, **headers):
        self.head(status, {"Content-Type": "application/json", "Content-Length": len(data), **headers})
        self.wfile.write(data)

    def stream(self, content_type, chunks, hold):
        self.head(200, {"Content-Type": content_type, "Transfer-Encoding": "chunked"})
        for chunk in [*chunks, b""]:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            if hold:
                hold.wait(30)

    def handle(self):
        with suppress(ConnectionError):  # A client may abandon a stream.
            super().handle()

    def log_message(self, *args):
        pass


@contextmanager
def serve():
    """As `fake_llm.serve`. The URL also has the requests' `headers`, and a path under /moved redirects."""
    with fake_llm.Server(("127.0.0.1", 0), Handler) as server:
        url = server.url = fake_llm.BaseURL(f"http://127.0.0.1:{server.server_port}")
        url.requests, url.headers, url.exchanges, url.script = [], [], [], deque()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()
