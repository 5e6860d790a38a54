"""`httpx` and `httpx2`, under most model clients. `send` covers redirects and every transport."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from evalshift_otel._internal.patching import Patches
from evalshift_otel_instrumentors.http import sending, tee
from evalshift_otel_instrumentors.http.attempt import Attempt
from evalshift_otel_instrumentors.http.protocols import may_be_call
from evalshift_otel_instrumentors.http.sending import Library, Request


def hook(httpx: ModuleType, patches: Patches) -> None:
    def look(client: object, request: Any, **options: object) -> Request | None:
        if may_be_call(request.method, request.url.path):
            return Request(str(request.url), partial(content_of, request))
        return None

    def content_of(message: Any) -> Any:
        try:
            return message.content
        except (httpx.RequestNotRead, httpx.ResponseNotRead):
            return None

    def unpack(encoding: str, data: bytes) -> bytes:
        """As far as it goes: a client stops at a stream's last event, perhaps before the gzip trailer."""
        pieces = []
        packed = httpx.Response(200, headers={"content-encoding": encoding}, content=iter([data]))
        with suppress(httpx.DecodingError):
            for piece in packed.iter_bytes():
                pieces.append(piece)
        return b"".join(pieces)

    def watch(body: type[tee.Body | tee.AsyncBody], response: Any, attempt: Attempt) -> None:
        attempt.status = response.status_code
        if (content := content_of(response)) is not None:
            attempt.end_with(content)
            return
        if encoding := response.headers.get("content-encoding"):
            attempt.unpack = partial(unpack, encoding)
        response.stream = body(response.stream, attempt)

    patches.wrap(httpx.Client, "send", sending.wrapper(Library(look, partial(watch, tee.Body))))
    patches.wrap(
        httpx.AsyncClient, "send", sending.async_wrapper(Library(look, partial(watch, tee.AsyncBody)))
    )
