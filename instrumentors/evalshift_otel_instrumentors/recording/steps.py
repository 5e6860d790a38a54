"""The runs, tool calls and model calls that are recorded by hand.

No method of a step raises an exception of ours. The application's own can come at any point, from a signal,
so `leave` and `finish` may be called twice.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN

from evalshift_otel._internal import limits, outcomes
from evalshift_otel._internal.guard import guard, ignoring, report
from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel._internal.suppression import is_suppressed
from evalshift_otel.format import paths
from evalshift_otel.messages import any_format, generation
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.messages.transcript import arguments_of
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.prompts import equal_start
from evalshift_otel.model.records import Agent, ModelCall, Role, ToolRequest, ToolRun
from evalshift_otel.model.values import Copier, amount, text_of, whole
from evalshift_otel.settings import configuration
from evalshift_otel.settings.arguments import check_redact, check_suite
from evalshift_otel_exporters.exporter import prepare as prepare
from evalshift_otel_instrumentors.recording import declared
from evalshift_otel_instrumentors.recording.declared import Binder, RunOptions
from evalshift_otel_instrumentors.recording.function_schemas import given_toolset, inferred_toolset
from evalshift_otel_instrumentors.recording.wrappers import YIELDED, guarded
from evalshift_otel_instrumentors.tracing import spans, threads
from evalshift_otel_instrumentors.tracing.providers import providers
from evalshift_otel_instrumentors.tracing.scope import Group, Scope, conversation_here
from evalshift_otel_instrumentors.tracing.tracker import tracker


class Step(Scope):
    """A run or a tool call, as the wrappers drive it."""

    enter, leave, pause = guarded(Scope.enter), guarded(Scope.leave), guarded(Scope.pause)

    def yielded(self, item: Any) -> None:
        """Only a tool's items are recorded."""

    def finish(self, result: Any, error: BaseException | None) -> None:
        raise NotImplementedError

    @guarded
    def outlived(self) -> None:
        """The result holds a stream that we cannot follow, and that may do the rest of the work."""
        if self.group and len(self.group.open) == 1:  # Otherwise the run waits for a model's stream.
            self.record.mark_incomplete(reasons.UNFINISHED)


class RunStep(Step):
    record: Agent
    frame_id = 0
    """The id of the generator's frame that has the run's `with` block, if one does."""
    _collected: weakref.finalize[Any, Any] | None = None

    @guarded
    def enter_block(self, session: object, caller: FrameType) -> None:
        ctx = context.get_current()
        if tracker.sessions.add(caller, self, ctx):
            self.frame_id = id(caller)
        else:
            # An interrupt can skip a `with` block's exit. Left open, its run would take in the next.
            # Not `__del__`, which always runs: Python discards what a signal handler raises in there.
            self._collected = weakref.finalize(session, self._give_up)
            self._collected.atexit = False
        self.enter()

    def _give_up(self) -> None:
        with guard:
            if self.group and not self.group.is_over:
                self.leave()
                spans.abandon(self, Refused(reasons.UNFINISHED))

    @guarded
    def finish(self, result: Any, error: BaseException | None) -> None:
        if isinstance(error, GeneratorExit):
            self.record.abandoned, error = True, None
        if self.frame_id:
            tracker.sessions.discard(self.frame_id, self)
        if self.group and threads.tools_outside_runs:
            threads.mark_if_tool_ran_elsewhere(self.group)
        if self._collected:
            self._collected.detach()
        spans.finish(self, error)


@dataclass(eq=False, repr=False)
class ToolStep(Step):
    record: ToolRun
    _copier: Copier = field(default_factory=Copier)
    _items: list[Json] = field(default_factory=list)

    @guarded
    def yielded(self, item: Any) -> None:
        self._items += self._copier.copy([item]) if self.is_wanted else ()

    @guarded
    def finish(self, result: Any, error: BaseException | None) -> None:
        if isinstance(error, GeneratorExit):  # The application has taken all that it wanted.
            error = None
        try:
            if error is None and self.is_wanted:
                self.record.result = self._items if result is YIELDED else self._copier.copy(result)
            self.record.result_unread = self._copier.placeholders > 0
        except BaseException as fault:
            spans.abandon(self, fault)
        else:
            spans.finish(self, error)


