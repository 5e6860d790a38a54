"""Each HTTP library, used plainly, in each way that it has of reading a reply."""

import asyncio
import copy
import gc
import io
import json
import logging
import pickle
import socket
import sys
import threading
import warnings

import aiohttp
import botocore.endpoint
import httpx
import httpx2
import openai
import pytest
import requests

from evalshift_otel import EvalShiftInstrumentor, capture, stats
from evalshift_otel._internal import lifecycle, limits
from fake_llm import ANSWER, Canned
from tests.support import oracle, plain_agent
from tests.support.captures import assert_support_captures, events, gap
from tests.support.hosts import Host
from tests.support.processes import python
from tests.support.recording import warnings as our_warnings

CHAT = "/v1/chat/completions"
HI = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
NOTHING = {"written": 0, "skipped": {}, "incomplete": {}, "lost": {}}


def with_httpx(module, read):
    def send(url, body):
        with module.Client(verify=False, follow_redirects=True) as client:
            if read is None:
                return client.post(url, json=body).content
            with client.stream("POST", url, json=body) as response:
                return list(getattr(response, read)())

    return send


def with_async_httpx(module, read):
    async def send(url, body):
        async with module.AsyncClient(verify=False, follow_redirects=True) as client:
            if read is None:
                return (await client.post(url, json=body)).content
            async with client.stream("POST", url, json=body) as response:
                return [chunk async for chunk in getattr(response, read)()]

    return send


def with_requests(read):
    return lambda url, body: read(requests.post(url, json=body, stream=True))


def with_aiohttp(read):
    async def send(url, body):
        async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
            got = read(response)
            return [chunk async for chunk in got] if hasattr(got, "__aiter__") else await got

    return send


PLAIN = {
    "httpx": with_httpx(httpx, None),
    "httpx async": with_async_httpx(httpx, None),
    "httpx2": with_httpx(httpx2, "iter_lines"),
    "httpx2 async": with_async_httpx(httpx2, "aiter_lines"),
    "requests": lambda url, body: requests.post(url, json=body).content,
    "aiohttp": with_aiohttp(lambda response: response.read()),
}
STYLES = {
    **PLAIN,
    "httpx raw": with_httpx(httpx, "iter_raw"),
    "httpx async text": with_async_httpx(httpx, "aiter_text"),
    "requests lines": with_requests(lambda response: list(response.iter_lines())),
    "requests raw": with_requests(lambda response: response.raw.read()),
    "requests buffered": with_requests(lambda response: io.BufferedReader(response.raw, 50).read(10**5)),
    "aiohttp lines": with_aiohttp(lambda response: response.content),
    "aiohttp any": with_aiohttp(lambda response: response.content.iter_any()),
    "aiohttp chunks": with_aiohttp(lambda response: response.content.iter_chunks()),
}


def talk(style, url, *bodies):
    return asyncio.run(plain_agent.run(bodies, lambda body: STYLES[style](url, body)))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("style", STYLES)
def test_each_turn_is_one_capture(style, stream, llm, captures):
    talk(style, llm + CHAT, *plain_agent.chat(stream=stream, stream_options={"include_usage": True}))
    assert_support_captures(captures.all())
    assert stats() == {**NOTHING, "written": 2}


def test_the_cases_of_each_library_replay(llm, captures):
    for style in PLAIN:
        with capture.agent_session(suite=style.replace(" ", "_")):
            talk(style, llm + CHAT, *plain_agent.chat())
    assert len(oracle.assert_replays(captures, llm.exchanges)) == 2 * len(PLAIN)


@pytest.mark.parametrize("style", PLAIN)
def test_a_compressed_reply_behind_a_redirect_is_one_call_and_its_url_is_not_kept(style, llm, captures):
    host = Host()
    llm.script.append(Canned(gzip=True))
    [[got]] = talk(style, f"{llm}/moved{CHAT}?key=MARKER", HI)
    assert "A-17" in str(got)
    assert (events(captures.one())[0]["output"], len(host.spans())) == (ANSWER, 1)
    assert "MARKER" not in f"{captures.every_byte()}{host.exported_text()}"


