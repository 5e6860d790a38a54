"""Recording by hand: `capture.agent`, `capture.tool`, `record_model_call` and their kin.

A wrong argument to a decorator raises at decoration. Nothing here raises at run time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, overload

from evalshift_otel.settings.arguments import check_redact, check_suite
from evalshift_otel_instrumentors.recording import declared, entry
from evalshift_otel_instrumentors.recording.declared import Binder, Declared, RunOptions
from evalshift_otel_instrumentors.recording.entry import ConversationBlock, ModelCallRecorder, Session
from evalshift_otel_instrumentors.recording.wrappers import wrap

F = TypeVar("F", bound=Callable[..., Any])

__all__ = ["agent", "agent_session", "agent_session_async", "conversation", "model_call", "tool"]


def agent(
    *,
    suite: str,
    redact: bool | Callable[[Any], Any] | None = None,
    tools: Any = None,
    code_version: str = "",
    conversation_id: str | None = None,
    turn_index: int | None = None,
    parent_capture_id: str | None = None,
) -> Callable[[F], F]:
    """Record each call of a function, method, coroutine or generator as one run in `suite`.

    `tools` are the definitions (or Python functions) offered to model calls that name none of their own.
    A `conversation_id` here is fixed for all calls; to name conversations, use `capture.conversation`.
    """
    suite = check_suite(suite)
    check_redact(redact)
    declared.suite(suite)
    options = RunOptions(suite, redact, tools, code_version, conversation_id, turn_index, parent_capture_id)

    def decorate(function: F) -> F:
        entry.preload()
        return wrap(function, Declared(entry.begin_step, options, Binder(function)), is_tool=False)

    return decorate


def agent_session(
    *,
    suite: str,
    agent_input: Any = None,
    redact: bool | Callable[[Any], Any] | None = None,
    tools: Any = None,
    code_version: str = "",
    conversation_id: str | None = None,
    turn_index: int | None = None,
    parent_capture_id: str | None = None,
) -> Session:
    """Record a `with` block as one run. It yields an opaque object, or None when not capturing.

    `agent_input` is hashed to tell runs apart, and never stored.
    """
    options = RunOptions(suite, redact, tools, code_version, conversation_id, turn_index, parent_capture_id)
    return Session(options, agent_input)


agent_session_async = agent_session
"""The same, for `async with`."""


def conversation(conversation_id: str | None) -> ConversationBlock:
    """Name the conversation of every run begun inside a `with` block."""
    return ConversationBlock(conversation_id)


@overload
def tool(function: F, *, name: str | None = None) -> F: ...
@overload
def tool(function: None = None, *, name: str | None = None) -> Callable[[F], F]: ...
def tool(function: Any = None, *, name: str | None = None) -> Any:
    """Record a function's calls, with their arguments and results, in the run that makes them."""
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise ValueError("a tool's name must be a non-empty string")
    if function is None:
        return lambda function: tool(function, name=name)

    label = name or declared.name_of(function)
    wrapper = wrap(function, Declared(entry.begin_step, label, Binder(function)), is_tool=True)
    declared.tool(label, wrapper)
    return wrapper


def record_model_call(
    *,
    model_id: str,
    input: Any = None,
    output: Any = None,
    tools: Any = None,
    requested_tool_calls: Any = None,
    input_tokens: int = 0,
    output_tokens: int = 0,
    cost_usd: float = 0.0,
    latency_ms: int | None = None,
    generation_config: Any = None,
) -> None:
    """Record a finished model call in the current run. Outside a run it does nothing.

    `input` is the whole prompt, best as a list of messages. `requested_tool_calls` is a list of
    `{name, arguments, call_id}`: `[]` if the model asked for none, and None if that is not known.
    """
    if call := entry.hand_call(model_id, input, tools, generation_config):
        call.set_usage(input_tokens, output_tokens, cost_usd, latency_ms or 0)
        call.set_requested(requested_tool_calls)
        call.record_at_once(output)


def model_call(
    *, model_id: str, input: Any = None, tools: Any = None, generation_config: Any = None
) -> ModelCallRecorder:
    """Record a streamed model call, as a `with` or `async with` block that is timed."""
    return ModelCallRecorder(entry.hand_call(model_id, input, tools, generation_config))
