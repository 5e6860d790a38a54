"""LangChain and LangGraph, through a callback handler. It can be imported without them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import wraps
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar, cast
from uuid import UUID

from opentelemetry import context
from opentelemetry.context import Context

from evalshift_otel import ambient, gate, reasons
from evalshift_otel.checks import check_redact, check_suite
from evalshift_otel.conversations import Conversation
from evalshift_otel.patching import Patches
from evalshift_otel.protocols import Redactor
from evalshift_otel.recording import declared
from evalshift_otel.recording.offered import given_toolset
from evalshift_otel.records import Agent, ModelCall, Record, Retrieval, Role, Source, ToolRun
from evalshift_otel.tracing import spans, tracker
from evalshift_otel.tracing.scope import Scope, is_suppressed
from evalshift_otel.values import Copier, text_of
from evalshift_otel.wire.api import MALFORMED
from evalshift_otel_instrumentors import langchain_values as values
from evalshift_otel_instrumentors.langchain_runs import LangChainRun, config_here, model_call, runs

if TYPE_CHECKING or find_spec("langchain_core"):
    from langchain_core.callbacks import BaseCallbackHandler
else:
    BaseCallbackHandler = object

F = TypeVar("F", bound=Callable[..., None])


def _callback(method: F) -> F:
    """A fault in a callback drops its whole run, and never reaches LangChain."""

    @wraps(method)
    def guarded(self: _Handler, *args: Any, **kwargs: Any) -> None:
        known = runs.get(kwargs.get("run_id")) or runs.get(kwargs.get("parent_run_id"))
        try:
            method(self, *args, **kwargs)
        except Exception as fault:
            known = known or runs.get(kwargs.get("run_id"))
            tracker.drop(known.scope.group if known else None, fault)

    return cast(F, guarded)


class _Handler(BaseCallbackHandler):
    """The handler that `instrument()` attaches, which names no suite."""

    run_inline = True  # In the caller's context, and in order.

    def _claim(self, agent: Agent) -> bool:
        """Put the user's options on a root run's record, if there are any."""
        return False

    def _begin(self, record: Record | None, name: str, details: Mapping[str, Any]) -> LangChainRun | None:
        """Note a run's start. A chain has no `record`. Returns None if the run needs nothing more."""
        run_id, parent = details["run_id"], runs.get(details.get("parent_run_id"))
        if (known := runs.get(run_id)) is not None:
            if known.root and isinstance(root := known.root.record, Agent) and not root.suite:
                self._claim(root)  # The user's handler is on a part of a run that another has begun.
            return None
        ctx = context.get_current()
        if is_suppressed(ctx):
            return None
        inner = None if ambient.left_out.get() else tracker.enclosing(ctx)
        if parent is None or parent.scope.group is None or parent.scope.group.closed:
            if inner is None and not spans.may_begin_run(ctx):
                return None
            run = self._begin_root(record, name, details.get("metadata") or {}, inner, ctx)
        else:
            run = _begin_child(record, name, details, parent, inner, ctx)
        run.thread_id = (details.get("metadata") or {}).get("thread_id")
        runs.put(run_id, run)
        return run if run.scope.record.kept is not False else None

    def _begin_root(
        self, record: Record | None, name: str, metadata: Mapping[str, Any], inner: Scope | None, ctx: Context
    ) -> LangChainRun:
        agent = Agent(
            source=Source.FRAMEWORK,
            role=Role.AGENT if name and metadata.get("lc_agent_name") == name else Role.FLOW,
            name=name if _is_named(name) else "",
            conversation=_conversation(metadata),
        )
        claimed = self._claim(agent)
        if claimed and not isinstance(record, ModelCall):  # That may be one round of the user's own loop.
            agent.role, agent.resumable = Role.AGENT if inner else Role.RUN, False
        if record is not None and not claimed:
            record.conversation = agent.conversation
            return LangChainRun(spans.begin(record, inner, ctx), has_span=True)
        root = spans.begin(agent, inner, ctx)
        if record is None:
            return LangChainRun(root, has_span=True, root=root)
        return LangChainRun(spans.begin(record, root, ctx), has_span=True, wrapper=root, root=root)

    def _end(
        self, run_id: UUID, read: Callable[[Any], None] | None, error: BaseException | None = None
    ) -> None:
        run = runs.pop(run_id)
        if run is None or not run.has_span:
            return
        record = run.scope.record
        if _is_control_flow(error):
            if isinstance(record, Agent):
                record.abandoned, record.resumable = isinstance(error, GeneratorExit), True
            elif isinstance(record, ModelCall):
                record.gap = reasons.CUT_SHORT
            error = None
        try:
            if read is not None and record.kept is not False:
                read(record)
            if run.wrapper and isinstance(agent := run.wrapper.record, Agent):
                said = record.output if isinstance(record, ModelCall) else getattr(record, "result", None)
                agent.final_output = said if said and isinstance(said, str) else None
        except Exception as fault:
            tracker.drop(run.scope.group, fault)
        spans.finish(run.scope, error)
        if run.wrapper:
            spans.finish(run.wrapper, error)

    @_callback
    def on_chain_start(self, serialized: Any, inputs: Any, **details: Any) -> None:
        self._begin(None, _name(serialized, details), details)

    @_callback
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **details: Any) -> None:
        def read(agent: Agent) -> None:
            agent.final_output = values.final_text(outputs)
            # A graph that ends on a tool request has paused for a human, and goes on in a later run.
            agent.resumable = agent.resumable or (isinstance(outputs, Mapping) and "messages" in outputs)

        self._end(run_id, read)

    @_callback
    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        parameters, metadata = details.get("invocation_params") or {}, details.get("metadata") or {}
        names = (parameters.get("model"), parameters.get("model_name"), metadata.get("ls_model_name"))
        call = ModelCall(
            source=Source.FRAMEWORK,
            model=text_of(next(filter(None, names), _name(serialized, details))),
            provider=text_of(metadata.get("ls_provider", "")),
        )
        run = self._begin(call, "", details)
        model_call.set(details["run_id"])
        if run is not None:
            root = run.root.record if run.root else None
            try:
                values.read_request(
                    call, messages[0], parameters, root.tools if isinstance(root, Agent) else None
                )
            except MALFORMED:
                call.input, call.gap = None, reasons.UNREADABLE

    def on_llm_start(self, serialized: Any, prompts: Any, **details: Any) -> None:
        self.on_chat_model_start(serialized, prompts, **details)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **details: Any) -> None:
        if run := runs.get(run_id):
            run.answering = True

    @_callback
    def on_llm_end(self, response: Any, *, run_id: UUID, **details: Any) -> None:
        def read(call: ModelCall) -> None:
            try:
                values.read_reply(call, response)
            except MALFORMED:
                call.gap = reasons.UNREADABLE

        self._end(run_id, read)

    @_callback
    def on_tool_start(self, serialized: Any, input_str: str, **details: Any) -> None:
        call_id = details.get("tool_call_id")
        tool = ToolRun(
            source=Source.FRAMEWORK,
            name=_name(serialized, details),
            call_id=text_of(call_id) if call_id else None,
        )
        if self._begin(tool, "", details):
            copier, inputs = Copier(), details.get("inputs")
            tool.arguments = copier.copy(inputs if isinstance(inputs, dict) else {"input": input_str})
            tool.size = copier.size

    @_callback
    def on_tool_end(self, output: Any, *, run_id: UUID, **details: Any) -> None:
        def read(tool: ToolRun) -> None:
            values.read_tool_result(tool, output, copier := Copier())
            tool.size += copier.size

        self._end(run_id, read)

    @_callback
    def on_retriever_start(self, serialized: Any, query: str, **details: Any) -> None:
        self._begin(
            Retrieval(source=Source.FRAMEWORK, name=_name(serialized, details), query=text_of(query)),
            "",
            details,
        )

    @_callback
    def on_retriever_end(self, documents: Any, *, run_id: UUID, **details: Any) -> None:
        def read(retrieval: Retrieval) -> None:
            copier = Copier()
            retrieval.documents = [
                copier.copy(
                    {
                        "page_content": getattr(found, "page_content", found),
                        "metadata": getattr(found, "metadata", {}),
                    }
                )
                for found in documents
            ]
            retrieval.size = copier.size

        self._end(run_id, read)

    @_callback
    def _on_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._end(run_id, None, error)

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
            agent.tools, agent.tools_given = given_toolset(values.definitions(self._tools)), True
        return True


