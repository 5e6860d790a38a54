"""What Langfuse, LangSmith, Phoenix and Bedrock let users download gives the cases that the spans would."""

import json
import uuid
from datetime import datetime, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalshift_otel import stats
from evalshift_otel_exporters.intake.entries import row_of
from tests.dialects.replay import load, stories
from tests.otlp.support import imported, recorded, save
from tests.otlp.test_shapes import read_changed, written
from tests.support.captures import Captures, events, gap


def moment(time):
    return datetime.fromtimestamp(time / 1e9, timezone.utc).isoformat()


def nested(attributes):
    """As Phoenix and Langfuse make objects and lists of dotted keys."""
    tree = {}
    for key, value in attributes.items():
        *path, last = key.split(".")
        holder = tree
        for name in path:
            holder = holder.setdefault(name, {})
        holder[last] = value

    def listed(value):
        if not isinstance(value, dict):
            return value
        items = {key: listed(item) for key, item in value.items()}
        return (
            [items[key] for key in sorted(items, key=int)]
            if items and all(map(str.isdigit, items))
            else items
        )

    return listed(tree)


# The attributes that Langfuse takes for an observation's input and output, the first that a span has.
MOVED = [
    ("ai.prompt.messages", "ai.response.toolCalls", "ai.response.text"),
    ("ai.toolCall.args", "ai.toolCall.result"),
    ("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"),
    ("traceloop.entity.input", "traceloop.entity.output"),
    ("input.value", "output.value"),
    ("gen_ai.input.messages", "gen_ai.output.messages"),
    ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
]
FLATTENED = ("gen_ai.prompt.", "gen_ai.completion.", "llm.input_messages.", "llm.output_messages.")


def langfuse(name):
    def observation(span):
        kept = dict(span.attributes)
        found = [[kept.pop(key, None) for key in keys] for keys in MOVED]
        flat = nested({key: kept.pop(key) for key in list(kept) if key.startswith(FLATTENED)}).get(
            "gen_ai", {}
        )
        found.append([flat.get("prompt"), flat.get("completion")])
        given, *made = next(filter(any, found), [None])
        is_tool = "gen_ai.tool.name" in kept
        return {
            "id": f"{span.span_id:016x}",
            "traceId": f"{span.trace_id:032x}",
            "parentObservationId": span.parent_id and f"{span.parent_id:016x}",
            "type": "TOOL" if is_tool else "SPAN",
            "name": span.name,
            "startTime": moment(span.start),
            "endTime": moment(span.end),
            "input": given,
            "output": next(filter(None, made), None),
            "metadata": {"attributes": kept, "scope": {"name": span.scope}},
        }

    return list(map(observation, load(name)))


def assert_same_cases(name, document):
    imported(save(recorded(name)), base="otlp")
    assert imported(written(document)).problems == []
    assert stories(Captures("out")) == stories(Captures("otlp")) != []


def lines(documents):
    return "\n".join(map(json.dumps, documents))


@pytest.mark.parametrize(
    "name",
    [
        "pydantic-ai",
        "vercel-ai.legacy",
        "google-adk.legacy",
        "openinference-openai",
        "openinference-langchain",
        "openllmetry-openai",
        "openllmetry-openai.indexed",
        "openllmetry-langchain",
    ],
)
def test_content_that_langfuse_moved_is_put_back(name):
    assert_same_cases(name, {"trace": {"id": "t"}, "observations": langfuse(name)})


def test_messages_that_langfuse_took_from_events_are_read():
    given = [{"role": "user", "content": '[{"text": "Where?"}]'}]
    made = {"message": '[{"text": "In Oslo."}]', "finish_reason": "end_turn"}
    kept = {
        "gen_ai__operation__name": "chat",
        "gen_ai__system": "strands-agents",
        "gen_ai__tool__definitions": "[]",
    }
    imported(written(observed(1, "GENERATION", "strands.telemetry.tracer", given, made, **kept)))
    [(_, prompt, _, said, _)] = stories(Captures("out"))
    assert (prompt, said) == ([{"role": "user", "content": "Where?"}], [("In Oslo.", [])])


