import asyncio
import contextlib
import contextvars
import functools
import gc
import inspect
import itertools
import pickle
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
from opentelemetry import context

from evalshift_otel import capture, configure, record_model_call, stats
from tests.support.captures import events, gap, kinds
from tests.support.recording import ask, run, warnings

ONE_TOOL = ["model_call", "tool_call", "tool_result"]


@capture.tool
def echo(value, repeat=1):
    return value


@capture.agent(suite="pickled")
def module_level_agent(question: str) -> str:
    """Answer."""
    return question


def test_a_run_is_written_whole_before_it_returns(captures):
    @capture.agent(suite="team/support", code_version="v1", tools=[{"name": "echo"}])
    def agent(query):
        record_model_call(
            model_id="gpt",
            input=[{"role": "user", "content": query}],
            output="",
            requested_tool_calls=[{"name": "echo", "arguments": {"value": 1}, "call_id": "c1"}],
            input_tokens=3,
            output_tokens=4,
            cost_usd=0.5,
            generation_config={"temperature": 0, "parallel_tool_calls": False, "api_key": "x"},
        )
        value = echo(1)
        record_model_call(
            model_id="gpt",
            output="1",
            generation_config={"temperature": 0, "parallel_tool_calls": False},
            requested_tool_calls=[],
        )
        return value

    assert agent("hi") == 1
    written = captures.one("team_support")
    assert list(written) == [
        *["schema_version", "capture_id", "suite", "input_hash", "code_version", "created_at", "trace"],
        *["conversation_id", "turn_index", "parent_capture_id"],
    ]
    assert (written["schema_version"], written["suite"], written["code_version"]) == (
        "2.1.0",
        "team/support",
        "v1",
    )
    assert written["input_hash"] == "a43337f2c2aecb3709c60fcd7b28f6a555362fffa9e89588a63f34fdad8fe8ad"
    model, call, result, _ = events(written)
    assert [event["sequence_index"] for event in events(written)] == [0, 1, 2, 3]
    assert model["metadata"]["generation_config"] == {"temperature": 0, "parallel_tool_calls": False}
    assert (model["input_tokens"], model["output_tokens"], model["cost_usd"], model["latency_ms"]) == (
        3,
        4,
        0.5,
        0,
    )
    assert (call["arguments"], call["call_id"]) == ({"value": 1, "repeat": 1}, "c1")
    assert (result["result"], result["call_id"], result["error"]) == (1, "c1", None)
    assert len(model["metadata"]["evalshift"]["trace_id"]) == 32
    assert stats() == {"written": 1, "skipped": {}, "incomplete": {}, "lost": {}}


def test_with_the_gate_off_nothing_is_written(captures, monkeypatch):
    monkeypatch.setenv("EVALSHIFT_CAPTURE", "0")
    with capture.agent_session(suite="s") as session:
        ask("hi")
        assert echo(2) == 2
    assert session is None
    assert not captures.base.exists()


def test_outside_a_run_tools_and_model_calls_do_nothing(captures):
    run()
    ask("outside")
    echo(1)
    with capture.model_call(model_id="m") as call:
        call.add_text("x")
    assert kinds(captures.one()) == ["model_call"]


def test_each_call_holds_the_messages_as_they_were(captures):
    messages = [{"role": "user", "content": "one"}]
    with capture.agent_session(suite="s", tools=[echo]):
        record_model_call(model_id="m", input=messages)
        messages.append({"role": "assistant", "content": "two"})
        echo(messages)
        record_model_call(model_id="m", input=messages)
        messages[0]["content"] = "changed"
    first, call, result, second = events(captures.one())
    assert first["input"] == [{"role": "user", "content": "one"}]
    assert [message["content"] for message in second["input"]] == ["one", "two"]
    assert call["arguments"]["value"] == result["result"] == second["input"]


def test_decorators_keep_the_signature_the_kind_and_pickling():
    async def coroutine(): ...
    def generator():
        yield

    async def async_generator():
        yield

    assert inspect.iscoroutinefunction(capture.tool(coroutine))
    assert inspect.isgeneratorfunction(capture.tool(generator))
    assert inspect.isasyncgenfunction(capture.agent(suite="s")(async_generator))
    assert str(inspect.signature(module_level_agent)) == "(question: str) -> str"
    assert module_level_agent.__doc__ == "Answer."
    assert pickle.loads(pickle.dumps(module_level_agent)) is module_level_agent


