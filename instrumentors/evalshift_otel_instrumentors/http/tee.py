"""Stands in for a response's body, and sees what the application reads. It never reads ahead or holds back.

The iterators are classes: an async generator of ours would be left for the event loop to finalise.
"""

from __future__ import annotations

import re
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from evalshift_otel._internal import limits
from evalshift_otel._internal.guard import guard, report
from evalshift_otel._internal.jsonio import parse
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Failure
from evalshift_otel.model.values import text_of

_GZIP = b"\x1f\x8b"
_FIRST_FAILURE = HTTPStatus.MULTIPLE_CHOICES.value
_REFUSED_CREDENTIALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_QUERY = re.compile(r"\?[\w.%-]+=\S*")
_ENDING = re.compile(
    rb'[rR]eason"\s*:\s*"\w|"done"\s*:\s*true|response\.(?:completed|incomplete)"|error"\s*:\s*[{"]'
)
"""What a reply says shortly before it is whole, in each protocol that streams plain text."""
_ERRORS = {
    status.value: f"{status.phrase.replace(' ', '').removesuffix('Error')}Error" for status in HTTPStatus
}


class Reply:
    """What has come of a response. It is only collected until it is over."""

    def __init__(self, on_end: Callable[[], None], last_event: bytes) -> None:
        self.status, self.is_cached = 0, False
        self.error = ""
        """The class of the exception that ended it. Its text is not kept: that may quote a URL or header."""
        self.is_whole = False
        self.unpack: Callable[[bytes], Iterator[bytes]] | None = None
        """Undoes a compression other than gzip, piece by piece, where we see a body before its library."""
        self.reads = self._searched = 0
        self._data, self._last_event = bytearray(), last_event
        self._on_end: Callable[[], None] | None = on_end

    @property
    def has_failed(self) -> bool:
        return bool(self.error) or self.status >= _FIRST_FAILURE

    def feed(self, chunk: bytes) -> None:
        self.reads += 1
        if self._on_end is not None:
            self._data += chunk[: limits.RESPONSE_BYTES + 1 - len(self._data)]  # One more shows the excess.
            if self._last_event and self._last_event in chunk and chunk.endswith(b"\n\n"):
                self.end(is_whole=True)

    def end(self, *, is_whole: bool = False) -> None:
        """No more will be read. Raises none of our faults."""
        if (on_end := self._on_end) is not None:
            self._on_end, self.is_whole = None, is_whole
            with guard:
                on_end()

    def end_with(self, body: bytes) -> None:
        self.feed(body)
        self.end(is_whole=True)

    def let_go(self) -> None:
        """The application may keep its response for long, and with it this."""
        self._on_end, self._data = None, bytearray()

    def may_be_whole(self) -> bool:
        """Whether parsing an open stream is worth it: the first time, or once it has spoken of its end."""
        if self._searched and not _ENDING.search(self._data, max(0, self._searched - 64)):
            self._searched = len(self._data)
            return False
        self._searched = self._searched or 1
        return True

    def data(self) -> bytes:
        """Raises `Refused` past the limit, and `ValueError` if the body cannot be unpacked."""
        # An application that forwards a reply reads it as it was sent, whatever its library.
        unpack = _gunzip if self._data.startswith(_GZIP) else self.unpack
        pieces, size = [], 0
        for piece in unpack(bytes(self._data)) if unpack else [bytes(self._data)]:
            pieces.append(piece)
            if (size := size + len(piece)) > limits.RESPONSE_BYTES:
                raise Refused(reasons.TOO_LARGE)
        return b"".join(pieces)

    def failure(self) -> Failure:
        message = ""
        if self.status >= _FIRST_FAILURE:
            message = f"HTTP {self.status}"
            if self.status not in _REFUSED_CREDENTIALS:  # Their replies quote keys and signed headers.
                with suppress(*MALFORMED):
                    message = f"{message} {_explanation(self.data())}"
        return Failure(self.error or _ERRORS.get(self.status, "HTTPError"), message or self.error)


def _explanation(data: bytes) -> str:
    """The message in a provider's error. The rest of it, or a proxy's page, may repeat the request."""
    body = parse(data)
    body = body[0] if isinstance(body, list) else body  # Gemini's, for a stream.
    error = body.get("error") or body
    return text_of(_QUERY.sub("", error if isinstance(error, str) else error["message"]))


def _gunzip(data: bytes) -> Iterator[bytes]:
    """As far as it goes: a client stops at a stream's last event, perhaps before the gzip trailer."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        while piece := inflater.decompress(data, limits.MIB):
            yield piece
            data = inflater.unconsumed_tail
    except zlib.error:
        raise ValueError("cannot be unpacked") from None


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
    """The reply ends when the body does, or when it breaks, is closed or is collected."""

    _reply: Reply

    def __init__(self, original: Any, reply: Reply) -> None:
        super().__init__(original, _reply=reply)
        weakref.finalize(self, reply.end).atexit = False

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._original, name)
        if name == "data" and type(found) is bytes:  # urllib3's property, which reads the rest.
            self._reply.end_with(found)
        watcher = self._WATCHERS.get(name)
        return found if watcher is None else partial(watcher, self, found)

    def _close(self, close: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return close(*args, **kwargs)
        finally:
            self._reply.end()

    def _feed(self, chunk: Any) -> None:
        try:
            self._reply.feed(b"".join(chunk) if type(chunk) is list else chunk)
        except BaseException as fault:
            self._reply.end()  # With a piece missing from its middle, the reply would still look whole.
            report(fault)

    def _pull(self, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        reply = self._reply
        reads = reply.reads
        try:
            chunk = read(*args, **kwargs)
        except BaseException as error:
            reply.end(is_whole=isinstance(error, StopIteration))
            raise
        if reply.reads == reads:  # Or else `read` is the application's wrapper on one of our methods.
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
                self._reply.end(is_whole=True)
        return chunk

    def _read(self, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        chunk = self._read_some(read, *args, **kwargs)
        if (args[0] if args else kwargs.get("amt")) in (None, -1):
            self._reply.end(is_whole=True)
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
                self._reply.end(is_whole=isinstance(error, StopAsyncIteration))
            raise
        self._feed(chunk[0] if type(chunk) is tuple else chunk)  # aiohttp may add a flag.
        return chunk

    async def _read(self, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        chunk = await self._await(read, *args, **kwargs)
        if self._original.at_eof():
            self._reply.end(is_whole=True)
        return chunk

    async def _aclose(self, close: Callable[..., Any], /) -> None:
        try:
            await close()
        finally:
            self._reply.end()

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
