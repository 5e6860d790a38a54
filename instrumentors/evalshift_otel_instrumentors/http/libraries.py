"""How each HTTP library shows a request and its response. `registry` names the methods that are wrapped."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from opentelemetry import context

from evalshift_otel._internal import outcomes
from evalshift_otel.model import reasons
from evalshift_otel_instrumentors.http.exchange import Attempt
from evalshift_otel_instrumentors.http.protocols import is_cached, may_be_call
from evalshift_otel_instrumentors.http.sending import Library, Request
from evalshift_otel_instrumentors.tracing import spans

_MODEL_SOCKET = re.compile(
    r"(?:/responses|/(?:v1|openai)/(?:realtime|live/sessions)|\.BidiGenerateContent\w*)/?(?:\?|$)"
    r"|/realtime\?(?:.*&)?model="
)
"""OpenAI's Responses, Realtime and Live, also on Azure or behind a gateway, and Gemini Live."""


class Httpx(Library):
    """`httpx` and `httpx2`, under most model clients. `send` covers redirects and every transport."""

    def look(self, client: object, request: Any, **options: object) -> Request | None:
        body = self._content_of(request)
        return (str(request.url), body) if may_be_call(request.method, request.url.path, body) else None

    def _content_of(self, message: Any) -> Any:
        try:
            return message.content
        except (self.module.RequestNotRead, self.module.ResponseNotRead):
            return None

    def watch(self, response: Any, attempt: Attempt) -> None:
        attempt.status, attempt.is_cached = response.status_code, is_cached(response.headers)
        if (content := self._content_of(response)) is not None:
            attempt.end_with(content)
            return
        if encoding := response.headers.get("content-encoding"):
            attempt.unpack = partial(self._unpack, encoding)
        response.stream = self.tee(response.stream, attempt)

    def _unpack(self, encoding: str, data: bytes) -> Iterator[bytes]:
        """httpx unpacks each slice whole, and a few bytes of Brotli can stand for megabytes."""
        slices = (data[start : start + 32] for start in range(0, len(data), 32))
        packed = self.module.Response(200, headers={"content-encoding": encoding}, content=slices)
        with suppress(self.module.DecodingError):  # A client may stop reading at a stream's last event.
            yield from packed.iter_bytes()


class Requests(Library):
    """OpenTelemetry wraps `Session.send`, and cannot unwrap it from under ours. So we wrap the adapter's."""

    is_outermost = False

    def look(self, adapter: object, request: Any, *args: object, **options: object) -> Request | None:
        return (request.url, request.body) if may_be_call(request.method, request.url, request.body) else None

    def watch(self, response: Any, attempt: Attempt) -> None:
        attempt.status, attempt.is_cached = response.status_code, is_cached(response.headers)
        response.raw = self.tee(response.raw, attempt)


class Dspy(Requests):
    """The transport that DSPy brings, which speaks HTTP over its own sockets."""

    is_outermost = True

    def watch(self, response: Any, attempt: Attempt) -> None:
        attempt.status = response.status
        response._chunks = self.tee(response._chunks, attempt)


class Botocore(Library):
    """`botocore`, under boto3. `make_request` covers its retries."""

    is_outermost = False

    def look(self, endpoint: object, operation_model: object, request_dict: Any) -> Request | None:
        url, body = request_dict["url"], request_dict["body"]
        # aiobotocore's subclass returns a coroutine, and its request is seen in aiohttp.
        if may_be_call(request_dict["method"], url, body) and type(endpoint) is self.module.Endpoint:
            return url, body
        return None

    def watch(self, result: Any, attempt: Attempt) -> None:
        response, parsed = result
        attempt.status = response.status_code
        stream = parsed.get("stream") or parsed.get("body")  # An EventStream, or a StreamingBody.
        if stream is None:
            attempt.end_with(response.content)
        else:
            stream._raw_stream = self.tee(stream._raw_stream, attempt)


class Aiohttp(Library):
    """The public methods of `aiohttp` return before anything is sent, and all lead to `_request`."""

    def look(self, session: Any, method: str, str_or_url: object, **options: Any) -> Request | None:
        # The URL may be relative to the session's.
        if may_be_call(
            method, f"/{str_or_url}", options.get("data" if options.get("json") is None else "json")
        ):
            with suppress(ValueError):
                return str(session._build_url(str_or_url)), partial(_aiohttp_body, session, options)
        elif method == "GET" and "Sec-WebSocket-Key" in (options.get("headers") or ()):
            _count_if_to_model(str(str_or_url))
        return None

    def watch(self, response: Any, attempt: Attempt) -> None:
        attempt.status, attempt.is_cached = response.status, is_cached(response.headers)
        if (body := response._body) is not None:  # A middleware has read it.
            attempt.end_with(body)
        else:
            response.content = self.tee(response.content, attempt)


class WebSockets(Library):
    """The handshake of `websockets`, under `openai` and `google-genai`, or of `websocket-client`."""

    def look(self, socket: Any, url: str = "", **options: object) -> None:
        _count_if_to_model(url or (getattr(socket, "uri", None) or socket.wsuri).resource_name)


def _count_if_to_model(url: str) -> None:
    """The calls on a WebSocket are not read, so each connection to a model counts as one lost run."""
    if _MODEL_SOCKET.search(url) and spans.may_begin_run(context.get_current()):
        outcomes.count("lost", reasons.UNSUPPORTED_ENDPOINT)


def _aiohttp_body(session: Any, options: dict[str, Any]) -> object:
    if options.get("json") is None:
        return options.get("data")
    serialize = getattr(session, "_json_serialize_bytes", None) or session.json_serialize
    with suppress(TypeError, ValueError):
        if serialize is not json.dumps:
            json.dumps(options["json"], skipkeys=True, default=_refuse_iterator)
        return serialize(options["json"])
    return None


def _refuse_iterator(value: object) -> None:
    """The application's own serialiser may take one, and would use it up."""
    if isinstance(value, Iterator):
        raise TypeError
