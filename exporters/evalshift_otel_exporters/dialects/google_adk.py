"""Google ADK's `call_llm` spans, which hold its request and response in Gemini's terms for any model."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall, Record
from evalshift_otel_exporters.dialects import bodies, calls
from evalshift_otel_exporters.dialects.span import SpanData
from evalshift_otel_exporters.dialects.values import structure

_REQUEST, _RESPONSE = "gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"


def read(span: SpanData) -> Record | None:
    is_call = span.name == "call_llm" and _REQUEST in span.attributes  # Tool spans have it too, empty.
    return calls.model_call(span, _read_call, may_lack_attributes=True) if is_call else None


def _read_call(call: ModelCall, span: SpanData) -> None:
    request, response = structure(span.attributes[_REQUEST]), structure(span.attributes.get(_RESPONSE))
    if not request:
        raise Refused(reasons.NO_CONTENT)
    config = bodies.as_sent(request.get("config") or {})
    bodies.read(call, {**config, "contents": request["contents"]}, response and _as_gemini_sent(response))
    if response and response.get("partial"):
        call.mark_incomplete(reasons.CUT_SHORT)
    is_structured = config.get("response_mime_type", "text/plain") != "text/plain"
    if is_structured and "response_schema" not in call.config:
        call.mark_incomplete(reasons.SCHEMA_UNKNOWN)  # ADK leaves it out.
    if "<inline_data: " in call.output or (response and _counted_media(response)):
        call.mark_incomplete(reasons.NON_TEXT)


def _as_gemini_sent(response: Json) -> Json:
    usage = response.get("usage_metadata") or {}
    finish = response.get("error_code") or response.get("finish_reason")
    return {
        "candidates": [{**response, "finishReason": finish}],
        "usageMetadata": {
            "promptTokenCount": usage.get("prompt_token_count"),
            "candidatesTokenCount": usage.get("candidates_token_count"),
            "thoughtsTokenCount": usage.get("thoughts_token_count"),
        },
    }


def _counted_media(response: Json) -> bool:
    """ADK takes inline media out of the prompt, so only their tokens show them."""
    counts = (response.get("usage_metadata") or {}).get("prompt_tokens_details") or ()
    return any(count.get("modality", "TEXT") != "TEXT" and count.get("token_count") for count in counts)
