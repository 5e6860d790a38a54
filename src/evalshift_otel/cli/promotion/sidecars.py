"""The state of each toolset's file."""

from __future__ import annotations

import os

from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli.promotion import findings
from evalshift_otel.cli.promotion.files import read_json
from evalshift_otel.cli.promotion.findings import BadFile
from evalshift_otel.format.paths import toolset_path
from evalshift_otel.model.toolsets import Toolset


def fault_of(base: str, ref: str) -> Reason | None:
    path = os.path.join(base, toolset_path(ref))
    if not os.path.isfile(path):
        return findings.TOOLSET_MISSING
    try:
        content, _ = read_json(path)
        toolset = Toolset.of(content["tools"] if isinstance(content, dict) else content)
    except BadFile as rejected:
        return findings.STOPS_SYNC if rejected.reason is findings.STOPS_SYNC else findings.TOOLSET_DAMAGED
    except (KeyError, TypeError):
        return findings.TOOLSET_DAMAGED
    if toolset.ref != ref:
        return findings.TOOLSET_DAMAGED
    # Sync lists the properties of every tool, and takes them for an object.
    schemas = [schema for tool in toolset.tools if isinstance(schema := tool.get("input_schema"), dict)]
    return None if all(isinstance(s.get("properties") or {}, dict) for s in schemas) else findings.STOPS_SYNC
