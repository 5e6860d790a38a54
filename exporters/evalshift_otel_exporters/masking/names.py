"""The names of the people in a run, and the places where a word is one of them.

A name is renamed word by word, so that it is the same in a field, a sentence, a login and an address.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache

from evalshift_otel_exporters.masking.finders import vocabulary
from evalshift_otel_exporters.masking.finders.kinds import Found, Kind
from evalshift_otel_exporters.masking.finders.people import WORD
from evalshift_otel_exporters.masking.finders.vocabulary import DETERMINERS, NO_NAMES, PLACES, WORDS

READABLE_ADDRESS = re.compile(r"(?=.*[a-z]{2})[a-z._+'-]*(?:[0-9]+[a-z._+'-]*)?")
"""The part before the "@", if it is made of words and at most one number."""

_FEW = 64
_LONGEST_LOGIN = 40
_ACCENTED = re.compile(r"[\u00c0-\u024f\u1e00-\u1eff]")
_WITH_STROKES = {"ø": "o", "ł": "l", "đ": "d", "\u0131": "i"}
_SPELLED_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ß": "ss", "æ": "ae", "ø": "oe", "å": "aa"})
_HAS_TWO_SPELLINGS = re.compile(r"\b(?=[A-ZÄÖÜÆØÅ])\w{0,20}[äöüßæøåÄÖÜÆØÅ]\w*")
_CAPITALISED = re.compile(r"[A-Z][a-z]{2,}")
_DEPARTMENT = re.compile(r"[a-z]{5,}(?:ment|tions?|ics|ities|[a-z]ing)")
_CHOICES = re.compile(r'"(?:enum|const)":(\[[^\]]*\]|"[^"]*")')
_THING = re.compile(r'"name":"([\w-]+)"| ([a-z]+)(?=[.,]?[ "])')
_NEIGHBOUR = re.compile(r"(?:[ ._,|-]|, )?([^\0 ._,|-]+)(?:[ ._,|-]|, )?")

# These are matched against the text right before a word.
_LOGIN = re.compile(r"(?:login|user ?name|user|handle|account|\bid|\bas)(?: is)?\W{1,5}$|@$", re.IGNORECASE)
_IS_A_PLACE = re.compile(rf"\b(?:(?:{vocabulary.PLACE_FIELDS})\W{{0,4}}[:=]\W{{0,6}}|(?:san|st|fort)\.? )$")
_LEADS_TO_A_PLACE = re.compile(
    r"\b(?:in|at|near|via|until|since|visit|weather for|\d+|i'?m from|am from"
    r"|(?:fl[iy]|trip|travel|mov|go|driv|ship|ticket|train|depart|leav|from)[\w ]{0,24} (?:to|from)) $"
)
_BEGINS_A_SENTENCE = re.compile(r"(?:^|[.!?\n\0\"*-]) *$")
# And these against the text right after it.
_IN_A_CODE = re.compile(r"\d+[^\W\d_]")
_IN_AN_ID = re.compile(r"[._]?\d")
_AFTER_A_PLACE = re.compile(r",? (?:\d|\(?[A-Z]{2,3}\b|(?i:airport|office|branch|store)\b|to [A-Z])")
_AFTER_A_HEADING = re.compile(r"\**:| [A-Z][a-z]")
_AFTER_A_VERB = re.compile(r" (?!(?:had|and|will|can|said|[a-z]+ed|(?!this|his|its|us)[a-z]+s)\b)\w")


def fold(text: str) -> str:
    """`text`, place for place, in lower case and without accents."""
    if not text.isascii():
        text = _ACCENTED.sub(
            lambda letter: _WITH_STROKES.get(letter[0].lower()) or unicodedata.normalize("NFD", letter[0])[0],
            text,
        )
    return text.lower()


def places_of(part: str, text: str) -> Iterator[int]:
    """Plain text is searched for many times faster than a pattern."""
    place = -1
    while (place := text.find(part, place + 1)) >= 0:
        yield place


class Names:
    def __init__(self) -> None:
        self.parts: dict[str, tuple[str, ...]] = {}
        """Each word of a name, folded, and what it is made of: a login may be an initial and a surname."""
        self.in_addresses: dict[str, bool] = {}
        """The words that only addresses show, and whether each is all that is before the "@"."""
        self.choices: set[str] = set()
        """The words of the values that tools offer. They stay, or a case would expect what no tool takes."""
        self.in_the_run: Container[str] = ""
        """The run's own words, which cannot stand in for a name."""
        self._labelled: set[str] = set()
        self._used_as_words: set[str] = set()
        self._in_any_address: set[str] = set()
        self._things: set[str] = set()

    def add(self, name: str) -> None:
        for word in (words := WORD.findall(name)):
            key = fold(word)
            is_filler = len(key) == 1 or key in vocabulary.TITLES or word in vocabulary.PARTICLES
            if len(words) == 1 or not is_filler:
                self.parts[key] = (key,)
                self._labelled.add(word)
                self.in_addresses.pop(key, None)

    def add_address(self, before_at: str) -> None:
        for word in WORD.findall(before_at) if READABLE_ADDRESS.fullmatch(before_at) else ():
            self._in_any_address.add(word)
            if not (len(word) == 1 or word in NO_NAMES or word in self.parts or _DEPARTMENT.fullmatch(word)):
                self.in_addresses[word] = word == before_at and self.in_addresses.get(word, True)

    def learn(self, text: str, tools: Sequence[str]) -> None:
        """Note the words of `tools`, and split the new words of addresses by the names that `text` has."""
        for words, choices, things in map(_words_of_tools, tools):
            self._used_as_words |= words.intersection(self.parts) | words.intersection(self.in_addresses)
            self.choices |= choices
            self._things |= things.intersection(self.in_addresses)
        for word in filter(self.in_addresses.get, self._things):  # A tool `jira_search` makes `jira@` a role.
            del self.in_addresses[word]
        if new := self.in_addresses.keys() - self.parts:
            capitalised = set(map(str.lower, set(_CAPITALISED.findall(text)))) - NO_NAMES
            others = capitalised | {fold(word)[0] for word in self._labelled}
            for word in sorted(sorted(new), key=len):
                parts = self.parts[word] = (word not in capitalised and self._split(word, others)) or (word,)
                self.parts.update((part, (part,)) for part in parts if part[1:] and part not in self.parts)
        for word in () if text.isascii() else set(_HAS_TWO_SPELLINGS.findall(text)):
            key, spelled = fold(word), fold(word.lower().translate(_SPELLED_OUT))
            if spelled in self.in_addresses and key not in self._in_any_address:  # Müller is `mueller@`.
                self.parts[key] = self.parts[spelled] = (key,)

    def _split(self, word: str, others: Container[str]) -> tuple[str, str] | None:
        """Two names that make up `word`, or one long name and a rest that can be a name or an initial."""
        for cut in range(1, len(word) if len(word) < _LONGEST_LOGIN else 0):
            halves = word[:cut], word[cut:]
            known = [half for half in halves if half in others or half in self.parts]
            if len(known) == 2 or (known and len(known[0]) > 3 and len(word) - len(known[0]) not in (2, 3)):
                return halves
        return None

    def find(self, text: str) -> Iterator[Found]:
        folded = self.in_the_run = fold(text)
        if len(self.parts) > _FEW:
            words, self.in_the_run = list(WORD.finditer(folded)), set(WORD.findall(folded))
        else:  # A word begins with a name, or with an initial and a name.
            starts = {at - back for name in self.parts for at in places_of(name, folded) for back in (0, 1)}
            bounded = (at for at in sorted(starts) if at >= 0 and not folded[at - 1 : at].isalnum())
            words = [word for at in bounded if (word := WORD.match(folded, at))]
            for word in words:
                self._note(text, folded, *word.span())
        spans = [word.span() for word in words if word[0] in self.parts]
        for index, (start, end) in enumerate(spans):
            beside = [text[end:last] for first, last in spans[index + 1 : index + 2] if first - end < 3]
            beside += [text[first:start] for first, last in spans[index - 1 : index] if start - last < 3]
            if self._is_a_name(text, folded, start, end, beside):
                yield Found(start, end, Kind.NAME)

    def _note(self, text: str, folded: str, start: int, end: int) -> None:
        """Note what this word shows: that names make up a login, or that a name is also an everyday word."""
        word = folded[start:end]
        if word not in self.parts:
            is_login = text[end : end + 1].isdigit() or _LOGIN.search(text, max(0, start - 16), start)
            is_camel = not text[start + 1 : end].islower() and not text[start:end].isupper()
            initials = {name[0] for name in self.parts} if is_login and word not in NO_NAMES else ()
            halves = self._split(word, initials) if is_login or len(word) > 5 or is_camel else None
            if halves and word[2:] and all(half in self.parts or half in initials for half in halves):
                self.parts[word] = halves
        elif text.startswith(f" {word}", start - 1) and _word_before(folded, start) in DETERMINERS:
            if self.in_addresses.get(word):  # "The weather" shows that `weather@` is a role.
                del self.parts[word], self.in_addresses[word]
            elif not text.startswith(("_", "."), end):
                self._used_as_words.add(word)

    def _is_a_name(self, text: str, folded: str, start: int, end: int, beside: list[str]) -> bool:
        """`beside` has the names right before and after this word, with what parts them from it."""
        word, key, before = text[start:end], folded[start:end], folded[max(0, start - 48) : start]
        is_a_place = _IS_A_PLACE.search(before[-24:].rpartition("\0")[2])  # No other text can say so.
        if is_a_place or before[-1:].isdigit() or _IN_A_CODE.match(text, end):
            return False
        is_code = len(word) < 4 and word.isupper()  # Such as an airport's.
        is_word = (
            key in WORDS
            or key in PLACES
            or len(key) < 3
            or (key in self._used_as_words and not word.istitle())
        )
        if not (is_code or is_word) or _IN_AN_ID.match(text, end):
            return True
        if before[-1:] in "\0" and text[end : end + 1] in "\0":
            return word.istitle() or word in self._labelled
        for other in filter(None, map(_NEIGHBOUR.fullmatch, beside)):
            is_alike = (other[1].islower(), other[1].isupper()) == (word.islower(), word.isupper())
            are_words = other[1] in WORDS and word in WORDS and " " in other[0]  # "I will mark it."
            if is_alike and other[1] != word and not are_words:
                return True
        previous = _word_before(folded, start)
        if previous in vocabulary.ADDRESSING and (word.istitle() or word not in NO_NAMES):
            return True
        if is_code:  # In a sentence that is all in capitals, it is a name again.
            return text[max(0, start - 3) : start].isupper() and before.endswith(" ") and len(previous) != 3
        if not word.istitle() or previous in DETERMINERS:
            return False
        if key in PLACES and (_LEADS_TO_A_PLACE.search(before) or _AFTER_A_PLACE.match(text, end)):
            return False
        is_verb = _BEGINS_A_SENTENCE.search(before) and _AFTER_A_VERB.match(text, end)
        return key not in WORDS or not (is_verb or _AFTER_A_HEADING.match(text, end))


def _word_before(folded: str, start: int) -> str:
    words = WORD.findall(folded[max(0, start - 16) : start].rpartition("\0")[2])
    return words[-1] if words and folded[start - 1] == " " else ""


@lru_cache(maxsize=64)
def _words_of_tools(text: str) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """All their words as written, the folded words of their choices, and the words that name no person.

    The last are those of the tools' names, and those that their prose has in lower case.
    """
    named = " ".join(name.lower() or word for name, word in _THING.findall(text))
    return (
        frozenset(WORD.findall(text)),
        frozenset(WORD.findall(fold(" ".join(_CHOICES.findall(text))))),
        frozenset(WORD.findall(named)) - WORDS,
    )
