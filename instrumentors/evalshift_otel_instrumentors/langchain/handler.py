"""Records LangChain's runs as scopes. All handlers share the runs in progress, so two record a run once."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from uuid import UUID

from opentelemetry import context
from opentelemetry.context import Context

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.suppression import is_suppressed
from evalshift_otel.messages import langchain
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.records import Agent, ModelCall, Record, Retrieval, Role, Source, ToolRun
from evalshift_otel.model.toolsets import NO_TOOLS, Toolset
from evalshift_otel.model.values import snapshot, text_of
from evalshift_otel.settings import configuration
from evalshift_otel.settings.arguments import Redactor, check_redact, check_suite
from evalshift_otel_exporters.assembly.tree import is_readable
from evalshift_otel_instrumentors.recording import declared
from evalshift_otel_instrumentors.recording.function_schemas import given_toolset
from evalshift_otel_instrumentors.registry import LangChainHandler
from evalshift_otel_instrumentors.tracing import spans
from evalshift_otel_instrumentors.tracing.scope import Scope
from evalshift_otel_instrumentors.tracing.tracker import tracker

if TYPE_CHECKING or find_spec("langchain_core"):
    from langchain_core.callbacks import BaseCallbackHandler
else:
    BaseCallbackHandler = object

Claim = Callable[[Agent], bool]
"""Puts a handler's options on a root run's record, and says whether it had any."""


@dataclass(slots=True)
class LangChainRun:
    scope: Scope
    """Its own span's or, for a chain that has none, that of the run around it."""
    root: Scope | None = None
    chain: Agent | None = None
    """The record of a chain that has no span, or none yet."""
    is_wrapped: bool = False
    """It is a root run that is not a chain, and `root` is the agent span made around it."""
    thread_id: object = None
    read_prompt: Callable[[bool], None] | None = None
    """For a model call: reads its request, with all of its messages or, given false, only the last."""
    answering: bool = False
    """A model's first token has come. What runs in its context from now on is the stream's consumer."""


runs: Recent[UUID | None, LangChainRun] = Recent(10 * limits.OPEN_RUNS)

model_call: ContextVar[UUID | None] = ContextVar("evalshift_langchain_call", default=None)
"""The model run begun last in this context. LangChain's own context does not reach inside model calls."""


def _config_here() -> Mapping[str, Any]:
    """The config that LangChain hands down to what is called at this point."""
    module = sys.modules.get("langchain_core.runnables.config")
    return (module and module.var_child_runnable_config.get()) or {}


def _innermost() -> Scope | None:
    """Lets client hooks and `@capture.tool` find the LangChain run that they are called from."""
    parent_id = getattr(_config_here().get("callbacks"), "parent_run_id", None)
    found = [
        run.scope for run in (runs.get(parent_id), runs.get(model_call.get())) if run and not run.answering
    ]
    return max(found, key=lambda scope: scope.order, default=None)


def _begin(claim: Claim, record: Record, details: Mapping[str, Any]) -> LangChainRun | None:
    """Note a run's start. A chain's `record` is an `Agent`. Returns None if the run needs nothing more."""
    run_id, parent = details["run_id"], runs.get(details.get("parent_run_id"))
    if (known := runs.get(run_id)) is not None:
        if known.root and isinstance(root := known.root.record, Agent) and not root.suite:
            # The user's handler is on a part of a run that another has begun. It may not unmask the rest.
            redact = root.redact
            claim(root)
            root.redact = root.redact or redact
        return None
    ctx = context.get_current()
    if is_suppressed(ctx):
        return None
    inner, metadata = tracker.enclosing(ctx), details.get("metadata") or {}
    if parent is not None and parent.scope.group is not None and not parent.scope.group.is_over:
        run = _begin_child(record, details, parent, inner, ctx)
    elif inner is not None or spans.may_begin_run(ctx):
        run = _begin_root(claim, record, metadata, inner, ctx)
    else:
        return None
    run.thread_id = metadata.get("thread_id")
    runs.put(run_id, run)
    return run if run.scope.record.kept is not False else None


def _begin_root(
    claim: Claim, record: Record, metadata: Any, inner: Scope | None, ctx: Context
) -> LangChainRun:
    agent = record if isinstance(record, Agent) else Agent(source=Source.FRAMEWORK)
    agent.role = Role.AGENT if agent.name and metadata.get("lc_agent_name") == agent.name else Role.FLOW
    agent.conversation = _conversation(metadata)
    claimed = claim(agent)
    if claimed and not isinstance(record, ModelCall):  # That may be one round of the user's own loop.
        agent.role, agent.resumable = Role.AGENT if inner else Role.RUN, False
    if record is not agent and not claimed:
        record.conversation = agent.conversation
        return LangChainRun(spans.begin(Scope(record, inner), ctx))
    root = spans.begin(Scope(agent, inner), ctx)
    scope = root if record is agent else spans.begin(Scope(record, root), ctx)
    return LangChainRun(scope, root, is_wrapped=scope is not root)


