"""Judges cases by what the real CLI sends at replay, and by how it scores.

    cases = oracle.assert_replays(captures, llm.exchanges)
    assert oracle.verdict(captures, llm.exchanges, lambda reply: reply._replace(calls=())) == "fail"

Both promote the captures and run one `evalshift compare` on all their cases, to an OpenAI and an Anthropic
model. A loopback server plays the recorded model: it answers a request only if the application sent one that
means the same (see `meaning`), and then as it was answered.

`exchanges` are `(path, request, reply)`, as the application's server saw them. With None, for runs that had
no server, the captures' own model calls stand in. `rename` maps real values to the stand-ins that masking
gave them.
"""

import json
import math
import re
from typing import NamedTuple

import fake_llm
from evalshift_otel import load_capture
from tests.support.captures import events, rounds
from tests.support.oracle import cli, wire
from tests.support.oracle.meaning import Message, differences

_ENOUGH = 6  # With fewer cases the CLI's verdict is always "inconclusive".
# LiteLLM sends Anthropic no history with tool calls unless tools are offered. The other target judges those.
_NOT_FOR_ANTHROPIC = "Anthropic doesn't support tool calling without `tools=`"


class Outcome(NamedTuple):
    cases: list[dict]
    verdict: str
    faults: dict[str, list[str]]
    """By case id, all that is wrong with it."""


def assert_replays(captures, exchanges=None, *, suite="*", rename=None):
    """Assert that there are cases, that each replays as it happened, and that its model gets a full score.

    Returns the cases, oldest first.
    """
    outcome = replay(captures, exchanges, suite=suite, rename=rename)
    assert not outcome.faults, "\n".join(
        f"{id}: {f}" for id, faults in outcome.faults.items() for f in faults
    )
    assert outcome.verdict != "fail"
    return outcome.cases


def verdict(captures, exchanges, change, *, suite="*", rename=None):
    """The verdict on a candidate that gives `change(reply)` for each recorded `fake_llm.Reply`.

    A suite too small for a verdict is repeated.
    """
    outcome = replay(captures, exchanges, suite=suite, rename=rename, change=change)
    assert not outcome.faults, outcome.faults
    return outcome.verdict


def replay(captures, exchanges=None, *, suite="*", rename=None, change=None):
    cases = captures.cases(suite, "--keep-duplicates")
    assert cases, captures.sync_output
    if change:
        copies = range(math.ceil(_ENOUGH / len(cases)))
        cases = [{**case, "id": case["id"] + "+" * copy} for copy in copies for case in cases]
    if exchanges is None:
        stored = {capture["capture_id"]: capture for capture in map(_loaded, captures.paths())}
        recorded = [list(_as_captured(stored[case["id"].rstrip("+")], captures.base)) for case in cases]
    else:
        recorded = [list(_as_served(exchanges, rename or {}))] * len(cases)
    model = _RecordedModel(cases, recorded, change)
    with fake_llm.serve(decide=model.answer) as url:
        result, calls, scores = cli.run_compare(cases, captures.base, url)
    for call in calls:
        if call["error"] and _NOT_FOR_ANTHROPIC not in call["error"]:
            model.note(call["example_id"], f"{call['model_id']} could not be called: {call['error']}")
    unsent = {call["example_id"] for call in calls if call["error"]}
    for row in scores:
        if row["example_id"] in unsent:
            continue
        if row["error"] or row["source_score"] < 1 or (row["target_score"] < 1 and not change):
            model.note(row["example_id"], f"the recorded model is not given a full score by {row['kind']}")
    return Outcome(cases, result, model.faults)