@pytest.mark.parametrize(
    "options",
    [
        {"suite": ""},
        {"suite": " "},
        {"suite": 3},
        {"suite": "overall"},
        {"suite": "a\0"},
        {"suite": "s", "redact": "yes"},
    ],
)
def test_a_wrong_argument_raises_at_decoration_and_only_loses_a_session(options, captures):
    with pytest.raises((TypeError, ValueError), match=r"suite|redact"):
        capture.agent(**options)
    with capture.agent_session(**options) as session:
        ask("hi")
    assert session is None
    assert stats()["lost"] == {"bad_argument": 1}
    assert captures.all() == []


def test_a_name_passed_to_tool_by_position_is_a_clear_error():
    with pytest.raises(TypeError, match="by keyword"):
        capture.tool("lookup")


def test_methods_are_recorded_without_self_or_cls(captures):
    class Agent:
        @capture.tool
        @classmethod
        def shared(cls, x):
            return x

        @capture.tool(name="fixed")
        @staticmethod
        def static(x):
            return x

        @capture.agent(suite="s")
        def answer(self, query):
            return self.shared(1) + self.static(2)

    assert Agent().answer("hi") == 3
    calls = events(captures.one(), "tool_call")
    assert [(call["name"], call["arguments"]) for call in calls] == [
        ("shared", {"x": 1}),
        ("fixed", {"x": 2}),
    ]
    assert captures.one()["input_hash"].startswith("a43337f2")


def test_arguments_that_do_not_bind_are_kept_as_given(captures):
    with pytest.raises(TypeError), capture.agent_session(suite="s"):
        echo(1, 2, 3, other=4)
    assert events(captures.one())[0]["arguments"] == {"args": [1, 2, 3], "kwargs": {"other": 4}}


def test_exceptions_pass_and_are_recorded(captures):
    @capture.tool
    def broken():
        raise ValueError("no")

    error = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt) as raised, capture.agent_session(suite="s"):
        with pytest.raises(ValueError, match="no"):
            broken()
        raise error
    assert raised.value is error
    _, result, failure = events(captures.one())
    assert (result["result"], result["error"]) == (None, "no")
    assert (failure["message"], failure["category"]) == ("KeyboardInterrupt", "KeyboardInterrupt")


def test_a_generator_agent_is_one_capture_and_leaks_nothing_between_steps(captures):
    @capture.tool
    def pages():
        yield 1
        yield 2

    @capture.agent(suite="s")
    def agent():
        ask("hi")
        sent = yield list(pages())
        try:
            yield sent
        except ValueError:
            yield "caught"
        return "done"

    stream = agent()
    assert next(stream) == [1, 2]
    echo("between steps")
    assert stream.send("x") == "x"
    assert stream.throw(ValueError()) == "caught"
    with pytest.raises(StopIteration, match="done"):
        next(stream)
    assert kinds(captures.one()) == ONE_TOOL
    assert events(captures.one())[2]["result"] == [1, 2]


def test_a_generator_keeps_its_conversation_whoever_resumes_it(captures):
    @capture.agent(suite="s")
    def agent():
        yield
        ask("hi")

    with capture.conversation("c1"):
        stream = agent()
        next(stream)
    with capture.conversation("other"):
        list(stream)
        run(suite="t")
    assert [c["conversation_id"] for c in captures.all()] == ["c1", "other"]


@pytest.mark.parametrize(("requested", "expected"), [([], None), (None, "cut_short")])
def test_a_generator_closed_early_is_a_case_only_if_it_had_its_answer(requested, expected, captures):
    @capture.agent(suite="s")
    def agent():
        ask("hi", requested_tool_calls=requested)
        yield 1
        yield 2

    stream = agent()
    next(stream)
    stream.close()
    assert gap(captures.one()) == expected


def test_an_async_generator_agent_is_one_capture(captures):
    @capture.tool
    async def pages():
        yield 1

    @capture.agent(suite="s")
    async def agent():
        ask("hi")
        async for page in pages():
            yield page

    async def main():
        return [item async for item in agent()]

    assert asyncio.run(main()) == [1]
    assert kinds(captures.one()) == ONE_TOOL