def _begin_child(
    record: Record, details: Mapping[str, Any], parent: LangChainRun, inner: Scope | None, ctx: Context
) -> LangChainRun:
    is_node = any(str(tag).startswith("graph:step:") for tag in details.get("tags") or ())
    if is_node and parent.chain and parent.chain.name:  # Only its first node shows that it is a subgraph.
        parent.scope, parent.chain = spans.begin(Scope(parent.chain, parent.scope), ctx), None
    # The application may have begun a run or tool of its own between two of LangChain's.
    between = inner and inner.record.source is not Source.FRAMEWORK and inner.is_in(parent.scope)
    around = inner if inner and between else parent.scope
    metadata = details.get("metadata") or {}
    if isinstance(record, Agent) and metadata.get("thread_id") not in (None, parent.thread_id):
        record.conversation = _conversation(metadata)  # A thread of its own.
        return LangChainRun(spans.begin(Scope(record, around), ctx), parent.root)
    if parent.root is parent.scope and parent.scope.record.conversation is None:
        # Only LangGraph copies the thread id into the metadata, which is all that a root run's start shows.
        parent.scope.record.conversation = _conversation(_config_here().get("configurable") or {})
    if isinstance(record, Agent):
        if not isinstance(around.record, ToolRun):
            return LangChainRun(around, parent.root, chain=record)
        record.role = Role.FLOW  # A sub-agent, perhaps.
    return LangChainRun(spans.begin(Scope(record, around), ctx), parent.root)


def _end(run_id: UUID, result: object, error: BaseException | None) -> None:
    run = runs.pop(run_id)
    if run is None or run.chain is not None:
        return
    record, wrapper = run.scope.record, run.root if run.is_wrapped else None
    try:
        is_needed = run.read_prompt is None or not _was_hooked(run.scope)
        if run.read_prompt is not None:
            run.read_prompt(is_needed)
        if error is None and record.kept is not False:
            langchain.read_result(record, result)
        if not is_needed and isinstance(record, ModelCall):
            record.input = None
        if wrapper and isinstance(agent := wrapper.record, Agent):
            said = record.output if isinstance(record, ModelCall) else getattr(record, "result", None)
            agent.final_output = said if said and isinstance(said, str) else None
    except Exception as fault:
        tracker.drop(run.scope.group, fault)
    # A closed stream, or LangGraph's way to pause for a human or to hand over.
    if any(kind.__name__ in ("GeneratorExit", "GraphBubbleUp") for kind in type(error).__mro__):
        if isinstance(record, Agent):
            record.abandoned, record.resumable = isinstance(error, GeneratorExit), True
        elif isinstance(record, ModelCall):
            record.mark_incomplete(reasons.CUT_SHORT)
        error = None
    spans.finish(run.scope, error)
    if wrapper:
        spans.finish(wrapper, error)


def _was_hooked(scope: Scope) -> bool:
    """Whether a hook has read this model call's request, which makes its history needless to read again."""
    call = scope.group.ended.records[-1] if scope.group and scope.group.ended else None
    if not isinstance(call, ModelCall) or configuration.settings().export_content:
        return False
    return call.parent_id == scope.record.span_id and call.source is Source.HOOK and is_readable(call)


def _conversation(fields: Mapping[str, Any]) -> Conversation | None:
    thread_id = fields.get("thread_id")
    return None if thread_id in (None, "") else Conversation.named(text_of(thread_id))


tracker.finders.append(_innermost)


def _callback(method: Callable[..., None]) -> Callable[..., None]:
    """A fault in a callback drops its whole run, and never reaches LangChain."""

    @wraps(method)
    def guarded(self: _Handler, *args: Any, **kwargs: Any) -> None:
        known = None
        try:
            known = _run_of(kwargs)  # A callback that ends a run forgets it.
            method(self, *args, **kwargs)
        except BaseException as fault:
            known = known or _run_of(kwargs)
            tracker.drop(known.scope.group if known else None, fault)

    return guarded


def _run_of(details: Mapping[str, Any]) -> LangChainRun | None:
    return runs.get(details.get("run_id")) or runs.get(details.get("parent_run_id"))