def _begin_child(
    record: Record | None,
    name: str,
    details: Mapping[str, Any],
    parent: LangChainRun,
    inner: Scope | None,
    ctx: Context,
) -> LangChainRun:
    if not parent.has_span and _is_named(parent.name) and _is_graph_node(details):
        subgraph = Agent(source=Source.FRAMEWORK, name=parent.name)  # Only its first node shows what it is.
        parent.scope, parent.has_span = spans.begin(subgraph, parent.scope, ctx), True
    # The application may have begun a run or tool of its own between two of LangChain's.
    between = inner and inner.record.source is not Source.FRAMEWORK and inner.is_in(parent.scope)
    around = inner if inner and between else parent.scope
    metadata = details.get("metadata") or {}
    if record is None and metadata.get("thread_id") not in (None, parent.thread_id):  # A thread of its own.
        name = name if _is_named(name) else ""
        record = Agent(source=Source.FRAMEWORK, name=name, conversation=_conversation(metadata))
    elif parent.root is parent.scope and parent.scope.record.conversation is None:
        # Only LangGraph copies the thread id into the metadata, which is all that a root run's start shows.
        parent.scope.record.conversation = _conversation(config_here().get("configurable") or {})
    if record is None and isinstance(around.record, ToolRun):  # A sub-agent, perhaps.
        record = Agent(source=Source.FRAMEWORK, role=Role.FLOW, name=name if _is_named(name) else "")
    scope = around if record is None else spans.begin(record, around, ctx)
    return LangChainRun(scope, has_span=record is not None, name=name, root=parent.root)


