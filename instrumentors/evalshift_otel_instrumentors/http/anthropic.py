"""The `anthropic` client. On Bedrock and Vertex it rewrites the path, but after our hook has seen it."""

from __future__ import annotations

from types import ModuleType

from evalshift_otel._internal.patching import Patches
from evalshift_otel.messages import anthropic
from evalshift_otel_instrumentors.http import stainless


def hook(module: ModuleType, patches: Patches) -> None:
    stainless.hook(module, patches, "anthropic", {"/v1/messages": anthropic})
