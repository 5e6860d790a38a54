"""XML elements that hold a secret, in the forms in which its name is not right before it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from evalshift_otel_exporters.masking.finders.found import places_of
from evalshift_otel_exporters.masking.finders.label_names import Label, label_of

_ELEMENT = re.compile(
    r"""<(?:
        (?:name|key)> ([\w.-]{2,80}) </(?:name|key)> \s{0,80} <(?:value|string)>
      | [\w:.-]{1,40} [ ] (?:name|key)= [\\"']{1,8} ([\w.-]{2,80}) [\\"']{1,8} >
      | ([\w:.-]{0,40}? (?i:pass[a-z]{0,6}|pwd|secret|key|token)) (?:\s[^<>\0]{0,300})? (?<!/)>
    ) \s{0,80} (?: <!\[CDATA\[ ([^\s\0]{1,512}?) \]\]> | ([^\s\0<]{1,4096}) ) (?=\s{0,80}</)""",
    re.VERBOSE,
)


def find(text: str) -> Iterator[tuple[Label, int, int]]:
    """The label of each, and the start and end of its content."""
    for place in places_of("<", text):
        element = _ELEMENT.match(text, place)
        if element and (label := label_of(element[1] or element[2] or element[3])):
            yield label, *element.span(element.lastindex or 0)
