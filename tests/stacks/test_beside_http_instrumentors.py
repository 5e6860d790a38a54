"""OpenTelemetry's own HTTP instrumentors give the same spans and headers with us as without."""

import asyncio

import aiohttp
import boto3
import httpx
import pytest
import requests
from opentelemetry.instrumentation.aiohttp_client import AioHttpClientInstrumentor
from opentelemetry.instrumentation.botocore import BotocoreInstrumentor
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.instrumentation.requests import RequestsInstrumentor

from evalshift_otel import EvalShiftInstrumentor
from tests.support import plain_agent
from tests.support.captures import assert_support_captures
from tests.support.hosts import Host


async def with_aiohttp(url, body):
    async with (
        aiohttp.ClientSession() as session,
        session.post(f"{url}/chat/completions", json=body) as reply,
    ):
        return await reply.json()


def bedrock(url):
    return boto3.client("bedrock-runtime", endpoint_url=url)


def posting(library):
    return lambda url, body: library.post(f"{url}/chat/completions", json=body)


LIBRARIES = {
    "httpx": (HTTPXClientInstrumentor, plain_agent.chat, posting(httpx)),
    "requests": (RequestsInstrumentor, plain_agent.chat, posting(requests)),
    "aiohttp": (AioHttpClientInstrumentor, plain_agent.chat, with_aiohttp),
    "botocore": (
        BotocoreInstrumentor,
        lambda: plain_agent.converse(modelId="m"),
        lambda url, body: iter(bedrock(url).converse_stream(**body)["stream"]),
    ),
}


@pytest.mark.parametrize("we_are_first", [False, True])
@pytest.mark.parametrize("library", LIBRARIES)
def test_in_either_order_and_each_can_be_taken_off_alone(library, we_are_first, llm, captures):
    kind, dialogue, send = LIBRARIES[library]
    theirs, ours, host = kind(), EvalShiftInstrumentor(), Host()

    def observe():
        """Their spans, and for each request its headers' names and whether they name its span."""
        host.exporter.clear()
        llm.headers.clear()
        asyncio.run(plain_agent.run(dialogue(), lambda body: send(llm, body)))
        spans = [span for span in host.spans() if span.instrumentation_scope.name != "evalshift_otel"]
        named = [
            f"{span.context.span_id:016x}" in str(h) for span, h in zip(spans, llm.headers, strict=False)
        ]
        return [(span.name, dict(span.attributes)) for span in spans], list(map(sorted, llm.headers)), named

    theirs.instrument()
    alone = observe()
    theirs.uninstrument()
    assert (len(alone[0]), alone[2]) == (3, [True] * 3)

    for instrumentor in (ours, theirs) if we_are_first else (theirs, ours):
        instrumentor.instrument()
    try:
        assert observe() == alone
        assert_support_captures(captures.all())
    finally:
        theirs.uninstrument()
    assert (observe()[0], len(host.spans())) == ([], 3)
