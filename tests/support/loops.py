"""Tool loops that a test takes a round at a time."""

import os
from unittest import mock

from fake_llm import QUESTION, Canned, Reply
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


def aside(client, prompt, **options):
    client.chat.completions.create(model="small", messages=[{"role": "user", "content": prompt}], **options)


def results(written):
    return [event["result"] for event in events(written, "tool_result")]
