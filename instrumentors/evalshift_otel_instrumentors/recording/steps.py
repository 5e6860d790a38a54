"""Begins the runs, tool calls and model calls that are recorded by hand."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from opentelemetry import context
from opentelemetry.context import Context

from evalshift_otel._internal import limits, outcomes
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel._internal.suppression import is_suppressed
from evalshift_otel.format import paths
from evalshift_otel.format.paths import input_hash
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.records import Agent, Role, ToolRun
from evalshift_otel.model.values import Copier, text_of, whole
from evalshift_otel.settings.checks import check_redact, check_suite
from evalshift_otel_exporters import runtime
from evalshift_otel_instrumentors.recording import declared
from evalshift_otel_instrumentors.recording.arguments import Binder
from evalshift_otel_instrumentors.recording.function_schemas import given_toolset
from evalshift_otel_instrumentors.recording.model_calls import HandCall
from evalshift_otel_instrumentors.recording.options import RunOptions
from evalshift_otel_instrumentors.recording.protocol import Step
from evalshift_otel_instrumentors.recording.span_steps import SpanStep, ToolStep
from evalshift_otel_instrumentors.tracing import generators, inheritance, spans, strays, threads, tracker
from evalshift_otel_instrumentors.tracing.providers import providers
from evalshift_otel_instrumentors.tracing.scope import Scope


def warm_up() -> None:
    runtime.current().prepare()


def name_conversation(conversation_id: object) -> list[str] | None:
    threads.install()
    return None if conversation_id is None or conversation_id == "" else [text_of(conversation_id)]


def begin_run(options: RunOptions, binder: Binder | None, args: Any, kwargs: Any) -> Step | None:
    ctx, scope = context.get_current(), None
    try:
        if not spans.may_begin_run(ctx):
            return None
        if binder is None:
            _check_session(options)
        sessions, outer = runtime.current().tracker.sessions, spans.enclosing(ctx)
        if outer is not None and sessions.is_suspended(outer):  # This is its consumer, and no sub-agent.
            outer = None
        record = _agent(options, _conversation(options, binder is not None, outer, ctx), outer)
        scope = spans.begin(record, outer, ctx)
        step = SpanStep(scope)
        if binder is None and generators.can_yield(kwargs):
            sessions.add(kwargs, scope, ctx)
        elif binder is None:
            step.end_if_collected()
        if record.kept is False:
            outcomes.count("skipped", reasons.SAMPLED_OUT)
        else:
            _note_input(record, args if binder is None else binder.by_name(args, kwargs))
            if options.tools is not None:
                record.tools, record.tools_given = given_toolset(options.tools), True
        return step
    except BaseException as fault:
        if scope is None:
            return SpanStep(spans.dropped_run(fault))
        tracker.drop(scope.group, fault)
        return SpanStep(scope)


def _agent(options: RunOptions, conversation: Conversation | None, outer: Scope | None) -> Agent:
    record = Agent(
        role=Role.RUN,
        name=options.suite,
        suite=options.suite,
        conversation=conversation,
        redact=options.redact,
        code_version=text_of(options.code_version or ""),
        turn_index=None if options.turn_index is None else whole(options.turn_index),
        resumable=False,
    )
    if options.parent_capture_id:
        record.parent_capture_id = text_of(options.parent_capture_id)
    elif outer and outer.group:
        suite = runtime.current().settings().suite
        record.parent_capture_id = paths.capture_id(outer.group.root.record, suite)
    return record


def _note_input(record: Agent, given: Any) -> None:
    """The input is only ever hashed, so no size of it loses the run."""
    copier = Copier()
    with suppress(Refused):
        record.input = copier.copy(given)
        if copier.size >= limits.MIB:
            record.input_hash = input_hash(record.input, record.conversation, record.turn_index)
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


def _conversation(options: RunOptions, fixed: bool, outer: Scope | None, ctx: Context) -> Conversation | None:
    given = options.conversation_id
    if given is None or given == "":
        return None
    if not fixed:
        return Conversation.named(text_of(given))
    if around := inheritance.conversation_here(outer, ctx):
        return around
    outcomes.warn_once(
        "@capture.agent(conversation_id=...) gives every call the same id, so the CLI will read those runs "
        "as one another's history. Name each conversation with `with capture.conversation(id):` instead."
    )
    return Conversation.named(text_of(given))._replace(folder=None)


def _run_in_progress(note_stray: Callable[[], None]) -> tuple[Scope | None, Context]:
    """None also if neither a capture nor the host would get anything from a step of the run."""
    ctx = context.get_current()
    if is_suppressed(ctx):
        return None, ctx
    if (run := spans.enclosing(ctx)) is None:
        note_stray()
    return run if run and (run.is_wanted or providers.host()) else None, ctx


def begin_tool(name: str, binder: Binder, args: Any, kwargs: Any) -> Step | None:
    parent, ctx = _run_in_progress(partial(strays.note_tool, name))
    if parent is None:
        return None
    try:
        record, copier = ToolRun(name=text_of(name)), Copier()
        if parent.is_wanted:
            record.arguments = copier.copy(binder.by_name(args, kwargs))
        return ToolStep(spans.begin(record, parent, ctx), record, copier)
    except BaseException as fault:
        tracker.drop(parent.group, fault)
        return None


def hand_call(model_id: Any, input: Any, tools: Any, generation: Any) -> HandCall | None:
    parent, ctx = _run_in_progress(strays.note_model_call)
    if parent is None:
        return None
    call = HandCall(parent, ctx)
    call.set_request(model_id, input, tools)
    if generation is not None:
        call.set_config(generation)
    return call
