"""The cases that the gate replays, read straight from the captures. The user's own suites play no part."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json, fingerprint
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.cli.promotion import files, findings
from evalshift_otel.cli.promotion.forecast import plain_name
from evalshift_otel.cli.promotion.prompts import CaseCall, CaseMessage
from evalshift_otel.cli.promotion.single_case import CaseContent, PredictedCase
from evalshift_otel.format import traits
from evalshift_otel.messages.transcript import as_text

_NEWEST = 20  # Today's model is the most common one in this many of the newest captures.
_UNREPLAYABLE = (findings.EMPTY_QUESTION, findings.OWN_VARIABLES, findings.TOOLSET_DAMAGED)
_OTHER_MODEL = Reason("other_model", "Another model made the run. Gate each model by itself, with --from.")


class Round(NamedTuple):
    """One reply of a model. Words beside a tool call are not kept."""

    calls: list[CaseCall]
    answer: str = ""


@dataclass(eq=False)
class Case:
    capture: PredictedCase
    messages: list[CaseMessage]  # The last is the question.
    rounds: list[Round]
    results: list[list[Json]]  # The result and the error of each call, in every round but the last.
    toolset_ref: str
    settings: dict[str, Json]
    reply_tokens: int
    served_by: tuple[str, ...] = ("", "")  # The recorded server, and the deployment on Azure.


@dataclass
class Suite:
    name: str
    model: str
    cases: list[Case] = field(default_factory=list)
    captures: int = 0
    left_out: Counter[Reason] = field(default_factory=Counter)
    set_aside: int = 0  # The captures of a model that was replaced, or that --from does not name.
    faults: Counter[str] = field(default_factory=Counter)  # The replies and judgements that failed.
    ignored: list[str] = field(default_factory=list)  # The name of each part that was left out.


def suite_of(name: str, captures: list[PredictedCase], today: str | None) -> Suite:
    """`today` is the model that the user named, if any."""
    captures = sorted(captures, key=lambda capture: (capture.created_at, capture.turn_index or 0))
    newest = [capture.model for capture in reversed(captures) if not capture.refusal][:_NEWEST]
    uses = Counter(map(plain_name, newest))
    suite = Suite(name, today or max(newest, key=lambda model: uses[plain_name(model)], default=""))
    # Where no capture names the model, as with a deployment's name, all count as that model's.
    is_todays = [plain_name(capture.model) == plain_name(suite.model) for capture in captures]
    since = is_todays.index(True) if any(is_todays) else None
    earlier_turns: dict[str | None, list[CaseMessage]] = defaultdict(list)
    distinct: dict[bytes, Case] = {}
    for place, capture in enumerate(captures):
        flaws = [f.reason for f in capture.findings if capture.refusal or f.reason in _UNREPLAYABLE]
        if flaws in ([findings.NOT_A_CAPTURE], [findings.MISPLACED]):
            continue
        if since is not None and not is_todays[place] and capture.model:
            if today or place < since:
                suite.set_aside += 1
                continue
            flaws.append(_OTHER_MODEL)
        suite.captures += 1
        if flaws:
            suite.left_out[flaws[0]] += 1
            continue
        case = _case(capture, earlier_turns[capture.conversation_id])
        earlier_turns[capture.conversation_id] += [m for m in capture.exchange if m.role != "system"]
        # A repeated prompt is no new evidence, so only its newest capture counts.
        distinct[fingerprint([[m.text for m in case.messages], case.toolset_ref, case.results])] = case
    suite.cases = list(distinct.values())
    return suite


def _case(capture: PredictedCase, earlier_turns: list[CaseMessage]) -> Case:
    content = CaseContent(files.read_capture(capture.file.path).trace.events)
    calls, prompt = content.calls, content.prompt
    history = earlier_turns if prompt.history is None else prompt.history
    rounds = [Round(requests) for requests in content.rounds] + _answer(content)
    rounds = rounds[: len(content.results) + 1]  # Replay reaches no round that follows a missing result.
    settings = calls[0].metadata.get("generation_config")
    # Imported and hand-recorded calls may have no count of tokens.
    tokens = max(c.output_tokens or len(as_text([c.output, c.requested_tool_calls])) // 3 for c in calls)
    messages, results = [*history, CaseMessage("user", prompt.question)], content.results[: len(rounds) - 1]
    ref, settings = calls[0].toolset_ref or "", settings if type(settings) is dict else {}
    served_by = tuple(str(traits.own_field(calls[0], name) or "") for name in ("server", "deployment"))
    return Case(capture, messages, rounds, results, ref, settings, tokens, served_by)


def _answer(content: CaseContent) -> list[Round]:
    """The model's reply after its last tool call, if any. By hand, `final` is what a function returned."""
    replies: list[Json] = []
    for event in content.events:
        if event.type == "model_call" and not event.requested_tool_calls:
            replies.append(event.output)
        elif event.type == ("model_call" if content.by_request else "tool_call"):
            replies.clear()
    final = content.answer
    return [Round([], as_text((final if final in replies else text or final) or "")) for text in replies[:1]]
