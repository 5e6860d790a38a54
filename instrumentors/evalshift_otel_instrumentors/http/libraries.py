"""How each HTTP library shows a request and its response. `registry` names the methods that are wrapped."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from opentelemetry import context

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.guard import guard
from evalshift_otel.model import reasons
from evalshift_otel_instrumentors.http.exchange import Exchange, Retries
from evalshift_otel_instrumentors.http.protocols import is_cached, may_be_call
from evalshift_otel_instrumentors.http.tee import AsyncBody, Body, Reply
from evalshift_otel_instrumentors.tracing import spans

_MODEL_SOCKET = re.compile(
    r"(?:/responses|/(?:v1|openai)/(?:realtime|live/sessions)|\.BidiGenerateContent\w*)/?(?:\?|$)"
    r"|/realtime\?(?:.*&)?model="
)
"""OpenAI's Responses, Realtime and Live, also on Azure or behind a gateway, and Gemini Live."""


class Library:
    """An instance is the wrapper on one hooked method, which may have to be awaited."""

    is_outermost = True
    """Whether OpenTelemetry's span for the request begins inside the method, and so belongs under ours."""
    look: Callable[..., Exchange | Retries | None]
    """Takes the method's arguments, and returns None for a request that cannot be a model call."""
    watch: Callable[..., None]
    """Takes the response and a `Reply`, to which it has the status and the body go."""

    def __init__(self, module: ModuleType, is_async: bool) -> None:
        self.module, self._around = module, _around_async if is_async else _around
        self.tee = AsyncBody if is_async else Body

    def __call__(self, method: Callable[..., Any], client: object, args: Any, kwargs: Any) -> Any:
        watcher = None
        with guard:
            watcher = self.look(client, *args, **kwargs)
        return method(*args, **kwargs) if watcher is None else self._around(watcher, method, args, kwargs)

    def exchange(self, url: str, body: object) -> Exchange:
        return Exchange(url, body, self.watch, self.is_outermost)


