"""The envelope's `input_hash`."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json, canonical_hash
from evalshift_otel.model.conversations import Conversation


def input_hash(agent_input: Json, conversation: Conversation | None, turn_index: int | None) -> str:
    if conversation is None:
        return canonical_hash(agent_input)
    return canonical_hash(
        {"agent_input": agent_input, "conversation_id": conversation.id, "turn_index": turn_index}
    )
