"""Stands in for a response's body, and sees what the application reads. It never reads ahead or holds back.

The iterators are classes: an async generator of ours would be left for the event loop to finalise.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from evalshift_otel._internal.guard import guard, report
from evalshift_otel_instrumentors.http.exchange import Attempt


class _StandIn:
    """Passes for `original`, also to `isinstance`, `copy` and `pickle`."""

    _original: Any

    def __init__(self, original: Any, **own: object) -> None:
        vars(self).update(own, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._original, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._original, name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._original.__class__

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._original.__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self._original)


class _Body(_StandIn):
    """The attempt ends when the body does, or when it breaks, is closed or is collected."""

    _attempt: Attempt

    def __init__(self, original: Any, attempt: Attempt) -> None:
        super().__init__(original, _attempt=attempt)
        weakref.finalize(self, attempt.end).atexit = False

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._original, name)
        if name == "data" and type(found) is bytes:  # urllib3's property, which reads the rest.
            self._attempt.end_with(found)
        watcher = self._WATCHERS.get(name)
        return found if watcher is None else partial(watcher, self, found)

    def _close(self, close: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return close(*args, **kwargs)
        finally:
            self._attempt.end()

    def _feed(self, chunk: Any) -> None:
        try:
            self._attempt.feed(b"".join(chunk) if type(chunk) is list else chunk)
        except BaseException as fault:
            self._attempt.end()  # With a piece missing from its middle, the reply would still look whole.
            report(fault)

    def _pull(self, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        attempt = self._attempt
        reads = attempt.reads
        try:
            chunk = read(*args, **kwargs)
        except BaseException as error:
            attempt.end(is_whole=isinstance(error, StopIteration))
            raise
        if attempt.reads == reads:  # Or else `read` is the application's wrapper on one of our methods.
            self._feed(chunk or b"")
        return chunk

    _WATCHERS: dict[str, Callable[..., Any]]


class Body(_Body):
    """An iterable of chunks or, like urllib3's response, also a file."""

    def __iter__(self) -> _Chunks:
        return _Chunks(iter(self._original), _body=self)

    def __next__(self) -> Any:
        return self._read_some(next, self._original)

    def __enter__(self) -> Body:
        self._original.__enter__()
        return self

    def __exit__(self, *details: object) -> Any:
        return self._close(self._original.__exit__, *details)

    def _iterate(self, iterate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> _Chunks:
        return _Chunks(iterate(*args, **kwargs), _body=self)

    def _read_some(self, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        chunk = self._pull(read, *args, **kwargs)
        with guard:
            if not chunk and self._original.closed:
                self._attempt.end(is_whole=True)
        return chunk

    def _read(self, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        chunk = self._read_some(read, *args, **kwargs)
        if (args[0] if args else kwargs.get("amt")) in (None, -1):
            self._attempt.end(is_whole=True)
        return chunk

    def _read_into(self, read: Callable[..., Any], buffer: Any, /) -> Any:
        return len(self._read_some(lambda: bytes(memoryview(buffer).cast("B")[: read(buffer)])))

    _WATCHERS = {  # noqa: RUF012
        **dict.fromkeys(["stream", "read_chunked"], _iterate),
        **dict.fromkeys(["read1", "readline"], _read_some),
        **dict.fromkeys(["read", "readlines"], _read),
        "json": lambda self, json: type(self._original).json(self),  # So that it reads our `data`.
        "readinto": _read_into,
        "close": _Body._close,
    }


class _Chunks(_StandIn):
    _body: Body

    def __iter__(self) -> _Chunks:
        return self

    def __next__(self) -> Any:
        return self._body._pull(next, self._original)


class AsyncBody(_Body):
    """An async iterable of chunks or, like aiohttp's `StreamReader`, also a reader."""

    def __aiter__(self) -> _AsyncChunks:
        return self._iterate(self._original.__aiter__)

    def _iterate(self, iterate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> _AsyncChunks:
        return _AsyncChunks(iterate(*args, **kwargs), _body=self)

    async def _await(self, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        position = getattr(self._original, "_cursor", None)  # How many bytes aiohttp has given out.
        try:
            chunk = await read(*args, **kwargs)
        except BaseException as error:
            # An application that polls cancels a read and tries again, which is fine if no byte went with it.
            if isinstance(error, Exception) or position is None or position != self._original._cursor:
                self._attempt.end(is_whole=isinstance(error, StopAsyncIteration))
            raise
        self._feed(chunk[0] if type(chunk) is tuple else chunk)  # aiohttp may add a flag.
        return chunk

    async def _read(self, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        chunk = await self._await(read, *args, **kwargs)
        if self._original.at_eof():
            self._attempt.end(is_whole=True)
        return chunk

    async def _aclose(self, close: Callable[..., Any], /) -> None:
        try:
            await close()
        finally:
            self._attempt.end()

    _WATCHERS = {  # noqa: RUF012
        **dict.fromkeys(["iter_any", "iter_chunked", "iter_chunks"], _iterate),
        **dict.fromkeys(["read", "readany", "readchunk", "readexactly", "readline", "readuntil"], _read),
        "read_nowait": _Body._pull,
        "aclose": _aclose,
        "unread_data": _Body._close,  # We would see those bytes twice.
        "set_exception": _Body._close,  # How aiohttp's response tells its reader that it was closed.
    }


class _AsyncChunks(_StandIn):
    _body: AsyncBody

    def __aiter__(self) -> _AsyncChunks:
        return self

    def __anext__(self) -> Any:
        return self._body._await(self._original.__anext__)
