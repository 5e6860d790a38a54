"""Toolsets: any provider's tool definitions in one form, named by their hash."""

from __future__ import annotations

from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.jsonio import Json, canonical_hash, encode, parse
from evalshift_otel.model.gemini_schema import json_schema, listed, snake_keys
from evalshift_otel.model.values import snapshot, text_of

SIDECAR_VERSION = "1.0.0"
SCHEMA_KEYS = ("input_schema", "parameters", "parameters_json_schema", "inputSchema")


class Toolset(NamedTuple):
    """The tools offered to a model, each `{name, description, input_schema}` and perhaps `strict`."""

    ref: str
    tools: tuple[dict[str, Json], ...]

    @classmethod
    def of(cls, tools: list[dict[str, Json]]) -> Toolset:
        return cls(f"sha256:{canonical_hash(sorted(tools, key=lambda tool: tool['name']))}", tuple(tools))

    @property
    def names(self) -> list[str]:
        return list(map(itemgetter("name"), self.tools))

    def to_json(self) -> bytes:
        """The sidecar file's content."""
        return encode({"schema_version": SIDECAR_VERSION, "fingerprint": self.ref, "tools": self.tools})


NO_TOOLS = Toolset.of([])


class NotAFunction(ValueError):
    """A definition is not that of a plain function: a provider's built-in tool, say."""


_known: Recent[bytes, Toolset] = Recent(256, 16 * 2**20)


def read_toolset(definitions: list[Any]) -> Toolset:
    """Read OpenAI, Anthropic, Gemini or Bedrock definitions, as dicts or as the clients' objects."""
    try:
        key = orjson.dumps(definitions)  # Keyed by content, so a list changed in place is read again.
    except orjson.JSONEncodeError:
        key = encode(snapshot(definitions))
    toolset = _known.get(key)
    if toolset is None:
        stored = parse(encode(snapshot(definitions)))  # The CLI hashes what it reads from the sidecar.
        toolset = Toolset.of([tool for item in stored for tool in _tools_in(item)])
        _known.put(key, toolset, len(key))
    return toolset


def function_in(definition: dict[str, Json]) -> dict[str, Json]:
    """The part of a definition that has the name and the schema."""
    inner = definition.get("function") or definition.get("toolSpec")
    return inner if isinstance(inner, dict) else definition


def _description(function: dict[str, Json]) -> str:
    """Anthropic shows the model a tool's `input_examples`. Replay can carry them only as text."""
    description, examples = text_of(function.get("description") or ""), function.get("input_examples")
    return (
        f"{description}\n\nExample inputs: {encode(examples).decode()}".lstrip() if examples else description
    )


def _tools_in(item: Json) -> Iterator[dict[str, Json]]:
    if not isinstance(item, dict):
        raise NotAFunction
    if item.get("function_declarations") is not None or "functionDeclarations" in item:
        gemini = snake_keys(item)
        if len(gemini) > 1:
            raise NotAFunction
        for declaration in listed(gemini["function_declarations"]):
            yield from _tools_in(snake_keys(declaration))
        return

    if list(item) == ["cachePoint"]:
        return

    body = function_in(item)
    key = next((key for key in SCHEMA_KEYS if body.get(key) is not None), None)
    schema = body[key] if key else {}
    if key == "inputSchema" and isinstance(schema, dict) and list(schema) == ["json"]:  # Bedrock's wrapping.
        schema = schema["json"]
    # To Anthropic "custom" is a plain function; to OpenAI it takes free text, and has no schema.
    plain = item.get("type") in (None, "function") or (item["type"] == "custom" and key == "input_schema")
    # Properties that are no object would make `capture sync` fail for all suites.
    is_schema = isinstance(schema, dict) and isinstance(schema.get("properties") or {}, dict)
    if not (plain and body.get("name") and is_schema):
        raise NotAFunction
    tool: dict[str, Json] = {
        "name": text_of(body["name"]),
        "description": _description(body),
        # Anthropic refuses a schema that does not say that it is of an object.
        "input_schema": {"type": "object", **json_schema(schema or {"properties": {}})},
    }
    if body.get("strict") is True:
        tool["strict"] = True
    if not body.get("defer_loading"):  # The model is shown such a tool only once a search has found it.
        yield tool