def _around(watcher: Exchange | Retries, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Not a context manager: the watcher must learn of a `KeyboardInterrupt` in its own methods too."""
    try:
        watcher.begin()
        response = method(*args, **kwargs)
        watcher.running.clear()
        watcher.end(response)
        return response
    except BaseException as error:
        watcher.running.clear()  # Not in a method of ours, which an interrupt could keep from starting.
        watcher.end(None, type(error).__name__)
        raise


async def _around_async(watcher: Exchange | Retries, method: Any, args: Any, kwargs: Any) -> Any:
    try:
        watcher.begin()
        response = await method(*args, **kwargs)
        watcher.running.clear()
        watcher.end(response)
        return response
    except BaseException as error:
        watcher.running.clear()
        watcher.end(None, type(error).__name__)
        raise


class Client(Library):
    """A client's method that returns once all its attempts are over."""

    def look(self, /, *args: object, **options: object) -> Retries:
        return Retries()


class Httpx(Library):
    """`httpx` and `httpx2`, under most model clients. `send` covers redirects and every transport."""

    def look(self, client: object, request: Any, **options: object) -> Exchange | None:
        body = self._content_of(request)
        is_likely = may_be_call(request.method, request.url.path, body)
        return self.exchange(str(request.url), body) if is_likely else None

    def _content_of(self, message: Any) -> Any:
        try:
            return message.content
        except (self.module.RequestNotRead, self.module.ResponseNotRead):
            return None

    def watch(self, response: Any, reply: Reply) -> None:
        reply.status, reply.is_cached = response.status_code, is_cached(response.headers)
        if (content := self._content_of(response)) is not None:
            reply.end_with(content)
            return
        if encoding := response.headers.get("content-encoding"):
            reply.unpack = partial(self._unpack, encoding)
        response.stream = self.tee(response.stream, reply)

    def _unpack(self, encoding: str, data: bytes) -> Iterator[bytes]:
        """httpx unpacks each slice whole, and a few bytes of Brotli can stand for megabytes."""
        slices = (data[start : start + 32] for start in range(0, len(data), 32))
        packed = self.module.Response(200, headers={"content-encoding": encoding}, content=slices)
        with suppress(self.module.DecodingError):  # A client may stop reading at a stream's last event.
            yield from packed.iter_bytes()


class Requests(Library):
    """OpenTelemetry wraps `Session.send`, and cannot unwrap it from under ours. So we wrap the adapter's."""

    is_outermost = False

    def look(self, adapter: object, request: Any, *args: object, **options: object) -> Exchange | None:
        url, body = request.url, request.body
        return self.exchange(url, body) if may_be_call(request.method, url, body) else None

    def watch(self, response: Any, reply: Reply) -> None:
        reply.status, reply.is_cached = response.status_code, is_cached(response.headers)
        response.raw = self.tee(response.raw, reply)


class Dspy(Requests):
    """The transport that DSPy brings, which speaks HTTP over its own sockets."""

    is_outermost = True

    def watch(self, response: Any, reply: Reply) -> None:
        reply.status = response.status
        response._chunks = self.tee(response._chunks, reply)


class Botocore(Library):
    """`botocore`, under boto3. `make_request` covers its retries."""

    is_outermost = False

    def look(self, endpoint: object, operation_model: object, request_dict: Any) -> Exchange | None:
        url, body = request_dict["url"], request_dict["body"]
        # aiobotocore's subclass returns a coroutine, and its request is seen in aiohttp.
        if may_be_call(request_dict["method"], url, body) and type(endpoint) is self.module.Endpoint:
            return self.exchange(url, body)
        return None

    def watch(self, result: Any, reply: Reply) -> None:
        response, parsed = result
        reply.status = response.status_code
        stream = parsed.get("stream") or parsed.get("body")  # An EventStream, or a StreamingBody.
        if stream is None:
            reply.end_with(response.content)
        else:
            stream._raw_stream = self.tee(stream._raw_stream, reply)


class Aiohttp(Library):
    """The public methods of `aiohttp` return before anything is sent, and all lead to `_request`."""

    def look(self, session: Any, method: str, str_or_url: object, **options: Any) -> Exchange | None:
        value = options.get("json")
        body = options.get("data") if value is None else value
        if may_be_call(method, f"/{str_or_url}", body):  # The URL may be relative to the session's.
            with suppress(ValueError):
                url = str(session._build_url(str_or_url))
                return self.exchange(url, body if value is None else partial(_aiohttp_json, session, value))
        elif method == "GET" and "Sec-WebSocket-Key" in (options.get("headers") or ()):
            _count_if_to_model(str(str_or_url))
        return None

    def watch(self, response: Any, reply: Reply) -> None:
        reply.status, reply.is_cached = response.status, is_cached(response.headers)
        if (body := response._body) is not None:  # A middleware has read it.
            reply.end_with(body)
        else:
            response.content = self.tee(response.content, reply)


class WebSockets(Library):
    """The handshake of `websockets`, under `openai` and `google-genai`, or of `websocket-client`."""

    def look(self, socket: Any, url: str = "", **options: object) -> None:
        _count_if_to_model(url or (getattr(socket, "uri", None) or socket.wsuri).resource_name)


def _count_if_to_model(url: str) -> None:
    """The calls on a WebSocket are not read, so each connection to a model counts as one lost run."""
    if _MODEL_SOCKET.search(url) and spans.may_begin_run(context.get_current()):
        outcomes.count("lost", reasons.UNSUPPORTED_ENDPOINT)


def _aiohttp_json(session: Any, value: object) -> object:
    serialize = getattr(session, "_json_serialize_bytes", None) or session.json_serialize
    with suppress(TypeError, ValueError):
        if serialize is not json.dumps:
            json.dumps(value, skipkeys=True, default=_refuse_iterator)
        return serialize(value)
    return None


def _refuse_iterator(value: object) -> None:
    """The application's own serialiser may take one, and would use it up."""
    if isinstance(value, Iterator):
        raise TypeError