@pytest.mark.parametrize("style", PLAIN)
def test_an_error_status_is_a_failure_with_the_servers_words(style, llm, captures):
    llm.script.append(Canned(status=429))
    talk(style, llm + CHAT, HI)
    lifecycle.finish()
    [error] = events(captures.one(), "error")
    assert (error["category"], "Try again." in error["message"]) == ("TooManyRequestsError", True)


@pytest.mark.parametrize("style", PLAIN)
def test_a_refused_connection_is_a_failure_without_its_url(style, llm, captures):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(Exception, match=r"onnect") as raised:
            talk(style, f"http://127.0.0.1:{unheard.getsockname()[1]}{CHAT}?key=MARKER", HI)
    lifecycle.finish()
    assert events(captures.one(), "error")[0]["category"] == raised.type.__name__
    assert b"MARKER" not in captures.every_byte()


def test_a_clients_own_retries_are_one_span(llm, bedrock, monkeypatch):
    monkeypatch.setattr(botocore.endpoint.time, "sleep", lambda seconds: None)
    host = Host()
    llm.script.extend([Canned(status=503), Canned(status=429), Canned()] * 3)
    create = openai.OpenAI(base_url=f"{llm}/v1", api_key="test").chat.completions.create
    create(**HI)
    list(create(**HI, stream=True))
    bedrock.converse(**next(plain_agent.converse(modelId="m")))
    assert (len(llm.requests), [span.status.is_ok for span in host.spans()]) == (9, [True] * 3)


def test_when_retries_run_out_the_one_span_has_the_clients_error(llm):
    host = Host()
    llm.script.extend([Canned(status=429)] * 3)
    with pytest.raises(openai.RateLimitError):
        openai.OpenAI(base_url=f"{llm}/v1", api_key="test").chat.completions.create(**HI)
    assert [span.attributes["error.type"] for span in host.spans()] == ["RateLimitError"]


def test_a_library_that_is_anothers_transport_adds_no_call(llm, captures):
    def forward(request):
        reply = requests.post(str(request.url), data=request.content)
        return httpx.Response(reply.status_code, content=reply.content)

    host = Host()
    httpx.Client(transport=httpx.MockTransport(forward)).post(llm + CHAT, json=HI)
    assert (len(host.spans()), stats()["written"]) == (1, 1)


def test_an_upload_iterator_is_left_to_the_library_and_the_call_is_counted(llm):
    for post, name in ((requests.post, "data"), (httpx.post, "content")):
        assert post(llm + CHAT, **{name: iter([json.dumps(HI).encode()])}).json()["model"] == "m"
        post(f"{llm}/queue/messages", **{name: iter([json.dumps(HI).encode()])})
    assert stats() == {**NOTHING, "lost": {"unsupported_endpoint": 2}}


def test_a_stream_is_not_delayed_and_once_closed_is_no_case(llm, bedrock, captures):
    async def with_aiohttp():
        async with aiohttp.request("POST", llm + CHAT, json={**HI, "stream": True}) as response:
            assert await response.content.readline()
        return response

    llm.script.extend([Canned(hold=(hold := threading.Event()))] * 3)
    with capture.agent_session(suite="requests"):
        first = requests.post(llm + CHAT, json={**HI, "stream": True}, stream=True)
        assert next(first.iter_content(None))
        first.close()
    with capture.agent_session(suite="aiohttp"):
        second = asyncio.run(with_aiohttp())
    with capture.agent_session(suite="botocore"):
        third = bedrock.converse_stream(**next(plain_agent.converse(modelId="m")))["stream"]
        assert next(iter(third)) == {"messageStart": {"role": "assistant"}}
        third.close()
    hold.set()
    assert (second.closed, [gap(written) for written in captures.all()]) == (True, ["cut_short"] * 3)


def test_a_reply_past_the_limit_reaches_the_application_and_is_counted(llm, monkeypatch):
    monkeypatch.setattr(limits, "RESPONSE_BYTES", 100)
    assert "[DONE]" in requests.post(llm + CHAT, json={**HI, "stream": True}).text
    assert stats() == {**NOTHING, "lost": {"too_large": 1}}


