"""Takes a recording apart, and compares both models' replies with it part by part."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json, parse
from evalshift_otel.cli.gate.cases import Case, Round
from evalshift_otel.cli.promotion.prompts import CaseCall
from evalshift_otel.format.traits import ANSWER, answer_schema, described, is_enum

TOOLS = "choice of tools"
NOT_GIVEN = object()  # In place of a value whose whole call or answer is missing.
_Values = tuple[str, list[Json], bool]  # A name, the recorded and the given values, and if it is an enum.
_FENCED = re.compile(r"\A\s*```\w*\s|```\s*\Z")
# Thai, Lao, Burmese, Khmer, Japanese and Chinese prose has no spaces.
_PROSE = re.compile(r"[\s\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


class Part(NamedTuple):
    """A round's choice of tools, an argument, a JSON field or an answer. Side 0 is today's model."""

    name: str
    round: int
    recorded: Json
    given: list[Json]
    agrees: list[bool | None]  # None for a side whose reply failed, or whose prose is not judged yet.


def compare(case: Case, tools: Sequence[Json], replies: Sequence[list[Round] | str]) -> Iterator[Part]:
    """`tools` were offered. `replies` has each side's rounds, or why there are none."""
    schemas = {tool["name"]: tool.get("input_schema") for tool in tools}
    for number, recorded in enumerate(case.rounds):
        rounds = [recorded if isinstance(reply, str) else reply[number] for reply in replies]
        for name, (value, *given), exact in _values(recorded, rounds, schemas, answer_schema(case.settings)):
            given = [NOT_GIVEN if isinstance(r, str) else g for r, g in zip(replies, given, strict=True)]
            agrees = [_agrees(value, g, exact) for g in given]
            known = [None if isinstance(r, str) else a for r, a in zip(replies, agrees, strict=True)]
            yield Part(name, number, value, given, known)


def _values(recorded: Round, rounds: list[Round], schemas: Json, schema: Json) -> Iterator[_Values]:
    """The parts of one round. `schemas` are those of the tools, and `schema` is the answer's."""
    answers = [round_.answer if round_.answer.strip() else NOT_GIVEN for round_ in (recorded, *rounds)]
    # Where all sides answer, the answer is the only part. Staying mute is a loss whatever became of that.
    if NOT_GIVEN in answers:
        names = [sorted(call.name for call in round_.calls) for round_ in (recorded, *rounds)]
        yield TOOLS, [n or [ANSWER] * (a is not NOT_GIVEN) for n, a in zip(names, answers, strict=True)], True
    partners = [_paired(recorded.calls, round_.calls) for round_ in rounds]
    for place, call in enumerate(recorded.calls):
        arguments = [call.arguments, *(partner.get(place, NOT_GIVEN) for partner in partners)]
        fields = _fields(call.name, arguments, schemas.get(call.name))
        yield from (field for field in fields if field[0] != call.name)  # Having no arguments is no part.
    values = list(map(_decoded, answers))
    if isinstance(values[0], (dict, list)):
        yield from _fields(ANSWER, [v if type(v) is type(values[0]) else NOT_GIVEN for v in values], schema)
    elif answers[0] is not NOT_GIVEN:
        alike = [answers[0] if _exact(_decoded(text)) == _exact(values[0]) else text for text in answers]
        yield from _fields(ANSWER, alike, schema)


def _fields(owner: str, values: list[Json], schema: Json) -> Iterator[_Values]:
    """A field that only a reply has is a part too. A field that is left out has its default, or is null."""
    schemas = {name: options for value in values for name, _, options in described(value, schema)}
    sides = [None if value is NOT_GIVEN else _leaves(value) for value in values]
    for place in dict.fromkeys(place for leaves in sides for place in leaves or ()):
        name = ".".join(step for step in place if isinstance(step, str))
        default = next((option["default"] for option in schemas.get(name, ()) if "default" in option), None)
        found = [leaves.get(place) if leaves else NOT_GIVEN for leaves in sides]
        filled = [default if value is None else value for value in found]
        yield f"{owner}.{name}" if name else owner, filled, is_enum(schemas.get(name, []))


def _agrees(recorded: Json, given: Json, exact: bool) -> bool | None:
    """None if the two are prose that differs."""
    if not (isinstance(recorded, str) and isinstance(given, str)):
        return _exact(recorded) == _exact(given)
    one, other = " ".join(recorded.split()), " ".join(given.split())
    is_prose = not exact and one and other and _PROSE.search(one + other)
    return None if is_prose and one != other else one == other


def _decoded(text: Json) -> Json:
    try:
        return parse(_FENCED.sub("", text)) if isinstance(text, str) else text
    except ValueError:
        return text


def _leaves(value: Json) -> dict[tuple[str | int, ...], Json]:
    leaves = {}
    pending: list[tuple[tuple[str | int, ...], Json]] = [((), value)]
    for place, item in pending:  # The list grows as nested values are met.
        if isinstance(item, str) and item[:1] in ("{", "[") and not isinstance(held := _decoded(item), str):
            place, item = (*place, -1), held  # JSON as text is compared as JSON, but only with other text.
        if item and isinstance(item, (dict, list)):
            inner = item.items() if isinstance(item, dict) else enumerate(item)
            pending += [((*place, step), nested) for step, nested in inner]
        else:
            leaves[place] = item
    return leaves


def _exact(value: Json) -> object:
    """A form in which 50 equals 50.0, but `true` does not equal 1."""
    return {place: (isinstance(leaf, bool), leaf) for place, leaf in _leaves(value).items()}


def _paired(recorded: list[CaseCall], given: list[CaseCall]) -> dict[int, Json]:
    """The arguments of each recorded call's partner: the call to the same tool that is most like it."""
    partners: dict[int, int] = {}
    pairs = [(n, m) for (n, a), (m, b) in product(enumerate(recorded), enumerate(given)) if a.name == b.name]
    for place, partner in sorted(pairs, key=lambda pair: _distance(recorded[pair[0]], given[pair[1]])):
        if place not in partners and partner not in partners.values():
            partners[place] = partner
    return {place: given[partner].arguments for place, partner in partners.items()}


def _distance(one: CaseCall, other: CaseCall) -> tuple[int, int]:
    """The number of exact values that differ, and then the number of words."""
    ours, theirs = _leaves(one.arguments), _leaves(other.arguments)
    values = [(ours.get(place), theirs.get(place)) for place in ours.keys() | theirs.keys()]
    words = (set(str(a).split()) ^ set(str(b).split()) for a, b in values if a != b)
    return sum(_agrees(a, b, False) is False for a, b in values), sum(map(len, words))


def is_named(name: str, fields: Collection[str]) -> bool:
    """Whether the part is, or is within, one of `fields`: `body`, `send_mail.body` or `items.sku`."""
    return name != TOOLS and any(f".{field.strip()}.".lower() in f".{name}.".lower() for field in fields)
