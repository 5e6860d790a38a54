"""Finds a tool call that masking puts out of any model's reach.

"I am ada@acme.com" may lead to `find(name="Ada")`, and replay shows only the address's stand-in.
"""

from __future__ import annotations

import re
from operator import attrgetter, itemgetter

from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel.model.records import ABSENT, contents_of
from evalshift_otel_exporters.assembly.hand_records import values
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.masking import spelling
from evalshift_otel_exporters.masking.masker import Masker

_WORD = re.compile(r"[^\W_]{3,}")
_LAST_FOUR = re.compile(r"(?<=\d)\d{4}(?!\d)")
_LONGEST = 3  # Words. More is prose, which no model is expected to give word for word.


def first_round_out_of_reach(run: Run, mask: Masker) -> int | None:
    """The first round with an argument that the model could read from its prompt, and none can at replay."""
    if not (stand_ins := mask.stand_ins()):
        return None
    ran = list(map(attrgetter("tools"), run.rounds))
    asked = []
    for round_, tools in zip(run.rounds, ran, strict=True):
        calls = tools if round_.call.requested is None else round_.call.requested
        asked.append(list(map(attrgetter("arguments"), calls)))
    if _words(asked).isdisjoint(_words(list(map(itemgetter(1), stand_ins)))):
        return None

    toolset = run.first.tools
    seen = _words([run.first.input, toolset and toolset.tools])
    shown = _words([mask.value(run.first.input), toolset and mask.toolset(toolset).tools])
    for number, (arguments, tools) in enumerate(zip(asked, ran, strict=True)):
        for plain, masked in zip(values(arguments), values(list(map(mask.value, arguments))), strict=True):
            if plain.count(" ") < _LONGEST and _is_among(plain, seen) and not _is_among(masked, shown):
                return number
        for content in (content for tool in tools for content in contents_of(tool) if content is not ABSENT):
            seen |= _words(content)
            shown |= _words(mask.value(content))
    return None


def _words(content: Json) -> set[str]:
    """The words of `content`, and the last four digits of its numbers."""
    text = spelling.plain(encode(content).decode())
    return {*_WORD.findall(text.casefold()), *_LAST_FOUR.findall(text)}


def _is_among(value: str, words: set[str]) -> bool:
    return words.issuperset(_WORD.findall(value) or [""])
