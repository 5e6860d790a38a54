"""`requests`. OpenTelemetry wraps `Session.send`, and cannot take its wrapper off from under another."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from evalshift_otel._internal.patching import Patches
from evalshift_otel_instrumentors.http import sending, tee
from evalshift_otel_instrumentors.http.attempt import Attempt
from evalshift_otel_instrumentors.http.protocols import may_be_call
from evalshift_otel_instrumentors.http.sending import Library, Request


def _look(adapter: object, request: Any, *args: object, **options: object) -> Request | None:
    return Request(request.url, lambda: request.body) if may_be_call(request.method, request.url) else None


def _watch(response: Any, attempt: Attempt) -> None:
    attempt.status = response.status_code
    response.raw = tee.Body(response.raw, attempt)


def hook(adapters: ModuleType, patches: Patches) -> None:
    patches.wrap(adapters.HTTPAdapter, "send", sending.wrapper(Library(_look, _watch, is_outermost=False)))
