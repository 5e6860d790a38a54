"""Each prompt of a loop repeats the one before. In a long loop's file, a call stores only what it adds."""

from __future__ import annotations

from evalshift_otel._internal.jsonio import Json, encode, shared_start
from evalshift_otel.format.migrations import UnreadableCaptureError

MARKER = "input_repeats"
"""In `metadata.evalshift`: the prompt starts with that many `messages` of the call at `sequence_index`."""
REPEATED_BYTES = 256 * 1024
"""How much repetition a file holds before calls leave it out."""


def repeated_messages(prompts: list[Json]) -> list[int]:
    """For each prompt, how many leading messages to leave out, because the prompt before has them."""
    counts, repeated = [0] * len(prompts), 0
    for index in range(1, len(prompts)):
        before, prompt = prompts[index - 1], prompts[index]
        if isinstance(before, list) and isinstance(prompt, list):
            shared = _shared(before, prompt)
            if repeated <= REPEATED_BYTES:
                repeated += len(encode(prompt[:shared]))
            if repeated > REPEATED_BYTES:
                counts[index] = shared
    return counts


def _shared(before: list[Json], prompt: list[Json]) -> int:
    # They are compared as written, since to Python 1, 1.0 and True are equal.
    length = min(len(before), len(prompt))
    for index in range(shared_start(before, prompt), length):
        if before[index] is not prompt[index] and encode(before[index]) != encode(prompt[index]):
            return index
    return length


def restore_prompts(events: list[dict[str, Json]]) -> None:
    """Give each model call its whole prompt, in place. The prompts share their messages."""
    prompts: dict[int, Json] = {}
    for event in events:
        if event.get("type") != "model_call":
            continue
        match event.get("metadata"):
            case {"evalshift": dict(ours)} if MARKER in ours:
                event["input"] = _whole(ours.pop(MARKER), event.get("input"), prompts)
        if isinstance(index := event.get("sequence_index"), int):
            prompts[index] = event.get("input")


def _whole(marker: Json, added: Json, prompts: dict[int, Json]) -> list[Json]:
    match marker:
        case {"sequence_index": int(index), "messages": int(count)} if type(count) is int:
            before = prompts.get(index)
            if isinstance(before, list) and isinstance(added, list) and 0 < count <= len(before):
                return before[:count] + added
    raise UnreadableCaptureError(f"a model call's {MARKER} names no part of an earlier call's prompt")