class _Handler(LangChainHandler, BaseCallbackHandler):
    """The handler that `instrument()` attaches, which names no suite."""

    run_inline = True  # In the caller's context, and in order.
    raise_error = True  # Only the application's own exceptions, such as a timeout, leave our callbacks.

    def _claim(self, agent: Agent) -> bool:
        return False

    @_callback
    def on_chain_start(self, serialized: Any, inputs: Any, **details: Any) -> None:
        name = _name(serialized, details)
        is_chosen = not name.startswith(("Runnable", "LangGraph", "AgentExecutor"))  # By the user.
        _begin(self._claim, Agent(source=Source.FRAMEWORK, name=name if is_chosen else ""), details)

    @_callback
    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        parameters, metadata = details.get("invocation_params") or {}, details.get("metadata") or {}
        names = (parameters.get("model"), parameters.get("model_name"), metadata.get("ls_model_name"))
        call = ModelCall(
            source=Source.FRAMEWORK,
            model=text_of(next(filter(None, names), _name(serialized, details))),
            provider=text_of(metadata.get("ls_provider", "")),
        )
        run = _begin(self._claim, call, details)
        model_call.set(details["run_id"])
        if run is not None:
            root = run.root.record if run.root else None
            tools = root.tools if isinstance(root, Agent) else None
            prompt = messages[0] if isinstance(messages[0], str) else list(messages[0])
            run.read_prompt = partial(_read_request, call, prompt, serialized or {}, dict(parameters), tools)

    def on_llm_start(self, serialized: Any, prompts: Any, **details: Any) -> None:
        self.on_chat_model_start(serialized, prompts, **details)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **details: Any) -> None:
        with guard:
            if run := runs.get(run_id):
                run.answering = True

    @_callback
    def on_tool_start(self, serialized: Any, input_str: str, **details: Any) -> None:
        tool = ToolRun(source=Source.FRAMEWORK, name=_name(serialized, details))
        tool.call_id = text_of(details.get("tool_call_id") or "") or None
        if _begin(self._claim, tool, details):
            inputs = details.get("inputs")
            tool.arguments = snapshot(inputs if isinstance(inputs, dict) else {"input": input_str})

    @_callback
    def on_retriever_start(self, serialized: Any, query: str, **details: Any) -> None:
        retrieval = Retrieval(source=Source.FRAMEWORK, name=_name(serialized, details), query=text_of(query))
        _begin(self._claim, retrieval, details)

    @_callback
    def _on_end(self, *given: object, run_id: UUID, **details: Any) -> None:
        # LangServe gives the result by name, and each kind of run has its own name for it.
        [result] = given or map(details.get, details.keys() & {"outputs", "response", "output", "documents"})
        _end(run_id, result, None)

    @_callback
    def _on_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        _end(run_id, None, error)

    on_chain_end = on_llm_end = on_tool_end = on_retriever_end = _on_end
    on_chain_error = on_llm_error = on_tool_error = on_retriever_error = _on_error


class EvalShiftCallbackHandler(_Handler):
    """Records each root run of LangChain or LangGraph as a capture in `suite`.

    One instance serves many runs and threads. The conversation id is the run's `thread_id`. `tools` is the
    toolset of models that do not report their own.
    """

    def __init__(
        self, *, suite: str, code_version: str = "", redact: bool | Redactor | None = None, tools: Any = None
    ) -> None:
        check_redact(redact)
        self._suite, self._code_version = check_suite(suite), text_of(code_version or "")
        self._redact, self._tools = redact, tools
        declared.suite(self._suite)

    def _claim(self, agent: Agent) -> bool:
        agent.suite, agent.code_version = self._suite, self._code_version
        if self._redact is not None:
            agent.redact = self._redact
        if self._tools is not None:
            agent.tools, agent.tools_given = given_toolset(langchain.definitions(self._tools)), True
        return True


def _read_request(
    call: ModelCall, prompt: Any, serialized: Any, parameters: Any, tools: Toolset | None, whole: bool
) -> None:
    try:
        if tools is None and langchain.reports_its_tools(_class_name(serialized)):
            tools = NO_TOOLS
        settings = langchain.settings(serialized, parameters)
        langchain.read_request(call, prompt if whole else prompt[-1:], settings, tools)
    except MALFORMED:
        call.input = None
        call.mark_incomplete(reasons.UNREADABLE)


def _name(serialized: Any, details: Mapping[str, Any]) -> str:
    serialized = serialized or {}
    return text_of(details.get("name") or serialized.get("name") or _class_name(serialized))


def _class_name(serialized: Mapping[str, Any]) -> Any:
    return (serialized.get("id") or [""])[-1]


ATTACHED = _Handler()
