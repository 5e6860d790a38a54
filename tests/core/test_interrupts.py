"""The application's own exceptions reach it, also when a signal raises them inside our code."""

import contextlib
import gc
import random
import signal
import sys

import pytest
from opentelemetry import context

from evalshift_otel import FileSink, capture, configure, flush_captures, stats
from evalshift_otel.model.conversations import current_block
from tests.core.test_one_path import relayed
from tests.support.captures import events, kinds
from tests.support.recording import ask, run


@pytest.fixture(autouse=True)
def own_context():
    """An interrupt may leave a spent entry of ours there, which other tests would see."""
    token = context.attach(context.get_current())
    yield
    context.detach(token)


class TimeIsUp(Exception):
    pass


@contextlib.contextmanager
def alarm(error):
    def handler(*given):
        raise error

    usual = signal.signal(signal.SIGALRM, handler)
    try:
        yield lambda: signal.raise_signal(signal.SIGALRM)
    finally:
        signal.signal(signal.SIGALRM, usual)


@capture.tool
def lookup(order):
    return {"order": order}


def steps(question):
    ask(question, "", tools=[lookup], requested_tool_calls=[{"name": "lookup", "arguments": {"order": 1}}])
    lookup(1)
    ask(question, "done", tools=[lookup], requested_tool_calls=[])


def session(question):
    with capture.conversation(question), capture.agent_session(suite="s", agent_input=question):
        steps(question)


def generator(question):
    @capture.agent(suite="s")
    def agent(question):
        yield steps(question)

    list(agent(question))


@pytest.mark.parametrize("error", [TimeIsUp, TimeoutError, KeyboardInterrupt])
@pytest.mark.parametrize("place", ["value", "redactor", "sink"])
def test_an_alarm_inside_our_code_reaches_the_application_and_is_counted_once(place, error, captures):
    with alarm(error) as ring:

        class Value:
            def __repr__(self):
                return ring() if place == "value" else "value"

        class Sink(FileSink):
            def write(self, envelope):
                return ring() if place == "sink" else super().write(envelope)

        configure(sink=Sink(), redact=lambda value: ring() if place == "redactor" else value)
        with pytest.raises(error), capture.agent_session(suite="s"):
            lookup(Value())
    assert (captures.all(), stats()["lost"]) == ([], {"interrupted": 1})


@contextlib.contextmanager
def at_call(number, action, counts=lambda frame: True):
    """Python looks for signals as a function is entered, and as a built-in one returns."""
    calls = [0]

    def profile(frame, event, argument):
        ours = frame.f_globals.get("__name__", "").startswith("evalshift_otel")
        if ours and event in ("call", "c_return") and not may_be_closing(frame) and counts(frame):
            calls[0] += 1
            if calls[0] == number:
                action(frame)

    sys.setprofile(profile)
    try:
        yield calls
    finally:
        sys.setprofile(None)


def may_be_closing(frame):
    """The profiler also sees a generator being closed, where Python looks for no signals."""
    return frame.f_code.co_name == "<genexpr>"


@pytest.mark.parametrize("error", [TimeIsUp, TimeoutError, KeyboardInterrupt])
@pytest.mark.parametrize("agent", [capture.agent(suite="s")(steps), session, generator], ids=range(3))
def test_after_an_interrupt_at_any_point_the_next_run_is_captured(agent, error, captures):
    def handler(number, frame):
        raise error

    configure(max_captures=None)
    agent("warm")
    with at_call(0, None) as calls:
        agent("counted")
    chosen, swallowed = random.Random(error.__name__).sample(range(1, calls[0] - 20), 60), []
    for number in chosen:
        place = []

        def interrupt(frame, place=place):
            place.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            frame = sys._getframe()
            handler(signal.SIGALRM, frame)

        with contextlib.suppress(error), at_call(number, interrupt):
            agent(f"hit {number}")
            swallowed += place
        gc.collect(0)
        assert current_block.get() is None
        agent(f"next {number}")

    assert swallowed == []
    written = {
        events(each)[0]["input"][0]["content"]: each for each in captures.all() if "model_call" in kinds(each)
    }
    whole = kinds(written["warm"])
    for number in chosen:
        after = written[f"next {number}"]
        assert (kinds(after), after["parent_capture_id"]) == (whole, None)
    assert all(kinds(each) == whole or "error" in kinds(each) for each in written.values())


@pytest.mark.parametrize(("is_relayed", "least"), [(False, 5), (True, 20)])
def test_an_interrupt_on_the_way_to_the_sink_leaves_nothing_for_a_flush_to_wait_for(is_relayed, least):
    places = []
    if is_relayed:
        relayed(lambda spans, export: export(spans))

    def interrupt(frame):
        raise KeyboardInterrupt

    def is_handing_over(frame):
        return frame.f_globals["__name__"].rpartition(".")[2] in ("handover", "serial", "exporter")

    run("warm")
    with at_call(0, None, is_handing_over) as calls:
        run("counted")
    for number in range(1, calls[0] + 1):
        with contextlib.suppress(KeyboardInterrupt), at_call(number, interrupt, is_handing_over):
            run(f"hit {number}")
        run(f"next {number}")
        places += [] if flush_captures(0) else [number]
    assert calls[0] > least and places == []