@pytest.mark.parametrize("closer", ["another task", "the loop's shutdown"])
@pytest.mark.parametrize("decorated", [True, False])
def test_an_async_generator_closed_elsewhere_logs_no_error(closer, decorated, captures, caplog):
    cleaned, held = [], []

    async def body():
        ask("hi", requested_tool_calls=[])
        try:
            yield 1
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    async def in_session():
        with capture.conversation("c1"):
            async with capture.agent_session_async(suite="s"):
                ask("hi", requested_tool_calls=[])
                try:
                    yield 1
                finally:
                    cleaned.append(True)

    async def main():
        held.append(stream := capture.agent(suite="s")(body)() if decorated else in_session())
        await asyncio.ensure_future(anext(stream))
        if closer == "another task":
            await asyncio.ensure_future(stream.aclose())
        return dict(context.get_current())

    assert asyncio.run(main()) == {}
    assert cleaned == [True]
    assert kinds(captures.one()) == ["model_call"]
    assert warnings(caplog) == []


def test_an_async_function_behind_a_plain_decorator_is_followed_to_its_end(captures):
    def plain(function):
        return functools.wraps(function)(lambda *args: function(*args))

    @capture.agent(suite="s")
    @plain
    async def agent():
        await asyncio.sleep(0)
        ask("hi")
        return 7

    assert asyncio.run(agent()) == 7
    assert kinds(captures.one()) == ["model_call"]


def test_generators_given_to_or_returned_by_a_tool_are_not_consumed(captures):
    with capture.agent_session(suite="s"):
        returned = echo(n for n in range(3))
    assert list(returned) == [0, 1, 2]
    assert events(captures.one())[1]["result"] == "<generator>"


def test_the_run_follows_await_gather_threads_and_executors(captures):
    @capture.tool
    async def slow(value):
        await asyncio.sleep(0)

    @capture.agent(suite="s")
    async def agent():
        loop = asyncio.get_running_loop()
        await asyncio.gather(slow(1), asyncio.to_thread(echo, 2), loop.run_in_executor(None, echo, 3))

    asyncio.run(agent())
    assert sorted(call["arguments"]["value"] for call in events(captures.one(), "tool_call")) == [1, 2, 3]


@pytest.mark.parametrize("make_pool", [ThreadPoolExecutor, ThreadPool])
def test_pool_jobs_are_in_the_run_and_the_pools_next_job_is_not(make_pool, captures):
    with make_pool(1) as pool, capture.agent_session(suite="s"):
        assert list(pool.map(echo, ["mine"])) == ["mine"]
        stranger = threading.Thread(target=lambda: list(pool.map(echo, ["another's"])))
        stranger.start()
        stranger.join()
    assert [call["arguments"]["value"] for call in events(captures.one(), "tool_call")] == ["mine"]


def test_parallel_calls_that_finish_in_reverse_keep_their_own_results(captures):
    @capture.tool
    async def weather(city, delay):
        await asyncio.sleep(delay)
        return f"rain in {city}"

    @capture.agent(suite="s")
    async def agent():
        ask(
            "hi",
            requested_tool_calls=[{"name": "weather", "arguments": {"city": c}} for c in ("Bern", "Oslo")],
        )
        await asyncio.gather(weather("Bern", 0.02), weather("Oslo", 0))
        ask("hi", requested_tool_calls=[])

    asyncio.run(agent())
    results = {event["call_id"]: event["result"] for event in events(captures.one(), "tool_result")}
    requested = events(captures.one())[0]["requested_tool_calls"]
    assert [results[call["call_id"]] for call in requested] == ["rain in Bern", "rain in Oslo"]


def test_a_tool_inside_a_tool_names_its_parent(captures):
    outer = capture.tool(name="outer")(lambda: echo(1))
    with capture.agent_session(suite="s"):
        outer()
    first, second = events(captures.one(), "tool_call")
    assert (first["parent_call_id"], second["parent_call_id"]) == (None, first["call_id"])


def test_a_run_that_returns_with_a_task_open_is_written_when_that_ends(captures):
    @capture.tool
    async def background(done):
        await done.wait()

    async def main():
        done = asyncio.Event()
        async with capture.agent_session_async(suite="s"):
            ask("hi")
            task = asyncio.create_task(background(done))
            await asyncio.sleep(0)
        assert captures.all() == []
        done.set()
        await task

    asyncio.run(main())
    assert kinds(captures.one()) == ONE_TOOL


