"""`aiohttp`. Its public methods return before anything is sent, and all lead to `_request`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from evalshift_otel._internal.patching import Patches
from evalshift_otel_instrumentors.http import sending, tee
from evalshift_otel_instrumentors.http.attempt import Attempt
from evalshift_otel_instrumentors.http.protocols import may_be_call
from evalshift_otel_instrumentors.http.sending import Library, Request


def _look(session: Any, method: str, str_or_url: object, **options: Any) -> Request | None:
    if may_be_call(method, f"/{str_or_url}"):  # It may be relative to the session's.
        with suppress(ValueError):
            return Request(str(session._build_url(str_or_url)), partial(_body, session, options))
    return None


def _body(session: Any, options: dict[str, Any]) -> object:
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


def _watch(response: Any, attempt: Attempt) -> None:
    attempt.status = response.status
    if (body := response._body) is not None:  # A middleware has read it.
        attempt.end_with(body)
    else:
        response.content = tee.AsyncBody(response.content, attempt)


def hook(client: ModuleType, patches: Patches) -> None:
    patches.wrap(client.ClientSession, "_request", sending.async_wrapper(Library(_look, _watch)))
