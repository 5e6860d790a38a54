"""Replies that are long, compressed or read in unusual ways, and calls over a WebSocket."""

import asyncio
import gzip
import json
import random
import threading
import tracemalloc
import zlib
from itertools import pairwise

import aiohttp
import httpx
import httpx2
import openai
import pytest
import requests

from evalshift_otel import configure, stats
from evalshift_otel._internal import lifecycle, limits
from evalshift_otel_instrumentors.http.tee import Reply
from fake_llm import ANSWER, Canned
from tests.http.test_libraries import CHAT, HI, NOTHING
from tests.support.captures import events, gap
from tests.support.hosts import Host
from tests.support.processes import python

pytestmark = pytest.mark.usefixtures("instrumented")

STREAM = {**HI, "stream": True}
REPLY = {"choices": [{"message": {"role": "assistant", "content": "Fine."}, "finish_reason": "stop"}]}


def event(text, finish=None):
    chunk = {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def streaming(chunks, module=httpx, **headers):
    """A client whose streamed replies are `chunks`."""

    def respond(request):
        if json.loads(request.content).get("stream"):
            return module.Response(200, headers=headers, content=iter(chunks))
        return module.Response(200, json=REPLY)

    return module.Client(transport=module.MockTransport(respond), base_url="http://a.test")


def outputs(captures):
    return [(events(written)[0]["output"], gap(written)) for written in captures.all()]


def test_calls_beside_an_open_stream_do_not_have_it_parsed_again(captures, monkeypatch):
    configure(dedup=False)
    parsed, data = [], Reply.data
    monkeypatch.setattr(Reply, "data", lambda self: parsed.append(len(found := data(self))) or found)
    chunks = [*[event("word ")] * 8000, event("", "stop")]
    client = streaming(chunks)
    with client.stream("POST", CHAT, json=STREAM) as response:
        for number, _ in enumerate(response.iter_bytes()):
            if number % 80 == 1:
                client.post(CHAT, json=HI)
    assert sum(parsed) < 1.1 * len(b"".join(chunks))
    assert ("word " * 8000, None) in outputs(captures)


@pytest.mark.parametrize("seed", range(8))
def test_a_stream_left_open_at_its_finish_reason_ends_at_the_next_call(seed, captures):
    rng, body = random.Random(seed), b"".join([event("a"), event("b"), event("", "stop")])
    cuts = [0, *sorted(rng.sample(range(1, len(body)), 40)), len(body)]
    client = streaming([*(body[a:b] for a, b in pairwise(cuts)), b"data: [DONE]\n\n"])
    with client.stream("POST", CHAT, json=STREAM) as response:
        pieces = response.iter_bytes()
        for _ in cuts[1:]:
            next(pieces)
            client.post(CHAT, json={**HI, "messages": [{"role": "user", "content": "aside"}]})
        assert ("ab", None) in outputs(captures)


def packed(encoding, data):
    if encoding == "zstd":
        return pytest.importorskip("zstandard").compress(data)
    return {"gzip": gzip.compress, "deflate": zlib.compress}[encoding](data)


@pytest.mark.parametrize("module", [httpx, httpx2])
@pytest.mark.parametrize("encoding", ["gzip", "deflate", "zstd"])
def test_a_compressed_reply_inflates_only_up_to_the_limit(encoding, module, captures, monkeypatch):
    monkeypatch.setattr(limits, "RESPONSE_BYTES", 2 * limits.MIB)

    def forward(body):
        client = streaming([body], module, **{"content-encoding": encoding})
        with client.stream("POST", CHAT, json=STREAM) as response:
            assert b"".join(response.iter_raw()) == body

    forward(packed(encoding, event("Small.", "stop")))
    bomb = packed(encoding, b" " * (30 * limits.MIB))
    tracemalloc.start()
    forward(bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (outputs(captures), stats()["lost"]) == ([("Small.", None)], {"too_large": 1})
    assert peak < 8 * limits.MIB


@pytest.mark.parametrize("method", ["readany", "readline", "readchunk"])
def test_an_aiohttp_stream_that_is_polled_is_a_case(method, llm, captures):
    llm.script.append(Canned(hold=(hold := threading.Event())))

    async def poll():
        async with aiohttp.request("POST", llm + CHAT, json=STREAM) as response:
            while not response.content.at_eof():
                try:
                    await asyncio.wait_for(getattr(response.content, method)(), 0.02)
                except asyncio.TimeoutError:
                    hold.set()

    asyncio.run(poll())
    assert outputs(captures) == [(ANSWER, None)]


def test_a_poll_that_loses_half_a_line_gives_no_case(llm, captures):
    async def serve(reader, writer):
        await reader.readuntil(b"}]}")
        writer.write(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n" + event("a") + event("lost")[:-2])
        await timed_out.wait()
        writer.write(b"\n\n" + event("b", "stop"))
        writer.close()

    async def poll():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}{CHAT}"
            async with aiohttp.request("POST", url, json=HI) as response:
                while not response.content.at_eof():
                    try:
                        await asyncio.wait_for(response.content.readline(), 0.02)
                    except asyncio.TimeoutError:
                        timed_out.set()

    timed_out = asyncio.Event()
    asyncio.run(poll())
    lifecycle.finish()
    assert gap(captures.one()) == "cut_short"


@pytest.mark.parametrize(
    "read",
    [
        lambda raw: raw.json(),
        lambda raw: json.loads(raw.data),
        lambda raw: json.loads(b"".join(raw.readlines())),
        lambda raw: json.loads(raw.read(9) + raw.data),
    ],
    ids=["json", "data", "readlines", "the rest as data"],
)
def test_each_way_to_read_a_raw_body_gives_a_case(read, llm, captures):
    response = requests.post(llm + CHAT, json=HI, stream=True)
    assert read(response.raw)["model"] == "m"
    assert outputs(captures) == [(ANSWER, None)]


@pytest.mark.parametrize(
    ("suppresses_us", "is_marked"), [("", ""), ("", "marked in a request"), ("suppressing", "marked")]
)
def test_a_stream_beside_logfire_is_one_capture(suppresses_us, is_marked, llm, captures):
    source = """
        import contextlib, sys, logfire, openai
        from evalshift_otel import EvalShiftInstrumentor, capture

        EvalShiftInstrumentor().instrument(dedup=False)
        logfire.configure(send_to_logfire=False, console=False)
        logfire.instrument_openai(suppress_other_instrumentation=bool(sys.argv[2]))
        create = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="test").chat.completions.create
        with logfire.span("request") if "request" in sys.argv[3] else contextlib.nullcontext():
            with capture.agent_session(suite="s") if sys.argv[3] else contextlib.nullcontext():
                list(create(model="m", messages=[{"role": "user", "content": "hi"}], stream=True))
    """
    python(source, llm, suppresses_us, is_marked)
    assert [call["output"] for call in events(captures.one(), "model_call")] == [ANSWER]


@pytest.fixture
def socket_server():
    """The address of a WebSocket server that echoes."""
    from websockets.sync.server import serve

    with serve(lambda socket: [socket.send(message) for message in socket], "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.socket.getsockname()[1]}"


def test_each_websocket_to_a_model_is_counted_and_no_other(socket_server, monkeypatch):
    from websockets.sync.client import connect

    options = {"api_key": "test", "websocket_base_url": f"ws://{socket_server}/v1"}

    async def asynchronous():
        async with openai.AsyncOpenAI(**options).realtime.connect(model="m"):
            pass
        async with aiohttp.ClientSession() as session:
            for path in ("/v1/realtime?model=m", "/chat"):
                async with session.ws_connect(f"ws://{socket_server}{path}"):
                    pass

    with openai.OpenAI(**options).responses.connect() as connection:
        connection.response.create(model="m", input="hi")
        assert json.loads(connection.recv_bytes())["input"] == "hi"
    asyncio.run(asynchronous())
    gemini = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
    for path in (gemini, "/realtime/v1/websocket", "/realtime"):
        with connect(f"ws://{socket_server}{path}"):
            pass
    monkeypatch.setenv("EVALSHIFT_CAPTURE", "0")
    with connect(f"ws://{socket_server}{gemini}"):
        pass
    assert stats() == {**NOTHING, "lost": {"unsupported_endpoint": 4}}


def test_a_span_names_its_server_and_not_the_urls_credentials(llm):
    host = Host()
    requests.post(llm.replace("//", "//ada:MARKER@") + CHAT, json=HI)
    streaming([]).post(f"https://a.test{CHAT}", json=HI)
    found = [(span.attributes["server.address"], span.attributes["server.port"]) for span in host.spans()]
    assert found == [("127.0.0.1", int(llm.rpartition(":")[2])), ("a.test", 443)]
    assert "MARKER" not in host.exported_text()


@pytest.mark.parametrize(
    ("path", "body", "reasons"),
    [(CHAT, HI, ("stop",)), (CHAT, STREAM, ("stop",)), ("/v1/messages", HI, ("end_turn",))],
)
def test_a_span_has_the_providers_finish_reasons(path, body, reasons, llm):
    host = Host()
    requests.post(llm + path, json=body)
    assert [span.attributes["gen_ai.response.finish_reasons"] for span in host.spans()] == [reasons]
