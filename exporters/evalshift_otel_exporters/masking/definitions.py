"""Masks tool definitions and generation settings, in which a schema must stay a schema."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json

_PROSE = frozenset({"description", "title"})
_VALUE = frozenset({"const", "default", "example"})
_VALUES = frozenset({"enum", "examples"})
_SCHEMAS_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})


class DefinitionMasker(NamedTuple):
    """Prose and values go to `value`, one by one, and all other text to `name`. Limits stay as they are."""

    value: Callable[[Json], Json]
    name: Callable[[str], str]

    def masked(self, node: Json) -> Json:
        if isinstance(node, dict):
            return {self.name(key): self._field(key, item) for key, item in node.items()}
        if isinstance(node, list):
            return [self.masked(item) for item in node]
        return self.name(node) if isinstance(node, str) else node

    def _field(self, key: str, item: Json) -> Json:
        if key in _PROSE and isinstance(item, str):
            return str(self.value(item))
        if key in _VALUE:
            return self.value(item)
        if key in _VALUES and isinstance(item, list):
            choices = [self.value(choice) for choice in item]
            # Two spellings of one address have become one choice.
            return item if choices == item else list({repr(choice): choice for choice in choices}.values())
        if key in _SCHEMAS_BY_NAME and isinstance(item, dict):
            return {self.name(name): self.masked(schema) for name, schema in item.items()}
        return self.masked(item)
