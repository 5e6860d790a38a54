"""What pydantic-ai records beyond the conventions: strict tools, the output schema and built-in tools."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall
from evalshift_otel.model.toolsets import Toolset, read_toolset
from evalshift_otel.model.values import snapshot
from evalshift_otel_exporters.dialects.span import Attributes, structure


class _Setup(NamedTuple):
    tools: Toolset | None
    has_built_in: bool
    forced: bool
    response_format: Json


def refine(call: ModelCall, attributes: Attributes) -> None:
    given = attributes.get("model_request_parameters")
    if not isinstance(given, str):
        return
    setup = _read(given)
    call.tools, call.forced = setup.tools, setup.forced
    if setup.forced:
        call.config["tool_choice"] = "required"
    if setup.has_built_in:
        call.mark_incomplete(reasons.BUILT_IN_TOOL)
    if setup.response_format:
        call.config["response_format"] = snapshot(setup.response_format)


@lru_cache(maxsize=32)
def _read(text: str) -> _Setup:
    given: Any = structure(text)
    visibility = given.get("tool_visibility") or {}
    listed = [*given["function_tools"], *(given.get("output_tools") or ())]
    tools = [tool for tool in listed if visibility.get(tool["name"]) != "withheld"]
    # The model gets a deferred tool only by searching for it, which replay cannot offer.
    plain = all(visibility.get(tool["name"], "visible") == "visible" for tool in tools)
    form = None
    if given.get("output_mode") == "native":
        output = given["output_object"]
        details = {key: output[key] for key in ("description", "strict") if output.get(key)}
        schema = {"name": output.get("name") or "response", "schema": output["json_schema"], **details}
        form = {"type": "json_schema", "json_schema": schema}
    return _Setup(
        tools=read_toolset(tools) if plain else None,
        has_built_in=bool(given.get("native_tools") or given.get("builtin_tools")),
        forced=bool(given.get("output_tools")) and not given.get("allow_text_output", True),
        response_format=form,
    )
