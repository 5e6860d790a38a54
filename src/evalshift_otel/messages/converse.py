"""Bedrock's Converse API. The model is named in the URL. Strands uses its blocks for every provider."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.messages import generation, replies
from evalshift_otel.messages.content import pieces
from evalshift_otel.messages.transcript import Piece, Result, Turn, as_text, block, offer, prompt_of, reply
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall

_NOT_SAID = ("reasoningContent", "toolUse", "toolResult")
_INPUT_TOKENS = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")


def result_pieces(result: Json) -> list[Piece]:
    if not isinstance(result, list):
        return [as_text(result)]
    return [
        as_text(item.get("text", item.get("json"))) if "text" in item or "json" in item else block(min(item))
        for item in result
    ]


def turn(message: Json) -> Turn:
    # Text that a guardrail is to check is wrapped twice.
    blocks = [item.get("guardContent", {}).get("text") or item for item in message["content"]]
    uses = [item["toolUse"] for item in blocks if "toolUse" in item]
    return Turn(
        message.get("role") or "assistant",
        list(pieces([item.get("text", item) for item in blocks], besides=_NOT_SAID)),
        [(use.get("toolUseId"), use["name"], use["input"]) for use in uses],
        [_result(item["toolResult"]) for item in blocks if "toolResult" in item],
    )


def _result(result: Json) -> Result:
    failed = result.get("status") == "error"
    return Result(result["toolUseId"], result_pieces(result["content"]), failed=failed)


def read_request(call: ModelCall, body: Json) -> None:
    fields = dict(body)
    instructions, tools = fields.pop("system", None), fields.pop("toolConfig", None) or {}
    system = [{"role": "system", "content": instructions}] if instructions else []
    call.input = prompt_of(map(turn, [*system, *fields.pop("messages", ())]))
    offer(call, tools.get("tools"))
    # Nova has a second inferenceConfig among its own fields.
    for name in ("inferenceConfig", "additionalModelRequestFields", "inferenceConfig"):
        fields.update(fields.pop(name, None) or {})
    if fields.get("tools"):  # Beside the toolConfig, these are Anthropic's built-in ones.
        call.mark_incomplete(reasons.BUILT_IN_TOOL)
    if ":prompt/" in call.model:  # A managed prompt, which brings its own messages.
        call.mark_incomplete(reasons.HISTORY_LOST)
    generation.read_fields(call, {"toolChoice": tools.get("toolChoice"), **fields}, own=("tools",))


def read_reply(call: ModelCall, body: Json) -> None:
    reply(call, turn(body["output"]["message"]))
    replies.count_tokens(call, body.get("usage"), _INPUT_TOKENS, ["outputTokens"])
    replies.finish(call, body.get("stopReason"))


def join_stream(events: Iterable[Json]) -> Json:
    body: Json = {}
    changes: dict[int, list[Json]] = {}
    for kind, event in (pair for named in events for pair in named.items()):
        if kind in ("contentBlockStart", "contentBlockDelta"):
            change = event.get("start") or event.get("delta")
            changes.setdefault(event["contentBlockIndex"], []).extend([change] if change else [])
        elif kind in ("messageStop", "metadata"):
            body.update(event)
    content = [item for parts in changes.values() for item in _joined(parts)]
    return {**body, "output": {"message": {"content": content}}} if body.get("stopReason") else None


def _joined(changes: list[Json]) -> Iterator[Json]:
    if texts := [change["text"] for change in changes if "text" in change]:
        yield {"text": "".join(texts)}
    if uses := [change["toolUse"] for change in changes if "toolUse" in change]:
        yield {"toolUse": {**uses[0], "input": "".join(use.get("input", "") for use in uses)}}
    for kind in {kind for change in changes for kind in change} - {"text", "toolUse"}:
        yield {"unknown" if kind == "toolResult" else kind: None}
