"""A run recorded by hand lasts as long as the stream that it returns to a web framework."""

import asyncio
import io
import itertools
import threading
from types import SimpleNamespace

import django.conf
import django.http
import flask
import pytest
import werkzeug.wsgi
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from evalshift_otel import capture
from tests.support.captures import events, gap
from tests.support.recording import ask


def answer():
    yield "It has "
    ask("Where is it?", "It has shipped.", requested_tool_calls=[])
    yield "shipped."


async def async_answer():
    for piece in answer():
        yield piece


def on_starlette(body):
    @capture.agent(suite="s")
    async def view(request):
        return StreamingResponse(body())

    return TestClient(Starlette(routes=[Route("/", view)])).get("/").text


def on_flask(respond):
    app = flask.Flask(__name__)
    app.get("/", endpoint="view")(capture.agent(suite="s")(respond))
    return app.test_client().get("/").text


def on_django(body):
    if not django.conf.settings.configured:
        django.conf.settings.configure()
    response = capture.agent(suite="s")(lambda: django.http.StreamingHttpResponse(body()))()

    async def read():
        return [piece async for piece in response]

    return b"".join(asyncio.run(read()) if response.is_async else response).decode()


@pytest.mark.parametrize(
    ("serve", "given"),
    [
        (on_starlette, answer),
        (on_starlette, async_answer),
        (on_flask, lambda: flask.Response(answer())),
        (on_flask, lambda: (flask.Response(flask.stream_with_context(answer())), 200)),
        (on_flask, lambda: (answer(), {"Content-Type": "text/plain"})),
        (on_django, answer),
        (on_django, async_answer),
    ],
)
def test_the_calls_made_while_the_body_streams_are_the_runs(serve, given, captures):
    assert serve(given) == "It has shipped."
    assert [event["output"] for event in events(captures.one())] == ["It has shipped."]


class Pieces:
    def __init__(self, body):
        self.take = body.__next__

    def __aiter__(self):
        return self

    async def __anext__(self):
        return self.take()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda body: SimpleNamespace(body=body),
        lambda body: {"body": body},
        lambda body: map(str.encode, body),
        lambda body: flask.Response(itertools.chain(["data: "], body)),
        lambda body: (flask.Response(werkzeug.wsgi.ClosingIterator(body)), 200),
        lambda body: StreamingResponse(Pieces(body)),
    ],
)
def test_a_stream_inside_anything_else_gives_no_case(wrap, captures):
    @capture.agent(suite="s")
    def agent():
        ask("Which team?", "orders", requested_tool_calls=[])
        return wrap(answer())

    agent()
    assert gap(captures.one()) == "unfinished"


@pytest.mark.parametrize(
    "respond", [lambda: flask.send_file(io.BytesIO(b"ok"), "text/plain"), lambda: flask.Response("ok")]
)
def test_a_response_with_nothing_left_to_work_out_ends_its_run(respond, captures):
    assert on_flask(lambda: ask("Hello", requested_tool_calls=[]) or respond()) == "ok"
    assert gap(captures.one()) is None


@capture.tool
def refund(order: str):
    return "done"


def on_a_bare_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@pytest.mark.parametrize("step", [lambda: refund("A-17"), lambda: ask("Refund A-17", "Refunded.")])
def test_a_step_on_a_bare_thread_leaves_its_run_no_case(step, captures):
    with capture.agent_session(suite="s"):
        ask("Refund A-17", "One moment.", tools=[refund])
        on_a_bare_thread(step)
    assert (gap(captures.one()), captures.cases()) == ("step_on_other_thread", [])


def test_a_tool_that_ran_elsewhere_is_no_doubt_where_the_requests_are_known(captures):
    with capture.agent_session(suite="s"):
        ask("Hello", "Hi.", tools=[refund], requested_tool_calls=[])
        on_a_bare_thread(lambda: refund("B-2"))
    assert gap(captures.one()) is None