@pytest.mark.parametrize("saved", [lines, lambda listed: {"data": listed, "meta": {}}])
def test_langfuses_observations_may_come_without_their_trace(saved):
    assert_same_cases("pydantic-ai", saved(langfuse("pydantic-ai")))


def observed(number, kind, scope, given, made, parent=None, **kept):
    attributes = {key.replace("__", "."): value for key, value in kept.items()}
    times = {
        "startTime": f"2026-01-01T00:00:0{number}Z",
        "endTime": f"2026-01-01T00:00:0{number if parent else 9}.5Z",
    }
    fields = {"id": str(number), "traceId": "t", "parentObservationId": parent, "type": kind, **times}
    return {
        **fields,
        "input": given,
        "output": made,
        "metadata": {"attributes": attributes, "scope": {"name": scope}},
    }


def test_the_agent_frameworks_instructions_and_held_history_are_restored():
    def part(role, **fields):
        return [{"role": role, "parts": [fields]}]

    def call(number, given, made, **more):
        tools = json.dumps([{"type": "function", "name": "track", "parameters": {"type": "object"}}])
        more |= {"gen_ai__tool__definitions": tools, "gen_ai__response__id": f"resp_{number}"}
        return observed(
            number, "GENERATION", "agent_framework", given, made, "1", gen_ai__operation__name="chat", **more
        )

    agent = {"gen_ai__operation__name": "invoke_agent", "gen_ai__system_instructions": "Be brief."}
    result = json.dumps({"type": "function_result", "call_id": "c", "result": "Oslo"})
    observations = [
        observed(1, "AGENT", "agent_framework", None, None, **agent),
        call(
            2,
            part("user", type="text", content="Where?"),
            part("assistant", type="tool_call", id="c", name="track"),
        ),
        call(
            3,
            part("tool", type="tool_call_response", id="c", response=result),
            part("assistant", type="text", content="In Oslo."),
            gen_ai__conversation__id="resp_2",
        ),
    ]
    imported(written(observations), base="apart")
    assert gap(Captures("apart").one()) == "context_hidden"
    imported(written({"observations": observations}))
    _, last = events(Captures("out").one(), "model_call")
    assert [message["content"] for message in last["input"]] == ["Be brief.", "Where?", "", "Oslo"]
    assert gap(Captures("out").one()) is None


def test_a_javascript_langchain_loop_without_its_tools_says_that_they_are_unknown():
    asks = {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "function": {"name": "track"}}]}
    question, result = {"role": "user", "content": "Where?"}, {"role": "track", "content": "Oslo"}
    rounds = [([question], asks), ([question, asks, result], {"role": "assistant", "content": "In Oslo."})]
    more = {"model": "m", "metadata": {"ls_model_type": "chat"}}
    imported(written([observed(n, "GENERATION", "", *pair) | more for n, pair in enumerate(rounds)]))
    assert (stats()["incomplete"], stats()["lost"]) == ({"tools_unknown": 1}, {})


@pytest.mark.parametrize(
    ("language", "tools", "offered"),
    [("nodejs", [], None), ("nodejs", ["track"], ["track"]), ("python", [], [])],
)
def test_langfuses_javascript_handler_may_have_left_the_tools_out(language, tools, offered):
    given = [{"role": "user", "content": "Where?"}]
    if tools:
        given = {"messages": given, "tools": [{"name": name, "parameters": {}} for name in tools]}
    metadata = {"ls_model_type": "chat", "resourceAttributes": {"telemetry.sdk.language": language}}
    call = observed(1, "GENERATION", "", given, {"role": "assistant", "content": "Which parcel?"})
    imported(written(call | {"model": "m", "metadata": metadata}))
    assert events(Captures("out").one(), "model_call")[0]["tools_offered"] == offered
    assert stats()["incomplete"] == ({"tools_unknown": 1} if offered is None else {})