class _RecordedModel:
    def __init__(self, cases, recorded, change):
        self._cases, self._recorded, self._change = cases, recorded, change
        self.faults = {}

    def note(self, case_id, fault):
        self.faults.setdefault(case_id, []).append(fault)

    def answer(self, body):
        text = json.dumps(body)
        number = re.findall(r"<case (\d+)>", text)[-1]
        case, anthropic = self._cases[int(number)], body["model"] in cli.ANTHROPIC
        request = wire.read_request(json.loads(text.replace(f"<case {number}>", "")))
        asked = len(set(re.findall(r'"call_r(\d+)_0"', text)))
        where = f"round {asked + 1} to {body['model']}"
        if fault := _rejected(body, request, anthropic):
            self.note(case["id"], f"{where}: {fault}")

        # On the way to Anthropic, LiteLLM leaves out parts of schemas.
        compared = [
            (differences(sent, request, whole_schemas=not anthropic), reply)
            for sent, reply in self._recorded[int(number)]
        ]
        replies = [reply for found, reply in compared if not found]
        if not replies:
            nearest = min((found for found, _ in compared), key=len, default=[])
            told = [
                f"\n  {part}\n    sent:     {a!r:.600}\n    replayed: {b!r:.600}" for part, a, b in nearest
            ]
            self.note(case["id"], f"{where} was never sent by the application:{''.join(told[:3])}")
            return fake_llm.Reply("I was never asked this.", (), 0, 0)
        said = min(replies, key=lambda reply: bool(_unexpected(case, asked, reply)))
        if fault := _unexpected(case, asked, said):
            self.note(case["id"], f"{where}: {fault}")
        if request.choice == "required" and not said.calls:
            self.note(case["id"], f"{where}: a tool call is forced, and none is expected")
        calls = tuple(call._replace(id=f"call_{n}") for n, call in enumerate(said.calls))
        reply = fake_llm.Reply(said.text, calls, 0, 0)
        return self._change(reply) if self._change and anthropic else reply


def _rejected(body, request, anthropic):
    """What the real provider would answer with a 400."""
    ids = [call.id for message in request.messages for call in message.calls]
    if not anthropic:
        return "OpenAI takes no call id past 40 characters" if any(len(id) > 40 for id in ids) else None
    if any(tool["input_schema"].get("type") != "object" for tool in body.get("tools", ())):
        return "Anthropic takes only tools whose schema is of an object"
    return "Anthropic takes no call id twice" if len(set(ids)) < len(ids) else None


def _unexpected(case, number, reply):
    """How the case misstates the reply that was given in this round. Scores forgive some of it."""
    [expected] = rounds(case)[number : number + 1] or [[]]
    if expected != (calls := [call[1:] for call in reply.calls]):
        return f"the case expects {expected}, and the model asked for {calls}"
    if number == len(case["tool_result_fixtures"] or ()):
        answer, said = (case["expected"] or {}).get("final_output", ""), "" if calls else reply.text
        if answer.split() != said.split():
            return f"the case expects the answer {answer!r:.300}, and the model's was {said!r:.300}"
    return None


def _as_served(exchanges, rename):
    held = {}
    for _, body, answer in exchanges:
        body, answer = (_renamed(value, rename) for value in (body, answer))
        before = held.get(body.get("previous_response_id"), [Message("user", "<history never seen>")])
        before = before if body.get("previous_response_id") else []
        reply = wire.read_reply(answer)
        held[wire.reply_id(answer)] = [*before, *wire.history(body), reply]
        yield wire.read_request(body, before), reply


def _renamed(value, rename):
    if isinstance(value, dict):
        return {key: _renamed(inner, rename) for key, inner in value.items()}
    if isinstance(value, list):
        return [_renamed(inner, rename) for inner in value]
    for real, stand_in in rename.items() if isinstance(value, str) else ():
        value = value.replace(real, stand_in)
    return value


def _loaded(path):
    return load_capture(path.read_bytes())


def _as_captured(capture, base):
    for call in events(capture, "model_call"):
        sidecar = base / "toolsets" / f"{(call['toolset_ref'] or '').removeprefix('sha256:')}.json"
        tools = json.loads(sidecar.read_bytes())["tools"] if call["toolset_ref"] else []
        body = {**call["metadata"].get("generation_config", {}), "input": call["input"], "tools": tools}
        reply = {"content": call["output"], "tool_calls": call["requested_tool_calls"]}
        yield wire.read_request(body), wire.read_reply({"message": reply})
