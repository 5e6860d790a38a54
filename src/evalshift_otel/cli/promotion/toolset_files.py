"""The state of each toolset's file."""

from __future__ import annotations

import os
from typing import NamedTuple

from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli.promotion import findings
from evalshift_otel.cli.promotion.files import read_json
from evalshift_otel.cli.promotion.findings import BadFile
from evalshift_otel.format.paths import toolset_path
from evalshift_otel.model.toolsets import Toolset


class ToolsetFile(NamedTuple):
    fault: Reason | None = None
    tools: tuple[str, ...] = ()
    """Their names."""


def read(base: str, ref: str) -> ToolsetFile:
    path = os.path.join(base, toolset_path(ref))
    if not os.path.isfile(path):
        return ToolsetFile(findings.TOOLSET_MISSING)
    try:
        content, _ = read_json(path)
        toolset = Toolset.of(content["tools"] if isinstance(content, dict) else content)
    except BadFile as bad:
        return ToolsetFile(bad.reason if bad.reason is findings.STOPS_SYNC else findings.TOOLSET_DAMAGED)
    except (KeyError, TypeError):
        return ToolsetFile(findings.TOOLSET_DAMAGED)
    if toolset.ref != ref:
        return ToolsetFile(findings.TOOLSET_DAMAGED)
    # Sync lists the properties of every tool, and takes them for an object.
    schemas = [schema for tool in toolset.tools if isinstance(schema := tool.get("input_schema"), dict)]
    sound = all(isinstance(schema.get("properties") or {}, dict) for schema in schemas)
    return ToolsetFile(None if sound else findings.STOPS_SYNC, tuple(toolset.names))
