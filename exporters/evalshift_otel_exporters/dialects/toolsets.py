"""The tools on offer, as a span lists them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall
from evalshift_otel.model.toolsets import (
    NO_TOOLS,
    SCHEMA_KEYS,
    NotAFunction,
    Toolset,
    function_in,
    read_toolset,
)
from evalshift_otel_exporters.dialects import emitters
from evalshift_otel_exporters.dialects.fields import is_placeholder, structure
from evalshift_otel_exporters.dialects.span import SpanData


def offer(call: ModelCall, span: SpanData, definitions: Any) -> None:
    """Note the tools listed. Call it after the reply is read, which may show that a list is missing."""
    if definitions is not None or emitters.lists_tools(span):
        offer_listed(call, definitions)


def offer_listed(call: ModelCall, definitions: Any) -> None:
    """As `offer`, for an emitter that would have listed any tools."""
    if definitions:
        try:
            call.tools = toolset_of(definitions)
        except NotAFunction:
            call.mark_incomplete(reasons.BUILT_IN_TOOL)
    elif not call.requested:
        call.tools = NO_TOOLS


def toolset_of(definitions: Any) -> Toolset | None:
    """None if they come without schemas. Raises `NotAFunction` or `Refused`."""
    return _toolset_in(definitions) if isinstance(definitions, str) else _toolset(definitions)


@lru_cache(maxsize=32)
def _toolset_in(text: str) -> Toolset | None:
    return None if is_placeholder(text) else _toolset(structure(text))


def _toolset(definitions: Iterable[Json]) -> Toolset | None:
    tools, bare = [], []
    for given in definitions:
        if isinstance(given, str) and not given.startswith("{"):  # A name alone.
            return None
        tool = structure(given) if isinstance(given, str) else given
        if isinstance(tool.get("parameters"), str):
            tool = {**tool, "parameters": structure(tool["parameters"])}
        body = function_in(tool)
        if "name" in body and all(body.get(key) is None for key in SCHEMA_KEYS):
            bare.append(tool)
        tools.append(tool)
    toolset = read_toolset(tools)
    # Beside others that have schemas, a function with none takes no arguments.
    unknown = bare and (len(bare) == len(tools) or any(tool.get("type") != "function" for tool in bare))
    return None if unknown else toolset
