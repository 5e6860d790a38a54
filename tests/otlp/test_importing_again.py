"""A trace that is imported in part, and later whole, ends as if it had been imported whole."""

import copy
import random
from pathlib import Path

import pytest

from evalshift_otel import stats
from tests.otlp.support import files_of, imported, recorded, save, spans_in
from tests.otlp.test_downloads import observed
from tests.otlp.test_shapes import written


def only(requests, kept):
    requests = copy.deepcopy(requests)
    for resource in (resource for request in requests for resource in request.get("resourceSpans", ())):
        for scope in resource["scopeSpans"]:
            scope["spans"] = [span for span in scope["spans"] if span["spanId"] in kept]
    return requests


def captures_of(base):
    return {name: data for name, data in files_of(base).items() if name.startswith("captures")}


@pytest.mark.parametrize("name", ["pydantic-ai", "otel-genai-openai.bare", "openinference-agents"])
def test_any_part_of_the_spans_and_then_all_leave_the_captures_of_all(name):
    requests, chance = recorded(name), random.Random(25)
    ids = [span["spanId"] for span in spans_in(requests)]
    imported(save(requests), base="whole")
    parts = [ids[:count] for count in range(1, len(ids), 2)]
    parts += [chance.sample(ids, chance.randrange(1, len(ids))) for _ in range(12)]
    for number, part in enumerate(parts):
        imported(save(only(requests, part), "part.jsonl"), base=f"out{number}")
        imported("spans.jsonl", base=f"out{number}")
        assert captures_of(f"out{number}") == captures_of("whole"), [ids.index(each) for each in part]


def test_a_replaced_capture_counts_as_written_and_a_part_never_replaces_the_whole():
    requests = recorded("pydantic-ai")[:5]
    first_call, *_, agent = (span["spanId"] for span in spans_in(requests))
    part = save(only(requests, [first_call, agent]), "part.jsonl")
    imported(part)
    broken = captures_of("out")
    again = imported(save(requests)).stored
    whole = captures_of("out")
    assert (again.added.total(), again.present, whole.keys(), whole != broken) == (1, 0, broken.keys(), True)
    assert (imported(part).stored.present, captures_of("out"), stats()["lost"]) == (1, whole, {})


def test_a_run_that_takes_over_the_id_of_a_later_one_is_not_deleted_with_it():
    def turn(number):
        given, made = ([{"role": role, "content": f"No. {number}"}] for role in ("user", "assistant"))
        agent = {"gen_ai__operation__name": "invoke_agent", "gen_ai__agent__name": "clerk"}
        chat = {"gen_ai__operation__name": "chat", "gen_ai__tool__definitions": "[]"}
        return [
            observed(number, "AGENT", "s", None, None, "1", **agent),
            observed(number + 1, "GENERATION", "s", given, made, str(number), **chat),
        ]

    spans = [*turn(2), *turn(4), observed(1, "SPAN", "langfuse-sdk", None, None)]
    imported(written(spans[2:]))
    imported(written(spans))
    imported(written(spans), base="whole")
    assert (captures_of("out"), len(captures_of("out"))) == (captures_of("whole"), 2)


def test_a_capture_that_was_not_imported_is_left_alone():
    requests = recorded("otel-genai-openai.bare")[:2]
    imported(save(requests[:1]))
    [path] = Path("out/captures").rglob("cap_*.json")
    path.write_bytes(recorded_live := path.read_bytes().replace(b'"imported":true', b'"live":true'))
    imported(save(requests))
    assert path.read_bytes() == recorded_live
