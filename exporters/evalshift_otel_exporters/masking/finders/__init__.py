"""Finds the private values in a text, judged by that text alone. Every finder takes linear time.

Most finders search the text's outline: the text, place for place, in lower-case ASCII, with `0` for each
digit and `:` for `=` and `>`. There a pattern can start at a literal, which is many times faster to find.
"""

from __future__ import annotations

from evalshift_otel_exporters.masking.finders import forms, labels, numbers
from evalshift_otel_exporters.masking.finders.kinds import Found

_OUTLINE = bytes.maketrans(b"123456789=>", b"000000000::").lower()


def find(text: str) -> list[Found]:
    """`text` ends in a NUL. The findings are in no order, and may overlap. None reaches across a NUL."""
    outline = bytearray(text, "ascii", "replace").translate(_OUTLINE)  # Twice as quick as with `bytes`.
    by_form = [*forms.addresses(text), *forms.secrets(text, outline), *numbers.find(text, outline)]
    return [*by_form, *labels.find(text, outline)]
