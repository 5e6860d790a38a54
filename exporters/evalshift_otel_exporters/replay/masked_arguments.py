"""Finds a tool call that masking puts out of any model's reach.

"I am ada@acme.com" may lead to `find(company="Acme")`, and replay shows only the domain's stand-in.
And "Priya at Blue Fox" may lead to `priya@bluefox.com`, whose stand-in replay never shows.
"Remind Rob" picks `robert@` from a list, but not that address's stand-in.
"""

from __future__ import annotations

import re
from functools import cache, partial
from itertools import chain
from operator import eq, is_not, itemgetter

from evalshift_otel._internal.jsonio import Json, encode
from evalshift_otel.model.records import ABSENT, contents_of
from evalshift_otel_exporters.assembly.hand_records import values
from evalshift_otel_exporters.assembly.run import Run
from evalshift_otel_exporters.masking import spelling
from evalshift_otel_exporters.masking.finders.kinds import Kind
from evalshift_otel_exporters.masking.finders.people import WORD, dates_in, read_date
from evalshift_otel_exporters.masking.finders.vocabulary import NO_NAMES, PLACES, WORDS
from evalshift_otel_exporters.masking.masker import Masker
from evalshift_otel_exporters.masking.names import fold
from evalshift_otel_exporters.masking.renamer import Findings

_WORD = re.compile(r"[^\W_]{3,}")
_LAST_FOUR = re.compile(r"\d(\d{4})(?!\d)")
_PUNCTUATION = re.compile(r"[\W_]+")
_ADDRESS = re.compile(r"(?<![\w.+'-])[\w.+'-]{1,64}@[\w.-]+")
_LONGEST = 3  # Words. More is prose, which no model is expected to give word for word.


def first_round_out_of_reach(run: Run, mask: Masker) -> int | None:
    """The first round with an argument that the masked prompt no longer leads to."""
    if not (stand_ins := mask.stand_ins.chosen):
        return None
    asked = [[request.arguments for request in round_.asked] for round_ in run.rounds]
    is_untouched = all(map(eq, map(mask.value, chain(*asked)), chain(*asked)))
    if is_untouched and _words(_text(asked)).isdisjoint(_words(" ".join(map(itemgetter(1), stand_ins)))):
        return None

    toolset = run.first.tools
    seen: set[str] = set()
    unread: list[Json] = [[run.first.input, toolset and toolset.tools]]  # Few arguments need the real words.
    shown_text = _text([mask.value(run.first.input), toolset and mask.toolset(toolset).tools])
    shown, texts, spelled = _words(shown_text), [shown_text], cache(_spelled)
    # A secret that the prompt does not show was out of reach before masking too.
    issued = [new for (kind, _), new in stand_ins.items() if kind is not Kind.SECRET]
    derivable = [_PUNCTUATION.sub("", new).lower() for new in issued]
    for number, (arguments, round_) in enumerate(zip(asked, run.rounds, strict=True)):
        names = {value.casefold() for kind, value in Findings(arguments).values if kind is Kind.NAME}
        addresses = []
        for plain, masked in zip(values(arguments), values(list(map(mask.value, arguments))), strict=True):
            if plain.count(" ") < _LONGEST and not _is_among(masked, shown):
                while unread:
                    seen |= _words(_text(unread.pop()))
                if _is_among(plain, seen):
                    return number
            if masked == plain:
                continue
            if plain in PLACES and plain in shown and plain not in names:  # The person, or the city?
                return number
            if _ADDRESS.fullmatch(plain):
                addresses.append((plain, masked))
            before, after = _spelled(plain), _spelled(masked)
            for new in filter(after.__contains__, derivable):
                if new not in before and not any(new in spelled(text) for text in texts):
                    return number
        if addresses and _is_a_blind_choice(addresses, " ".join(texts)):
            return number
        if not any(asked[number + 1 :]):
            break
        for content in filter(partial(is_not, ABSENT), chain(*map(contents_of, round_.tools))):
            unread.append(content)
            texts.append(_text(mask.value(content)))
            shown |= _words(texts[-1])
    return None


def _is_a_blind_choice(addresses: list[tuple[str, str]], shown: str) -> bool:
    """Whether `shown` has a part of one of the real `addresses` in clear, but none of its stand-in."""
    if len(set(_ADDRESS.findall(shown))) < 2:
        return False
    words = set(WORD.findall(_ADDRESS.sub(" ", shown)))
    folded = set(map(fold, words))
    names = {
        fold(word) for word in words if (word[3:] and word not in WORDS) or (word[2:] and word.istitle())
    }
    for pair in addresses:
        old, new = (set(WORD.findall(address.partition("@")[0])) for address in pair)
        ends = {end for part in old - new for cut in range(len(part)) for end in (part[:cut], part[cut:])}
        if folded.isdisjoint(new - old) and not names.isdisjoint(ends - NO_NAMES):
            return True
    return False


def _text(content: Json) -> str:
    return spelling.plain(encode(content).decode())


def _words(text: str) -> set[str]:
    """The words of `text`, and the last four digits of its numbers."""
    return {*_WORD.findall(text.casefold()), *_LAST_FOUR.findall(text)}


def _spelled(text: str) -> str:
    """The letters and digits of `text`, and then its dates in one format. A model can change a format."""
    return _PUNCTUATION.sub("", fold(text) + "".join(map(str, map(read_date, dates_in(text)))))


def _is_among(value: str, words: set[str]) -> bool:
    return words.issuperset(_WORD.findall(value) or [""])
