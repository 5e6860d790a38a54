"""A model call that is recorded by hand, made to fit the format."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from opentelemetry.context import Context

from evalshift_otel._internal import limits
from evalshift_otel._internal.guard import ignoring
from evalshift_otel._internal.jsonio import Json, equal_start
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.messages import any_format, generation
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.messages.transcript import arguments_of
from evalshift_otel.model import reasons
from evalshift_otel.model.records import Agent, ModelCall, Role, ToolRequest
from evalshift_otel.model.values import Copier, amount, text_of, whole
from evalshift_otel_instrumentors.recording.faults import guarded
from evalshift_otel_instrumentors.recording.function_schemas import given_toolset, inferred_toolset
from evalshift_otel_instrumentors.tracing import spans
from evalshift_otel_instrumentors.tracing.scope import Scope


class HandCall:
    """No public method raises."""

    def __init__(self, parent: Scope, ctx: Context) -> None:
        self.scope = parent
        """The scope around the call, until it has begun and has its own."""
        self._ctx = ctx
        self._record = ModelCall()
        self._copier = Copier()
        self._texts: list[str] = []

    @guarded
    def set_request(self, model_id: Any, input: Any, tools: Any) -> None:
        record = self._record
        record.model = "" if model_id is None else text_of(model_id)
        if not self.scope.is_wanted:
            return
        try:
            record.input = self._prompt(input)
        except MALFORMED:
            record.mark_incomplete(reasons.UNREADABLE)
        if tools is not None:
            record.tools = given_toolset(tools)
        elif run := self._run_with_tools():
            record.tools = run.tools
        else:
            record.tools, record.tools_inferred = inferred_toolset(), True

    def _prompt(self, given: Any) -> Json:
        """Messages that are as an earlier call recorded them are not copied again."""
        known: list[Json] = []
        if type(given) is list and (group := self.scope.group) and group.prompts:
            given = list(given)  # Another thread may be changing the original.
            with ignoring(Exception):  # An array in a message may refuse to be compared.
                if earlier := group.call_beginning_like(given):
                    known = earlier.input[: equal_start(earlier.input, given)]
        rest = any_format.readable(self._copy(given[len(known) :] if known else given))
        return known + rest if known else rest

    def _copy(self, content: Any) -> Json:
        before = self._copier.placeholders
        plain = self._copier.copy(content)
        if self._copier.placeholders > before:  # The name of a type is no content.
            self._record.mark_incomplete(reasons.UNREADABLE)
        return plain

    def _run_with_tools(self) -> Agent | None:
        scope: Scope | None = self.scope
        while scope is not None:
            if isinstance(run := scope.record, Agent) and (run.tools_given or run.role is Role.RUN):
                return run if run.tools_given else None
            scope = scope.parent
        return None

    @guarded
    def set_config(self, config: Any) -> None:
        if isinstance(config, Mapping):  # Pick first: the rest may be large, or not ours to read.
            config = generation.pick(config)
        plain = self._copier.copy(config)
        self._record.config = generation.pick(plain) if isinstance(plain, dict) else {}
        with suppress(*MALFORMED):
            generation.apply_tool_choice(self._record)

    @guarded
    def set_usage(self, input_tokens: Any, output_tokens: Any, cost_usd: Any, latency_ms: Any) -> None:
        record = self._record
        record.input_tokens, record.output_tokens = whole(input_tokens), whole(output_tokens)
        record.cost_usd = amount(cost_usd)
        record.latency_ms = None if latency_ms is None else whole(latency_ms)

    @guarded
    def set_requested(self, calls: Any) -> None:
        """A list with an entry that cannot be read is not known: a shorter one would be wrong."""
        plain = self._copier.copy(calls) if self.scope.is_wanted else None
        requests = [_request(call) for call in plain] if isinstance(plain, list) else [None]
        self._record.requested = [r for r in requests if r] if all(requests) else None

    @guarded
    def add_text(self, text: Any) -> None:
        if not self.scope.is_wanted:
            return
        if isinstance(text, str):
            self._texts.append(text)
            self._copier.size += len(text)
            if self._copier.size > limits.BYTES_PER_RUN:
                raise Refused(reasons.TOO_LARGE)
        elif text is not None:
            self._record.mark_incomplete(reasons.UNREADABLE)

    @guarded
    def begin(self) -> None:
        self.scope = spans.begin(self._record, self.scope, self._ctx)

    @guarded
    def finish(self, error: BaseException | None) -> None:
        self._record.output = "".join(self._texts)
        if self.scope.record is self._record:
            spans.finish(self.scope, error)

    @guarded
    def record_at_once(self, output: Any) -> None:
        self._record.output = self._copy(output) if self.scope.is_wanted else ""
        self.scope = spans.begin(self._record, self.scope, self._ctx)
        self._record.end = self._record.start
        spans.finish(self.scope)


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