@dataclass(eq=False, repr=False)
class HandCall(Scope):
    """A model call, made to fit the format. Until it has begun, its `group` is that of its parent."""

    record: ModelCall
    _ctx: Context = field(default_factory=context.get_current)
    _copier: Copier = field(default_factory=Copier)
    _texts: list[str] = field(default_factory=list)

    @guarded
    def set_request(self, model_id: Any, given: Any, tools: Any) -> None:
        record = self.record
        record.model = "" if model_id is None else text_of(model_id)
        if not (self.group and self.is_wanted):
            return
        known: list[Json] = []  # Messages that are as an earlier call recorded them are not copied again.
        if type(given) is list and self.group.prompts:
            given = list(given)  # Another thread may be changing the original.
            with ignoring(Exception):  # An array in a message may refuse to be compared.
                if earlier := self.group.call_beginning_like(given):
                    known = earlier.input[: equal_start(earlier.input, given)]
        try:
            rest = any_format.readable(self._copier.copy(given[len(known) :] if known else given))
            record.input = known + rest if known else rest
        except MALFORMED:
            record.mark_incomplete(reasons.UNREADABLE)
        if tools is not None:
            record.tools = given_toolset(tools)
        elif run := self._run_with_tools():
            record.tools = run.tools
        else:
            record.tools, record.tools_inferred = inferred_toolset(), True

    def _run_with_tools(self) -> Agent | None:
        scope: Scope | None = self.parent
        while scope is not None:
            if isinstance(run := scope.record, Agent) and (run.tools_given or run.role is Role.RUN):
                return run if run.tools_given else None
            scope = scope.parent
        return None

    @guarded
    def set_config(self, config: Any) -> None:
        if isinstance(config, Mapping):  # Pick first: the rest may be large, or not ours to read.
            config = generation.pick(config)
        plain = Copier().copy(config)
        self.record.config = generation.pick(plain) if isinstance(plain, dict) else {}
        with suppress(*MALFORMED):
            generation.apply_tool_choice(self.record)

    @guarded
    def set_usage(self, input_tokens: Any, output_tokens: Any, cost_usd: Any, latency_ms: Any) -> None:
        record = self.record
        record.input_tokens, record.output_tokens = whole(input_tokens), whole(output_tokens)
        record.cost_usd = amount(cost_usd)
        record.latency_ms = None if latency_ms is None else whole(latency_ms)

    @guarded
    def set_requested(self, calls: Any) -> None:
        """A list with an entry that cannot be read is not known: a shorter one would be wrong."""
        plain = Copier().copy(calls) if calls is not None and self.is_wanted else None
        requests: list[Any] = list(map(_request, plain)) if isinstance(plain, list) else [None]
        self.record.requested = requests if all(requests) else None

    @guarded
    def add_text(self, text: Any) -> None:
        if not self.is_wanted:
            return
        if isinstance(text, str):
            self._texts.append(text)
            self._copier.size += len(text)
            if self._copier.size > limits.BYTES_PER_RUN:
                raise Refused(reasons.TOO_LARGE)
        elif text is not None:
            self.record.mark_incomplete(reasons.UNREADABLE)

    @guarded
    def begin(self) -> None:
        if self._copier.placeholders:  # The name of a type is no content.
            self.record.mark_incomplete(reasons.UNREADABLE)
        spans.begin(self, self._ctx)

    @guarded
    def finish(self, error: BaseException | None) -> None:
        self.record.output = "".join(self._texts)
        if self.span is not None:
            spans.finish(self, error)

    @guarded
    def record_at_once(self, output: Any) -> None:
        self.record.output = self._copier.copy(output) if self.is_wanted else ""
        self.begin()
        self.record.end = self.record.start
        if self.span is not None:
            spans.finish(self)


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


def name_conversation(conversation_id: object) -> str:
    threads.install()
    return "" if conversation_id is None else text_of(conversation_id)


