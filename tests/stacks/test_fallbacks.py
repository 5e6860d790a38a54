"""A LiteLLM router falls back to a provider whose format has other call ids, or none."""

import itertools

import litellm
import pytest
from opentelemetry import trace

from evalshift_otel import stats
from evalshift_otel._internal import lifecycle
from fake_llm import Call, Canned
from tests.support import agents
from tests.support.calls import user
from tests.support.captures import events, gap, shortened
from tests.support.hosts import Host
from tests.support.loops import says

pytestmark = pytest.mark.usefixtures("instrumented")
litellm.telemetry = False

OPENAI, GEMINI, OLLAMA = "openai/gpt-4o-mini", "gemini/gemini-2.5-flash", "ollama_chat/llama3.1"
DOWN = Canned(status=503)
NUMBERS = itertools.count()


def lookup():
    return says("", Call(f"call_Xk29fLq{next(NUMBERS)}", "lookup_order", {"order_id": "A-17"}))


class Chat:
    """One user's conversation, a round at a time."""

    def __init__(self, llm, primary, fallback=None, result="shipped"):
        shared = {"api_base": str(llm), "api_key": "test", "max_retries": 0}
        models = [
            {"model_name": name, "litellm_params": {"model": model, **shared}}
            for name, model in (("primary", primary), ("fallback", fallback))
            if model
        ]
        fallbacks = [{"primary": ["fallback"]}] if fallback else []
        self.router = litellm.Router(models, fallbacks=fallbacks, num_retries=0, disable_cooldowns=True)
        self.llm, self.result, self.messages = llm, result, [user("Where is A-17?")]

    def step(self, *replies):
        self.llm.script.extend(replies)
        reply = self.router.completion("primary", self.messages, tools=agents.CHAT_TOOLS).choices[0].message
        self.messages.append(reply.model_dump())
        for call in reply.tool_calls or ():
            self.messages.append({"role": "tool", "tool_call_id": call.id, "content": self.result})
        return self

    def fail(self):
        with pytest.raises(Exception, match="Try again"):
            self.step(DOWN)


def endings(captures):
    lifecycle.finish()
    assert (stats()["lost"], [gap(written) for written in captures.all() if gap(written)]) == ({}, [])
    return [
        "failed"
        if events(c, "error")
        else "shortened"
        if shortened(c)
        else events(c, "model_call")[-1]["output"]
        for c in captures.all()
    ]


@pytest.mark.parametrize("result", ["shipped", '{"to": "Z\\u00fcrich", "days": 2}', '["a", "b"]'])
@pytest.mark.parametrize("models", [(OPENAI, GEMINI), (GEMINI, OPENAI), (OPENAI, OLLAMA), (OLLAMA, OPENAI)])
@pytest.mark.parametrize("from_the_start", [False, True])
def test_each_turn_is_a_case_when_the_primary_is_down(from_the_start, models, result, llm, captures):
    chat = Chat(llm, *models, result=result)
    for _ in range(2):
        chat.step(*[DOWN] * from_the_start, lookup()).step(DOWN, says("Shipped."))
        chat.messages.append(user("And now?"))
    assert endings(captures) == ["Shipped." if from_the_start else "shortened"] * 2
    assert len(captures.cases()) == 2


@pytest.mark.parametrize(
    ("failing", "working", "result"),
    [
        (OPENAI, OPENAI, "shipped"),
        (GEMINI, OPENAI, "shipped"),
        (OPENAI, GEMINI, "lost"),
        (OPENAI, GEMINI, "shipped"),
    ],
)
def test_another_users_round_is_not_taken_for_the_fallback(
    failing, working, result, llm, captures, monkeypatch
):
    monkeypatch.setenv("EVALSHIFT_DEDUP", "0")
    ada, bob = Chat(llm, failing).step(lookup()), Chat(llm, working, result=result).step(lookup())
    ada.fail()
    bob.step(says("For Bob."))
    assert endings(captures) == ["failed", "For Bob."]


def test_the_fallback_is_not_taken_for_another_users_round(llm, captures, monkeypatch):
    monkeypatch.setenv("EVALSHIFT_DEDUP", "0")
    ada, bob = Chat(llm, OPENAI, GEMINI).step(lookup()), Chat(llm, OPENAI).step(lookup())
    ada.step(DOWN, says("For Ada."))
    bob.step(says("For Bob."))
    assert endings(captures) == ["shortened", "For Bob."]


def test_without_ids_a_round_stays_in_its_own_trace(llm, captures, monkeypatch):
    monkeypatch.setenv("EVALSHIFT_DEDUP", "0")
    Host()
    ada = Chat(llm, OPENAI).step(lookup())
    ada.fail()
    with trace.get_tracer("app").start_as_current_span("Bob's request"):
        Chat(llm, GEMINI).step(lookup()).step(says("For Bob."))
    assert endings(captures) == ["failed", "For Bob."]
