"""Decides how much of a run is its case, so that the case replays as it happened. The run is never changed.

Replay sends the first call's prompt, tools and settings in every round, with the tool calls and results so
far. It goes on for as long as it has results, and expects no tool call in the round after the last.
"""

from __future__ import annotations

import re
from itertools import pairwise, takewhile
from operator import attrgetter, itemgetter
from typing import NamedTuple

from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.messages.api import MALFORMED
from evalshift_otel.messages.content import pieces
from evalshift_otel.messages.generation import REPLAYED
from evalshift_otel.model import prompts, reasons
from evalshift_otel.model.records import Message, ModelCall, ToolRun
from evalshift_otel_exporters.assembly.hand_records import values
from evalshift_otel_exporters.assembly.run import Round, Run

_INSTRUCTING = ("system", "developer")
_ROLES = ("system", "user", "assistant", "tool")
# A time of day, or a word of five or more characters that has a digit or could be hexadecimal.
_NONCE = re.compile(r"\d\d?(?::\d\d)+(?:\.\d+)?|(?<![\w-])(?:(?=[\w-]*\d)[\w-]{5,}|[a-f]{5,}\b)(?:\.\d{3,})?")
_NOTE = 200  # Characters. A note that takes a cleared result's place may be longer than the result was.
# Values that are the same as leaving the setting out.
_DEFAULTS: dict[str, tuple[Json, ...]] = {
    "response_format": ({"type": "text"},),
    "response_mime_type": ("text/plain",),
    "tool_choice": ("auto", {"type": "auto"}),
    "tool_config": (
        {"functionCallingConfig": {"mode": "AUTO"}},
        {"function_calling_config": {"mode": "AUTO"}},
    ),
    "parallel_tool_calls": (True,),
}


class Case(NamedTuple):
    """The part of a run that replay reproduces."""

    rounds: int
    """How many of the run's rounds it has."""
    prompt: Json
    """The first call's input, in a form that replay sends whole."""
    answer: str | None
    """The text of its `final_output` event, if it has one."""
    flaw: Reason | None = None
    """Why the run must not become a case at all."""
    shortened: Reason | None = None
    ends_on_request: bool = False
    """The last round's results are no part of it, since with them replay would ask for one more round."""

    def ending_at(self, rounds: int, reason: Reason) -> Case:
        """The case that ends on that round's request. With no round left, there is no case."""
        if not rounds:
            return self._replace(flaw=reason, shortened=None)
        return self._replace(rounds=rounds, answer="", shortened=reason, ends_on_request=True)


def decide(run: Run) -> Case:
    count = len(run.rounds)
    prompt = run.rounds[0].call.input if count else None
    if not count or run.failure or run.flaws:
        return Case(count, prompt, run.final_output, run.incomplete_reason)
    roles = [message["role"] for message in run.rounds[0].prompt or ()]
    if flaw := _prompt_flaw(run, roles):
        return Case(count, prompt, None, flaw)

    if not roles or "system" in roles[roles.count("system") :]:
        prompt = _with_late_instructions_kept(prompt)
    case = Case(count, prompt, run.final_output)
    unshown: set[str] = set()
    for number, (before, round_) in enumerate(pairwise(run.rounds), 1):
        sent, earlier = round_.prompt or round_.call.input, before.prompt or before.call.input
        if not before.asked and sent not in (None, earlier):
            return _ending_on_answer(run, case, number)
        if before.asked and (reason := _difference(before, round_, unshown)):
            return case.ending_at(number, reason)

    last = run.rounds[-1]
    is_unanswered = last.asked and not (last.tools or last.call.forced or run.tools_by_round()[-1])
    if run.by_hand:  # The file says what was recorded, with no event added or left out.
        return case._replace(shortened=reasons.UNANSWERED) if is_unanswered else case
    if is_unanswered:
        return case.ending_at(count, reasons.UNANSWERED)
    if not last.asked and last.call.output.strip():
        return case
    # With no final output, the CLI would take a "Let me check" for the answer.
    spoke = any(each.call.output.strip() for each in run.rounds)
    return case._replace(answer="" if spoke else None, ends_on_request=bool(last.asked))


def _ending_on_answer(run: Run, case: Case, number: int) -> Case:
    """The model answered, and the run went on with another prompt."""
    if any(later.asked for later in run.rounds[number:]) or any(run.tools_by_round()[number + 1 :]):
        return case._replace(flaw=reasons.SEVERAL_PROMPTS)  # The tools are the real work, and no case has it.
    if len(run.toolsets()) > 1:
        return case
    answer = run.rounds[number - 1].call.output
    return Case(number, case.prompt, answer if isinstance(answer, str) else "", None, reasons.SEVERAL_PROMPTS)


def _prompt_flaw(run: Run, roles: list[str]) -> Reason | None:
    """What replay would leave out of the first prompt, which is the only one that it reads."""
    call, prompt = run.rounds[0].call, run.rounds[0].prompt
    if call.forced and call.requested == []:
        return reasons.REPLY_STOPPED
    if not prompt:
        return None if run.by_hand else reasons.NO_QUESTION
    if not set(roles).issubset(_ROLES):
        return reasons.UNREADABLE
    question = prompts.turn_length(prompt)
    if not question or (question < len(roles) and not _may_drop(set(roles[question:]), run)):
        return reasons.NO_QUESTION
    return None if {type(message["content"]) for message in prompt} == {str} else reasons.NON_TEXT


