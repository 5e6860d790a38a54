"""Replies in plain words that pydantic-ai rejects.

Any chat call may be one, so such a run does not wait as a structured one does. Only its place is remembered.
The call that rejects it repeats its prompt and reply, from which a capture is made to replace the first.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.jsonio import canonical_hash, fingerprint
from evalshift_otel.model import reasons
from evalshift_otel.model.conversations import Conversation
from evalshift_otel.model.protocols import Redactors, union
from evalshift_otel.model.records import Message, ModelCall, Record
from evalshift_otel_exporters.assembly import structured
from evalshift_otel_exporters.assembly.run import Destination, Round, Run

# Its exact forms, since a person may well say "fix the errors" too. Notes of its own may surround the first.
_FEEDBACK = (
    "Your previous response failed the application's validation "
    "(this is automated feedback, not a message from the user):\n<pyai:"
)
_OLDER_FEEDBACK = re.compile(
    r"(?:Validation feedback:\n|\d+ validation errors?:\s).*\n\nFix the errors and try again\.", re.DOTALL
)
_MOST_ALIKE = 16  # Runs with one prompt and one reply. The first is kept: later ones are its duplicates.


class _Rejection(NamedTuple):
    prompt: list[Message]
    reply: str


class _Stored(NamedTuple):
    destination: Destination
    """Without content."""
    revision: int
    redactors: Redactors


def mark_in_tree(runs: Iterable[Run], call: ModelCall) -> list[Run]:
    """Of the `runs` of its own tree, mark and return those that `call` rejects."""
    rejection = _rejection_in(call)
    if rejection is None:
        return []
    key = _key(*rejection)
    found = [run for run in runs if _ends_on_text(run) and _key(run.last.input, run.last.output) == key]
    for run in found:
        run.rounds[-1].rejected = True
    return found


class StoredTexts:
    """The latest runs that are over and ended on a text."""

    def __init__(self) -> None:
        self._stored: Recent[tuple[bytes, str | None], tuple[_Stored, ...]] = Recent(
            limits.TEXT_REPLIES, limits.TEXT_REPLIES
        )

    def remember(self, run: Run, conversation: Conversation | None) -> None:
        if run.lost or not run.destination.kept or not _ends_on_text(run):
            return
        place = run.destination
        bare = place._replace(anchor=Record(**_ids_and_times(place.anchor)), input=None, input_hash=None)
        key = _key(run.last.input, run.last.output), conversation.id if conversation else None
        alike = (
            *(self._stored.get(key) or ())[: _MOST_ALIKE - 1],
            _Stored(bare, run.revision, run.redactors),
        )
        self._stored.put(key, alike, len(alike))

    def replacements(
        self, call: ModelCall, conversation: Conversation | None, redactors: Redactors
    ) -> list[Run]:
        """For each run that `call` rejects, one that takes its place and gives no case."""
        rejection = _rejection_in(call)
        if rejection is None:
            return []
        alike = self._stored.pop((_key(*rejection), conversation.id if conversation else None))
        return [_replacement(stored, rejection, call, redactors) for stored in alike or ()]


def _replacement(stored: _Stored, rejection: _Rejection, retry: ModelCall, redactors: Redactors) -> Run:
    place = stored.destination
    call = ModelCall(
        **_ids_and_times(place.anchor),
        model=retry.model,
        tools=retry.tools,
        input=rejection.prompt,
        output=rejection.reply,
        requested=[],
    )
    call.weigh()
    return Run(
        rounds=[Round(call)],
        flaws=frozenset({reasons.REPLY_REJECTED}),
        # An input that no other run has, so that this one is never left out as a duplicate.
        destination=place._replace(input_hash=canonical_hash(place.capture_id)),
        redactors=union(stored.redactors, redactors),
        end=call.end,
        revision=stored.revision + 1,
    )


def _ids_and_times(record: Record) -> dict[str, Any]:
    return {"trace_id": record.trace_id, "span_id": record.span_id, "start": record.start, "end": record.end}


def _ends_on_text(run: Run) -> bool:
    if run.by_hand or not run.last.input or run.last.requested or run.last.failure:
        return False
    return not (run.rounds[-1].rejected or structured.is_structured(run.last))


def _rejection_in(call: ModelCall) -> _Rejection | None:
    messages = call.input or []
    end = _start_of_last(messages, len(messages), "user", "system")
    start = _start_of_last(messages, end, "assistant")
    if start == end or not any(_is_feedback(str(message["content"])) for message in messages[end:]):
        return None
    return _Rejection(messages[:start], "".join(str(message["content"]) for message in messages[start:end]))


def _start_of_last(messages: list[Message], end: int, *roles: str) -> int:
    while end and messages[end - 1]["role"] in roles:
        end -= 1
    return end


def _is_feedback(text: str) -> bool:
    return _FEEDBACK in text or _OLDER_FEEDBACK.fullmatch(text) is not None


def _key(prompt: list[Message], reply: str) -> bytes:
    """Instructions may change between attempts, and a reply's parts are repeated with new lines between."""
    dialogue = [message for message in prompt if message["role"] != "system"]
    return fingerprint([dialogue, reply.replace("\n", "").strip()])
