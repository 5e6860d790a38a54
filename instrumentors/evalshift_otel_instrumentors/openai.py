"""The `openai` client: Chat Completions and Responses, on OpenAI, Azure and compatible servers."""

from __future__ import annotations

from types import ModuleType

from evalshift_otel.patching import Patches
from evalshift_otel.wire import chat, responses
from evalshift_otel_instrumentors import stainless


def hook(module: ModuleType, patches: Patches) -> None:
    stainless.hook(module, patches, "openai", {"/chat/completions": chat, "/responses": responses})