def begin_run(options: RunOptions, binder: Binder | None, args: Any, kwargs: Any = None) -> RunStep | None:
    """A session has no `binder`, and its `args` are its input."""
    ctx, step = context.get_current(), None
    try:
        if not spans.may_begin_run(ctx):
            return None
        if binder is None:
            _check_session(options)
        outer = tracker.enclosing(ctx)
        if isinstance(outer, RunStep) and outer.frame_id and tracker.sessions.running() is not outer:
            outer = None  # This is the consumer of a suspended generator, and not its sub-agent.
        step = spans.begin(RunStep(_agent(options, binder is not None, outer, ctx), outer), ctx)
        record = step.record
        if record.kept is False:
            outcomes.count("skipped", reasons.SAMPLED_OUT)
        else:
            _note_input(record, args if binder is None else binder.by_name(args, kwargs))
            if options.tools is not None:
                record.tools, record.tools_given = given_toolset(options.tools), True
    except BaseException as fault:
        if step is not None:
            tracker.drop(step.group, fault)
        else:  # What a run that could not begin calls must not pass for runs of their own, unmasked.
            step = RunStep(Agent(kept=False), None, span=INVALID_SPAN, beneath=INVALID_SPAN)
            step.group = Group(step, dropped=True)
            report(fault)
    return step


def _agent(options: RunOptions, is_decorator: bool, outer: Scope | None, ctx: Context) -> Agent:
    record = Agent(
        role=Role.RUN,
        name=options.suite,
        suite=options.suite,
        redact=options.redact,
        code_version=text_of(options.code_version or ""),
        turn_index=None if options.turn_index is None else whole(options.turn_index),
        resumable=False,
    )
    if options.conversation_id is not None and options.conversation_id != "":
        record.conversation = Conversation.named(text_of(options.conversation_id))
        if is_decorator:
            record.conversation = conversation_here(outer, ctx) or _fixed_conversation(record.conversation)
    if options.parent_capture_id:
        record.parent_capture_id = text_of(options.parent_capture_id)
    elif outer and outer.group:
        suite = configuration.settings().suite
        record.parent_capture_id = paths.capture_id(outer.group.root.record, suite)
    return record


def _note_input(record: Agent, given: Any) -> None:
    """The input is only ever hashed, so no size of it loses the run."""
    copier = Copier()
    with suppress(Refused):
        record.input = copier.copy(given)
        if copier.size >= limits.MIB:
            record.input_hash = paths.input_hash(record.input, record.conversation, record.turn_index)
            record.input = None
        if copier.placeholders:  # Inputs that look the same may differ, so this one is like no other.
            record.input_hash = os.urandom(32).hex()


def _check_session(options: RunOptions) -> None:
    try:
        check_redact(options.redact)
        declared.suite(check_suite(options.suite))
    except (TypeError, ValueError) as error:
        outcomes.count("lost", reasons.BAD_ARGUMENT, f"(In agent_session, {error}.)")
        raise outcomes.Counted from None


def _fixed_conversation(given: Conversation) -> Conversation:
    outcomes.warn_once(
        "@capture.agent(conversation_id=...) gives every call the same id, so the CLI will read those runs "
        "as one another's history. Name each conversation with `with capture.conversation(id):` instead."
    )
    return given._replace(folder=None)


def _run_in_progress(ctx: Context, tool_name: str | None = None) -> Scope | None:
    """None also if neither a capture nor the host would get anything from a step of the run."""
    if is_suppressed(ctx):
        return None
    if (run := tracker.enclosing(ctx)) is None:
        threads.note_step_outside_run(tool_name)
    return run if run and (run.is_wanted or providers.host()) else None


def begin_tool(name: str, binder: Binder, args: Any, kwargs: Any) -> ToolStep | None:
    if (parent := _run_in_progress(ctx := context.get_current(), name)) is None:
        return None
    try:
        record = ToolRun(name=text_of(name))
        if parent.is_wanted:
            record.arguments = Copier().copy(binder.by_name(args, kwargs))
        return spans.begin(ToolStep(record, parent), ctx)
    except BaseException as fault:
        tracker.drop(parent.group, fault)
        return None


def hand_call(model_id: Any, input: Any, tools: Any, config: Any) -> HandCall | None:
    if (parent := _run_in_progress(context.get_current())) is None:
        return None
    call = HandCall(ModelCall(kept=parent.record.kept), parent, group=parent.group)
    call.set_request(model_id, input, tools)
    if config is not None:
        call.set_config(config)
    return call
