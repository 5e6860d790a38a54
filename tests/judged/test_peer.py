"""Programs written for evalshift-sdk run on us after changing their imports, and write the same files."""

import json
import re

from tests.support.captures import Captures, events
from tests.support.processes import python

PROGRAM = """
    import asyncio, contextlib
    from {package} import capture, configure, record_model_call

    configure(max_captures=50, dedup=True, sample_rate=None, require_model_call=False)
    TOOLS = [
        dict(name="look", description="Look.", input_schema=dict(type="object", minimum=1e-05)),
        dict(type="function", function=dict(name="fail", strict=True, parameters=dict(type="object"))),
    ]

    @capture.tool
    def inner(x):
        return [x, 1.5, None, "Zürich"]

    @capture.tool(name="look")
    def look(q, n=2, *more, **named):
        return dict(found=inner(q))

    @capture.tool
    async def fail():
        raise ValueError("no")

    @capture.agent(suite="team/support", redact=True, tools=TOOLS, code_version="v1")
    def agent(q, tone="kind"):
        messages = [dict(role="user", content=q)]
        record_model_call(
            model_id="m", tools=None, input=messages, output="", input_tokens=3, cost_usd=0.5, latency_ms=7,
            requested_tool_calls=[], generation_config=dict(temperature=0, api_key="x"),
        )
        look("a", 3, 4, extra=5)
        with capture.model_call(model_id="m", input="bare", tools=[]) as call:
            call.add_text("Done")
            call.set_requested_tool_calls([])
            call.set_usage(output_tokens=2, latency_ms=5)

    @capture.agent(suite="failing", redact=False, tools=[], conversation_id="fixed", turn_index=1)
    async def failing():
        await fail()

    agent("hi"), agent("hi"), agent("again")
    with contextlib.suppress(ValueError):
        asyncio.run(failing())
    for turn in range(2):
        options = dict(conversation_id="Zürich", turn_index=turn, parent_capture_id="x", agent_input="yes")
        with capture.agent_session(suite="chat", redact=True, tools=[], **options):
            record_model_call(model_id="m", tools=[], input=dict(text="yes"), output=dict(ok=True))
"""


def comparable(captures):
    """Paths and envelopes, without times, and with ids numbered in order of appearance."""
    found = []
    for path, written in zip(captures.paths(), captures.all(), strict=True):
        del written["created_at"]
        for event in events(written):
            del event["timestamp"]
            for key in ("span_id", "trace_id", "start_ts", "end_ts", "agent"):
                event["metadata"]["evalshift"].pop(key, None)
        found.append([str(path.relative_to(captures.base)), written])
    ids = {}
    text = json.dumps(found, sort_keys=True, indent=1)
    return re.sub(r"(cap|call)_[0-9a-f]{16,}", lambda m: f"{m[1]}_{ids.setdefault(m[0], len(ids))}", text)


def test_the_same_program_gives_the_same_files():
    for package in ("evalshift", "evalshift_otel"):
        python(PROGRAM.format(package=package), EVALSHIFT_DIR=package)
    theirs, ours = Captures("evalshift"), Captures("evalshift_otel")
    assert len(ours.all()) == 5
    assert comparable(ours) == comparable(theirs)
    sidecars = [
        {p.name: json.loads(p.read_bytes()) for p in side.base.glob("toolsets/*")} for side in (ours, theirs)
    ]
    assert sidecars[0] == sidecars[1]


def test_a_program_for_the_sdks_0_2_needs_no_tools_or_redact_arguments(captures):
    python("""
        from evalshift_otel import capture, configure, default_redactor, record_model_call

        configure(redact=default_redactor)

        @capture.tool
        def lookup(order_id: str):
            return "shipped"

        @capture.agent(suite="s")
        def agent(question):
            record_model_call(model_id="m", input=question)
            record_model_call(model_id="m", input=question, output=lookup("A-17"))

        agent("Where is it?")
    """)
    [case] = captures.cases()
    assert (case["expected_tools"][0]["arguments"], case["expected"]) == (
        {"order_id": "A-17"},
        {"final_output": "shipped"},
    )
