"""How a reply is compared with its recording."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalshift_otel.cli.gate.cases import Case, Round
from evalshift_otel.cli.gate.parts import TOOLS, compare, is_named
from evalshift_otel.cli.promotion.prompts import CaseCall

JUDGED = None
SCHEMA = {
    "$defs": {"Team": {"enum": ["first line", "second line"]}},
    "properties": {
        "teams": {"items": {"anyOf": [{"$ref": "#/$defs/Team"}, {"type": "null"}]}},
        "tags": {"type": "array", "default": []},
        "limit": {"type": "integer", "default": 10},
    },
}


def differences(recorded, candidate, tools=()):
    settings = {"response_format": {"json_schema": {"schema": SCHEMA}}}
    parts = list(compare(Case(None, [], [recorded], [], "", settings, 0), tools, [[recorded], [candidate]]))
    assert all(part.agrees[0] for part in parts)
    return {part.name: part.agrees[1] for part in parts if not part.agrees[1]}


def calls(*arguments, name="send"):
    return Round([CaseCall(None, name, given) for given in arguments])


def between_calls(recorded, candidate):
    return differences(recorded, candidate, [{"name": "send", "input_schema": SCHEMA}])


@pytest.mark.parametrize(
    ("recorded", "candidate", "expected"),
    [
        ("It has  shipped.\n", "It has shipped.", {}),
        ("It has shipped.", "We sent it.", {"answer": JUDGED}),
        ("已经发货了。", "订单已发出。", {"answer": JUDGED}),
        ("spam", "It is spam", {"answer": JUDGED}),
        ("spam", "fraud", {"answer": False}),
        ("50", "50.0", {}),
        ("50", "51", {"answer": False}),
        ("It has shipped.", " \n", {TOOLS: False, "answer": False}),
        ('{"a": 50, "b": {"c": [1]}}', '```json\n{"b": {"c": [1.0]},\n "a": 50.0}\n```', {}),
        ('{"a": {"b": [{"c": 1}]}}', '{"a": {"b": [{"c": 2}]}}', {"answer.a.b.c": False}),
        ('{"a": 1}', '{"a": true}', {"answer.a": False}),
        ('{"a": 1}', '{"a": "1"}', {"answer.a": False}),
        ('{"a": 1}', '{"a": 1, "b": 2}', {"answer.b": False}),
        ('{"a": 1, "b": null}', '{"a": 1}', {}),
        ('{"a": null}', "I cannot say.", {"answer.a": False}),
        ('{"a": [1, 2]}', '{"a": [1]}', {"answer.a": False}),
        ('{"items": []}', "{}", {"answer.items": False, "answer": False}),
        ("[]", '["x"]', {"answer": False}),
        ('{"v": "1.10"}', '{"v": "1.1"}', {"answer.v": False}),
        ('{"why": "It is late"}', '{"why": "Delayed"}', {"answer.why": JUDGED}),
        ('{"why": "It is late"}', '{"why": ""}', {"answer.why": False}),
        ('{"teams": ["first line"]}', '{"teams": ["second line"]}', {"answer.teams": False}),
    ],
)
def test_answers(recorded, candidate, expected):
    assert differences(Round([], recorded), Round([], candidate)) == expected


@pytest.mark.parametrize(
    ("recorded", "candidate", "expected"),
    [
        (calls({"id": 1}, {"id": 2}), calls({"id": 2.0}, {"id": 1}), {}),
        (calls({"id": 1}, {"id": 2}), calls({"id": 2}), {TOOLS: False, "send.id": False}),
        (calls({"id": 1}), calls({"id": 1}, {"id": 1}), {TOOLS: False}),
        (calls({"id": 1}), calls({"id": 1}, name="delete"), {TOOLS: False, "send.id": False}),
        (calls({"id": 1}), calls({"id": 1, "all": True}), {"send.all": False}),
        (calls({"id": 1}), calls({"id": 1, "limit": 10, "note": None}), {}),
        (calls({}), calls({"limit": 11}), {"send.limit": False}),
        (calls({}), Round([], "Done."), {TOOLS: False}),
        (Round([], "Shall I?"), calls({}), {TOOLS: False, "answer": False}),
        (calls({"teams": ["first line"]}), calls({"teams": ["second line"]}), {"send.teams": False}),
        (calls({"id": 1}), calls({"id": 1, "tags": []}), {}),
        (calls({"items": ["A1"]}), calls({"items": '["A1"]'}), {"send.items": False}),
        (calls({"body": '{"id": 1}'}), calls({"body": '{"id": 2}'}), {"send.body.id": False}),
        (
            calls({"to": "ann", "body": "It is late"}, {"to": "bob", "body": "There was a delay"}),
            calls({"to": "bob", "body": "It is late"}, {"to": "ann", "body": "There was a delay"}),
            {"send.body": JUDGED},
        ),
        (calls({"body": '{"a": 1, "b": 2}'}), calls({"body": '{"b":2,"a":1}'}), {}),
    ],
)
def test_calls(recorded, candidate, expected):
    assert between_calls(recorded, candidate) == expected


def test_reworded_parallel_calls_are_paired_by_their_words():
    recorded = calls({"text": "Your invoice is due"}, {"text": "Your parcel has left"})
    candidate = calls({"text": "The parcel has gone"}, {"text": "The invoice is payable"})
    parts = list(compare(Case(None, [], [recorded], [], "", {}, 0), [], [[recorded], [candidate]]))
    assert [part.given[1] for part in parts[1:]] == ["The invoice is payable", "The parcel has gone"]


def test_calling_no_tool_is_no_measured_part_beside_the_answer():
    recorded, reply = Round([], "It costs 5"), [Round([], "It costs 6")]
    parts = compare(Case(None, [], [recorded], [], "", {}, 0), [{"name": "send"}], [reply, reply])
    assert [part.name for part in parts] == ["answer"]


def test_a_failed_reply_is_neither_right_nor_wrong():
    recorded = Round([], "Yes")
    [part] = compare(Case(None, [], [recorded], [], "", {}, 0), [], [[recorded], "timed out"])
    assert part.agrees == [True, None]


LEAVES = st.none() | st.booleans() | st.integers() | st.text(max_size=5)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner), max_leaves=6
)
ARGUMENTS = st.dictionaries(st.text(min_size=1, max_size=2), VALUES, max_size=3)


@given(st.lists(ARGUMENTS, min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_neither_the_order_of_calls_nor_the_layout_of_json_matters(arguments, rng):
    assert between_calls(calls(*arguments), calls(*rng.sample(arguments, len(arguments)))) == {}
    reformatted = json.dumps(arguments, indent=3, sort_keys=True)
    assert differences(Round([], json.dumps(arguments)), Round([], reformatted)) == {}


def test_a_field_is_named_by_any_run_of_its_steps():
    assert all(is_named("send.items.sku", [field]) for field in ("sku", "items", "send.items", " Items.SKU"))
    assert not any(is_named("send.items.sku", [field]) for field in ("sk", "send.sku", ""))
