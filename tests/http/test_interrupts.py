"""A `KeyboardInterrupt` may come anywhere in the hooks. It reaches the application, and capture goes on."""

import itertools
import sys
from functools import partial

import httpx
import pytest
import requests
from opentelemetry import context

from evalshift_otel import configure, stats
from evalshift_otel._internal import lifecycle
from evalshift_otel_instrumentors.tracing.scope import KEY
from fake_llm import Canned
from tests.support.hosts import Host

CHAT = "/v1/chat/completions"
HI = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


def interrupted(send, step):
    """Interrupts `send` as it enters its `step`th function of the hooks. False if it has fewer."""
    steps = itertools.count()

    def trace(frame, event, argument):
        is_hook = frame.f_globals.get("__name__", "").startswith("evalshift_otel_instrumentors.http")
        if is_hook and frame.f_code.co_name != "<genexpr>" and next(steps) == step:
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        send()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.parametrize(
    "make", [lambda: httpx.Client(verify=False), requests.Session], ids=["httpx", "requests"]
)
def test_the_same_call_is_captured_right_after(make, llm):
    configure(dedup=False)
    with make() as client:
        send = partial(client.post, llm + CHAT, json=HI)
        send()
        step = 0
        while interrupted(send, step):
            assert context.get_value(KEY) is None
            lifecycle.finish()
            before = stats()["written"]
            send()
            assert stats()["written"] == before + 1
            step += 1
        assert step > 25

        host = Host()
        llm.script.append(Canned(status=503))
        send()
        assert len(host.spans()) == 1  # It does not wait for a retry.
