"""Tool loops that a test takes a round at a time."""

import os
from unittest import mock

from fake_llm import CALLS, QUESTION, Canned, Reply
from tests.support import agents
from tests.support.captures import events


class Loop:
    """One turn of the support agent, taken a round at a time."""

    def __init__(self, client, question=QUESTION, **options):
        self.client, self.dialogue = client, agents.chat_dialogue([question], **options)
        self.request = next(self.dialogue)

    def step(self, **changes):
        reply = self.client.chat.completions.create(**{**self.request, **changes})
        self.request = agents._next(self.dialogue, reply)
        return self


def elsewhere():
    """What is called inside is not seen, as if another process had made the calls."""
    return mock.patch.dict(os.environ, EVALSHIFT_CAPTURE="0")


def says(text="", *calls):
    return Canned(Reply(text, calls, 1, 1))


def forced_loop(client, llm, steps=3, **options):
    llm.script.extend(says("", call) for call in [*CALLS, CALLS[0]._replace(id="last")][:steps])
    loop = Loop(client, **options)
    for _ in range(steps):
        yield loop.step(tool_choice="required")


def aside(client, prompt, **options):
    client.chat.completions.create(model="small", messages=[{"role": "user", "content": prompt}], **options)


def results(written):
    return [event["result"] for event in events(written, "tool_result")]
