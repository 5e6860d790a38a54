"""The `google-genai` client, on the Gemini API and on Vertex AI."""

from __future__ import annotations

import re
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing
from types import ModuleType
from typing import Any

from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.jsonio import encode
from evalshift_otel._internal.patching import Patches
from evalshift_otel.messages import gemini
from evalshift_otel_instrumentors.http.exchange import Exchange

_PATH = re.compile(r"([^/]+):(?:generateContent|streamGenerateContent)(?:\?.*)?$")


class _Call:
    """`with` this around the part of a call that sends the request."""

    def __init__(self, exchange: Exchange, body: Any) -> None:
        self.exchange, self._body = exchange, body
        self._outer: Any = None

    @classmethod
    def begin(cls, args: Any, kwargs: Any) -> _Call | None:
        with guard:
            given = {**dict(zip(("http_method", "path", "request_dict"), args, strict=False)), **kwargs}
            if model := _PATH.search(given["path"]):
                exchange = Exchange.begin(gemini, "gcp.gen_ai", model[1])
                return cls(exchange, given["request_dict"]) if exchange else None
        return None

    def __enter__(self) -> None:
        with guard:
            self._outer = self.exchange.scope.enter()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with guard:
            if self._outer is not None:
                self.exchange.scope.leave(self._outer)
            # Read only now: the client merges `extra_body` into this very dict before sending it.
            self.exchange.request = encode(self._body)
        if error is not None:
            self.exchange.finish(error)

    def whole(self, response: Any) -> Any:
        with guard:
            self.exchange.feed((response.body or "").encode())
        self.exchange.finish(read_all=True)
        return response

    def streaming(self) -> None:
        self.exchange.is_event_stream = True
        self.exchange.await_stream()

    def part(self, chunk: Any) -> Any:
        with guard:
            self.exchange.feed(b"data:%b\n\n" % chunk.body.encode())
        return chunk


def _request(wrapped: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
    call = _Call.begin(args, kwargs)
    if call is None:
        return wrapped(*args, **kwargs)
    with call:
        response = wrapped(*args, **kwargs)
    return call.whole(response)


async def _async_request(wrapped: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
    call = _Call.begin(args, kwargs)
    if call is None:
        return await wrapped(*args, **kwargs)
    with call:
        response = await wrapped(*args, **kwargs)
    return call.whole(response)


def _request_streamed(wrapped: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Iterator[Any]:
    with closing(wrapped(*args, **kwargs)) as chunks:  # A generator: it sends when first asked for a chunk.
        call = _Call.begin(args, kwargs)
        if call is None:
            yield from chunks
            return
        with call:
            first = next(chunks, None)
        call.streaming()
        try:
            if first is not None:
                yield call.part(first)
            yield from map(call.part, chunks)
        finally:
            call.exchange.finish()


async def _async_request_streamed(wrapped: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
    call = _Call.begin(args, kwargs)
    if call is None:
        return await wrapped(*args, **kwargs)
    with call:
        chunks = await wrapped(*args, **kwargs)
    call.streaming()
    watched = _watched(call, chunks)
    weakref.finalize(watched, call.exchange.finish).atexit = False  # If never started, it runs no `finally`.
    return watched


async def _watched(call: _Call, chunks: Any) -> AsyncIterator[Any]:
    try:
        async for chunk in chunks:
            yield call.part(chunk)
    finally:
        call.exchange.finish()


def hook(module: ModuleType, patches: Patches) -> None:
    for wrapper in (_request, _async_request, _request_streamed, _async_request_streamed):
        patches.wrap(module.BaseApiClient, wrapper.__name__.removeprefix("_"), wrapper)
