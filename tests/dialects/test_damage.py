"""Recordings as limits, transports and faulty emitters damage them. No damage may give a wrong case."""

import json
import random
import shutil
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalshift_otel import stats
from evalshift_otel._internal import outcomes
from evalshift_otel.model.records import ModelCall
from evalshift_otel_exporters.dialects import translate
from tests.dialects.replay import NAMES, files, import_, load, refusals, stories, write
from tests.dialects.test_recordings import FAILED, NO_CASE
from tests.support.captures import Captures, events

SHORT = [name for name in NAMES if "long" not in name and not name.endswith((".off", "-off", "default"))]
SHORT.remove("litellm.pinned")  # Its forced first round is a case by itself, whatever became of the second.
ONE_OF_EACH = [
    name for name in SHORT if name.partition(".")[2] in ("", "events", "indexed", "legacy", "bare")
]
recorded = cache(load)


def afresh(spans, captures):
    shutil.rmtree(captures.base, ignore_errors=True)
    outcomes.reset()
    write(spans, captures)
    assert "internal_fault" not in stats()["lost"]
    return stories(captures)


def undamaged(name, captures):
    right = afresh(recorded(name), captures)
    assert bool(right) == (name not in NO_CASE | FAILED)
    return right


def cut(value, limit):
    """As the SDK applies a length limit."""
    if isinstance(value, dict):
        return {key: cut(item, limit) for key, item in value.items()}
    if isinstance(value, list):
        return [cut(item, limit) for item in value]
    return value[:limit] if isinstance(value, str) else value


def limited(span, limit):
    # Log records have limits of their own.
    cut_events = [e if e.time else e._replace(attributes=cut(e.attributes, limit)) for e in span.events]
    return replace(span, attributes=cut(span.attributes, limit), events=cut_events)


def evicted(span, limit, *, oldest):
    """Python's SDK drops the oldest attributes, and others the newest. OpenInference spares its own two."""
    spared = ("openinference.span.kind", "session.id")
    items = sorted(span.attributes.items(), key=lambda item: (item[0] in spared) == oldest)
    kept = dict(items[-limit:] if oldest else items[:limit])
    return replace(span, attributes=kept, dropped_attributes=len(items) - len(kept))


@pytest.mark.parametrize("name", SHORT)
def test_a_length_limit_gives_the_right_case_or_none(name, captures):
    right = undamaged(name, captures)
    for limit in (64, 100, 200, 256, 333, 400, 512, 640, 777, 1000, 2048):
        found = afresh([limited(span, limit) for span in recorded(name)], captures)
        assert all(story in right for story in found), limit
        assert len(found) == len(right) or "attribute_truncated" in refusals(), limit
    longest = max(len(json.dumps(held.attributes)) for s in recorded(name) for held in (s, *s.events))
    assert afresh([limited(span, longest) for span in recorded(name)], captures) == right


@pytest.mark.parametrize("oldest", [True, False])
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_evicted_attributes_give_the_right_case_or_none(name, oldest, captures):
    right = undamaged(name, captures)
    for limit in (11, 13, 15, 18, 22, 30, 36, 42):
        found = afresh([evicted(span, limit, oldest=oldest) for span in recorded(name)], captures)
        assert all(story in right for story in found), limit
    most = max(len(span.attributes) for span in recorded(name))
    assert afresh([evicted(span, most, oldest=oldest) for span in recorded(name)], captures) == right


@pytest.mark.parametrize("name", ["strands-agents", "strands-agents.default"])
def test_evicted_events_give_no_case_and_name_the_setting(name, captures):
    afresh([replace(span, events=span.events[1:], dropped_events=1) for span in recorded(name)], captures)
    assert refusals() == {"events_evicted": 2}
    assert "OTEL_SPAN_EVENT_COUNT_LIMIT" in events(captures.all()[0], "error")[0]["message"]
    assert captures.cases() == []


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_spans_delivered_twice_in_any_order_and_batching_give_the_same_captures(name):
    def imported(folder, *paths):
        import_("--dir", folder, *paths)
        return Captures(folder).all()

    requests = [json.loads(line) for path in files(name) for line in path.read_bytes().splitlines()] * 2
    random.Random(name).shuffle(requests)
    batches = [
        {key: [resource for request in requests[at : at + 3] for resource in request.get(key, ())]}
        for at in range(0, len(requests), 3)
        for key in ("resourceSpans", "resourceLogs")
    ]
    Path("mixed.jsonl").write_text("\n".join(map(json.dumps, batches)), encoding="utf-8")
    assert imported("mixed", "mixed.jsonl") == imported("plain", *files(name)) != []


WORDS = ["type", "text", "content", "role", "parts", "name", "id", "tool_call", "tool_call_response", "user"]
WORDS += ["tool", "response", "arguments", "model", "function", "parameters", "__REDACTED__", "\ud800", ""]
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=6,
) | st.sampled_from(["[" * 5000, "[" * 300 + "]" * 300, '{"a":' * 300 + "1" + "}" * 300, "[1e999]", 2**70])


def spoil(value, junk, rng):
    """Put `junk` in place of one part of `value`, or remove that part, looking inside JSON text too."""
    if isinstance(value, str) and value.startswith(("[{", '{"')) and rng.random() < 0.9:
        try:
            return json.dumps(spoil(json.loads(value), junk, rng))
        except (ValueError, RecursionError):
            return junk
    if not value or not isinstance(value, (dict, list)) or rng.random() < 0.1:
        return junk
    return spoil_item(value, junk, rng)


def spoil_item(holder, junk, rng):
    key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    if rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = spoil(holder[key], junk, rng)
    return holder


def test_spoiled_spans_never_raise_and_give_only_files_that_the_cli_reads(captures):
    from evalshift_cli.captures.models import CaptureEnvelope

    runs = iter(range(10**9))

    @settings(max_examples=400)
    @given(st.sampled_from(SHORT), st.lists(JUNK, min_size=1, max_size=12), st.integers())
    def spoil_and_write(name, junk, seed):
        spans, rng = deepcopy(recorded(name)), random.Random(seed)
        holders = [held.attributes for span in spans for held in (span, *span.events)]
        for value in junk:
            if holder := rng.choice(holders):
                spoil_item(holder, deepcopy(value), rng)
        for call in map(translate, spans):
            if isinstance(call, ModelCall):
                assert isinstance(call.output, str)
                assert call.input or call.incomplete_reason
        write(spans, captures, suite=f"run{next(runs)}")

    spoil_and_write()
    for path in captures.paths():
        CaptureEnvelope.model_validate_json(path.read_bytes())
    assert len(captures.cases()) > 100  # Most damage is to what no case needs.
