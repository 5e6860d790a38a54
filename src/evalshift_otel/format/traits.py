"""What kind of run a capture holds, told from its events: for retention and the commands alike."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json, encode, parse
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.format.envelope import Event, ModelCallEvent

UNNAMED = "unnamed"
"""How the name begins that stands in for an agent's, in files that hold none."""
ANSWER = "answer"
"""The field of a decision that is the whole answer."""
MOST_DECISIONS = 180
"""So many count at once, so that a suite at the default cap has room for a case of each."""
MOST_DECIDED_PATHS = 100
"""A report combines fields in no more ways than this."""

_MOST_VALUES = 200  # Of a JSON answer, only so many are looked at.
_DEEPEST = 8
_LONGEST_LABEL, _MOST_WORDS = 40, 3
_CHOICES = {"anyOf", "oneOf", "allOf"}
_FENCE = re.compile(r"\A```(?:json)?|```\Z", re.IGNORECASE)
_ID_FIELD = re.compile(r"(?:\b|_)(?i:ids?)\Z|[a-z]I[dD]s?\Z")
_NUMBERED = re.compile(r"\d.*\d|[-#]\d|@", re.DOTALL)  # An id or an address. "P1" and "4" are labels.
_FORCING = re.compile(rb'"(required|any|tool|function)"', re.IGNORECASE)


class Decision(NamedTuple):
    """One choice that a model made in its answer, such as `label=fraud`."""

    field: str
    value: str
    declared: bool
    """True for a boolean or a schema's enum. Any other value counts only if it recurs."""

    def __str__(self) -> str:
        return f"{self.field}={self.value}"


class RunPath(NamedTuple):
    """The way that a run took. Runs on one path test much the same."""

    agent: str
    tools: tuple[str, ...]
    """The names of those that it called, sorted."""
    tool_failed: bool
    decisions: tuple[Decision, ...] = ()
    """Sorted. Until `settled` has seen the other runs, these include values that may be free text."""

    @property
    def label(self) -> str:
        """The path in words, without its agent."""
        steps = [*self.tools, *map(str, self.decisions)]
        return (", ".join(steps) or "no tool call") + (" (a tool failed)" if self.tool_failed else "")


def own_field(event: Event, key: str) -> Json:
    """A field of `metadata.evalshift`, which other writers' files may lack."""
    fields = event.metadata.get("evalshift")
    return fields.get(key) if isinstance(fields, dict) else None


def agent_of(events: Sequence[Event]) -> str:
    """The agent's name. Where the file has none, the tools offered tell most agents apart."""
    if events and (name := own_field(events[0], "agent")):
        return str(name)
    offered = next((event.tools_offered for event in events if event.type == "model_call"), None)
    if not offered:
        return UNNAMED
    return f"{UNNAMED} ({min(offered)}{f' +{len(offered) - 1}' if len(offered) > 1 else ''})"


def run_path(events: Sequence[Event], offered: Sequence[dict[str, Json]] = ()) -> RunPath:
    """The path of one run. `offered` holds its tools' definitions, which name a forced call's enums."""
    tools: set[str] = set()
    failed, last_call = False, None
    for event in events:
        if event.type == "model_call":
            last_call = event
            for request in event.requested_tool_calls or ():
                tools.add(request["name"])
        elif event.type == "tool_call":
            tools.add(event.name)
        elif event.type == "tool_result" and event.error:
            failed = True
    decisions = set(_decisions(last_call, offered)) if last_call else ()
    return RunPath(agent_of(events), tuple(sorted(tools)), failed, tuple(sorted(decisions)))


def counting(seen: Counter[Decision], runs: int) -> set[Decision]:
    """The decisions that make paths, given how many of the `runs` made each.

    A field has to recur, or its name is an id. So has an undeclared value, and if that is in a JSON field,
    the field must have other values too, but no new one in most runs.
    """
    uses, variety = Counter[str](), Counter(decision.field for decision in seen)
    for decision, number in seen.items():
        uses[decision.field] += number
    labels = {field for field in uses if field == ANSWER or 1 < variety[field] <= uses[field] / 2}
    declared = [d for d, _ in seen.most_common() if d.declared and uses[d.field] >= min(2, runs)]
    recurring = [d for d, n in seen.most_common() if not d.declared and n > 1 and d.field in labels]
    return set([*declared, *recurring][:MOST_DECISIONS])


def settled(runs: Mapping[RunPath, int]) -> dict[RunPath, RunPath]:
    """Given how many runs took each path, map each to the path under which a report shows it.

    While there are too many paths, the field that has the fewest values is left out.
    """
    seen = Counter(d for path, number in sorted(runs.items()) for d in path.decisions * number)
    shown = counting(seen, sum(runs.values()))
    while True:
        kept = {path: tuple(filter(shown.__contains__, path.decisions)) for path in runs}
        variety = Counter(decision.field for decision in shown)
        if len(set(kept.values())) <= MOST_DECIDED_PATHS or len(variety) == 1:
            return {path: path._replace(decisions=decisions) for path, decisions in kept.items()}
        plainest = min(variety, key=lambda field: (variety[field], field))
        shown = {decision for decision in shown if decision.field != plainest}


