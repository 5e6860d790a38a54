"""Content keeps its redactor, whichever capture it ends up in."""

import json

import openai
import pytest

from evalshift_otel import capture, configure
from fake_llm import Call, Canned
from tests.support.captures import events
from tests.support.loops import Loop, says

SECRET, ADDRESS = "Rumpelstiltskin", "ada@example.org"


def hide(value):
    return json.loads(json.dumps(value).replace(SECRET, "[NAME]"))


def leaked(captures):
    return [text for text in (SECRET, ADDRESS) if text.encode() in captures.every_byte()]


def test_a_loop_that_goes_on_in_a_marked_run_takes_its_suite_and_both_redactors(client, captures):
    loop = Loop(client, f"I am {SECRET}, {ADDRESS}").step()
    capture.agent(suite="pay", redact=hide)(loop.step)()
    assert len(events(captures.one("pay"), "model_call")) == 2
    assert (len(captures.all()), leaked(captures)) == (1, [])


def test_a_failed_call_that_a_marked_run_retries_is_that_runs(client, llm, captures):
    loop = Loop(client, SECRET)
    llm.script.append(Canned(status=400))
    with pytest.raises(openai.BadRequestError):
        loop.step()
    with capture.agent_session(suite="pay", redact=hide):
        loop.step().step()
    assert ([written["suite"] for written in captures.all()], leaked(captures)) == (["pay"], [])


def test_no_masking_for_one_part_does_not_unmask_another(client, captures):
    loop = Loop(client, ADDRESS).step()
    with capture.agent_session(suite="open", redact=False):
        loop.step()
    assert (captures.one()["suite"], leaked(captures)) == ("open", [])


def test_a_run_that_is_wholly_unmasked_stays_so(client, captures):
    with capture.agent_session(suite="open", redact=False):
        Loop(client, ADDRESS).step().step()
    assert leaked(captures) == [ADDRESS]


@pytest.mark.parametrize("kept", [True, False])
def test_history_that_the_provider_holds_keeps_its_redactor_down_the_chain(kept, client, captures):
    configure(redact=False, sample_rate=None if kept else 1e-12)
    with capture.agent_session(suite="pay", redact=hide):
        reply = client.responses.create(model="m", input=f"I am {SECRET}")
    configure(sample_rate=None)
    for question in ("And then?", "Go on"):
        reply = client.responses.create(model="m", input=question, previous_response_id=reply.id)
    assert [events(written)[0]["input"][0]["content"] for written in captures.all("default")] == [
        "I am [NAME]"
    ] * 2


@pytest.mark.parametrize("ending", ["hand-off", "new question"])
def test_a_run_is_masked_by_the_redactor_of_the_call_that_ends_it(ending, client, llm, captures):
    llm.script.append(says("", Call("t", "transfer_to_billing", {"who": SECRET})))
    loop = Loop(client, ADDRESS, execute=lambda **call: SECRET).step()
    _, *dialogue = loop.request["messages"]
    if ending == "hand-off":
        messages = [{"role": "system", "content": "You bill."}, *dialogue]
    else:
        messages = [*loop.request["messages"], {"role": "user", "content": "Thanks!"}]
    with capture.agent_session(suite="pay", redact=hide):
        loop.step(messages=messages)
    assert ({written["suite"] for written in captures.all()}, leaked(captures)) == ({"default", "pay"}, [])
