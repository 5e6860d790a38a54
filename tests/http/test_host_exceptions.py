"""Wherever a signal handler raises a time limit in our code, the application gets it."""

import ast
import contextlib
import gc
import inspect
import itertools
import re
import signal
import sys
from contextvars import copy_context
from pathlib import Path

import httpx
import pytest

from evalshift_otel import capture
from evalshift_otel._internal import lifecycle
from evalshift_otel_exporters.sinks import file
from tests.support.processes import python
from tests.support.recording import ask

ROOT = Path(__file__).parents[2]


class TimeIsUp(TimeoutError, RuntimeError):
    """Of each kind that handlers raise and that our code catches for reasons of its own."""


@capture.tool
def lookup(order):
    """Find an order."""


def by_hand(question, llm):
    with capture.conversation(question), capture.agent_session(suite="s", agent_input=question):
        requested = [{"name": "lookup", "arguments": '{"order": 1}'}]
        choice = {"tool_choice": "required"}
        ask(question, "", tools=[lookup], requested_tool_calls=requested, generation_config=choice)
        lookup(1)
        ask(question, "Mailed ada@acme.com", tools=[lookup], input_tokens=5, cost_usd=0.1)


def hooked(question, llm):
    tools = [{"type": "function", "function": {"name": "lookup_order", "parameters": {"type": "object"}}}]
    request = {"model": "m", "messages": [{"role": "user", "content": question}], "tools": tools}
    with httpx.Client(verify=False) as client:
        for path in ("/v1/chat/completions", "/api/chat"):
            client.post(llm + path, json=request)


def is_ours(frame):
    """Our own code, or the standard library as it works for us."""
    while frame and (name := frame.f_globals.get("__name__", "")).split(".")[0] in sys.stdlib_module_names:
        if name.startswith(("logging", "weakref", "importlib._", "threading")):
            return False  # These discard exceptions in the application's own calls too.
        frame = frame.f_back
    return bool(frame) and name.startswith("evalshift_otel")


@contextlib.contextmanager
def at_each_place(action):
    """Python looks for signals as a function is entered, and as a built-in one returns.

    The profiler also sees a generator being closed, where Python looks for none.
    """

    def profile(frame, event, argument):
        may_be_closing = event == "call" and frame.f_code.co_flags & inspect.CO_GENERATOR
        if event in ("call", "c_return") and not may_be_closing and is_ours(frame):
            caller = frame.f_back
            action((frame.f_code.co_name, frame.f_lineno, caller.f_code.co_filename, caller.f_lineno))

    gc.disable()  # Python discards what a finalizer raises.
    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)
        gc.enable()


@pytest.mark.parametrize("agent", [by_hand, hooked])
def test_no_place_on_the_way_to_a_new_folder_swallows_it(agent, llm, tmp_path, monkeypatch):
    numbers = itertools.count()

    def first_run(action):
        number = next(numbers)
        monkeypatch.setenv("EVALSHIFT_DIR", str(tmp_path / str(number) / "new"))
        file.cli_version.cache_clear()
        try:
            with at_each_place(action):
                copy_context().run(agent, f"Question {number}", llm)
        finally:
            lifecycle.finish()

    def handler(number, frame):
        raise TimeIsUp

    places, swallowed = {}, []
    first_run(lambda place: None)
    first_run(places.setdefault)
    for chosen in places:
        hit = []

        def interrupt(place, chosen=chosen, hit=hit):
            if place == chosen:
                hit.append(place)
                handler(signal.SIGALRM, sys._getframe())

        with contextlib.suppress(TimeIsUp):
            first_run(interrupt)
            swallowed += hit
    assert len(places) > 300 and swallowed == []


def test_the_import_that_follows_switching_capture_on_does_not_swallow_it():
    """Python leaves the frames of its import machinery, which a signal may interrupt, out of a traceback."""
    source = """
    import os, signal, sys
    from functools import partial
    from evalshift_otel import capture

    def time_is_up(number, frame, *event):
        raise TimeoutError

    def arm(frame, event, argument):
        if frame.f_code.co_name == "_call_with_frames_removed":
            sys.setprofile(partial(time_is_up, signal.SIGALRM))  # It is called next from that frame.

    agent = capture.agent(suite="s")(lambda: None)
    os.environ["EVALSHIFT_CAPTURE"] = "1"
    try:
        sys.setprofile(arm)
        agent()
    except TimeoutError:
        print("raised")
    """
    assert python(source, EVALSHIFT_CAPTURE=None).stdout == "raised\n"


WIDE = re.compile(r"\b(Exception|OSError|RuntimeError)\b")
PASSES_IT_ON = re.compile(
    r"\b(reraise_if_application|raised_by_application|report|drop)\(|\braise$", re.MULTILINE
)
SWALLOWING_FUNCTIONS = re.compile(r"os\.makedirs|os\.path\.(l?exists|isdir|isfile|islink)")
OUTSIDE_ANY_RUN = re.compile(r"/(cli|intake)/|/guard\.py")


def test_no_code_catches_a_wide_kind_without_asking_whose_it_is():
    """For the paths that no run above takes."""
    careless = []
    for path in (
        path for top in ("src", "exporters", "instrumentors") for path in (ROOT / top).rglob("*.py")
    ):
        name = path.relative_to(ROOT).as_posix()
        for node in () if OUTSIDE_ANY_RUN.search(name) else ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ExceptHandler):
                swallows = WIDE.search(ast.unparse(node.type)) and not PASSES_IT_ON.search(ast.unparse(node))
            else:
                is_suppress = isinstance(node, ast.Call) and ast.unparse(node.func).endswith("suppress")
                swallows = is_suppress and WIDE.search(ast.unparse(node))
            careless += [f"{name}:{node.lineno}"] if swallows else []
            if isinstance(node, ast.Call) and SWALLOWING_FUNCTIONS.fullmatch(ast.unparse(node.func)):
                careless.append(f"{name}:{node.lineno}")
    assert careless == []
