"""What applications do with their HTTP libraries besides calling a model plainly."""

import asyncio
import contextlib
import copy
import json
import pickle
from functools import partial
from unittest import mock

import aiohttp
import httpx
import openai
import pytest
import requests
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.testclient import TestClient

from evalshift_otel import capture, configure, stats
from evalshift_otel._internal import lifecycle
from fake_llm import ANSWER, Canned
from tests.http.test_libraries import CHAT, HI, NOTHING
from tests.support.captures import events, gap
from tests.support.recording import warnings


def served_by(respond):
    return httpx.Client(transport=httpx.MockTransport(respond), base_url="http://a.test")


def with_aiohttp(url, body, **options):
    async def main():
        async with aiohttp.ClientSession(**options) as session, session.post(url, json=body) as response:
            return await response.read()

    return asyncio.run(main())


def test_a_hooked_method_can_be_pickled_and_copied(llm):
    request = partial(requests.Session().request, timeout=5)
    for clone in (pickle.loads(pickle.dumps(request)), copy.deepcopy(request)):
        assert clone.func.__self__ is not request.func.__self__
        assert clone("POST", llm + CHAT, json=HI).ok
    assert pickle.loads(pickle.dumps(requests.Session.request)) == requests.Session.request


def test_an_iterator_in_a_json_body_is_left_to_the_sessions_serialiser(llm):
    body = {**HI, "messages": iter(HI["messages"])}
    with_aiohttp(llm + CHAT, body, json_serialize=partial(json.dumps, default=list))
    with_aiohttp(llm + CHAT, {**HI, "stop": {"."}}, json_serialize=partial(json.dumps, default=list))
    assert llm.requests[0] == HI
    assert stats() == {**NOTHING, "written": 1, "lost": {"unsupported_endpoint": 1}}


@pytest.mark.parametrize(
    "forward",
    [
        lambda url: requests.post(url, json=HI, stream=True).raw.read(),
        lambda url: with_aiohttp(url, HI, auto_decompress=False),
    ],
)
def test_a_reply_that_is_forwarded_still_compressed_is_read(forward, llm, captures):
    llm.script.append(Canned(gzip=True))
    assert forward(llm + CHAT).startswith(b"\x1f\x8b")
    assert events(captures.one())[0]["output"] == ANSWER


def test_a_read_method_that_the_application_wraps_is_seen_once(llm, captures):
    raw = requests.post(llm + CHAT, json=HI, stream=True).raw
    with mock.patch.object(raw, "read", partial(raw.read, decode_content=True)):
        assert json.loads(b"".join(iter(lambda: raw.read(50), b"")))["model"] == "m"
    assert events(captures.one())[0]["output"] == ANSWER


@pytest.mark.parametrize("path", ["/api/chat", "/v2/chat", "/rooms/1/messages"])
def test_another_service_that_takes_a_models_request_is_known_by_its_reply(path, llm, captures, caplog):
    other = served_by(lambda request: httpx.Response(200, json={"answer": "Hello"}))
    other.post(path, json=HI)
    assert stats() == NOTHING
    with capture.agent_session(suite="s"):
        other.post(path, json=HI)
        requests.post(llm + CHAT, json=HI)
    lifecycle.finish()
    assert (gap(captures.one()), len(events(captures.one(), "model_call"))) == (None, 1)
    assert (stats(), warnings(caplog)) == ({**NOTHING, "written": 1}, [])


def test_the_model_call_of_a_service_in_this_process_is_captured(llm, captures):
    def service(request):
        reply = requests.post(llm + CHAT, data=request.content).json()
        return httpx.Response(200, json={"answer": reply["choices"][0]["message"]["content"]})

    served_by(service).post("/api/chat", json=HI)
    assert (gap(captures.one()), events(captures.one())[0]["output"]) == (None, ANSWER)


def proxy_to(url, answer):
    """A client of an ASGI service in this process, which sends each request's own bytes on to `url`."""

    async def forward(request):
        async with httpx.AsyncClient() as client:
            return answer(await client.post(url, content=await request.body()))

    return TestClient(Starlette(routes=[Route("/{path:path}", forward, methods=["POST"])]))


ANSWERS = {
    "as it is": lambda reply: Response(reply.content, reply.status_code),
    "in its own form": lambda reply: JSONResponse({"answer": "Hello"}),
    "reworded": lambda reply: Response(reply.content.replace(ANSWER[:5].encode(), b"Edit:")),
    "with an error": lambda reply: Response(status_code=500),
}


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize(
    ("path", "model_path"), [("/api/chat", "/api/chat"), ("/v1/chat", "/api/chat"), (CHAT, CHAT)]
)
def test_a_request_that_a_service_in_this_process_sends_on_is_the_models_one_call(
    path, model_path, answer, marked, llm, captures
):
    configure(dedup=False)
    with capture.agent_session(suite="s") if marked else contextlib.nullcontext():
        proxy_to(llm + model_path, ANSWERS[answer]).post(path, json={**HI, "stream": False})
    lifecycle.finish()
    assert stats() == {**NOTHING, "written": 1}
    assert [call["output"] for call in events(captures.one(), "model_call")] == [ANSWER]


def test_a_call_that_is_retried_through_a_proxy_in_this_process_is_one_call(llm, captures):
    configure(dedup=False)
    llm.script.append(Canned(status=429))
    transport = proxy_to(llm + CHAT, ANSWERS["as it is"])
    openai.OpenAI(
        base_url="http://testserver/v1", api_key="test", http_client=transport
    ).chat.completions.create(**HI)
    lifecycle.finish()
    assert (stats(), events(captures.one())[0]["output"]) == ({**NOTHING, "written": 1}, ANSWER)


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (403, {"message": "The string should have been 'x-amz-security-token:MARKER'"}, "HTTP 403"),
        (404, "<p>The URL /v1/chat/completions?MARKER was not found.", "HTTP 404"),
        (404, {"error": "No route for /v1?code=MARKER here"}, "HTTP 404 No route for /v1 here"),
        (400, {"error": {"message": "Too long.", "headers": {"key": "MARKER"}}}, "HTTP 400 Too long."),
        (429, [{"error": {"message": "Wait."}}], "HTTP 429 Wait."),
    ],
)
def test_what_an_error_repeats_of_the_request_is_not_kept(status, body, message, instrumented, captures):
    content = body if isinstance(body, str) else json.dumps(body)
    served_by(lambda request: httpx.Response(status, content=content)).post(CHAT, json=HI)
    lifecycle.finish()
    assert events(captures.one(), "error")[0]["message"] == message
    assert b"MARKER" not in captures.every_byte()
