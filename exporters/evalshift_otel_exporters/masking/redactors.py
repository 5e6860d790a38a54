"""The two redactors that users can call."""

from __future__ import annotations

import re
from contextvars import ContextVar
from typing import Any

from evalshift_otel.settings.configuration import settings
from evalshift_otel_exporters.masking.changes import changes_in
from evalshift_otel_exporters.masking.finders.found import Kind
from evalshift_otel_exporters.masking.known import Known
from evalshift_otel_exporters.masking.renamer import Renamer
from evalshift_otel_exporters.masking.walks import changed

run_being_masked: ContextVar[Renamer | None] = ContextVar("evalshift_run_being_masked", default=None)
"""Set while a user's redactor runs."""

_MARKER_FOR_A_NUMBER = re.compile(r'(\\{0,7}")(: ?)(\[REDACTED_[A-Z]+\])(?=\s{0,80}(?:[,}]|\\n))')


def stand_in_redactor(value: Any) -> Any:
    """Return a copy of `value` with a made-up address, secret or personal number for each real one.

    This is the default masking. Called from your own redactor it knows the whole run, so a password that one
    field gives away is masked in the others too.

    Strings, numbers, dicts, lists and tuples are masked; anything else is returned as it is.
    """
    renamer = run_being_masked.get() or Renamer(settings())
    return changed(value, renamer.changes_in(value), {})


def default_redactor(value: Any) -> Any:
    """As `stand_in_redactor`, but with one marker for each kind, such as `[REDACTED_EMAIL]`.

    It needs no key. Different values become equal, so a case cannot tell a right argument from a wrong one.
    """
    changes = changes_in(value, Known(), _marker)
    still_json = {old: _MARKER_FOR_A_NUMBER.sub(r"\1\2\1\3\1", new) for old, new in changes.items()}
    return changed(value, still_json, {})


def _marker(kind: Kind, value: str) -> str:
    if kind is Kind.DOMAIN:
        return value
    return "[REDACTED_KEY]" if kind is Kind.SECRET else f"[REDACTED_{kind.name}]"
