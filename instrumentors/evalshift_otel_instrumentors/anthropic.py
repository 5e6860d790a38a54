"""The `anthropic` client. On Bedrock and Vertex it rewrites the path, but after our hook has seen it."""

from __future__ import annotations

from types import ModuleType

from evalshift_otel.patching import Patches
from evalshift_otel.wire import anthropic
from evalshift_otel_instrumentors import stainless


def hook(module: ModuleType, patches: Patches) -> None:
    stainless.hook(module, patches, "anthropic", {"/v1/messages": anthropic})
