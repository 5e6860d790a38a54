"""Begins the runs, tool calls and model calls that are recorded by hand."""

from __future__ import annotations

from contextlib import suppress
from logging import DEBUG
from typing import Any

from opentelemetry import context
from opentelemetry.context import Context

from evalshift_otel import wiring
from evalshift_otel._internal import limits, outcomes
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.format import paths
from evalshift_otel.format.hashes import input_hash
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import Conversation, is_drawn
from evalshift_otel.model.records import Agent, Role, ToolRun
from evalshift_otel.model.values import Copier, text_of, whole
from evalshift_otel.recording import declared
from evalshift_otel.recording.arguments import Binder
from evalshift_otel.recording.function_schemas import given_toolset
from evalshift_otel.recording.model_calls import HandCall
from evalshift_otel.recording.options import RunOptions
from evalshift_otel.recording.span_steps import SpanStep, ToolStep
from evalshift_otel.recording.wrappers import Step
from evalshift_otel.settings import configuration
from evalshift_otel.settings.checks import check_redact, check_suite
from evalshift_otel.settings.configuration import settings
from evalshift_otel.tracing import providers, spans, threads
from evalshift_otel.tracking import conversation_block, generators, inheritance, tracker
from evalshift_otel.tracking.conversation_block import LeftOut
from evalshift_otel.tracking.scope import Scope, is_suppressed

# Looked up once, for the path of a run that is sampled out: it takes about a microsecond.
_random, _conversation_block, _is_logged = (
    providers.rng.random,
    conversation_block.conversation.get,
    outcomes.log.isEnabledFor,
)
_is_hostless = providers.is_hostless
_current_context = context._RUNTIME_CONTEXT.get_current
_sampled_out = outcomes.counter("skipped", reasons.SAMPLED_OUT)


def warm_up() -> None:
    wiring.prepare()


def name_conversation(conversation_id: object) -> list[str] | None:
    threads.install()
    return None if conversation_id is None or conversation_id == "" else [text_of(conversation_id)]


def begin_run(options: RunOptions, binder: Binder | None, args: Any, kwargs: Any) -> Step | None:
    ctx = _current_context()
    draw = _random()
    current = configuration.in_force
    # Most runs of a busy service end here: drawn out, with nothing around them that could say otherwise.
    if (
        current is not None
        and (rate := current.sample_rate) is not None
        and draw >= rate
        and not (ctx or _conversation_block() or current.sdk_disabled or _is_logged(DEBUG))
        and _is_hostless()
        and binder is not None
        and options.conversation_id is None
        and not (tracker.finders and tracker.enclosing(ctx))
    ):
        _sampled_out[0] += 1
        return LeftOut((True,))
    return _begin_run(options, binder, args, kwargs, ctx, draw)


def _begin_run(
    options: RunOptions, binder: Binder | None, args: Any, kwargs: Any, ctx: Context, draw: float
) -> Step | None:
    if not spans.may_begin_run(ctx):
        return None
    if binder is None:
        _check_session(options)
    outer = tracker.enclosing(ctx)
    if outer is not None and generators.is_suspended(outer):  # This is its consumer, and no sub-agent.
        outer = None
    in_generator = binder is None and generators.can_yield(kwargs)
    conversation = _conversation(options, binder is not None, outer, ctx)
    kept = _is_kept(draw, conversation, outer, ctx)
    if not kept and providers.host() is None and not in_generator:
        threads.install()
        outcomes.count("skipped", reasons.SAMPLED_OUT)
        return LeftOut((True,))

    record = Agent(
        role=Role.RUN,
        name=options.suite,
        suite=options.suite,
        conversation=conversation,
        kept=kept,
        redact=options.redact,
        code_version=text_of(options.code_version or ""),
        turn_index=None if options.turn_index is None else whole(options.turn_index),
        resumable=False,
    )
    if options.parent_capture_id:
        record.parent_capture_id = text_of(options.parent_capture_id)
    elif outer and outer.group:
        record.parent_capture_id = paths.capture_id(outer.group.root.record, settings().suite)
    if kept:
        _note_input(record, args if binder is None else binder.by_name(args, kwargs))
        if options.tools is not None:
            record.tools = given_toolset(options.tools)
            record.tools_given = True
    scope = spans.begin(record, outer, ctx)
    if in_generator:
        generators.add(kwargs, scope, ctx)
    return SpanStep(scope)


def _note_input(record: Agent, given: Any) -> None:
    """The input is only ever hashed, so no size of it loses the run."""
    copier = Copier()
    with suppress(Refused):
        record.input = copier.copy(given)
        if copier.size < limits.MIB:
            record.size = copier.size
        else:
            record.input_hash = input_hash(record.input, record.conversation, record.turn_index)
            record.input = None


def _check_session(options: RunOptions) -> None:
    try:
        check_redact(options.redact)
        declared.suite(check_suite(options.suite))
    except (TypeError, ValueError) as error:
        outcomes.count("lost", reasons.BAD_ARGUMENT, f"(In agent_session, {error}.)")
        raise outcomes.Counted from None


def _conversation(options: RunOptions, fixed: bool, outer: Scope | None, ctx: Context) -> Conversation | None:
    given = options.conversation_id
    if given is not None and given != "" and not fixed:
        return Conversation.named(text_of(given))
    around = inheritance.conversation_here(outer, ctx)
    if around or given is None or given == "":
        return around
    outcomes.warn_once(
        "@capture.agent(conversation_id=...) gives every call the same id, so the CLI will read those runs "
        "as one another's history. Name each conversation with `with capture.conversation(id):` instead."
    )
    return Conversation.named(text_of(given))._replace(folder=None)


def _is_kept(draw: float, conversation: Conversation | None, outer: Scope | None, ctx: Context) -> bool:
    rate = spans.sample_rate()
    if conversation and conversation.folder:
        return rate is None or rate >= 1 or conversation.draw < rate
    if inheritance.is_left_out(ctx):
        return False
    if outer is not None:
        if outer.record.kept is not None or outer.group is None:
            return bool(outer.record.kept)
        root = outer.group.root.record
        return is_drawn(rate, root.conversation, root.trace_id)
    return rate is None or draw < rate


def _run_in_progress() -> tuple[Scope | None, Context]:
    ctx = context.get_current()
    return None if is_suppressed(ctx) else tracker.enclosing(ctx), ctx


def begin_tool(name: str, binder: Binder, args: Any, kwargs: Any) -> Step | None:
    parent, ctx = _run_in_progress()
    if parent is None or parent.group is None or (parent.group.dropped and providers.host() is None):
        return None
    try:
        record, copier = ToolRun(name=text_of(name)), Copier()
        if parent.record.kept is not False and not parent.group.dropped:
            record.arguments = copier.copy(binder.by_name(args, kwargs))
        return ToolStep(spans.begin(record, parent, ctx), record, copier)
    except Exception as fault:
        tracker.drop(parent.group, fault)
        return None


def hand_call(model_id: Any, input: Any, tools: Any, generation: Any) -> HandCall | None:
    parent, ctx = _run_in_progress()
    return None if parent is None else HandCall(parent, ctx).asked(model_id, input, tools, generation)
