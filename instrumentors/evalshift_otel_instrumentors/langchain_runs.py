"""LangChain's runs in progress, as scopes. All handlers share them, so two on one run record it once."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from evalshift_otel import lifecycle, limits
from evalshift_otel.bounded import Recent
from evalshift_otel.tracing import tracker
from evalshift_otel.tracing.scope import Scope


@dataclass(slots=True)
class LangChainRun:
    scope: Scope
    """Its own span's or, for a chain that has none, that of the run around it."""
    has_span: bool
    name: str = ""
    wrapper: Scope | None = None
    """The agent span made around a root run that is not a chain."""
    root: Scope | None = None
    thread_id: object = None
    answering: bool = False
    """A model's first token has come. What runs in its context from now on is the stream's consumer."""


runs: Recent[UUID | None, LangChainRun] = Recent(10 * limits.OPEN_RUNS)

model_call: ContextVar[UUID | None] = ContextVar("evalshift_langchain_call", default=None)
"""The model run begun last in this context. LangChain's own context does not reach inside model calls."""


def config_here() -> Mapping[str, Any]:
    """The config that LangChain hands down to what is called at this point."""
    module = sys.modules.get("langchain_core.runnables.config")
    return (module and module.var_child_runnable_config.get()) or {}


def _innermost() -> Scope | None:
    """Lets client hooks and `@capture.tool` find the LangChain run that they are called from."""
    parent_id = getattr(config_here().get("callbacks"), "parent_run_id", None)
    found = [
        run.scope for run in (runs.get(parent_id), runs.get(model_call.get())) if run and not run.answering
    ]
    return max(found, key=lambda scope: scope.order, default=None)


tracker.finders.append(_innermost)
lifecycle.after_fork(runs.reset)