def langsmith():
    def run(span):
        fields = span.attributes
        metadata = {
            key.split(".", 2)[2]: v for key, v in fields.items() if key.startswith("langsmith.metadata.")
        }
        parameters = {"tools": json.loads(fields.get("gen_ai.tool.definitions", "null")), "stop": None}
        return {
            "id": str(uuid.UUID(int=span.span_id)),
            "trace_id": str(uuid.UUID(int=span.trace_id)),
            "parent_run_id": str(uuid.UUID(int=span.parent_id)) if span.parent_id else None,
            "dotted_order": "not needed",
            "name": span.name,
            "run_type": fields["langsmith.span.kind"],
            "start_time": moment(span.start).removesuffix("+00:00"),
            "end_time": moment(span.end).replace("T", " "),
            "inputs": json.loads(fields.get("gen_ai.prompt", "null")),
            "outputs": json.loads(fields.get("gen_ai.completion", "null")),
            "extra": {"metadata": metadata, "invocation_params": parameters},
        }

    return list(map(run, load("langsmith.langchain")))


def in_two_parts(runs):
    """As the ingest API takes them. The ends come first here, as they may in a folder of files."""
    late, both = ("outputs", "end_time", "error"), ("id", "trace_id", "parent_run_id", "dotted_order")
    ends = [{"operation": "patch", **{key: run.get(key) for key in late + both}} for run in runs]
    return lines(ends + [{key: value for key, value in run.items() if key not in late} for run in runs])


def as_trees(runs, parent=None):
    return [
        {**run, "child_runs": as_trees(runs, run["id"])} for run in runs if run["parent_run_id"] == parent
    ]


@pytest.mark.parametrize("saved", [lines, list, in_two_parts, as_trees, lambda runs: {"runs": runs}])
def test_langsmiths_runs_give_the_cases_of_its_spans(saved):
    assert_same_cases("langsmith.langchain", saved(langsmith()))


@pytest.mark.parametrize("saved", [lines, in_two_parts])
def test_a_langsmith_run_that_failed_is_no_case(saved):
    runs = [{**run, "error": None if run["parent_run_id"] else "ValueError()"} for run in langsmith()]
    imported(written(saved(runs)))
    assert (stories(Captures("out")), bool(Captures("out").all())) == ([], True)


def phoenix(name, arranged=dict):
    return [
        {
            "name": span.name,
            "context": {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"},
            "span_kind": span.attributes.get("openinference.span.kind", "UNKNOWN"),
            "parent_id": f"{span.parent_id:016x}" if span.parent_id else None,
            "start_time": moment(span.start),
            "end_time": moment(span.end),
            "status_code": "OK" if span.is_marked_ok else "UNSET",
            "status_message": "",
            "attributes": arranged(
                {k: v for k, v in span.attributes.items() if k != "openinference.span.kind"}
            ),
            "events": [],
        }
        for span in load(name)
    ]


def as_data_frame(spans):
    """`to_json(orient="records")` gives every row every column, and times in milliseconds."""
    columns = {f"attributes.{key}": None for span in spans for key in span["attributes"]}
    for span in spans:
        for key in ("context", "attributes"):
            span |= {f"{key}.{name}": value for name, value in span.pop(key).items()}
        span |= {
            key: datetime.fromisoformat(span[key]).timestamp() * 1000 // 1
            for key in ("start_time", "end_time")
        }
    return [columns | span for span in spans]


PHOENIX = {
    "api": lambda name: {"data": phoenix(name), "next_cursor": None},
    "trace": lambda name: {"traceId": "t", "spans": phoenix(name)},
    "nested lines": lambda name: lines(phoenix(name, nested)),
    "data frame": lambda name: as_data_frame(phoenix(name)),
}


@pytest.mark.parametrize("name", ["openinference-openai", "openinference-langchain"])
@pytest.mark.parametrize("form", PHOENIX)
def test_phoenixs_spans_give_the_same_cases(form, name):
    assert_same_cases(name, PHOENIX[form](name))


def logged(number, request, reply, **more):
    """All in one second, with ids that sort the other way."""
    return {
        "schemaType": "ModelInvocationLog",
        "timestamp": "2026-03-01T10:00:00Z",
        "requestId": f"{9 - number:032x}",
        "modelId": "us.model-v1:0",
        "input": {"inputBodyJson": request},
        "output": {"outputBodyJson": reply, "outputTokenCount": 5},
        **more,
    }


def converse_loop():
    use = {
        "role": "assistant",
        "content": [{"toolUse": {"toolUseId": "c", "name": "track", "input": {"n": 1}}}],
    }
    result = {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"text": "Oslo"}]}}]}
    tools = {"toolConfig": {"tools": [{"toolSpec": {"name": "track", "inputSchema": {"json": {}}}}]}}
    question = {"role": "user", "content": [{"text": "Where?"}]}
    answer = {"role": "assistant", "content": [{"text": "In Oslo."}]}
    return [
        logged(0, {"messages": [question], **tools}, {"output": {"message": use}, "stopReason": "tool_use"}),
        logged(
            1,
            {"messages": [question, use, result], **tools},
            {"output": {"message": answer}, "stopReason": "end_turn"},
        ),
    ]


