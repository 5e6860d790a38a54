"""Applies a run's redactor to its fields. Masking fails closed: a fault here loses the run."""

from __future__ import annotations

from typing import Any

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Refused
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.protocols import Redactor
from evalshift_otel.model.values import snapshot
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.envelope.masking import Memo, default_redactor, masked


class Masker:
    """For one run."""

    def __init__(self, redact: bool | Redactor | None, settings: Settings) -> None:
        redact = settings.redact if redact is None else redact
        self._redact = True if redact is default_redactor else redact
        self._memo = Memo()

    def value(self, value: Json) -> Json:
        if self._redact is True:
            return masked(value, self._memo)
        if self._redact is False or value is None:
            return value
        try:
            # Copied in, since it may change its argument, and out, since it may return anything.
            return snapshot(self._redact(snapshot(value)))
        except Exception:
            raise Refused(reasons.REDACTOR_FAILED) from None

    def same_kind(self, value: Json) -> Any:
        """Mask a field that the format wants as text, an object or a list."""
        result = self.value(value)
        if type(result) is not type(value):
            raise Refused(reasons.REDACTOR_FAILED)
        return result

    def conversation_id(self, conversation: Conversation) -> str:
        """The id or, if masking would change it, its folder's name, which keeps conversations apart."""
        if self.value(conversation.id) == conversation.id:
            return conversation.id
        return conversation.folder or str(Conversation.named(conversation.id).folder)
