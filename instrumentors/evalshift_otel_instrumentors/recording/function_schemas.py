"""The toolset of a hand-recorded call: given as definitions or functions, or inferred."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from evalshift_otel._internal import outcomes
from evalshift_otel._internal.guard import reraise_if_application
from evalshift_otel._internal.jsonio import Json
from evalshift_otel.model.toolsets import NotAFunction, Toolset, read_toolset
from evalshift_otel_instrumentors.recording import declared

_schemas: WeakKeyDictionary[Any, Json] = WeakKeyDictionary()

_SCHEMA_MAPS = ("properties", "$defs", "patternProperties")
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")


def given_toolset(tools: Any) -> Toolset | None:
    """Read what the user passed as `tools=`. None if any of it cannot be read."""
    try:
        if type(tools) is not list:
            if isinstance(tools, (Iterator, str)):  # Reading an iterator would leave the application none.
                return None
            if isinstance(tools, Mapping) or callable(tools) or hasattr(tools, "model_dump"):
                tools = [tools]
        if any(map(callable, tools := list(tools))):
            tools = [_definition(tool) if callable(tool) else tool for tool in tools]
        return read_toolset(tools)
    except (NotAFunction, TypeError):
        return None


def inferred_toolset() -> Toolset | None:
    """This process's `@capture.tool` functions, if they can only belong to the one suite."""
    if declared.unreliable or (declared.tools and len(declared.suites) > 1):
        return None
    return given_toolset(list(declared.tools.values()))


def _definition(function: Callable[..., Any]) -> dict[str, Json]:
    key, name = getattr(function, "__func__", function), declared.name_of(function)
    if key not in _schemas:
        try:
            _schemas[key] = _schema(function)
        except Exception as error:  # Evaluating annotations runs the user's code.
            reraise_if_application(error)
            outcomes.warn_once(
                f"No JSON schema can be made for the tool {name!r} ({type(error).__name__}). "
                "Pass its definition in tools=."
            )
            raise NotAFunction from None
    description = inspect.getdoc(getattr(function, "func", function)) or ""
    return {"name": name, "description": description, "input_schema": _schemas[key]}


def _schema(function: Callable[..., Any]) -> Json:
    import pydantic.fields

    inner = inspect.unwrap(function)
    inner = getattr(inner, "func", inner)
    annotated = inner if inspect.isroutine(inner) else inner.__call__
    fields: dict[str, Any] = {}
    for index, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if index == 0 and name in ("self", "cls"):
            continue
        # Defaults are left out, as they can be secrets. The alias lets a parameter have any name.
        default = parameter.default
        described = default if isinstance(default, pydantic.fields.FieldInfo) else None
        required = described.is_required() if described else default is parameter.empty
        details: dict[str, Any] = {"description": described.description} if described else {}
        field = pydantic.Field(... if required else None, alias=name, **details)
        fields[f"field{index}"] = (_annotation(parameter, annotated), field)
    return _bare(pydantic.create_model("Arguments", **fields).model_json_schema())


def _annotation(parameter: inspect.Parameter, owner: Any) -> Any:
    """Resolved one by one, since the return type may be a name that exists only for type checkers."""
    if parameter.annotation is parameter.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"value": parameter.annotation}})
    names = getattr(inspect.unwrap(owner), "__globals__", {})
    return typing.get_type_hints(holder, names, names, include_extras=True)["value"]


def _bare(schema: Json) -> Json:
    """Without the titles that pydantic makes up, and without the defaults of nested models."""
    if not isinstance(schema, dict):
        return schema
    result: Json = {}
    for key, value in schema.items():
        if key in _SCHEMA_MAPS:
            result[key] = {name: _bare(part) for name, part in value.items()}
        elif key in _SCHEMA_LISTS:
            result[key] = [_bare(part) for part in value]
        elif key not in ("title", "default"):
            result[key] = _bare(value) if key in ("items", "additionalProperties") else value
    return result
