"""What a capture is filed under: its id, its agent's name, its suite, its conversation and its parent."""

from __future__ import annotations

import hashlib
import re
from functools import lru_cache

from evalshift_otel.format.paths import capture_id, derived_suite
from evalshift_otel.model.conversations import Conversation, Draw
from evalshift_otel.model.records import Agent, ModelCall, Record
from evalshift_otel.settings.configuration import Settings
from evalshift_otel_exporters.assembly.run import Destination, Run
from evalshift_otel_exporters.assembly.tree import Tree

_PLACEHOLDER = re.compile(r"\{\s*agent\s*\}", re.I)
MOST_AGENTS = 64
_FURTHER_AGENTS = "other"
_LONGEST_NAME = 60
_LONGEST_SUITE = 240  # In bytes. File systems stop at 255.
_WORD = re.compile(r"[A-Za-z0-9]+")
_SEPARATOR = re.compile(r"[\s/:#=]")
_VALUE = re.compile(r"[\d@%]")

# What frameworks call any agent that the application has not named.
_STOCK_NAMES = {"agent", "agent_workflow", "agentexecutor", "langgraph", "strands_agents", "runnablesequence"}


class Naming:
    """For the runs of one tree. `agents` has the names given out so far. It is added to, up to a bound."""

    def __init__(self, tree: Tree, settings: Settings, agents: set[str]) -> None:
        self._tree, self._settings, self._agents = tree, settings, agents
        self._setting = settings.forced_suite or settings.suite or ""

    def of_agent(
        self, spans: list[Agent], anchor: Record, run: Run, parent: Destination | None
    ) -> Destination:
        """For an agent's first turn. `spans` are its own, and then those that wrap it."""
        top, given, version, conversation, names = spans[-1], None, "", None, []
        for span in spans:  # The innermost suite and version count, and the outermost conversation.
            given, version = given or span.suite, version or span.code_version
            conversation = span.conversation or conversation or self._tree.conversations.get(span)
            names.append(span.name)
        if parent and conversation in (self._tree.position[spans[0]].conversation, parent.conversation):
            conversation = None  # Emitters copy the outer run's id onto every span.

        if top.kept is not None:  # Some emitters name the conversation only after the draw.
            kept = top.kept and (conversation in (None, top.conversation) or self._drawn(conversation, top))
        else:
            kept = parent.kept if parent else self._drawn(conversation, top)

        name = given or self._agent(names, run)
        return Destination(
            anchor=anchor,
            capture_id=capture_id(anchor, self._setting),
            suite=self._suite(given, name, names[:1] if parent else [*names, top.service.name], parent),
            agent=name,
            kept=kept,
            code_version=version or self._settings.code_version or top.service.version,
            conversation=conversation,
            turn_index=top.turn_index if anchor is top else None,
            parent_capture_id=parent.capture_id if parent else top.parent_capture_id,
            input=top.input,
            input_hash=top.input_hash,
        )

    def alone(self, run: Run) -> Destination:
        """For a run with no agent span, whose first call stands for one."""
        call = run.first
        span = Agent(trace_id=call.trace_id, span_id=call.span_id, service=call.service)
        span.conversation, span.draw = call.conversation, call.draw
        return self.of_agent([span], call, run, None)

    def next_turn(self, run: Run, first: Destination) -> Destination:
        place = first._replace(anchor=run.first, turn_index=None, input=None, input_hash=None)
        return place._replace(capture_id=capture_id(run.first, self._setting))

    def beside(self, run: Run, main: Destination, successor: str = "") -> Destination:
        """For a side call, or for the `successor` that a run without agent spans hands over to."""
        name = self._agent([successor], run)
        suite = self._suite(None, name, [successor], main)
        place = self.next_turn(run, main)
        return place._replace(suite=suite, agent=name, conversation=None, parent_capture_id=main.capture_id)

    def _drawn(self, conversation: Conversation | None, record: Record) -> bool:
        draw = record.draw or Draw.of_span(self._settings.sample_rate, record.trace_id, record.span_id)
        return draw.keeps(conversation)

    def _agent(self, span_names: list[str], run: Run) -> str:
        """The name of the agent that has these spans around it, innermost first, and began with `run`."""
        names = map(derived_suite, filter(None, span_names))
        name = next((name for name in names if name and name.lower() not in _STOCK_NAMES), "")
        if not name:
            call = run.first if run.rounds else ModelCall()
            tools = tuple(sorted(call.tools.names if call.tools else ()))
            name = _derived(tools, call.origin, call.service.name)
        name = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 5]}_{_tag(name)}"
        if len(self._agents) < MOST_AGENTS:
            self._agents.add(name)
        return name if name in self._agents else _FURTHER_AGENTS

    def _suite(self, given: str | None, agent: str, usual: list[str], parent: Destination | None) -> str:
        """`usual` are names to fall back on, best first. A run with a parent and no name is a side call."""
        forced = self._settings.forced_suite
        if given and not forced:
            return given
        own = given or next(filter(None, map(derived_suite, filter(None, usual))), "")
        if _PLACEHOLDER.search(self._setting):
            filled = _PLACEHOLDER.sub(lambda _: agent, self._setting).encode()[:_LONGEST_SUITE]
            return filled.decode(errors="ignore") + ("_side" if parent and not own else "")
        if parent:
            return (forced or own) if own else f"{parent.suite.removesuffix('_side')}_side"
        return self._setting or own or "default"


@lru_cache(MOST_AGENTS)
def _derived(tools: tuple[str, ...], origin: str, service: str) -> str:
    """Never from the prompt, which may hold the date or the user's name."""
    if len(tools) > 1:
        return f"{derived_suite(tools[0]) or 'tool'}_and_{len(tools) - 1}_more_{_tag(' '.join(tools))}"
    origin = "_".join(_WORD.findall(_without_values(origin)))
    return next(filter(None, map(derived_suite, (*tools, origin, service))), "default")


def _without_values(origin: str) -> str:
    """A span may be called `GET /orders/17?to=ada@example.com`. Names are not masked, and must not vary."""
    first, *parts = _SEPARATOR.split(origin.partition("?")[0])
    return " ".join(["" if "@" in first else first, *(part for part in parts if not _VALUE.search(part))])


def _tag(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:4]