def anthropic_loop():
    use = {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "c", "name": "track", "input": {"n": 1}}],
    }
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "Oslo"}]}
    setup = {"anthropic_version": "bedrock-2023-05-31", "tools": [{"name": "track", "input_schema": {}}]}
    question = {"role": "user", "content": "Where?"}
    stream = [
        {"type": "message_start", "message": {"role": "assistant"}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "In "}},
        {"type": "content_block_delta", "index": 0, "delta": {"text": "Oslo."}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    ]
    return [
        logged(0, {"messages": [question], **setup}, {"type": "message", **use, "stop_reason": "tool_use"}),
        logged(1, {"messages": [question, use, result], **setup}, stream),
    ]


@pytest.mark.parametrize("loop", [converse_loop, anthropic_loop])
@pytest.mark.parametrize(
    "saved", [lines, lambda logs: {"events": [{"message": json.dumps(log)} for log in logs]}]
)
def test_bedrocks_invocation_log_gives_a_whole_loop(loop, saved):
    embedding = logged(2, {"inputText": "Where?"}, None, output={"outputBodyJson": {"embedding": [0.5]}})
    assert imported(written(saved([embedding, *loop()]))).problems == []
    [(model, prompt, _, said, results)] = stories(Captures("out"))
    assert (model, prompt, results) == (
        "us.model-v1:0",
        [{"role": "user", "content": "Where?"}],
        [("track", "Oslo")],
    )
    assert [(text, [call["arguments"] for call in calls]) for text, calls in said] == [
        ("", [{"n": 1}]),
        ("In Oslo.", []),
    ]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"input": {"inputBodyS3Path": "s3://logs/data/1_input.json.gz"}}, "no_content"),
        ({"input": {"inputBodyJson": {"prompt": "Where?"}}}, "unreadable"),
        ({"output": {"outputBodyJson": [{"type": "message_start", "message": {}}]}}, "cut_short"),
    ],
)
def test_a_logged_call_that_is_not_whole_is_counted(change, reason):
    imported(written(anthropic_loop()[0] | change))
    assert (stories(Captures("out")), stats()["lost"] | stats()["incomplete"]) == ([], {reason: 1})


def test_a_logged_call_that_failed_has_its_error():
    imported(written(converse_loop()[0] | {"output": None, "errorCode": "ThrottlingException"}))
    assert [error["message"] for error in events(Captures("out").one(), "error")] == ["ThrottlingException"]


def test_a_time_in_another_spelling_is_named():
    [problem] = imported(written(converse_loop()[0] | {"timestamp": "01/03/2026"})).problems
    assert "not in ISO 8601" in problem


def test_a_file_of_an_unknown_shape_is_told_the_known_ones():
    [problem] = imported(written({"data": [{"name": "chat"}]})).problems
    assert all(name in problem for name in ("OTLP", "Langfuse", "LangSmith", "Phoenix", "Bedrock"))


SAMPLES = [
    langfuse("pydantic-ai")[:2],
    langsmith()[:2],
    phoenix("openinference-openai")[:1],
    anthropic_loop(),
]


@settings(max_examples=200)
@given(st.sampled_from(list(map(json.dumps, SAMPLES))), st.data())
def test_a_download_with_any_field_changed_is_read_or_named(text, data):
    entries, problems = read_changed(text, data)[1:]
    assert [row_of(entry) for entry in entries] or problems