def test_the_streaming_recorder_joins_text_and_times_its_block(captures):
    with capture.agent_session(suite="s", tools=[]), capture.model_call(model_id="m", input="hi") as call:
        for text in ("a", None, "b"):
            call.add_text(text)
        call.set_usage(input_tokens=1, output_tokens=2)
        call.set_requested_tool_calls([{"id": "c", "function": {"name": "f", "arguments": '{"x": 1}'}}])
        call.set_generation_config({"top_p": 0.5})
        time.sleep(0.01)
    [event] = events(captures.one(), "model_call")
    assert (event["output"], event["input_tokens"], event["output_tokens"]) == ("ab", 1, 2)
    assert event["requested_tool_calls"] == [{"name": "f", "arguments": {"x": 1}, "call_id": "c"}]
    assert event["metadata"]["generation_config"] == {"top_p": 0.5}
    assert event["latency_ms"] >= 10


@pytest.mark.parametrize("retried", [True, False])
def test_half_a_streamed_reply_is_never_the_answer(retried, captures):
    with capture.agent_session(suite="s", tools=[]):
        with pytest.raises(OSError), capture.model_call(model_id="m", input="hi") as call:
            call.add_text("Half a")
            raise OSError
        if retried:
            record_model_call(model_id="m", input="hi, trimmed", output="Whole.")
    assert gap(captures.one()) == (None if retried else "cut_short")
    assert len(events(captures.one(), "model_call")) == 1


def test_values_that_do_not_fit_the_format_are_made_to(captures):
    with capture.agent_session(suite="s", tools=[], conversation_id=42, turn_index=-1.5):
        record_model_call(
            model_id="",
            input_tokens=2.6,
            output_tokens=None,
            cost_usd=float("nan"),
            latency_ms=-4,
            requested_tool_calls=[{"name": ""}],
        )
    written = captures.one()
    [event] = events(written)
    assert (written["conversation_id"], written["turn_index"]) == ("42", 0)
    assert [
        event[key] for key in ("model_id", "input_tokens", "output_tokens", "cost_usd", "latency_ms")
    ] == ["unknown", 3, 0, 0, 0]
    assert event["requested_tool_calls"] is None


@pytest.mark.parametrize("part", [{"type": "text", "content": "hi"}, {"text": "hi"}])
def test_messages_with_parts_are_converted(part, captures):
    with capture.agent_session(suite="s", tools=[]):
        record_model_call(model_id="m", input=[{"role": "user", "parts": [part]}])
    assert events(captures.one())[0]["input"] == [{"role": "user", "content": "hi"}]


@pytest.mark.parametrize("arguments", [[], 0, False, "{cut"])
def test_a_request_whose_arguments_are_no_object_makes_the_list_unknown(arguments, captures):
    with capture.agent_session(suite="s"):
        ask("hi", requested_tool_calls=[{"name": "t", "arguments": arguments}])
    assert events(captures.one())[0]["requested_tool_calls"] is None


def test_langchains_messages_are_converted(captures):
    said = {"type": "ai", "content": "", "tool_calls": [{"id": "c", "name": "t", "args": {"x": 1}}]}
    with capture.agent_session(suite="s", tools=[]):
        record_model_call(model_id="m", input=[said, {"type": "human", "content": "hi", "name": None}])
    assistant, user = events(captures.one())[0]["input"]
    assert (assistant["tool_calls"][0]["arguments"], user) == ({"x": 1}, {"role": "user", "content": "hi"})


def test_an_image_stays_as_a_typed_block_without_its_data(captures):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 10_000}}
    with capture.agent_session(suite="s", tools=[]):
        record_model_call(model_id="m", input=[{"role": "user", "content": [image]}])
    assert events(captures.one())[0]["input"][0]["content"] == [{"type": "image_url"}]


def test_a_sub_agent_is_a_capture_of_its_own(captures):
    with capture.conversation("c1"), capture.agent_session(suite="outer"):
        ask("hi")
        run(suite="inner")
        assert len(captures.all()) == 1
    inner, outer = captures.all()
    assert (inner["suite"], inner["conversation_id"], inner["parent_capture_id"]) == (
        "inner",
        None,
        outer["capture_id"],
    )
    assert (outer["conversation_id"], kinds(outer)) == ("c1", ["model_call"])


