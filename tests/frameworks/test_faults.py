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

import anthropic
import openai
import pytest
from google import genai
from langchain_core.language_models import FakeListChatModel

from evalshift_otel import capture, configure, record_model_call, stats
from evalshift_otel._internal import lifecycle
from tests.support import agents
from tests.support.captures import events
from tests.support.hosts import Host

pytestmark = pytest.mark.faults

# The guards themselves, and the hooks that a patch calls first. A fault at their very entry would be the
# application's own call failing. Everything that they call gets one.
GUARDS = re.compile(
    r"guard\.py:|faults\.py:|tee\.py:|sending\.py:(_sending|_Sending\.__e)|retries\.py:_Retrying\.__e"
    r"|attempt\.py:Attempt\.end$|exchange\.py:Exchange\.(finish|_on_end)"
)
# These only hold their arguments, or pass them on to a guard.
HOLDERS = re.compile(r"capture\.py:|blocks\.py:\w+\.__(init|enter|exit)__")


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


def cases_in(captures):
    """Takes the captures out of their folder, and returns what each that would be a case tells."""
    told = []
    for written in captures.all():
        if not events(written, "error"):
            fields = (
                "type",
                "input",
                "output",
                "toolset_ref",
                "name",
                "arguments",
                "result",
                "error",
                "text",
            )
            steps = [[event.get(field) for field in fields] for event in events(written)]
            told.append(json.dumps([written["suite"], steps]))
    for path in captures.paths():
        path.unlink()
    return told


@pytest.mark.parametrize("make", [by_hand, hooked])
def test_a_fault_changes_no_result_and_leaves_each_run_whole_or_absent(
    make, llm, captures, instrumented, monkeypatch
):
    monkeypatch.setenv("EVALSHIFT_EXPORT_CONTENT", "1")
    configure(dedup=False)
    Host()
    application = make()
    expected, whole = application(llm), cases_in(captures)
    steps = {}
    with on_each_call(lambda frame: is_step(frame) and steps.setdefault((frame.f_back.f_code, frame.f_code))):
        application(llm)
    assert len(steps) > 150 and cases_in(captures) == whole != []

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
        lifecycle.finish()
        found, after = cases_in(captures), stats()
        if not set(found) <= set(whole):
            damaged.append(site)
        if len(found) < len(whole) and (after["lost"], after["incomplete"]) == (
            before["lost"],
            before["incomplete"],
        ):
            silent.append(site)
    assert (escaped, damaged, silent) == ([], [], [])
    assert stats()["lost"]["internal_fault"] > 100