def _conversation(fields: Mapping[str, Any]) -> Conversation | None:
    thread_id = fields.get("thread_id")
    return None if thread_id in (None, "") else Conversation.named(text_of(thread_id))


def _name(serialized: Any, details: Mapping[str, Any]) -> str:
    serialized = serialized or {}
    return text_of(details.get("name") or serialized.get("name") or (serialized.get("id") or [""])[-1])


def _is_named(name: str) -> bool:
    """Whether the user chose this chain's name."""
    return bool(name) and not name.startswith(("Runnable", "LangGraph", "AgentExecutor"))


def _is_graph_node(details: Mapping[str, Any]) -> bool:
    return any(tag.startswith("graph:step:") for tag in details.get("tags") or ())


def _is_control_flow(error: BaseException | None) -> bool:
    """A closed stream, or LangGraph's way to pause for a human or to hand over."""
    return any(kind.__name__ in ("GeneratorExit", "GraphBubbleUp") for kind in type(error).__mro__)


class _Attached:
    """What LangChain asks for a handler to add to each run. It expects a context variable."""

    handler = _Handler()

    def get(self) -> _Handler | None:
        return self.handler if gate.is_open() else None


def hook(module: ModuleType, patches: Patches) -> None:
    attached = _Attached()
    module.register_configure_hook(attached, inheritable=True, handle_class=_Handler)

    def detach() -> None:
        module._configure_hooks[:] = [entry for entry in module._configure_hooks if entry[0] is not attached]

    patches.on_restore(detach)
