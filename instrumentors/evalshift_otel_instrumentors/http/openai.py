"""The `openai` client: Chat Completions and Responses, on OpenAI, Azure and compatible servers."""

from __future__ import annotations

from types import ModuleType

from evalshift_otel._internal.patching import Patches
from evalshift_otel.messages import chat, responses
from evalshift_otel_instrumentors.http import stainless


def hook(module: ModuleType, patches: Patches) -> None:
    stainless.hook(module, patches, "openai", {"/chat/completions": chat, "/responses": responses})