def test_require_model_call_drops_runs_without_one(captures):
    configure(require_model_call=True)
    with capture.agent_session(suite="s"):
        echo(1)
    assert captures.all() == []
    assert stats()["skipped"] == {"no_model_call": 1}


def in_session(user):
    with capture.agent_session(suite="s", agent_input=user):
        ask(user, "Let me check.")
        yield
        echo(user)
        yield
        ask(user, f"Answer for {user}")


def outputs(captures):
    return sorted(
        [event.get("output") or event.get("result") for event in events(w)] for w in captures.all("s")
    )


def whole(user):
    return ["Let me check.", None, user, f"Answer for {user}"]


def test_a_session_in_a_generator_is_whole_when_each_step_has_a_context_of_its_own(captures):
    stream = in_session("ada")
    for _ in range(3):
        contextvars.Context().run(next, stream, None)  # As Starlette streams a plain generator.
    assert outputs(captures) == [whole("ada")]


def test_sessions_in_generators_that_take_turns_keep_their_own_events(captures):
    def interleave():
        for _ in itertools.zip_longest(in_session("ada"), in_session("bob")):
            pass

    contextvars.Context().run(interleave)
    assert outputs(captures) == [whole("ada"), whole("bob")]
    assert [written["parent_capture_id"] for written in captures.all()] == [None, None]


def test_a_suspended_session_that_is_sampled_out_takes_no_other_run_with_it(captures):
    configure(sample_rate=0.0)
    next(stream := in_session("ada"))
    configure(sample_rate=None)
    run(suite="other")
    list(stream)
    assert [written["suite"] for written in captures.all()] == ["other"]


def test_a_session_behind_contextmanager_covers_its_callers_block(captures):
    @contextlib.contextmanager
    def turn():
        with capture.agent_session(suite="s"):
            yield

    with turn():
        ask("hi")
        run(suite="inner")
    assert captures.one("inner")["parent_capture_id"] == captures.one("s")["capture_id"]


@pytest.mark.parametrize("kind", ["generator", "async generator", "task", "future"])
def test_a_run_goes_on_in_the_stream_or_future_that_it_returns(kind, captures):
    def stream():
        yield ask("hi", "Answer")

    async def async_stream():
        yield ask("hi", "Answer")

    async def task():
        ask("hi", "Answer")

    @capture.agent(suite="s")
    def agent(start):
        ask("hi", "Let me check.")
        return start()

    async def main():
        if kind == "generator":
            list(agent(stream))
        elif kind == "async generator":
            assert [item async for item in agent(async_stream)] == [None]
        elif kind == "task":
            await agent(lambda: asyncio.create_task(task()))
        else:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(time.sleep, 0.02)
                agent(lambda: pool.submit(ask, "hi", "Answer"))

    asyncio.run(main())
    assert outputs(captures) == [["Let me check.", "Answer"]]


def test_a_returned_stream_that_is_never_read_ends_its_run(captures):
    capture.agent(suite="s")(lambda: ask("hi", "Let me check.") or (n for n in [1]))()
    assert gap(captures.one()) == "cut_short"


def test_content_that_we_may_not_read_is_no_case(captures):
    with capture.agent_session(suite="iterator", tools=[]):
        record_model_call(model_id="m", input=iter([]), output="ok")
    with capture.agent_session(suite="bytes", tools=[]), capture.model_call(model_id="m", input="hi") as call:
        call.add_text(b"ok")
    assert [gap(written) for written in captures.all()] == ["unreadable"] * 2


def test_a_tool_made_for_one_request_keeps_nothing_alive():
    def handle():
        connection = threading.Event()
        tool = capture.tool(name="t")(lambda: connection.is_set())
        with capture.agent_session(suite="s", tools=[tool]):
            tool()
        return weakref.ref(connection)

    first, _ = handle(), handle()
    gc.collect()
    assert first() is None


def test_a_huge_agent_input_is_only_hashed(captures):
    agent = capture.agent(suite="s")(lambda document: ask("hi"))
    for letter in "ab":
        agent(letter * 40 * 2**20)
    assert len({written["input_hash"] for written in captures.all()}) == 2