@pytest.mark.parametrize("module", [httpx, httpx2])
def test_an_open_response_can_be_copied_and_pickled_and_is_timed(module, llm, captures):
    with module.stream("POST", llm + CHAT, json={**HI, "stream": True}, verify=False) as response:
        for clone in (copy.deepcopy(response), pickle.loads(pickle.dumps(response))):
            assert vars(clone).keys() == vars(response).keys() - {"_decoder"}
        response.read()
    assert (response.elapsed.total_seconds() > 0, gap(captures.one())) == (True, None)


def test_requests_objects_can_be_pickled_and_its_body_keeps_its_kind(llm):
    with pickle.loads(pickle.dumps(requests.Session())) as session:
        response = session.post(llm + CHAT, json=HI, stream=True)
        assert isinstance(response.raw, io.IOBase)
        assert not hasattr(response.raw, "__aiter__")
        assert pickle.loads(pickle.dumps(response)).json()["model"] == "m"
    assert stats()["written"] == 1


def test_breaking_out_of_async_streams_leaves_no_trace_of_us(llm, caplog, monkeypatch):
    async def main():
        client = openai.AsyncOpenAI(base_url=f"{llm}/v1", api_key="test")
        async with aiohttp.ClientSession() as session:
            for _ in range(50):
                async for _ in await client.chat.completions.create(**HI, stream=True):
                    break
                async for _ in (await session.post(llm + CHAT, json={**HI, "stream": True})).content:
                    break

    gc.collect()  # What earlier tests left is not this test's.
    unraisable = []
    monkeypatch.setattr(sys, "unraisablehook", unraisable.append)
    with warnings.catch_warnings(record=True) as warned, caplog.at_level(logging.WARNING):
        warnings.simplefilter("always")
        asyncio.run(main())
        gc.collect()
    others = [logging.Formatter().format(record) for record in caplog.records if record.name != "evalshift"]
    # A `ResourceWarning` names whichever line the collector interrupted. What leaked is its source.
    warned = [(w.message, w.source) if w.category is ResourceWarning else w for w in warned]
    assert not [
        text
        for text in map(str, [*others, *warned, *unraisable])
        if "evalshift_otel" in text or "_Body" in text
    ]
    lifecycle.finish()
    assert not stats()["lost"]


def hooked_methods():
    classes = [httpx.Client, httpx2.AsyncClient, requests.adapters.HTTPAdapter, requests.Session]
    classes += [aiohttp.ClientSession, botocore.endpoint.Endpoint, openai._base_client.SyncAPIClient]
    return [sum("FunctionWrapper" in type(value).__name__ for value in vars(c).values()) for c in classes]


def test_uninstrument_restores_every_method(instrumented):
    assert set(hooked_methods()) == {1}
    EvalShiftInstrumentor().uninstrument()
    assert set(hooked_methods()) == {0}


def test_a_library_without_our_hook_point_works_and_is_warned_of(llm, captures, monkeypatch, caplog):
    EvalShiftInstrumentor().uninstrument()
    monkeypatch.delattr(httpx.AsyncClient, "send")
    EvalShiftInstrumentor().instrument()
    assert httpx.post(llm + CHAT, json=HI).is_success
    assert (captures.all(), stats()["lost"], len(our_warnings(caplog))) == ([], {"unsupported_httpx": 1}, 1)


def test_instrumenting_imports_no_library():
    result = python("""
        import sys
        from evalshift_otel import EvalShiftInstrumentor
        from opentelemetry.sdk import trace

        before = set(sys.modules)
        EvalShiftInstrumentor().instrument()
        libraries = {"openai", "anthropic", "google.genai", "langchain_core", "httpx", "httpx2", "aiohttp"}
        libraries |= {"requests", "urllib3", "botocore", "http.client", "ssl"}
        print(libraries & (set(sys.modules) - before))
    """)
    assert result.stdout == "set()\n"


def test_a_stream_that_is_left_open_at_its_last_event_is_written_at_once(llm, captures):
    with httpx.stream("POST", f"{llm}/v1/messages", json={**HI, "stream": True}, verify=False) as response:
        lines = response.iter_lines()
        assert "event: message_stop" in lines
        assert events(captures.one())[0]["output"] == ANSWER
