"""Whatever we write passes the CLI's own reader."""

import contextlib
import tempfile
from pathlib import Path

from evalshift_cli.captures import reader
from hypothesis import given, settings
from hypothesis import strategies as st

from evalshift_otel import FileSink, capture, configure, record_model_call, stats
from evalshift_otel._internal import limits, outcomes
from tests.support.captures import Captures
from tests.support.recording import ask

text = st.text(st.characters(), max_size=6) | st.sampled_from(
    ["", "\ud800", "user", "tool", "ada@example.com"]
)
scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | text
    | st.binary(max_size=3)
    | st.decimals()
    | st.dates()
)
keys = st.sampled_from(
    ["role", "content", "parts", "type", "name", "arguments", "id", "function", "temperature", "input_schema"]
)
anything = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(keys | text | st.integers(), inner, max_size=3)
    ),
    max_leaves=8,
)
named = st.lists(
    st.fixed_dictionaries(
        {"name": text}, optional={"arguments": anything, "input_schema": anything, "id": scalars}
    ),
    max_size=3,
)
model_calls = st.fixed_dictionaries(
    {"model_id": scalars},
    optional={
        **dict.fromkeys(["input", "output", "generation_config"], anything),
        **dict.fromkeys(["input_tokens", "output_tokens", "cost_usd", "latency_ms"], scalars),
        **dict.fromkeys(["tools", "requested_tool_calls"], named | anything),
    },
)
options = st.fixed_dictionaries(
    {},
    optional={
        "agent_input": anything,
        **dict.fromkeys(["conversation_id", "turn_index", "parent_capture_id", "code_version"], scalars),
    },
)


@capture.tool
def tool(value):
    if not value:
        raise ValueError(value)
    return value


@settings(max_examples=200)
@given(options, st.lists(model_calls | st.tuples(anything), max_size=4), st.none() | text)
def test_whatever_is_recorded_the_cli_reads_the_file(options, steps, failure):
    with tempfile.TemporaryDirectory() as base:
        configure(sink=FileSink(base), dedup=False)
        outcomes.reset()
        with contextlib.suppress(KeyError), capture.agent_session(suite="s", **options):
            for step in steps:
                with contextlib.suppress(ValueError, ArithmeticError):
                    record_model_call(**step) if isinstance(step, dict) else tool(*step)
            if failure is not None:
                raise KeyError(failure)
        assert stats()["lost"] == {}
        [path] = Captures(base).paths()
        for ref in reader.envelope_toolset_refs(reader.load_capture(path)):
            reader.load_toolset(ref, base=Path(base))


def test_the_deepest_value_that_we_accept_is_promoted(captures):
    deep = "bottom"
    for _ in range(limits.DEPTH - 3):
        deep = {"in": deep}
    with capture.agent_session(suite="s"):
        ask(
            "hi",
            tools=[{"name": "tool"}],
            requested_tool_calls=[{"name": "tool", "arguments": {"value": deep}}],
        )
        tool(deep)
        ask("hi", tools=[{"name": "tool"}], requested_tool_calls=[])
    assert captures.cases()[0]["tool_result_fixtures"][0][0]["result"] == deep
