"""Anthropic's Messages API, as Bedrock's InvokeModel carries it. The model is named in the URL."""

from __future__ import annotations

from base64 import b64decode

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel.messages import anthropic, api

_GUARDRAIL = "amazon-bedrock-guardrailAction"


def decode(data: bytes) -> Json:
    if data.lstrip().startswith(b"{"):
        events = [body := parse(data)]
    else:
        chunks = (event["bytes"] for kind, event in api.events(data) if kind == "chunk")
        body = anthropic.join_stream(events := [parse(b64decode(chunk)) for chunk in chunks])
    # A guardrail's own words come as if the model had said them.
    if body and any(event.get(_GUARDRAIL) == "INTERVENED" for event in events):
        body["stop_reason"] = "guardrail_intervened"
    return body
