"""Being a guest: joining the host's tracer provider whenever it appears, and a private one until then."""

from __future__ import annotations

import random
import threading
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakSet

from opentelemetry import trace
from opentelemetry.sdk.resources import OTELResourceDetector
from opentelemetry.sdk.trace import SpanLimits, Tracer, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator, RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, DEFAULT_ON, Decision, Sampler, SamplingResult

from evalshift_otel import __version__
from evalshift_otel._internal import lifecycle
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.patching import Patches
from evalshift_otel.model import attributes
from evalshift_otel.model.records import Service
from evalshift_otel.settings import gate
from evalshift_otel.tracing.processor import EvalShiftSpanProcessor
from evalshift_otel.tracing.sampler import ConversationSampler

rng = random.Random()
"""Ours alone: drawing from the shared generator would change what a seeded program does."""


class Outlet(NamedTuple):
    """A tracer for our spans."""

    tracer: Tracer
    service: Service
    rate: float | None = None
    """The rate of a `ConversationSampler` that the user installed."""
    keeps_roots: bool = False
    """Whether the host samples every new trace."""


class _Ids(IdGenerator):
    def generate_span_id(self) -> int:
        return rng.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return rng.getrandbits(128) or 1

    def is_trace_id_random(self) -> bool:
        return True


class _Guest(EvalShiftSpanProcessor):
    """The processor that we add. Without `instrument()` it minds only the runs recorded by hand."""

    def _starts_runs(self) -> bool:
        return _instrumented and gate.is_open()


_patches = Patches()
_joined: WeakSet[TracerProvider] = WeakSet()
_lock = threading.RLock()
_instrumented = False
_chosen: Any = None
_seen: Any = None
_host: Outlet | None = None
_proxy_tracer: Any = None


def instrument(provider: trace.TracerProvider | None) -> None:
    """Join `provider` alone or, without one, every provider that hands out a tracer from now on."""
    global _instrumented, _chosen, _seen
    _instrumented, _chosen, _seen = True, provider or _chosen, None
    host()


def uninstrument() -> None:
    """A processor cannot be removed from a provider, so ours stays, and starts no more runs."""
    global _instrumented, _chosen, _seen, _host
    _instrumented, _chosen, _seen, _host = False, None, None, None
    _patches.restore()


def host() -> Outlet | None:
    """The tracer of the host's SDK provider, if it has one by now."""
    if is_hostless():
        return None
    provider = _chosen or trace.get_tracer_provider()
    if provider is not _seen:
        _follow(provider)
    return _host


def is_hostless() -> bool:
    """True if `host()` has found no provider, and none has been set since. Far quicker than asking again."""
    return trace._TRACER_PROVIDER is None and _seen is trace._PROXY_TRACER_PROVIDER


def _follow(provider: trace.TracerProvider) -> None:
    global _seen, _host, _proxy_tracer
    with _lock:
        if not _patches:
            _patches.wrap(TracerProvider, "get_tracer", _on_get_tracer)
        _host = None
        # The hook sees the SDK provider behind any proxy. Logfire's asks again for each tracer that is still
        # alive when it is reconfigured, so this one is held.
        _proxy_tracer = provider.get_tracer(attributes.SCOPE, __version__)
        _seen = provider


def _on_get_tracer(get_tracer: Any, provider: TracerProvider, args: Any, kwargs: Any) -> Any:
    global _host
    tracer = get_tracer(*args, **kwargs)
    with guard:
        if isinstance(tracer, Tracer) and not isinstance(provider, _Private):
            ours = (args[0] if args else kwargs.get("instrumenting_module_name")) == attributes.SCOPE
            if ours or (_instrumented and _chosen is None):
                _join(provider)
            if ours:
                _host = _outlet(tracer)
    return tracer


def _join(provider: TracerProvider) -> None:
    with _lock:
        if provider not in _joined:
            _joined.add(provider)
            present = getattr(provider._active_span_processor, "_span_processors", ())
            if not any(isinstance(processor, EvalShiftSpanProcessor) for processor in present):
                provider.add_span_processor(_Guest())


def _outlet(tracer: Tracer) -> Outlet:
    """Fit out our own tracer. The provider, and so the host's tracers, are left as they are."""
    if not isinstance(tracer.sampler, ConversationSampler):
        tracer.sampler = ConversationSampler(host=tracer.sampler)
    if type(tracer.id_generator) is RandomIdGenerator:
        tracer.id_generator = _Ids()
    always: list[Sampler] = [DEFAULT_ON, ALWAYS_ON]
    keeps_roots = (tracer.sampler.host or DEFAULT_ON).get_description() in [
        s.get_description() for s in always
    ]
    return Outlet(tracer, Service.of(tracer.resource.attributes), tracer.sampler.explicit_rate, keeps_roots)


class _RecordOnly(Sampler):
    _result = SamplingResult(Decision.RECORD_ONLY)

    def should_sample(self, *args: Any, **kwargs: Any) -> SamplingResult:
        return self._result

    def get_description(self) -> str:
        return "RecordOnly"


class _Private(TracerProvider):
    """Never global, and its spans are never current: that would put a `traceparent` on outgoing requests."""


@cache
def private() -> Outlet:
    resource = OTELResourceDetector().detect()
    provider = _Private(
        sampler=_RecordOnly(),
        resource=resource,
        shutdown_on_exit=False,
        id_generator=_Ids(),
        span_limits=SpanLimits(*[SpanLimits.UNSET] * 8),
    )
    provider.add_span_processor(_Guest())
    tracer: Any = provider.get_tracer(attributes.SCOPE, __version__)
    return Outlet(tracer, Service.of(resource.attributes))


def _forked() -> None:
    global _lock
    _lock = threading.RLock()
    rng.seed()


lifecycle.after_fork(_forked)
lifecycle.on_reset(private.cache_clear)
