"""Being a guest: joining the host's tracer provider whenever it appears, and a private one until then."""

from __future__ import annotations

import threading
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

from opentelemetry import trace
from opentelemetry.sdk.resources import OTELResourceDetector
from opentelemetry.sdk.trace import SpanLimits, Tracer, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON, DEFAULT_ON

from evalshift_otel import __version__
from evalshift_otel._internal import lifecycle
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.patching import Patches
from evalshift_otel.model import attributes
from evalshift_otel.model.records import Service
from evalshift_otel_instrumentors.tracing.processor import EvalShiftSpanProcessor
from evalshift_otel_instrumentors.tracing.sampler import ConversationSampler, rng

_KEEP_ROOTS = (DEFAULT_ON.get_description(), ALWAYS_ON.get_description())  # type: ignore[no-untyped-call]


class Outlet(NamedTuple):
    """A tracer for our spans."""

    tracer: Tracer
    service: Service
    keeps_roots: bool = False
    """Whether the host samples every new trace."""


class _Ids(RandomIdGenerator):
    generate_span_id = staticmethod(partial(rng.getrandbits, 64))
    generate_trace_id = staticmethod(partial(rng.getrandbits, 128))


class _Private(TracerProvider):
    """Never global, and its spans are never current: that would put a `traceparent` on outgoing requests."""


class _Providers(lifecycle.Listener):
    """There is one for the process, as there is one global provider."""

    def __init__(self) -> None:
        self.processor = EvalShiftSpanProcessor()
        """The processor that we add. Without `instrument()` it minds only the runs recorded by hand."""
        self.processor.starts_runs = False
        self._patches = Patches()
        self._joined: WeakSet[TracerProvider] = WeakSet()
        self._lock = threading.RLock()
        self._chosen: Any = None
        self._seen: Any = None
        self._host: Outlet | None = None
        self._private: Outlet | None = None

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def reset(self) -> None:
        self._private = None

    def instrument(self, provider: trace.TracerProvider | None) -> None:
        """Join `provider` alone or, without one, every provider that hands out a tracer from now on."""
        self.processor.starts_runs, self._chosen, self._seen = True, provider or self._chosen, None
        self.host()

    def uninstrument(self) -> None:
        """A processor cannot be removed from a provider, so ours stays, and starts no more runs."""
        self.processor.starts_runs, self._chosen, self._seen, self._host = False, None, None, None
        self._patches.restore()

    def host(self) -> Outlet | None:
        """The tracer of the host's SDK provider, if it has one by now."""
        provider = self._chosen or trace.get_tracer_provider()
        if provider is not self._seen:
            self._follow(provider)
        return self._host

    def private(self) -> Outlet:
        if self._private is None:
            provider = _Private(
                sampler=ConversationSampler(host=ALWAYS_OFF),
                resource=OTELResourceDetector().detect(),
                shutdown_on_exit=False,
                span_limits=SpanLimits(*[SpanLimits.UNSET] * 8),
            )
            self._private = _outlet(provider.get_tracer(attributes.SCOPE, __version__))
        return self._private

    def _follow(self, provider: trace.TracerProvider) -> None:
        with self._lock:
            if not self._patches.undoings:
                self._patches.wrap(TracerProvider, "get_tracer", self._on_get_tracer)
            self._host = None
            # The hook sees the SDK provider behind any proxy. Logfire's asks again for each tracer that is
            # still alive when it is reconfigured, so this one is held.
            self._proxy_tracer = provider.get_tracer(attributes.SCOPE, __version__)
            self._seen = provider

    def _on_get_tracer(self, get_tracer: Any, provider: TracerProvider, args: Any, kwargs: Any) -> Any:
        tracer = get_tracer(*args, **kwargs)
        with guard:
            if isinstance(tracer, Tracer) and not isinstance(provider, _Private):
                ours = (args[0] if args else kwargs.get("instrumenting_module_name")) == attributes.SCOPE
                if ours or (self.processor.starts_runs and self._chosen is None):
                    self._join(provider)
                if ours:
                    self._host = _outlet(tracer)
        return tracer

    def _join(self, provider: TracerProvider) -> None:
        with self._lock:
            if provider not in self._joined:
                self._joined.add(provider)
                present = getattr(provider._active_span_processor, "_span_processors", ())
                if not any(isinstance(processor, EvalShiftSpanProcessor) for processor in present):
                    provider.add_span_processor(self.processor)


def _outlet(tracer: Any) -> Outlet:
    """Fit out our own tracer. The provider, and so the host's tracers, are left as they are."""
    if not isinstance(tracer.sampler, ConversationSampler):
        tracer.sampler = ConversationSampler(host=tracer.sampler)
    if type(tracer.id_generator) is RandomIdGenerator:
        tracer.id_generator = _Ids()
    keeps_roots = (tracer.sampler.host or DEFAULT_ON).get_description() in _KEEP_ROOTS
    return Outlet(tracer, Service.of(tracer.resource.attributes), keeps_roots)


providers = _Providers()
lifecycle.add_listener(providers)
