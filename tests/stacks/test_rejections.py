"""What Strands and DSPy reject is never expected, and the answers that they take are stored at once."""

import dspy
import pytest
import strands
from pydantic import BaseModel, Field
from strands.models import BedrockModel

from evalshift_otel._internal import lifecycle
from fake_llm import Call
from tests.support import oracle
from tests.support.captures import events, gap, rounds, shortened
from tests.support.hosts import Host
from tests.support.loops import says

pytestmark = pytest.mark.usefixtures("instrumented")

REJECTED = "reply_rejected"


class Stock(BaseModel):
    count: int = Field(ge=0)


def count_items(shelf: int) -> str:
    """Count the items on a shelf."""
    if shelf == 13:
        raise ValueError("1 validation error for Shelf: the scanner sent an invalid row")
    return "3 items"


def script(llm, *replies):
    """Each is a text, or a tool's name and arguments."""
    for number, reply in enumerate(replies):
        llm.script.append(says(reply) if type(reply) is str else says("", Call(f"Xk29fLq{number}", *reply)))


def outcomes(captures):
    lifecycle.finish()
    return [gap(written) or shortened(written) for written in captures.all()]


@pytest.fixture(params=[False, True], ids=["alone", "with its own spans"])
def agent(request, llm, monkeypatch):
    monkeypatch.setattr(strands.telemetry.tracer, "_tracer_instance", None)  # It keeps its first provider.
    if request.param:
        Host()
    model, tools = BedrockModel(model_id="claude", endpoint_url=llm), [strands.tool(count_items)]
    return strands.Agent(model=model, tools=tools, structured_output_model=Stock, callback_handler=None)


@pytest.fixture
def lm(llm):
    with dspy.context(lm=dspy.LM("openai/gpt-4o-mini", api_base=f"{llm}/v1", api_key="test", cache=False)):
        yield


@pytest.mark.parametrize("reply", [("Stock", {"count": -3}), ("count_items", {"shelf": "top"}), "Three."])
def test_a_reply_that_strands_rejects_gives_no_case(reply, agent, llm, captures):
    script(llm, reply, ("Stock", {"count": 3}))
    assert agent("How many?").structured_output.count == 3
    assert (outcomes(captures)[0], gap(captures.all()[0])) == (REJECTED, REJECTED)


def test_an_answer_that_strands_rejects_ends_the_case_before_it(agent, llm, captures):
    script(llm, ("count_items", {"shelf": 1}), ("Stock", {"count": -3}), ("Stock", {"count": 3}))
    agent("How many?")
    assert outcomes(captures) == [REJECTED]
    assert [rounds(case) for case in captures.cases()] == [[[("count_items", {"shelf": 1})]]]


@pytest.mark.parametrize("shelf", [1, 13], ids=["a tool that works", "a tool that fails"])
def test_an_answer_that_strands_takes_is_stored_when_its_call_returns(shelf, agent, llm, captures):
    script(llm, ("count_items", {"shelf": shelf}), ("Stock", {"count": 3}), ("Stock", {"count": 4}))
    agent("How many?")
    assert len(events(captures.one(), "model_call")) == 2
    agent("And with this one?")
    assert outcomes(captures) == [None, None]
    assert len(oracle.assert_replays(captures, llm.exchanges)) == 2


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (("submit", {"count": "three"}), REJECTED),
        (("submit", {}), REJECTED),
        (("count_items", {"shelf": "top"}), REJECTED),
        (("count_items", {"aisle": 1}), REJECTED),
        (("count_items", {}), REJECTED),
        ("<next_thought>\nThree.\n</next_thought>", REJECTED),
        (("count_items", {"shelf": 13}), None),
        (("count_items", {"shelf": 1}), None),
    ],
)
def test_only_what_dspys_react_rejects_gives_no_case(reply, outcome, lm, llm, captures):
    script(llm, reply, ("submit", {"count": 3}))
    assert dspy.ReAct("question -> count: int", tools=[count_items])(question="How many?").count == 3
    assert len(captures.all()) == 2
    assert outcomes(captures) == [outcome, None]


XML, MARKERS = dspy.XMLAdapter(), dspy.ChatAdapter()


@pytest.mark.parametrize(
    ("adapter", "text", "is_parsed"),
    [
        (XML, "I think it is three.", False),
        (XML, "<why>\nI counted.\n</why>", False),
        (XML, "Well: <why>I counted.</why>\n<count>3</count>", True),
        (MARKERS, "I think it is three.", False),
        (MARKERS, "[[ ## why ## ]]\nI counted. [[ ## count ## ]]\n3", False),
        (MARKERS, "[[ ## why ## ]]\nI counted.\n[[ ## count ## ]] 3", True),
        (dspy.JSONAdapter(), '{"why": "I counted.", "count": 3}', True),
    ],
)
def test_a_reply_that_lacks_a_field_of_dspys_gives_no_case(adapter, text, is_parsed, lm, llm, captures):
    script(llm, text, '{"why": "I counted.", "count": 3, "note": null}')
    with dspy.context(adapter=adapter):
        assert dspy.Predict("question -> why, count: int, note: str | None")(question="How many?").count == 3
    assert outcomes(captures) == ([None] if is_parsed else [REJECTED, None])


@pytest.mark.parametrize(
    ("adapter", "text"), [(XML, "<offer>swap</offer>"), (MARKERS, "[[ ## offer ## ]]\nswap")]
)
def test_a_list_in_a_description_is_not_taken_for_more_fields(adapter, text, lm, llm, captures):
    class Choose(dspy.Signature):
        question: str = dspy.InputField()
        offer: str = dspy.OutputField(
            desc="One of:\n1. `refund` (money): all of it\n2. `swap` (another item)"
        )

    script(llm, text)
    with dspy.context(adapter=adapter):
        assert dspy.Predict(Choose)(question="?").offer == "swap"
    assert outcomes(captures) == [None]
