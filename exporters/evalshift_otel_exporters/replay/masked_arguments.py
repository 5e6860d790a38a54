"""Finds a tool call that masking puts out of any model's reach.

"I am ada@acme.com" may lead to `find(name="Ada")`, and replay shows only the address's stand-in.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel.model.records import ABSENT, contents_of
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.masking import spelling
from evalshift_otel_exporters.masking.masker import Masker
from evalshift_otel_exporters.replay.hand_records import tools_after
from evalshift_otel_exporters.replay.rounds import values

_WORD = re.compile(r"[^\W_]{3,}")
_LAST_FOUR = re.compile(r"(?<=\d)\d{4}(?!\d)")
_LONGEST = 3  # Words. More is prose, which no model is expected to give word for word.


class _Words:
    """Those of some values, and the last four digits of their numbers."""

    def __init__(self, content: Json) -> None:
        self._words: set[str] = set()
        self._endings: set[str] = set()
        self.add(content)

    def add(self, content: Json) -> None:
        text = spelling.plain(encode(content).decode())
        self._words.update(_WORD.findall(text.casefold()))
        self._endings.update(_LAST_FOUR.findall(text))

    def have_all_of(self, value: str) -> bool:
        words = _WORD.findall(value)
        return value in self._endings or (bool(words) and self._words.issuperset(words))

    def have_any_of(self, value: str) -> bool:
        return value in self._endings or not self._words.isdisjoint(_WORD.findall(value))


def first_round_out_of_reach(run: Run, mask: Masker) -> int | None:
    """The first with an argument that the model could read from its prompt, and no model can at replay."""
    if not (originals := mask.originals()):
        return None
    ran = tools_after(run) if run.by_hand else [round_.tools for round_ in run.rounds]
    asked = [
        [call.arguments for call in (tools if round_.call.requested is None else round_.call.requested)]
        for round_, tools in zip(run.rounds, ran, strict=True)
    ]
    if not any(map(_Words(originals).have_any_of, values(asked))):
        return None

    toolset = run.first.tools
    seen = _Words([run.first.input, toolset and toolset.tools])
    shown = _Words([mask.value(run.first.input), toolset and mask.toolset(toolset).tools])
    for number, (arguments, tools) in enumerate(zip(asked, ran, strict=True)):
        for plain, masked in _short_values(arguments, mask):
            if seen.have_all_of(plain) and not shown.have_all_of(masked):
                return number
        for content in (content for tool in tools for content in contents_of(tool) if content is not ABSENT):
            seen.add(content)
            shown.add(mask.value(content))
    return None


def _short_values(arguments: list[Json], mask: Masker) -> Iterator[tuple[str, str]]:
    """Each as it was, and masked."""
    pairs = zip(values(arguments), values(list(map(mask.value, arguments))), strict=True)
    return ((plain, masked) for plain, masked in pairs if plain.count(" ") < _LONGEST)
