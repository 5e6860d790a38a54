"""Steps recorded by hand outside any run, which may belong to a run that their thread knows nothing of.

They are not put into that run, as the thread may be serving another. Without them it may be a wrong case.
"""

from __future__ import annotations

import threading
import time

from evalshift_otel._internal import lifecycle, limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall, Source
from evalshift_otel_instrumentors.tracing import threads
from evalshift_otel_instrumentors.tracing.scope import Group

_tools: Recent[str, tuple[int, int]] = Recent(limits.REMEMBERED)
"""By name: when a tool was last called outside any run, and on which thread."""

lifecycle.after_fork(_tools.reset)


def note_model_call() -> None:
    if group := threads.run_that_started_this_thread():
        group.root.record.mark_incomplete(reasons.STEP_ELSEWHERE)


def note_tool(name: str) -> None:
    _tools.put(name, (time.time_ns(), threading.get_ident()))


def doubt(group: Group) -> None:
    """At a run's end. Where the model's requests are not known, the tools that ran stand for them."""
    calls = [record for _, record in list(group.ended) if isinstance(record, ModelCall)] if _tools else []
    for call in calls:
        if call.source is Source.HAND and call.requested is None and call.tools:
            for when, thread in filter(None, map(_tools.get, call.tools.names)):
                if when >= group.root.record.start and thread != threading.get_ident():
                    group.root.record.mark_incomplete(reasons.STEP_ELSEWHERE)
