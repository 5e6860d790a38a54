"""A model call that is recorded by hand, made to fit the format."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec

from opentelemetry.context import Context

from evalshift_otel._internal import limits
from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages import generation, hand_recorded, tool_choice
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.messages.transcript import arguments_of
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Agent, ModelCall, Role, ToolRequest
from evalshift_otel.model.values import Copier, amount, text_of, whole
from evalshift_otel.recording.function_schemas import given_toolset, inferred_toolset
from evalshift_otel.tracing import spans
from evalshift_otel.tracking import tracker
from evalshift_otel.tracking.scope import Scope

P = ParamSpec("P")


def _while_recording(
    method: Callable[Concatenate[HandCall, P], None],
) -> Callable[Concatenate[HandCall, P], None]:
    """Skip the work if the run's content is not wanted, and drop the run if the work fails."""

    @wraps(method)
    def guarded(self: HandCall, /, *args: P.args, **kwargs: P.kwargs) -> None:
        if self.parent.is_wanted:
            try:
                method(self, *args, **kwargs)
            except BaseException as fault:
                tracker.drop(self.parent.group, fault)

    return guarded


class HandCall:
    """No method raises."""

    def __init__(self, parent: Scope, ctx: Context) -> None:
        self.parent = parent
        self._ctx = ctx
        self._record = ModelCall()
        self._copier = Copier()
        self._texts: list[str] = []
        self._scope: Scope | None = None

    def asked(self, model_id: Any, input: Any, tools: Any, config: Any) -> HandCall:
        self._record.model = "" if model_id is None else text_of(model_id)
        self._set_request(input, tools)
        if config is not None:
            self.set_config(config)
        return self

    @_while_recording
    def _set_request(self, input: Any, tools: Any) -> None:
        record = self._record
        try:
            record.input = hand_recorded.readable(self._copy(input))
        except MALFORMED:
            record.mark_incomplete(reasons.UNREADABLE)
        if tools is not None:
            record.tools = given_toolset(tools)
        elif run := self._run_with_tools():
            record.tools = run.tools
        else:
            record.tools, record.tools_inferred = inferred_toolset(), True

    def _copy(self, content: Any) -> Json:
        if isinstance(content, (Iterator, AsyncIterator)):  # We may not read it, and its name is no content.
            self._record.mark_incomplete(reasons.UNREADABLE)
        return self._copier.copy(content)

    def _run_with_tools(self) -> Agent | None:
        scope: Scope | None = self.parent
        while scope is not None:
            if isinstance(run := scope.record, Agent) and (run.tools_given or run.role is Role.RUN):
                return run if run.tools_given else None
            scope = scope.parent
        return None

    @_while_recording
    def set_config(self, config: Any) -> None:
        if isinstance(config, Mapping):  # Pick first: the rest may be large, or not ours to read.
            config = generation.pick(config)
        plain = self._copier.copy(config)
        self._record.config = generation.pick(plain) if isinstance(plain, dict) else {}
        with suppress(*MALFORMED):
            tool_choice.apply(self._record)

    @_while_recording
    def set_usage(self, input_tokens: Any, output_tokens: Any, cost_usd: Any, latency_ms: Any) -> None:
        record = self._record
        record.input_tokens, record.output_tokens = whole(input_tokens), whole(output_tokens)
        record.cost_usd = amount(cost_usd)
        record.latency_ms = None if latency_ms is None else whole(latency_ms)

    @_while_recording
    def set_requested(self, calls: Any) -> None:
        """A list with an entry that cannot be read is not known: a shorter one would be wrong."""
        plain = self._copier.copy(calls)
        requests = [_request(call) for call in plain] if isinstance(plain, list) else [None]
        self._record.requested = [r for r in requests if r] if all(requests) else None

    @_while_recording
    def add_text(self, text: Any) -> None:
        if isinstance(text, str):
            self._texts.append(text)
            self._copier.size += len(text)
            if self._copier.size > limits.BYTES_PER_RUN:
                raise Refused(reasons.TOO_LARGE)
        elif text is not None:
            self._record.mark_incomplete(reasons.UNREADABLE)

    def begin(self) -> None:
        try:
            self._scope = spans.begin(self._record, self.parent, self._ctx)
        except BaseException as fault:
            tracker.drop(self.parent.group, fault)

    def finish(self, error: BaseException | None) -> None:
        self._record.output = "".join(self._texts)
        self._end(error)

    def record_at_once(self, output: Any) -> None:
        self._set_output(output)
        self.begin()
        self._record.end = self._record.start
        self._end(None)

    @_while_recording
    def _set_output(self, output: Any) -> None:
        self._record.output = self._copy(output)

    def _end(self, error: BaseException | None) -> None:
        if self._scope is not None:
            spans.finish(self._scope, error)


def _request(call: Json) -> ToolRequest | None:
    """Read our own shape, or that of any of the three clients."""
    if not isinstance(call, dict):
        return None
    function = call["function"] if isinstance(call.get("function"), dict) else call
    given = function.get("arguments", function.get("args", function.get("input")))
    arguments = given if type(given) is dict else arguments_of(given)
    if not function.get("name") or arguments is None:
        return None
    call_id = call.get("call_id") or call.get("id")
    return ToolRequest(text_of(function["name"]), arguments, text_of(call_id) if call_id else None)
