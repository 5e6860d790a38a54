"""A run's path: its tools, and what its answer decided."""

import json
import random
from collections import Counter
from datetime import datetime, timezone

import pytest

from evalshift_otel.format import traits
from evalshift_otel.format.envelope import ModelCallEvent

SCHEMA = {
    "type": "object",
    "$defs": {"Label": {"enum": ["spam", "fraud", "needs review"]}},
    "properties": {
        "label": {"anyOf": [{"$ref": "#/$defs/Label"}, {"type": "null"}]},
        "city": {"type": "string"},
        "customer_id": {"enum": ["c", "d"]},
        "items": {"type": "array", "items": {"properties": {"size": {"enum": [1, 2]}}}},
    },
}
ANSWER = {"label": "needs review", "city": "Oslo", "customer_id": "c", "items": [{"size": 2, "gift": True}]}
DECIDED = "items.gift=true, items.size=2, label=needs review"
TOOLS = [{"name": "triage", "input_schema": SCHEMA}]


def path_of(output="", arguments=None, **config):
    call = ModelCallEvent(
        sequence_index=0,
        timestamp=datetime.now(timezone.utc),
        model_id="m",
        output=output,
        requested_tool_calls=[] if arguments is None else [{"name": "triage", "arguments": arguments}],
        metadata={"generation_config": config},
    )
    return traits.run_path([call], TOOLS)


def labels(paths):
    final = traits.settled(Counter(paths))
    return Counter(final[path].label for path in paths)


@pytest.mark.parametrize("text", [json.dumps(ANSWER), f"```json\n{json.dumps(ANSWER, indent=2)}\n```"])
@pytest.mark.parametrize(
    "config",
    [{"response_format": {"json_schema": {"schema": SCHEMA}}}, {"response_schema": SCHEMA}],
)
def test_the_enums_and_booleans_of_a_json_answer_are_decisions(text, config):
    assert labels([path_of(text, **config)] * 9) == {DECIDED: 9}


@pytest.mark.parametrize(
    "config",
    [
        {"tool_choice": "required"},
        {"tool_choice": {"type": "tool", "name": "triage"}},
        {"tool_choice": {"type": "function", "function": {"name": "triage"}}},
        {"tool_config": {"functionCallingConfig": {"mode": "ANY"}}},
    ],
)
def test_so_are_those_of_a_forced_call(config):
    assert labels([path_of(arguments=ANSWER, **config)]) == {f"triage, {DECIDED}": 1}


def test_the_arguments_of_a_call_that_the_model_chose_are_not():
    assert labels([path_of(arguments=ANSWER, tool_choice="auto")]) == {"triage": 1}


def test_a_short_answer_counts_once_it_recurs():
    answers = ["Spam", "spam.\n", "not spam", "not spam", "Oslo", "A-1", "A-1", *["I have seen to that."] * 2]
    assert labels(list(map(path_of, answers))) == {"answer=spam": 2, "answer=not spam": 2, "no tool call": 5}


def test_without_a_schema_a_field_counts_if_its_values_recur():
    chance = random.Random(1)
    answers = [
        {"kind": "ab"[n % 2], "word": "".join(chance.choices("abcdef", k=3)), "order": "A-1", "why": "it is"}
        for n in range(60)
    ]
    assert labels([path_of(json.dumps(answer)) for answer in answers]) == {"kind=a": 30, "kind=b": 30}


def test_the_number_of_paths_is_bounded():
    chance = random.Random(2)
    answers = [{f"flag{n}": chance.random() < 0.5 for n in range(30)} for _ in range(500)]
    assert 30 < len(labels([path_of(json.dumps(answer)) for answer in answers])) <= traits.MOST_DECIDED_PATHS


def test_a_label_may_have_several_words():
    answers = [json.dumps({"team": team}) for team in ("Tech support", "Sales") * 2] + [
        "Card fraud report"
    ] * 2
    expected = {"team=Tech support": 2, "team=Sales": 2, "answer=card fraud report": 2}
    assert labels(list(map(path_of, answers))) == expected


def test_ids_that_are_keys_make_no_path():
    answers = [{"ok": True, "stock": {f"SKU-{n % 2}": True, "abcdefgh"[n] * 3: False}} for n in range(8)]
    assert labels([path_of(json.dumps(answer)) for answer in answers]) == {"ok=true": 8}


def test_a_schema_that_refers_to_itself_ends():
    schema = {"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}
    assert path_of('{"ok": true}', response_schema=schema).label == "ok=true"
