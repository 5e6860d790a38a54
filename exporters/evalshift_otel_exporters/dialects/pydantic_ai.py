"""What pydantic-ai records beyond the conventions: strict tools, the output schema and built-in tools."""

from __future__ import annotations

from functools import lru_cache

from evalshift_otel.model import reasons
from evalshift_otel.model.records import ModelCall
from evalshift_otel.model.toolsets import read_toolset
from evalshift_otel.model.values import snapshot
from evalshift_otel_exporters.dialects.span import Attributes
from evalshift_otel_exporters.dialects.values import structure


def refine(call: ModelCall, attributes: Attributes) -> None:
    if isinstance(given := attributes.get("model_request_parameters"), str):
        setup = _setup(given)
        call.tools, call.forced = setup.tools, setup.forced
        call.config |= snapshot(setup.config)
        call.mark_incomplete(*setup.flaws)


@lru_cache(maxsize=32)
def _setup(text: str) -> ModelCall:
    """A call with nothing but what these parameters say."""
    given = structure(text)
    visibility = given.get("tool_visibility") or {}
    listed = [*given["function_tools"], *(given.get("output_tools") or ())]
    tools = [tool for tool in listed if visibility.get(tool["name"]) != "withheld"]
    # The model gets a deferred tool only by searching for it, which replay cannot offer.
    plain = all(visibility.get(tool["name"], "visible") == "visible" for tool in tools)
    setup = ModelCall(tools=read_toolset(tools) if plain else None)
    if given.get("output_tools") and not given.get("allow_text_output", True):
        setup.forced, setup.config["tool_choice"] = True, "required"
    if given.get("native_tools") or given.get("builtin_tools"):
        setup.mark_incomplete(reasons.BUILT_IN_TOOL)
    if given.get("output_mode") == "native":
        output = given["output_object"]
        details = {key: output[key] for key in ("description", "strict") if output.get(key)}
        schema = {"name": output.get("name") or "response", "schema": output["json_schema"], **details}
        setup.config["response_format"] = {"type": "json_schema", "json_schema": schema}
    return setup
