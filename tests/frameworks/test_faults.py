"""A fault is injected into each of our functions in turn. The application must never notice."""

import asyncio
import contextlib
import contextvars
import inspect
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import anthropic
import httpx
import openai
import pytest
import requests
from google import genai
from langchain_core.language_models import FakeListChatModel
from starlette.responses import StreamingResponse

from evalshift_otel import capture, configure, record_model_call, stats
from evalshift_otel._internal import lifecycle
from evalshift_otel_exporters.sinks.off_loop import storage
from tests.support import agents
from tests.support.captures import events
from tests.support.hosts import Host
from tests.support.recording import ask

pytestmark = pytest.mark.faults

# No fault is injected at the entry of these, which is outside their own `try`. All that they call gets one.
GUARDS = re.compile(
    r"guard\.py:_Guard\.|wrappers\.py:guarded\.|tee\.py:Reply\.end$|tee\.py:_Body\._feed"
    r"|exchange\.py:(Exchange|Retries)\.(begin|end)$"
)
# Nor at that of these, which only hold their arguments, or stand where the application's own call would.
HOLDERS = re.compile(
    r"entry\.py:\w+\.__(init|enter|exit)__|libraries\.py:_around|wrappers\.py:.*<lambda>"
    r"|tee\.py:(_StandIn\.|\w+\.(__getattr__|__a?iter__|__next__|_iterate|_pull|_read_some|_close)$)"
)


def by_hand():
    @capture.tool
    def lookup(order):
        if order is None:
            raise KeyError("no order")
        return {"order": order}

    @capture.tool
    def pages():
        yield 1

    @capture.agent(suite="streamed", tools=[])
    async def streamed():
        record_model_call(model_id="m", input="hi", output="ok", requested_tool_calls=[])
        yield "ok"

    @capture.agent(suite="s", tools=[lookup])
    async def agent(order):
        record_model_call(
            model_id="m",
            input=[{"role": "user", "content": "a@b.co"}],
            requested_tool_calls=[{"name": "lookup"}],
        )
        with ThreadPoolExecutor(1) as pool:
            found = pool.submit(lookup, order).result()
        with capture.model_call(model_id="m", generation_config={"temperature": 0}) as call:
            call.add_text("done")
        return found, list(pages()), [piece async for piece in streamed()]

    def application(url):
        with capture.conversation("c1"), capture.agent_session(suite="outer"):
            result = asyncio.run(agent("A-17"))
            with pytest.raises(KeyError, match="no order"):
                asyncio.run(agent(None))
        return result

    return application


def hooked():
    clients = {}

    def application(url):
        if not clients:
            clients["gpt"] = openai.OpenAI(base_url=f"{url}/v1", api_key="test")
            clients["claude"] = anthropic.Anthropic(base_url=url, api_key="test")
            clients["gemini"] = genai.Client(api_key="test", http_options={"base_url": url})
        agents.converse(agents.responses_dialogue(["hi"], stored=True), clients["gpt"].responses.create)
        messages = [{"role": "user", "content": "hi"}]
        return [
            [
                chunk.choices[0].delta.content
                for chunk in clients["gpt"].chat.completions.create(model="m", messages=messages, stream=True)
            ],
            clients["claude"].messages.create(model="m", max_tokens=9, messages=messages).content[0].text,
            [
                chunk.text
                for chunk in clients["gemini"].models.generate_content_stream(model="m", contents="hi")
            ],
            (FakeListChatModel(responses=["ok"]) | (lambda message: message.content)).invoke("hi"),
        ]

    return application


def wrapped():
    """Each kind of thing that an agent may be or return."""

    def pieces(question):
        yield ask(question, requested_tool_calls=[])

    async def answer(question):
        return list(pieces(question))

    agent = capture.agent(suite="s")
    generator, returned, awaitable = agent(pieces), agent(lambda q: pieces(q)), agent(lambda q: answer(q))
    submitted = agent(lambda pool, question: pool.submit(list, pieces(question)))
    view = agent(lambda question: StreamingResponse(pieces(question)))

    async def read(response):
        return [piece async for piece in response.body_iterator]

    def application(url):
        with ThreadPoolExecutor(1) as pool:
            future = submitted(pool, "future")
        return (
            future.result(),
            list(generator("generator")),
            list(returned("returned")),
            asyncio.run(awaitable("awaitable")),
            asyncio.run(read(view("view"))),
        )

    return application