def _may_drop(roles: set[str], run: Run) -> bool:
    """Replay drops the messages after the question, which have these roles. Does the model lose nothing?"""
    if roles <= {"system"}:
        return True
    if run.by_hand:  # A prompt that was recorded late holds the results that the case has anyway.
        ran = any(each.tools for each in run.rounds) or any(isinstance(r, ToolRun) for r in run.others)
        return ran and "tool" in roles
    before = run.handed_over_by  # A hand-off tells this agent nothing if it only names it.
    asked = [message["tool_calls"] for message in run.first.input if message.get("tool_calls")]
    given = [value for calls in asked[-1:] for call in calls for value in call["arguments"].values()]
    return before is not None and all(value in (None, "", before.hands_over_to) for value in given)


def _difference(before: Round, round_: Round, unshown: set[str]) -> Reason | None:
    """Why replay, having sent the round before, would not send this one as the application did.

    `unshown` gathers the ids and times that the model saw and that replay never shows it.
    """
    earlier, call = before.call, round_.call
    if call.flaws:
        return call.incomplete_reason
    if (earlier.tools and earlier.tools.ref) != (call.tools and call.tools.ref):
        return reasons.TOOLS_CHANGED
    if earlier.model != call.model or (earlier.config != call.config and _sent(earlier) != _sent(call)):
        return reasons.SETTINGS_CHANGED
    if call.forced and call.requested == []:
        return reasons.REPLY_STOPPED
    if before.prompt is not None and round_.prompt is not None:
        kept, added = round_.prompt[: len(before.prompt)], round_.prompt[len(before.prompt) :]
        if not set(map(type, map(itemgetter("content"), added))) <= {str}:
            return reasons.NON_TEXT
        if not (_tells_nothing_new(kept, before.prompt, unshown) and _is_only_the_round(added, before)):
            return reasons.PROMPT_CHANGED
    if unshown and unshown & _nonces([call.output, [asked.arguments for asked in round_.asked]]):
        return reasons.PROMPT_CHANGED
    # Replay would send a placeholder for such a result.
    return reasons.RESULT_UNKNOWN if any(map(attrgetter("result_unread"), before.tools)) else None


def _tells_nothing_new(kept: list[Message], earlier: list[Message], unshown: set[str]) -> bool:
    """Whether the messages are the earlier ones, apart from cleared results and the instructions' nonces."""
    for new, old in zip(kept, earlier, strict=False) if kept != earlier else ():
        if prompts.says_the_same(new, old):
            continue
        role, text, was = new["role"], new["content"], old["content"]
        if role != old["role"] or not (isinstance(text, str) and isinstance(was, str)):
            return False
        is_cleared = role == "tool" and len(text) <= max(len(was), _NOTE)
        if not (is_cleared or (role == "system" and _NONCE.sub("", text) == _NONCE.sub("", was))):
            return False
        unshown |= _nonces(text) - _nonces(was)
    return len(kept) == len(earlier)


def _nonces(content: Json) -> set[str]:
    return set(_NONCE.findall(" ".join(values(content))))


def _sent(call: ModelCall) -> dict[str, Json]:
    """The call's settings that replay sends."""
    replayed = {key: call.config[key] for key in REPLAYED if key in call.config}
    return {key: value for key, value in replayed.items() if value not in _DEFAULTS.get(key, ())}


def _is_only_the_round(added: list[Message], round_: Round) -> bool:
    """Whether `added` is the calls that the model asked for and a result for each, and nothing else."""
    asked, roles = list(map(itemgetter(0, 1), round_.asked)), list(map(itemgetter("role"), added))
    told = [(call["name"], call["arguments"]) for message in added for call in message.get("tool_calls", ())]
    if told and told != asked and not (len(told) == len(asked) and all(call in told for call in asked)):
        return False
    if "tool" not in roles:  # A prompt recorded by hand may omit the results, or give them as the user's.
        return not round_.echoed and "system" not in roles
    is_complete = len(asked) == roles.count("tool") and len(round_.echoed) in (0, len(asked))
    return is_complete and roles[-1] == "tool" and set(roles) <= {"assistant", "tool"}


def _with_late_instructions_kept(prompt: Json) -> Json:
    """Replay drops a system message that is not at the start, so each is quoted in a user message."""
    messages = prompt if type(prompt) is list and set(map(type, prompt)) == {dict} else []
    if not (questions := [place for place, message in enumerate(messages) if message.get("role") == "user"]):
        return prompt
    kept = list(takewhile(lambda message: message.get("role") in _INSTRUCTING, messages))
    try:
        for place, message in enumerate(messages[len(kept) :], len(kept)):
            if message.get("role") not in _INSTRUCTING:
                kept.append(message)  # It keeps its form, since the user's redactor may go by its keys.
            elif place < questions[-1]:
                kept.append({"role": "user", "content": f"<system>\n{_text(message)}\n</system>"})
            else:  # Replay takes the last user message for the question, and drops what follows it.
                text = f"{_text(kept[questions[-1]])}\n\n<system>\n{_text(message)}\n</system>"
                kept[questions[-1]] = {"role": "user", "content": text}
    except MALFORMED:  # The message holds more than text, and the CLI refuses it as it is.
        return prompt
    return kept


def _text(message: Json) -> str:
    content: Json = pieces(message.get("content"))
    return "\n".join(content)
