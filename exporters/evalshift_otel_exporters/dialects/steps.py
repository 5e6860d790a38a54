"""The steps that are no model or tool call: chains, retrievals and guardrail checks."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.model.records import Agent, Guardrail, Retrieval, Role
from evalshift_otel_exporters.dialects import emitters
from evalshift_otel_exporters.dialects.fields import failure_of, first, is_placeholder, label
from evalshift_otel_exporters.dialects.span import PartialFlow, SpanData

_VERDICTS = {
    **dict.fromkeys(["pass", "passed", "allow", "allowed"], "pass"),
    **dict.fromkeys(["fail", "failed", "block", "blocked", "deny", "denied"], "fail"),
    **dict.fromkeys(["warn", "warning"], "warn"),
    **dict.fromkeys(["skip", "skipped"], "skipped"),
}


def chain(span: SpanData, role: Role, *, is_whole: bool, name: str = "") -> Agent:
    """A flow that `is_whole` is known to be no mere part of an agent's turn."""
    kind = Agent if is_whole or role is Role.AGENT else PartialFlow
    return kind(role=role, name=emitters.agent_name(name or span.name), failure=failure_of(span))


def retrieval(name: str, query: str, documents: Json) -> Retrieval:
    listed = documents if isinstance(documents, list) else []
    return Retrieval(
        name=name,
        query="" if is_placeholder(query) else query,
        documents=[item if isinstance(item, dict) else {"content": item} for item in listed],
    )


def guardrail(span: SpanData, name: str, outcome: str, reason: str = "") -> Guardrail:
    """`outcome` is the span's word for its verdict, if it has one."""
    failure = failure_of(span)
    verdict = _VERDICTS.get(outcome.lower()) or ("fail" if failure else "")
    if not verdict:
        return Guardrail(name=name, verdict="pass", reason="The span ended without an error or a verdict.")
    return Guardrail(name=name, verdict=verdict, reason=reason or (failure and failure.message) or None)


def guardrail_with_output(span: SpanData, output: Json) -> Guardrail:
    """For a convention that has no attribute for a verdict, which is then looked for in the output."""
    details = output if isinstance(output, dict) else {"verdict": output}
    outcome = label(details, "verdict", "status", "result")
    if isinstance(passed := first(details, "passed", "validation_passed"), bool):
        outcome = "pass" if passed else "fail"
    elif isinstance(triggered := first(details, "tripwire_triggered", "triggered"), bool):
        outcome = "fail" if triggered else "pass"
    return guardrail(span, span.name, outcome, label(details, "reason"))