def libraries():
    """Each HTTP library's hook and stand-in for a body, with a request that succeeds and one that fails."""
    plain = requests.Session()

    def ask_for(question):
        return {"model": "m", "stream": True, "messages": [{"role": "user", "content": question}]}

    async def asynchronous(url):
        async with (
            httpx.AsyncClient(verify=False) as client,
            client.stream("POST", url, json=ask_for("a")) as one,
        ):
            first = [line async for line in one.aiter_lines()]
        async with aiohttp.ClientSession() as session, session.post(url, json=ask_for("b")) as other:
            return len(first), (await other.read()).count(b"data:")

    def broken(request):
        raise httpx.ConnectError("no route")

    def application(url):
        url += "/v1/chat/completions"
        with pytest.raises(httpx.ConnectError):
            httpx.Client(transport=httpx.MockTransport(broken)).post(url, json=ask_for("c"))
        return (
            asyncio.run(asynchronous(url)),
            len(list(plain.post(url, json=ask_for("d"), stream=True).iter_lines())),
            plain.post(url, json=ask_for("e"), stream=True).raw.read().count(b"data:"),
        )

    return application


@contextlib.contextmanager
def on_each_call(action):
    """Call `action(frame)` as each of our functions is entered. What it raises, that function raises."""

    def trace(frame, event, argument):
        if frame.f_globals.get("__name__", "").startswith("evalshift_otel") and frame.f_lasti <= 8:
            action(frame)

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)


def is_step(frame):
    """Whether the function is one of our steps, and not a way in for the application or a client."""
    caller = frame.f_back
    if not caller.f_globals["__name__"].startswith("evalshift_otel") or frame.f_code.co_flags & SUSPENDS:
        return False
    name = f"{Path(frame.f_code.co_filename).name}:{frame.f_code.co_qualname}"
    return not (GUARDS.match(name) or HOLDERS.match(name) or caller.f_code.co_name == "switched")


SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


FIELDS = "type input output toolset_ref requested_tool_calls name arguments result error text".split()  # noqa: SIM905


def cases_in(captures):
    """Takes the captures out of their folder, and returns the suite and steps of each that is a case."""
    told = [
        (written["suite"], [{field: event.get(field) for field in FIELDS} for event in events(written)])
        for written in captures.all()
        if not events(written, "error")
    ]
    for step in (step for _, steps in told for step in steps):
        for request in step["requested_tool_calls"] or ():
            del request["call_id"]  # One that we made up differs from run to run.
    for path in captures.paths():
        path.unlink()
    return sorted(told, key=json.dumps)


def is_right_part(case, whole):
    """With no marked run, calls stand alone: a loop's first rounds, or a chain's call without the chain."""
    (suite, steps), (its_suite, its_steps) = case, whole
    steps = [step for step in steps if step["type"] != "final_output" or step["text"]]
    *_, last = (step for step in steps if step["type"] == "model_call")
    rest = {step["type"] for step in its_steps[len(steps) :]}
    is_start = (suite, steps) == (its_suite, its_steps[: len(steps)])
    return is_start and bool(last["requested_tool_calls"] or rest == {"final_output"})


def file_of(code):
    return Path(code.co_filename).stem


@pytest.mark.parametrize(
    ("make", "callers", "only"),
    [
        (by_hand, "wrappers steps spans sampler processor tracker runtime pipeline writer file", False),
        (hooked, "libraries exchange tee protocols handler", False),
        (wrapped, "wrappers", True),
        (libraries, "libraries exchange tee", True),
    ],
    ids=lambda given: getattr(given, "__name__", ""),
)
def test_a_fault_changes_no_result_and_leaves_each_run_whole_or_absent(
    make, callers, only, llm, captures, instrumented, monkeypatch
):
    """The steps that `callers` take are among those tried or, with `only`, all that is tried."""
    monkeypatch.setenv("EVALSHIFT_EXPORT_CONTENT", "1")
    configure(dedup=False)
    Host()
    application = make()
    expected, whole = application(llm), cases_in(captures)
    steps = {}
    with on_each_call(lambda frame: is_step(frame) and steps.setdefault((frame.f_back.f_code, frame.f_code))):
        application(llm)
    assert cases_in(captures) == whole != []
    assert set(callers.split()) <= {file_of(caller) for caller, _ in steps}
    steps = [(caller, step) for caller, step in steps if not only or file_of(caller) in callers.split()]

    escaped, damaged, silent = [], [], []
    for caller, step in steps:
        site, before = f"{caller.co_qualname} -> {step.co_qualname}", stats()

        def fail(frame, site=(caller, step)):
            if (frame.f_back.f_code, frame.f_code) == site:
                raise MemoryError("injected")

        try:
            with on_each_call(fail):
                assert contextvars.copy_context().run(application, llm) == expected
        except MemoryError:
            escaped.append(site)
        storage.reset()  # A process's exits share one time limit, and this test makes hundreds.
        lifecycle.finish()
        found, after = cases_in(captures), stats()
        changed = [case for case in found if case not in whole]
        if not all(make is hooked and any(is_right_part(case, one) for one in whole) for case in changed):
            damaged.append(site)
        if (changed or len(found) < len(whole)) and (after["lost"], after["incomplete"]) == (
            before["lost"],
            before["incomplete"],
        ):
            silent.append(site)
    assert not (escaped or damaged or silent), f"{escaped=}\n{damaged=}\n{silent=}"
    assert stats()["lost"]["internal_fault"] > len(steps) / 2
