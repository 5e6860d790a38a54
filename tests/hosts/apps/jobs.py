"""What each host's application does. A job is named `<kind>-<number>`, and its name is its question."""

import logging
import os
import time
from contextlib import contextmanager

import openai
import requests

logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s %(message)s")
log = logging.getLogger("shop")

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("lookup_order", "get_weather")
]
OPTIONS = {"api_key": "test", "max_retries": 0}

if "SLOW_SINK" in os.environ:
    import evalshift_otel

    class Slow(evalshift_otel.FileSink):
        def write(self, envelope):
            time.sleep(0.02)
            return super().write(envelope)

    evalshift_otel.configure(sink=Slow())


def _requests(job):
    """Yields each request to the model, is sent its reply, and returns the job's result."""
    kind, messages = job.partition("-")[0], [{"role": "user", "content": job}]
    if kind == "https":
        return requests.get(os.environ["SERVICE_URL"], timeout=30).text
    if kind == "stream":
        chunks = yield {"messages": messages, "stream": True}
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    choice = "required" if kind == "structured" else "auto"
    message = (yield {"messages": messages, "tools": TOOLS, "tool_choice": choice}).choices[0].message
    if kind != "loop":  # A router, too, takes the calls as its answer.
        return message.tool_calls[0].function.arguments
    results = [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in message.tool_calls]
    reply = yield {"messages": [*messages, message, *results], "tools": TOOLS, "tool_choice": choice}
    return reply.choices[0].message.content


@contextmanager
def _outcome(job):
    outcome = []
    try:
        yield outcome
    except StopIteration as end:
        outcome.append(end.value)
    except Exception as error:
        outcome.append(f"raised {error!r}")
    log.info("%s: %s", job, *outcome)


def do(job):
    steps, reply = _requests(job), None
    with _outcome(job) as outcome, openai.OpenAI(**OPTIONS) as client:
        while True:
            reply = client.chat.completions.create(model="gpt-4o-mini", **steps.send(reply))
    return outcome[0]


async def do_async(job):
    steps, reply = _requests(job), None
    async with openai.AsyncOpenAI(**OPTIONS) as client:
        with _outcome(job) as outcome:
            while True:
                reply = await client.chat.completions.create(model="gpt-4o-mini", **steps.send(reply))
                if isinstance(reply, openai.AsyncStream):
                    reply = [chunk async for chunk in reply]
    return outcome[0]
