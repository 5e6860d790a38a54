"""Retrievals and guardrail checks, as the CLI demands them."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.model.records import Guardrail, Retrieval
from evalshift_otel_exporters.dialects.fields import failure_of, is_placeholder
from evalshift_otel_exporters.dialects.span import SpanData

_VERDICTS = {
    **dict.fromkeys(["pass", "passed", "allow", "allowed"], "pass"),
    **dict.fromkeys(["fail", "failed", "block", "blocked", "deny", "denied"], "fail"),
    **dict.fromkeys(["warn", "warning"], "warn"),
    **dict.fromkeys(["skip", "skipped"], "skipped"),
}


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
