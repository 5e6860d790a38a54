"""LangChain and LangGraph, through a callback handler. It can be imported without them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import wraps
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar, cast
from uuid import UUID

from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.patching import Patches
from evalshift_otel.messages import langchain
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.model import reasons
from evalshift_otel.model.protocols import Redactor
from evalshift_otel.model.records import Agent, ModelCall, Retrieval, Source, ToolRun
from evalshift_otel.model.toolsets import NO_TOOLS
from evalshift_otel.model.values import Copier, snapshot, text_of
from evalshift_otel.settings import switch
from evalshift_otel.settings.checks import check_redact, check_suite
from evalshift_otel_instrumentors.langchain import runs_in_progress
from evalshift_otel_instrumentors.langchain.runs_in_progress import LangChainRun, model_call, runs
from evalshift_otel_instrumentors.recording import declared
from evalshift_otel_instrumentors.recording.function_schemas import given_toolset
from evalshift_otel_instrumentors.tracing import tracker

if TYPE_CHECKING or find_spec("langchain_core"):
    from langchain_core.callbacks import BaseCallbackHandler
else:
    BaseCallbackHandler = object

F = TypeVar("F", bound=Callable[..., None])


def _callback(method: F) -> F:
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

    return cast(F, guarded)


def _run_of(details: Mapping[str, Any]) -> LangChainRun | None:
    return runs.get(details.get("run_id")) or runs.get(details.get("parent_run_id"))


class _Handler(BaseCallbackHandler):
    """The handler that `instrument()` attaches, which names no suite."""

    run_inline = True  # In the caller's context, and in order.
    raise_error = True  # Only the application's own exceptions, such as a timeout, leave our callbacks.

    def _claim(self, agent: Agent) -> bool:
        return False

    @_callback
    def on_chain_start(self, serialized: Any, inputs: Any, **details: Any) -> None:
        runs_in_progress.begin(self._claim, details, name=_name(serialized, details))

    @_callback
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **details: Any) -> None:
        def read(agent: Agent) -> None:
            agent.final_output = langchain.final_text(outputs)
            # A graph that ends on a tool request has paused for a human, and goes on in a later run.
            agent.resumable = agent.resumable or (
                issubclass(type(outputs), Mapping) and "messages" in outputs
            )

        runs_in_progress.end(run_id, read)

    @_callback
    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        serialized = serialized or {}
        parameters, metadata = details.get("invocation_params") or {}, details.get("metadata") or {}
        names = (parameters.get("model"), parameters.get("model_name"), metadata.get("ls_model_name"))
        call = ModelCall(
            source=Source.FRAMEWORK,
            model=text_of(next(filter(None, names), _name(serialized, details))),
            provider=text_of(metadata.get("ls_provider", "")),
        )
        run = runs_in_progress.begin(self._claim, details, call)
        model_call.set(details["run_id"])
        if run is not None:
            root = run.root.record if run.root else None
            tools = root.tools if isinstance(root, Agent) else None
            try:
                if tools is None and langchain.reports_its_tools(_class_name(serialized)):
                    tools = NO_TOOLS
                langchain.read_request(call, messages[0], langchain.settings(serialized, parameters), tools)
            except MALFORMED:
                call.input = None
                call.mark_incomplete(reasons.UNREADABLE)

    @_callback
    def on_llm_start(self, serialized: Any, prompts: Any, **details: Any) -> None:
        self.on_chat_model_start(serialized, prompts, **details)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **details: Any) -> None:
        with guard:
            if run := runs.get(run_id):
                run.answering = True

    @_callback
    def on_llm_end(self, response: Any, *, run_id: UUID, **details: Any) -> None:
        def read(call: ModelCall) -> None:
            try:
                langchain.read_reply(call, response)
                if langchain.is_bare_cache_hit(response):
                    call.mark_incomplete(reasons.CACHED_REPLY)
            except MALFORMED:
                call.mark_incomplete(reasons.UNREADABLE)

        runs_in_progress.end(run_id, read)

    @_callback
    def on_tool_start(self, serialized: Any, input_str: str, **details: Any) -> None:
        call_id = details.get("tool_call_id")
        tool = ToolRun(
            source=Source.FRAMEWORK,
            name=_name(serialized, details),
            call_id=text_of(call_id) if call_id else None,
        )
        if runs_in_progress.begin(self._claim, details, tool):
            inputs = details.get("inputs")
            tool.arguments = snapshot(inputs if isinstance(inputs, dict) else {"input": input_str})

    @_callback
    def on_tool_end(self, output: Any, *, run_id: UUID, **details: Any) -> None:
        runs_in_progress.end(run_id, lambda tool: langchain.read_tool_result(tool, output))

    @_callback
    def on_retriever_start(self, serialized: Any, query: str, **details: Any) -> None:
        retrieval = Retrieval(source=Source.FRAMEWORK, name=_name(serialized, details), query=text_of(query))
        runs_in_progress.begin(self._claim, details, retrieval)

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

        runs_in_progress.end(run_id, read)

    @_callback
    def _on_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        runs_in_progress.end(run_id, None, error)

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


def _name(serialized: Any, details: Mapping[str, Any]) -> str:
    serialized = serialized or {}
    return text_of(details.get("name") or serialized.get("name") or _class_name(serialized))


def _class_name(serialized: Mapping[str, Any]) -> Any:
    return (serialized.get("id") or [""])[-1]


class _Attached:
    """What LangChain asks for a handler to add to each run. It expects a context variable."""

    handler = _Handler()

    def get(self) -> _Handler | None:
        with guard:
            return self.handler if switch.is_on() else None
        return None


def hook(module: ModuleType, patches: Patches) -> None:
    attached = _Attached()
    module.register_configure_hook(attached, inheritable=True, handle_class=_Handler)

    def detach() -> None:
        module._configure_hooks[:] = [entry for entry in module._configure_hooks if entry[0] is not attached]

    patches.on_restore(detach)
