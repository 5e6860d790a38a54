"""What a LangChain model is set up to send. Its callbacks show that in pieces, and not always all."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

_NESTED = ("model_kwargs", "extra_body", "additional_model_request_fields", "generation_config", "options")


def settings(serialized: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The model's own fields, overridden by the `parameters` of this call."""
    found: dict[str, Any] = {}
    for fields in (serialized.get("kwargs") or _fields_in(serialized.get("repr") or ""), parameters):
        nested = [fields[name] for name in _NESTED if isinstance(fields.get(name), dict)]
        for given in (fields, *nested):
            found.update({name: value for name, value in given.items() if value is not None})
    if hasattr(form := found.get("response_format"), "model_json_schema"):
        schema = {"name": form.__name__, "schema": form.model_json_schema()}  # type: ignore[union-attr]
        found["response_format"] = {"type": "json_schema", "json_schema": schema}
    if isinstance(bedrock := found.get("toolConfig"), dict):
        found.update(tools=bedrock.get("tools"), tool_choice=bedrock.get("toolChoice"))
    return found


@lru_cache(maxsize=32)
def _fields_in(text: str) -> dict[str, Any]:
    """A model that cannot be serialised, such as `ChatOllama`, is described only by its `repr`."""
    fields = {}
    with suppress(SyntaxError, AttributeError):
        for keyword in ast.parse(text, mode="eval").body.keywords:  # type: ignore[attr-defined]
            with suppress(ValueError):
                fields[keyword.arg] = ast.literal_eval(keyword.value)
    return fields


@lru_cache(maxsize=32)
def reports_its_tools(class_name: str) -> bool:
    """Callbacks are told of the tools that `bind_tools` passes to `bind`, and not of any that it keeps."""
    from langchain_core.language_models import BaseChatModel

    classes: list[Any] = [BaseChatModel]
    for model in classes:  # It grows as subclasses are met.
        classes += model.__subclasses__()
        if model.__name__ == class_name and model.bind_tools is not BaseChatModel.bind_tools:
            used = inspect.unwrap(model.bind_tools).__code__.co_names
            if not {"bind", "bind_tools", "RunnableBinding"}.intersection(used):
                return False
    return True
