"""Was the reply rejected? A reply that the application would not take must never be the expected one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from evalshift_otel._internal import limits
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.jsonio import Json
from evalshift_otel._internal.outcomes import Reason
from evalshift_otel.model import prompts, reasons
from evalshift_otel.model.records import Message, ModelCall, Record, Source, ToolRequest, ToolRun
from evalshift_otel_exporters.assembly.run import Destination, Round, Run

# The frameworks' exact words, each matched from the start of a message: a person says "fix the errors" too.
# These ask for the reply again, in a user message or a result.
_RETRY = re.compile(
    r"""Validation\ Error\S*\ (?:found|due\ to\ no\ tool\ invocation):\n  # instructor
      | Recall\ the\ function\ (?:correctly,|arguments\ correctly\ and)\ fix\ the\ errors
      | Correct\ your\ JSON\ (?:ONLY\ RESPONSE,\ based\ on\ the\ following\ errors:\n|response:\ )
      | Correct\ the\ following\ JSON\ response,\ based\ on\ the\ errors\ given\ below:\n
      | (?:Validation\ feedback:\n|\d+\ validation\ errors?:\s).*  # pydantic-ai
        \n\nFix\ the\ errors\ and\ try\ again\.\Z
      | (?:.*\n)?Your\ previous\ response\ failed\ the\ application's\ validation
        \ \(this\ is\ automated\ feedback,\ not\ a\ message\ from\ the\ user\):\n<pyai:
    """,
    re.VERBOSE | re.DOTALL,
)
# These say that a tool failed.
_ERROR = re.compile(
    r"""\{\s*"error"\s*:  # Where the format has no flag for an error.
      | (?:.*\n\n)?Fix\ the\ errors\ and\ try\ again\.\Z  # pydantic-ai
      | Error:\ .*\n\ Please\ fix\ your\ mistakes\.\Z  # LangChain
    """,
    re.VERBOSE | re.DOTALL,
)
# These words say that a call was invalid, so that its tool never ran.
_REFUSED_ARGUMENTS = re.compile(
    r"""(?:\[error\]\ |\{\s*"error"\s*:\s*"?)?(?:
        Validation\ failed\ for\ \S+\ Please\ fix\ the\ following\ errors:  # Strands
      | Unexpected\ error\ validating\ \S+:
      | Error:\ Validation\ failed\ for\ input\ parameters:
      | Execution\ error\ in\ (?P<tool>\S+):\ \nTraceback.*(?:  # DSPy
            in\ _validate_and_parse_args\n
          | \nValueError:\ Missing\ required\ final\ output
          | \nTypeError:\ (?:\S+\.)?(?P=tool)\(\)\ missing
        )
      | (?:
            Error\ invoking\ tool\ '\S+'\ with\ kwargs\ .*?\ with\ error:\n\   # LangGraph
          | (?:\d+\ validation\ errors?:\s```json\s)?  # pydantic-ai
            \[\s*\{\s*"type":\s*"\w+",\s*"loc":\s*\[\s*"
        )(?P<field>[\w-]+)
    )""",
    re.VERBOSE | re.DOTALL,
)
# The application's own words count only beside other evidence: an error, or the same tool forced again.
_INVALID = re.compile(r"validation error|structured (?:output|response)|recall the function", re.I)
_COMPLAINT = re.compile(r"error|valid|wrong|incorrect|reject|fail|missing|must|should|again|retry", re.I)

# The tools that take an agent's answer, as pydantic-ai names them, and as Strands and DSPy describe them.
_OUTPUT_TOOL = "final_result"
_ANSWER_TOOLS = ("IMPORTANT: This StructuredOutputTool should only", "Submit the final outputs for the task.")

_DSPY_OUTPUTS = re.compile(
    r"Your input fields are:\n.*?Your output fields are:\n(.*?)\n(?:Output format \(|All interactions )", re.S
)
_DSPY_FIELD = re.compile(r"^\d+\. `(\w+)` \((.*?)\)", re.MULTILINE)
# How DSPy's XML and chat adapters ask for the fields, and how each field must begin in the reply.
_DSPY_FORMS = {
    "Use this format for text outputs. Put field tags": r"<{}[\s/>]",
    "Respond with the corresponding output fields, starting with": r"(?m)^[^\S\n]*\[\[ ## {} ## \]\]",
}

_FORMAT_SETTINGS = ("response_format", "response_schema", "response_mime_type")
_PLAIN_TEXT = (None, {"type": "text"}, "text/plain")
_JSON = re.compile(r'\s*(?:```json|\{\s*"|\[\s*[{"])')
_MOST_ALIKE = 16  # Replies to one prompt. The first is kept, since the later runs may be its duplicates.


def is_structured(call: ModelCall) -> bool:
    """Whether the reply is a tool call that the model had to make, or JSON, or should have been."""
    if call.requested:
        return call.forced
    has_format = any(call.config.get(setting) not in _PLAIN_TEXT for setting in _FORMAT_SETTINGS)
    return has_format or _JSON.match(str(call.output)) is not None


def answer_tools(call: ModelCall) -> set[str]:
    """The offered tools that take the answer. The framework asks again until one of them is called."""
    tools = call.tools.tools if call.tools else ()
    return {tool["name"] for tool in tools if str(tool.get("description")).startswith(_ANSWER_TOOLS)}


@dataclass(slots=True)
class _Reply:
    text: int
    instructions: tuple[int, int] | None
    """Their length and hash, for a structured reply, which a retry need not repeat."""
    trace_id: int
    run: Run | None
    """Once the run is over, this is an empty one under the same id."""


class RecentReplies:
    """The replies that a later call may reject, by the digest of their prompt and by their conversation."""

    def __init__(self) -> None:
        self._by_prompt: Recent[object, list[_Reply]] = Recent(limits.TEXT_REPLIES, limits.TEXT_REPLIES)
        self._of_open_runs: dict[Run, _Reply] = {}

    def remember(self, run: Run) -> None:
        """Note the run's latest reply, in place of the one before."""
        if earlier := self._of_open_runs.pop(run, None):
            earlier.run = None
        call = run.last
        if call.failure or (call.requested and not call.forced):
            return
        told = prompts.instructions(call.input) if is_structured(call) else None
        instructions = None if told is None else (len(told), hash(told))
        self._of_open_runs[run] = reply = _Reply(_text_digest(call.output), instructions, call.trace_id, run)
        key = prompts.digest(call.input, "system"), call.conversation and call.conversation.id
        alike = self._by_prompt.get(key) or []
        alike = [*alike[:1], *alike[1:][2 - _MOST_ALIKE :], reply]
        self._by_prompt.put(key, alike, len(alike))

    def let_go(self, run: Run) -> None:
        """The run is over, so only its id and its redactors are kept."""
        if reply := self._of_open_runs.pop(run, None):
            is_written = run.destination.kept and not run.lost
            reply.run = withdrawal(run, run.destination, reasons.REPLY_REJECTED) if is_written else None

    def rejected_by(self, call: ModelCall) -> list[Run]:
        """The runs whose reply `call` asks for again. One that was over is returned as a withdrawal."""
        for prompt, echo in _earlier_attempts(call.input or []):
            key = prompts.digest(prompt, "system"), call.conversation and call.conversation.id
            alike = [reply for reply in self._by_prompt.get(key) or () if reply.run]
            runs = []
            for reply in _meant(alike, call, echo):
                run, reply.run = reply.run, None
                assert run is not None
                run.mask_by(call.redactors)
                if run.withdrawn:
                    stand_in(run, replace(call, input=prompt, output=echo, requested=[]))
                else:
                    run.last.mark_incomplete(reasons.REPLY_REJECTED)
                runs.append(run)
            if runs:
                return runs
        return []


def withdrawal(run: Run, place: Destination, reason: Reason) -> Run:
    """Says that the capture at `place` gives no case. It holds no content until it is given a `stand_in`."""
    span = place.anchor
    anchor = Record(trace_id=span.trace_id, span_id=span.span_id, start=span.start, end=span.end)
    place = place._replace(anchor=anchor, input=None, input_hash=None)
    return Run(withdrawn=True, flaws=frozenset({reason}), destination=place, redactors=run.redactors)


def stand_in(withdrawn: Run, call: ModelCall) -> Run:
    """Not every sink can delete, so a withdrawal has one call to store in the capture's place."""
    span = withdrawn.destination.anchor
    call = replace(call, start=span.start, end=span.end, failure=None, shared=0)
    call.weigh()
    withdrawn.rounds, withdrawn.end = [Round(call)], span.end
    return withdrawn


def _earlier_attempts(messages: list[Message]) -> Iterator[tuple[list[Message], str]]:
    """If the messages ask for a reply again, each prompt that it may have had, and its text as repeated."""
    end, is_retry = len(messages), False
    for message in reversed(messages):
        if asks_again(message):
            is_retry = True
            yield messages[: end - 1], ""
        elif message["role"] == "assistant":
            break
        end -= 1
    start = end
    while is_retry and start and messages[start - 1]["role"] == "assistant":
        start -= 1
    if start < end:
        yield messages[:start], "".join(str(message["content"]) for message in messages[start:end])


def _meant(alike: list[_Reply], retry: ModelCall, echo: str) -> list[_Reply]:
    """Of several replies to one prompt, with nothing to tell them apart, any may be the rejected one."""
    if echo and (repeated := [reply for reply in alike if reply.text == _text_digest(echo)]):
        return repeated
    told = prompts.instructions(retry.input)  # A retry may add to the instructions.
    alike = [r for r in alike if r.instructions and hash(told[: r.instructions[0]]) == r.instructions[1]]
    return [reply for reply in alike if reply.trace_id == retry.trace_id] or alike


def _text_digest(text: Json) -> int:
    """A reply's parts are repeated with new lines between them."""
    return hash(str(text).replace("\n", "").strip())


def asks_again(message: Message) -> bool:
    """Whether a framework asks for another reply. On Gemini, instructor does so in the model's own role."""
    return message["role"] != "tool" and _RETRY.match(str(message["content"])) is not None


def _is_error(result: Message) -> bool:
    text = str(result["content"])
    return bool(result.get("is_error") or _RETRY.match(text) or _ERROR.match(text))


def _results(round_: Round) -> list[tuple[ToolRequest, Message]]:
    requests = round_.asked or round_.call.requested or []
    return [(requests[index], result) for index, result in round_.echoed.items()]


def served_tools(run: Run) -> set[str]:
    """The tools whose latest result in the run was no error."""
    latest = {request.name: result for round_ in run.rounds for request, result in _results(round_)}
    return {name for name, result in latest.items() if not _is_error(result)}


def is_rejected(round_: Round, following: ModelCall) -> bool:
    """Whether a result that `following` sends asks for a structured reply or a call to be given again."""
    call, choice = round_.call, round_.call.config.get("tool_choice")
    names_tool = isinstance(choice, dict) and ("function" in choice or "name" in choice)
    forced_again = names_tool and following.config.get("tool_choice") == choice
    return any(
        _refuses_arguments(result, call, request)
        or (request.name.startswith(_OUTPUT_TOOL) and _is_error(result))
        or (call.forced and _is_error(result) and _INVALID.search(str(result["content"])))
        or (forced_again and (_is_error(result) or _COMPLAINT.search(str(result["content"]))))
        for request, result in _results(round_)
    )


def _refuses_arguments(result: Message, call: ModelCall, request: ToolRequest) -> bool:
    match = _REFUSED_ARGUMENTS.match(str(result["content"]))
    if not (match and match["field"]):
        return match is not None
    # LangGraph and pydantic-ai use the same words when the tool itself meets invalid data.
    tools = call.tools.tools if call.tools else ()
    known = next((t["input_schema"].get("properties") for t in tools if t["name"] == request.name), None)
    return match["field"] in request.arguments or (isinstance(known, dict) and match["field"] in known)


def mark_rejected(run: Run) -> None:
    """The later attempt is no reply to the prompt as replay sends it, so it cannot stand in.

    An error from the tool that a forced loop ends on is a rejection too. Any other tool has merely failed.
    """
    last, answering = run.last, set()
    if last.forced and not (last.tools and any(name.startswith(_OUTPUT_TOOL) for name in last.tools.names)):
        answering = {request.name for request in last.requested or ()}
    # A framework has a span for each tool that it runs, so its other results are remarks of its own.
    ran = {record.name for record in run.others if isinstance(record, ToolRun)}
    never_run = answering - ran if run.owner and run.owner.source is Source.FRAMEWORK else set()
    for round_ in run.rounds if answering else ():
        results = [(request.name, result) for request, result in _results(round_) if round_.call.forced]
        if any(name in never_run or (name in answering and _is_error(result)) for name, result in results):
            round_.call.mark_incomplete(reasons.REPLY_REJECTED)
    # The request alone may show that the framework will not take plain words for an answer.
    is_sound_text = last.requested == [] and not (last.flaws or last.failure)
    if is_sound_text and (answer_tools(last) or _lacks_field(last)):
        last.mark_incomplete(reasons.REPLY_REJECTED)


def _lacks_field(call: ModelCall) -> bool:
    """Whether the reply is without a field that DSPy's prompt asks for, and that cannot be None."""
    system = str(call.input[0]["content"]) if call.input else ""
    if not (outputs := _DSPY_OUTPUTS.match(system)):
        return False
    needed = [name for name, kind in _DSPY_FIELD.findall(outputs[1]) if "NoneType" not in kind]
    forms = [form for words, form in _DSPY_FORMS.items() if words in str(call.input[-1]["content"])]
    # A field's description may have a numbered list of its own. Only real fields are in the prompt's outline.
    starts = [re.compile(forms[0].format(name)) for name in needed] if len(forms) == 1 else []
    return any(start.search(system) and not start.search(call.output) for start in starts)
