"""The names of agents, and of their suites."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from functools import lru_cache

from evalshift_otel.format.paths import derived_suite
from evalshift_otel.model.records import ModelCall
from evalshift_otel.settings.configuration import Settings

PLACEHOLDER = re.compile(r"\{\s*agent\s*\}", re.I)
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
    """`agents` has the names given out so far. It is added to, up to a bound."""

    def __init__(self, settings: Settings, agents: set[str]) -> None:
        self.settings, self._agents = settings, agents
        setting = settings.forced_suite or settings.suite or ""
        self._template = setting if PLACEHOLDER.search(setting) else None

    def agent(self, given_suite: str | None, span_names: Iterable[str], call: ModelCall | None) -> str:
        """The name of the agent that has these spans around it, innermost first, and began with `call`."""
        if given_suite:
            return given_suite
        names = [name for name in map(derived_suite, span_names) if name.lower() not in _STOCK_NAMES]
        name = next(filter(None, names), "")
        if call and not name:
            name = _derived(
                tuple(sorted(call.tools.names if call.tools else ())), call.origin, call.service.name
            )
        name = _shortened(name or "default")
        if len(self._agents) < MOST_AGENTS:
            self._agents.add(name)
        return name if name in self._agents else _FURTHER_AGENTS

    def suite(self, given: str | None, agent: str, usual: Iterable[str]) -> str:
        """For a run with no parent. `usual` are the names of its spans and its service, best first."""
        forced, setting = self.settings.forced_suite, self.settings.suite
        if self._template and (forced or not given):
            return self._filled(self._template, agent)
        return forced or given or setting or next(filter(None, map(derived_suite, usual)), "default")

    def sub_suite(self, given: str | None, agent: str, span_name: str, parent_suite: str) -> str:
        """For a sub-agent or, if it has no name, a side call."""
        forced, own = self.settings.forced_suite, given or derived_suite(span_name)
        if self._template and (forced or not given):
            return self._filled(self._template, agent) + ("" if own else "_side")
        return (forced or own) if own else f"{parent_suite.removesuffix('_side')}_side"

    @staticmethod
    def _filled(template: str, agent: str) -> str:
        return PLACEHOLDER.sub(lambda _: agent, template).encode()[:_LONGEST_SUITE].decode(errors="ignore")


@lru_cache(MOST_AGENTS)
def _derived(tools: tuple[str, ...], origin: str, service: str) -> str:
    """Never from the prompt, which may hold the date or the user's name."""
    if len(tools) > 1:
        return f"{derived_suite(tools[0]) or 'tool'}_and_{len(tools) - 1}_more_{_tag(' '.join(tools))}"
    origin = "_".join(_WORD.findall(_without_values(origin)))
    return next(filter(None, map(derived_suite, (*tools, origin, service))), "")


def _without_values(origin: str) -> str:
    """A span may be called `GET /orders/17?to=ada@example.com`. Names are not masked, and must not vary."""
    first, *parts = _SEPARATOR.split(origin.partition("?")[0])
    return " ".join(["" if "@" in first else first, *(part for part in parts if not _VALUE.search(part))])


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 5]}_{_tag(name)}"


def _tag(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:4]