def _decisions(call: ModelCallEvent, offered: Sequence[dict[str, Json]]) -> Iterator[Decision]:
    """What the run's last reply decided: in a forced call's arguments, a JSON answer or a short answer."""
    config = call.metadata.get("generation_config")
    if call.requested_tool_calls:
        if config and _FORCING.search(encode([_at(config, "tool_choice"), _at(config, "tool_config")])):
            schemas = {tool["name"]: tool.get("input_schema") for tool in offered}
            for request in call.requested_tool_calls:
                yield from _decisions_in(request.get("arguments"), schemas.get(request["name"]))
        return
    answer = call.output
    if isinstance(answer, str):
        answer = _FENCE.sub("", answer).strip() if answer.startswith("```") else answer.strip()
        if answer.startswith(("{", "[", '"')):
            with suppress(ValueError):
                answer = parse(answer)
    if not isinstance(answer, str):
        yield from _decisions_in(answer, answer_schema(config))
    elif _may_be_label(answer):
        yield Decision(ANSWER, answer.rstrip(".!").casefold(), declared=False)


def _decisions_in(answer: Json, schema: Json) -> Iterator[Decision]:
    for field, value, schemas in islice(described(answer, schema), _MOST_VALUES):
        declared = isinstance(value, bool) or (value not in (None, [], {}) and is_enum(schemas))
        may_recur = not schemas and isinstance(value, str) and _may_be_label(value)
        is_id = _ID_FIELD.search(field) or (not schemas and _NUMBERED.search(field))
        if (declared or may_recur) and not is_id:
            text = value if isinstance(value, str) else encode(value).decode()
            yield Decision(field or ANSWER, text, declared)


def _may_be_label(text: str) -> bool:
    return len(text) <= _LONGEST_LABEL and 0 < len(text.split()) <= _MOST_WORDS and not _NUMBERED.search(text)


def answer_schema(config: Json) -> Json:
    return _at(config, "response_format", "json_schema", "schema") or _at(config, "response_schema")


def is_enum(schemas: list[Json]) -> bool:
    return any("enum" in schema or "const" in schema for schema in schemas)


def described(value: Json, schema: Json) -> Iterator[tuple[str, Json, list[Json]]]:
    """Each plain or empty value in `value`, with its dotted name and the schemas that may describe it."""
    return _values("", value, [schema], schema, _DEEPEST)


def _values(
    field: str, value: Json, schemas: list[Json], root: Json, depth: int
) -> Iterator[tuple[str, Json, list[Json]]]:
    schemas = schemas and _alternatives(schemas, root)
    if not (value and isinstance(value, (dict, list))):
        yield field, value, schemas
    elif depth and isinstance(value, list):
        for item in value:
            yield from _values(field, item, [option.get("items") for option in schemas], root, depth - 1)
    elif depth and isinstance(value, dict):
        fields = [option["properties"] for option in schemas if isinstance(option.get("properties"), dict)]
        for key, item in value.items():
            inner = [option[key] for option in fields if key in option]
            yield from _values(f"{field}.{key}" if field else key, item, inner, root, depth - 1)


def _alternatives(schemas: list[Json], root: Json) -> list[Json]:
    """`schemas`, and those that they refer to or offer a choice of."""
    found = []
    for schema in islice(schemas, _MOST_VALUES):  # The list grows meanwhile, and references may form a loop.
        if isinstance(schema, dict):
            found.append(schema)
            if "$ref" in schema:
                schemas.append(_at(root, *str(schema["$ref"]).split("/")[1:]))
            for keyword in schema.keys() & _CHOICES:
                schemas += schema[keyword] if isinstance(schema[keyword], list) else []
    return found


def _at(value: Json, *keys: str) -> Json:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


class Shortened(NamedTuple):
    rounds: int
    """How many the case has."""
    reason: Reason


def shortened(events: Sequence[Event]) -> Shortened | None:
    """Where and why the case ends, if that is before the run did."""
    mark = own_field(events[-1], "shortened") if events else None
    if not isinstance(mark, dict):
        return None
    rounds, goes_on = 0, True
    for event in events:
        if event.type == "model_call" and goes_on:
            rounds, goes_on = rounds + 1, False
        elif event.type == "tool_result":  # Replay goes on for as long as it has results.
            goes_on = True
    return Shortened(rounds, Reason(str(mark.get("reason")), str(mark.get("text", ""))))
