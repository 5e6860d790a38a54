"""Watches an HTTP response as the application reads it. We never read ahead, and never hold a chunk back."""

from __future__ import annotations

import weakref
from typing import Any

from evalshift_otel_instrumentors.http.exchange import Exchange

_METHODS = ("iter_bytes", "aiter_bytes", "close", "aclose")


class _Tee:
    """Stands in for four methods of one response, until the reply is over."""

    def __init__(self, response: Any, exchange: Exchange) -> None:
        self.exchange = exchange
        self.pulling = False
        self._response = weakref.ref(response)
        self._collected = weakref.finalize(response, exchange.finish)
        self._collected.atexit = False

    def finish(self, *, read_all: bool = False) -> None:
        self._collected.detach()
        if (response := self._response()) is not None:
            for name in _METHODS:
                vars(response).pop(name, None)
        self.exchange.finish(read_all=read_all)

    def _original(self, name: str, *args: Any, **kwargs: Any) -> Any:
        response = self._response()
        return getattr(type(response), name)(response, *args, **kwargs)

    def iter_bytes(self, *args: Any, **kwargs: Any) -> Any:
        return _Chunks(self, self._original("iter_bytes", *args, **kwargs))

    def aiter_bytes(self, *args: Any, **kwargs: Any) -> Any:
        return _AsyncChunks(self, self._original("aiter_bytes", *args, **kwargs))

    def close(self) -> None:
        try:
            self._original("close")
        finally:
            self._closed()

    async def aclose(self) -> None:
        try:
            await self._original("aclose")
        finally:
            self._closed()

    def _closed(self) -> None:
        if not self.pulling:  # A response closes itself at the end of its body, with chunks still to decode.
            self.finish()


class _Watched:
    def __init__(self, tee: _Tee, chunks: Any) -> None:
        self._tee, self._chunks = tee, chunks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._chunks, name)


class _Chunks(_Watched):
    def __iter__(self) -> _Chunks:
        return self

    def __next__(self) -> bytes:
        tee = self._tee
        tee.pulling = True
        try:
            chunk: bytes = next(self._chunks)
        except BaseException as error:
            tee.finish(read_all=isinstance(error, StopIteration))
            raise
        tee.pulling = False
        tee.exchange.feed(chunk)
        return chunk


class _AsyncChunks(_Watched):
    def __aiter__(self) -> _AsyncChunks:
        return self

    async def __anext__(self) -> bytes:
        tee = self._tee
        tee.pulling = True
        try:
            chunk: bytes = await anext(self._chunks)
        except BaseException as error:
            tee.finish(read_all=isinstance(error, StopAsyncIteration))
            raise
        tee.pulling = False
        tee.exchange.feed(chunk)
        return chunk


def watch(response: Any, exchange: Exchange) -> None:
    """Finish `exchange` when the unread `response` ends, breaks, is closed or is collected."""
    tee = _Tee(response, exchange)
    for name in _METHODS:
        setattr(response, name, getattr(tee, name))
    exchange.await_stream()
