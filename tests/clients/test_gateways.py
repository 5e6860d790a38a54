"""Replies as gateways and open models send them, and chats sent to endpoints of other names."""

import json
import random

import httpx
import pytest

from evalshift_otel import stats
from evalshift_otel._internal import lifecycle
from tests.support.captures import events, gap

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
ASK = {"role": "user", "content": "Where is my parcel?"}
SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}}
TRACK = {"name": "track", "description": "Finds a parcel.", "parameters": SCHEMA}
HI = {"model": "m", "messages": [ASK]}
WITH_TOOL = {**HI, "tools": [{"type": "function", "function": TRACK}]}
CALL = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": '{"code": "P9"}'}}


def post(path, body, reply, headers=None):
    """Nothing leaves the process. A list is a stream, whose texts are sent as they are."""
    if isinstance(reply, list):
        content = "".join(f"{e if isinstance(e, str) else 'data: ' + json.dumps(e)}\n\n" for e in reply)
    else:
        content = json.dumps(reply)
    transport = httpx.MockTransport(lambda request: httpx.Response(200, content=content, headers=headers))
    httpx.Client(transport=transport).post(f"http://127.0.0.1{path}", json=body)


def said(content, finish="stop", **more):
    return {
        "choices": [{"finish_reason": finish, "message": {"role": "assistant", "content": content, **more}}]
    }


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


@pytest.fixture
def outcome(captures):
    """The first model call of the one capture, and the reason why that is no case."""

    def record(body, reply, path=CHAT, headers=None):
        post(path, body, reply, headers)
        lifecycle.finish()
        return events(captures.one(), "model_call")[0], gap(captures.one())

    return record


AS_JSON = '{"name": "track", "arguments": {"code": "P9"}}'


@pytest.mark.parametrize(
    "text",
    [
        AS_JSON,
        f"```json\n{AS_JSON}\n```\n",
        f"[{AS_JSON}, {AS_JSON}]",
        f"<tool_call>\n{AS_JSON}\n</tool_call>",
        f"<think>Hm.</think>\nLet me look.\n<tool_call>{AS_JSON}",
        "[track(5)]",
        '{"type": "function", "name": "track"}',
        '<tool_call>{"arguments": {"code": "P9"}, "name": "track"}</tool_call>',
        "<tool_call>\n<function=track>\n<parameter=code>P9</parameter>\n</function>\n</tool_call>",
        "<tool_call>track\n<arg_key>code</arg_key><arg_value>P9</arg_value></tool_call>",
        '<|python_tag|>{"type": "function", "name": "track", "parameters": {"code": "P9"}}',
        f"[TOOL_CALLS][{AS_JSON}]",
        '<function=track>{"code": "P9"}</function>',
        '[track(code="P9")]',
        json.dumps({"tool_calls": [CALL]}),
        json.loads(AS_JSON),
        f"{AS_JSON}\n{AS_JSON}",
        f"Let me look.\n```json\n{AS_JSON}\n```",
        f"<TOOLCALL>[{AS_JSON}]</TOOLCALL>",
        f"<tools>{AS_JSON}</tools>",
        f"functools[{AS_JSON}]",
        '<function_calls>\n<invoke name="track">',
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>track\n```json\n{}\n```<｜tool▁call▁end｜>",  # noqa: RUF001
        "<|tool_call_begin|>functions.track:0<|tool_call_argument_begin|>{}",
        "<|channel|>commentary to=functions.track <|constrain|>json<|message|>{}",
        "<start_function_call>call:track{code:<escape>P9<escape>}<end_function_call>",
        '<|START_ACTION|>[{"tool_name": "track", "parameters": {}}]',
        'One moment.\n```tool_code\nprint(default_api.track(code="P9"))\n```',
        'track(code="P9")',
        '{"tool_uses": [{"recipient_name": "functions.track", "parameters": {}}]}',
    ],
)
def test_a_call_of_an_offered_tool_that_is_written_as_text_is_no_case(text, outcome):
    assert outcome(WITH_TOOL, said(text))[1] == "tool_call_as_text"


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (HI, AS_JSON),
        (WITH_TOOL, AS_JSON.replace("track", "other")),
        (WITH_TOOL, f"You could send {AS_JSON} yourself."),
        (WITH_TOOL, json.dumps(TRACK)),
        (WITH_TOOL, "I will track it, with no <tool_call> tag."),
        (WITH_TOOL, "[1, [2]]"),
        (WITH_TOOL, "A <tool_call> tag would let me track it."),
        (WITH_TOOL, "Llama writes `<function=track>` for that."),
        (WITH_TOOL, f"Qwen writes:\n```xml\n<tool_call>{AS_JSON}</tool_call>\n```"),
        (WITH_TOOL, 'In your script:\n```python\ntrack(code="P9")\n```'),
        (WITH_TOOL, '{"id": 4, "name": "track"}'),
        (WITH_TOOL, "[track](https://post.example)"),
        ({**WITH_TOOL, "response_format": {"type": "json_object"}}, '{"name": "track"}'),
    ],
)
def test_an_answer_that_only_looks_like_a_call_is_a_case(body, text, outcome):
    call, why = outcome(body, said(text))
    assert (call["output"], why) == (text, None)


@pytest.mark.parametrize("value", [{"text": "Hello", "tone": "warm"}, {"type": "cat"}, {}, ["a", "b"]])
def test_content_that_is_json_is_the_answer_and_is_replayed_as_that(value, outcome):
    body = {**HI, "messages": [ASK, {"role": "assistant", "content": {"text": "Hi", "n": 1}}, ASK]}
    call, why = outcome(body, said(value))
    assert (json.loads(call["output"]), call["input"][1]["content"], why) == (
        value,
        '{"text":"Hi","n":1}',
        None,
    )


FENCED = "Close it so:\n```xml\n</think>\n```\nThat is all."


@pytest.mark.parametrize(
    ("instructions", "text", "answer"),
    [
        ("Help.", "<thought>Hm.</thought>It is here.", "It is here."),
        ("Help.", "<reasoning>Hm</reasoning><reasoning>.</reasoning>\n\nIt is here.", "It is here."),
        (
            "Explain in <reasoning> first.",
            "<thought>Hm.</thought><reasoning>So.</reasoning>A",
            "<reasoning>So.</reasoning>A",
        ),
        ("Use thought tags.", "<thought>Hm.</thought>A", "<thought>Hm.</thought>A"),
        ("Help.", "A <thought>b</thought>", "A <thought>b</thought>"),
        ("Think in [THINK] first.", "[THINK]Hm.[/THINK]A", "A"),
        ("Help.", "<|channel>thought\nHm.<channel|>A", "A"),
        ("Help.", "<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>A", "A"),
        ("Help.", "<seed:think>Hm.</seed:think><thought>So.</thought>A", "A"),
        ("Help.", "Hm.</think>A", "A"),
        ("Help.", "Hm (so)</think>\nA", "A"),
        ("Help.", "Hm (so)</think>A", "A"),
        ("Help.", 'I will say "A!"</think>A!', "A!"),
        ("Help.", "好吧\uff01</think>你好", "你好"),
        ("Help.", 'It sends "</think>Hi" or `</think>Hi`.', 'It sends "</think>Hi" or `</think>Hi`.'),
        ("Help.", "Use split(/</think>/) or **</think>**.", "Use split(/</think>/) or **</think>**."),
        ("Help.", "</think>\n\nA", "A"),
        ("Help.", 'End on `</think>`, "</think>" or </think>.', 'End on `</think>`, "</think>" or </think>.'),
        ("Help.", FENCED, FENCED),
        ("Help.", FENCED.replace("```", "~~~~"), FENCED.replace("```", "~~~~")),
        ("Help.", f"Hm.\n</think>\n\n{FENCED}", FENCED),
        ("Help.", f"{FENCED}\n</think>\nA", "A"),
        ("Help.", f"<think>Hm.</think>{FENCED}", FENCED),
    ],
)
def test_reasoning_is_left_out_unless_the_prompt_asks_for_its_tag(instructions, text, answer, outcome):
    history = [{"role": "system", "content": instructions}, ASK, {"role": "assistant", "content": text}, ASK]
    call, why = outcome({**HI, "messages": history}, said(text))
    assert (call["output"], call["input"][2]["content"], why) == (answer, answer, None)


@pytest.mark.parametrize("text", ["<thought>Hm, or", "<reasoning>Hm.</reasoning>", "<think>Hm.</think>\n"])
def test_a_reply_that_is_only_reasoning_is_no_case(text, outcome):
    assert outcome(HI, said(text))[1] == "reply_stopped"


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "<think>Hm.</think>\n"},
        {"content": "", "reasoning_content": "Hm."},
        {"content": [{"type": "thinking", "thinking": "Hm."}]},
    ],
)
def test_an_earlier_reply_that_was_only_reasoning_is_left_out(fields, outcome):
    history = [ASK, {"role": "assistant", **fields}, {"role": "user", "content": "Well?"}]
    call, why = outcome({**HI, "messages": history}, said("Here."))
    assert (call["input"], why) == ([ASK, history[2]], None)


def test_any_text_without_tags_is_kept_whole(captures):
    draw = random.Random(7)
    pieces = ["```", "~~~", "\n", " ", "<", ">", "think", "{", "}", "[", "]", '"name"', "track", "a"]
    texts = ["".join(draw.choices(pieces[:4] + pieces[5:], k=12)) + str(n) for n in range(40)]
    for text in texts:
        post(CHAT, {**WITH_TOOL, "messages": [{"role": "user", "content": text}]}, said(text))
    assert sorted(events(c, "model_call")[0]["output"] for c in captures.all() if not gap(c)) == sorted(texts)


def test_litellms_reasoning_items_are_no_part_of_the_answer(outcome):
    items = [{"type": "reasoning", "id": "rs_1", "encrypted_content": "gAAA", "summary": []}]
    call, why = outcome(WITH_TOOL, said(None, "tool_calls", tool_calls=[CALL], reasoning_items=items))
    assert ([asked["name"] for asked in call["requested_tool_calls"]], why) == (["track"], None)


@pytest.mark.parametrize(
    "error",
    [
        {"choices": [], "x_groq": {"error": "over_capacity"}},
        'error: {"code": 500, "message": "out of memory"}',
        'event: error\ndata: {"errors": [{"code": "downstream"}]}',
        {"error": {"message": "upstream"}},
        {"object": "error", "message": "engine died"},
        {"choices": [{"delta": {}, "error": {"code": 502}}]},
        delta("error"),
        {"choices": [], "base_resp": {"status_code": 1039}},
        {"error_code": "INTERNAL_ERROR"},
        {"detail": "An error in a form that no table has."},
        '{"error": {"message": "A proxy\'s own body."}}',
    ],
)
def test_a_stream_with_an_error_is_no_case_though_it_ends_as_usual(error, outcome):
    call, why = outcome(HI, [delta(content="It is in"), error, "data: [DONE]"])
    assert (call["output"], why) == ("", "cut_short")


@pytest.mark.parametrize(
    ("path", "body", "reply"),
    [
        (CHAT, HI, {"error": {"code": 429, "message": "The key SECRET is over its limit."}}),
        (CHAT, HI, said("It is in", "error")),
        (CHAT, HI, said("It is in", "network_error")),
        (CHAT, HI, said("It is in", "insufficient_system_resource")),
        (CHAT, HI, {"choices": None, "base_resp": {"status_code": 1002, "status_msg": "SECRET"}}),
        (CHAT, HI, {"success": False, "errors": [{"code": 3040, "message": "SECRET"}]}),
        (CHAT, HI, {"code": "Throttling", "message": "SECRET"}),
        (RESPONSES, {"model": "m", "input": "?"}, {"status": "failed", "output": [], "error": {"code": "x"}}),
        ("/v1/messages", HI, {"type": "error", "error": {"type": "overloaded_error"}}),
        ("/models/g:generateContent", {"contents": [{"parts": [{"text": "?"}]}]}, {"error": {"code": 503}}),
    ],
)
def test_an_error_with_status_200_is_a_failed_call(path, body, reply, outcome, captures):
    assert outcome(body, reply, path)[0]["output"] == ""
    assert [error["category"] for error in events(captures.one(), "error")] == ["ProviderError"]
    assert b"SECRET" not in captures.every_byte()


@pytest.mark.parametrize(
    "fields",
    [{"error": {"message": "", "code": None}}, {"base_resp": {"status_code": 0}}, {"code": 0, "msg": "ok"}],
)
def test_a_field_that_reports_no_error_is_no_failure(fields, outcome):
    call, why = outcome(HI, {**said("Here."), **fields})
    assert (call["output"], why) == ("Here.", None)


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("arguments", ['{"code": "P9"}', "{}"])
@pytest.mark.parametrize("echoes", [1, 2])
def test_a_call_that_is_sent_twice_with_one_id_is_one_call(index, arguments, echoes, captures):
    asked = {**CALL, "function": {"name": "track", "arguments": arguments}}
    stream = [delta(tool_calls=[{**asked, "index": n}]) for n in (0, index)]
    post(CHAT, WITH_TOOL, [*stream, delta("tool_calls"), "data: [DONE]"])
    result = {"role": "tool", "tool_call_id": "c1", "content": "Oslo"}
    history = [ASK, {"role": "assistant", "tool_calls": [asked] * echoes}, *[result] * echoes]
    post(CHAT, {**WITH_TOOL, "messages": history}, said("In Oslo."))
    first, second = events(captures.one(), "model_call")
    assert (len(first["requested_tool_calls"]), len(second["input"]), gap(captures.one())) == (1, 3, None)


def test_one_call_that_is_answered_twice_keeps_both_results(outcome):
    result = {"role": "tool", "tool_call_id": "c1", "content": "Oslo"}
    history = [ASK, {"role": "assistant", "tool_calls": [CALL]}, result, result, ASK]
    assert outcome({**WITH_TOOL, "messages": history}, said("In Oslo."))[0]["input"][2:4] == [result, result]


@pytest.mark.parametrize("order", [1, -1])
def test_tool_choice_wins_over_the_older_function_call(order, outcome):
    fields = dict([("function_call", "none"), ("tool_choice", "auto")][::order])
    call, _ = outcome({**WITH_TOOL, **fields}, said("Here."))
    assert call["metadata"]["generation_config"] == {"tool_choice": "auto"}


@pytest.mark.parametrize(("field", "reason"), [("choice", None), ("guided_ebnf", "output_constrained")])
def test_only_a_field_that_a_server_takes_for_a_constraint_is_one(field, reason, outcome):
    assert outcome({**HI, field: "a"}, said("a"))[1] == reason


def test_equal_calls_with_ids_of_their_own_are_two(outcome):
    call, _ = outcome(WITH_TOOL, said(None, "tool_calls", tool_calls=[CALL, {**CALL, "id": "c2"}]))
    assert len(call["requested_tool_calls"]) == 2


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({"X-LiteLLM-Cache-Key": "9f", "x-litellm-semantic-similarity": "0.93"}, "cached_reply"),
        ({"x-litellm-semantic-similarity": "0.71"}, None),
        ({"x-litellm-cache-key": "9f"}, None),
    ],
    ids=["similar request", "miss", "same request"],
)
def test_litellms_answer_to_a_similar_request_is_no_case(headers, reason, outcome):
    assert outcome(HI, said("Here."), headers=headers)[1] == reason


def respond(outcome, tools, echoed=(), **call):
    item = {"type": "function_call", "call_id": "c1", "name": "track", "arguments": "{}", **call}
    reply = {"id": "r", "status": "completed", "output": [item], "tools": list(echoed)}
    return outcome({"model": "m", "input": "?", "tools": tools}, reply, RESPONSES)


def offered(captures):
    [path] = captures.base.glob("toolsets/*.json")
    return json.loads(path.read_bytes())["tools"]


@pytest.mark.parametrize("is_strict", [True, False])
def test_a_responses_tool_is_offered_as_the_model_saw_it(is_strict, outcome, captures):
    tool, tight = (
        {"type": "function", **TRACK},
        {**SCHEMA, "required": ["code"], "additionalProperties": False},
    )
    respond(outcome, [tool], [{**tool, "strict": is_strict, "parameters": tight if is_strict else SCHEMA}])
    [seen] = offered(captures)
    assert (seen.get("strict", False), seen["input_schema"]) == (is_strict, tight if is_strict else SCHEMA)


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "The depot.", "tools": list(tools)}


def test_plain_functions_in_a_namespace_are_a_case(outcome, captures):
    call, why = respond(outcome, [namespace("depot", {"type": "function", **TRACK})], namespace="depot")
    assert (call["requested_tool_calls"][0]["name"], why) == ("track", None)
    assert [(t["name"], t["description"]) for t in offered(captures)] == [
        ("track", "The depot.\n\nFinds a parcel.")
    ]


@pytest.mark.parametrize(
    ("other", "reason"),
    [({"type": "function", **TRACK}, "unreadable"), ({"type": "custom", "name": "sql"}, "built_in_tool")],
)
def test_namespaces_that_replay_cannot_flatten_are_no_case(other, reason, outcome):
    tools = [namespace("depot", {"type": "function", **TRACK}), namespace("road", other)]
    assert respond(outcome, tools, namespace="depot")[1] == reason


AS_FORMAT = {"type": "json_schema", "json_schema": {"name": "response", "schema": SCHEMA}}


@pytest.mark.parametrize(
    ("fields", "form"),
    [
        ({"guided_json": SCHEMA}, AS_FORMAT),
        ({"guided_json": json.dumps(SCHEMA)}, AS_FORMAT),
        ({"structured_outputs": {"json": SCHEMA}}, AS_FORMAT),
        ({"structured_outputs": {"json_object": True}}, {"type": "json_object"}),
        ({"guided_choice": ["late", "lost"]}, None),
        ({"nvext": {"guided_json": SCHEMA}}, AS_FORMAT),
        ({"nvext": {"guided_choice": ["late", "lost"]}}, None),
        ({"structural_tag": "{}"}, None),
        ({"guided_regex": "P[0-9]"}, None),
        ({"structured_outputs": {"choice": ["late", "lost"]}}, None),
        ({"structured_outputs": {"grammar": 'root ::= "a"'}}, None),
    ],
)
def test_guided_decoding_is_converted_or_no_case(fields, form, outcome):
    call, why = outcome({**HI, **fields}, said('{"code": "P9"}'))
    config = call["metadata"].get("generation_config", {})
    assert (config.get("response_format"), why) == (form, None if form else "output_constrained")


def test_a_grammar_as_the_response_format_is_no_case(outcome):
    form = {"type": "grammar", "grammar": 'root ::= "a"'}
    assert outcome({**HI, "response_format": form}, said("a"))[1] == "output_constrained"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/serving-endpoints/granite/invocations", {"messages": [ASK]}),
        (
            "/ml/v1/text/chat?version=2024-10-08",
            {"model_id": "granite", "project_id": "p", "messages": [ASK]},
        ),
    ],
)
def test_a_chat_with_databricks_or_watsonx_is_a_case(path, body, outcome):
    call, why = outcome(body, said("Here."), path)
    assert (call["model_id"], call["output"], why) == ("granite", "Here.", None)


@pytest.mark.parametrize(
    ("path", "body", "lost"),
    [
        ("/endpoints/llama/invocations", {"messages": [ASK]}, 1),
        ("/endpoints/llama/invocations-response-stream", {"messages": [ASK]}, 1),
        ("/ml/v1/deployments/d/text/chat", {"messages": [ASK]}, 1),
        ("/accounts/a/ai/run/@cf/meta/llama", {"messages": [ASK]}, 1),
        ("/never/heard/of", HI, 1),
        ("/", {"messages": [ASK], "max_tokens": 9}, 1),
        ("/aigc/text-generation/generation", {"model": "m", "input": {"messages": [ASK]}}, 1),
        ("/v1/messages/count_tokens", HI, 0),
        ("/tokenize", HI, 0),
        ("/v1/memories", {"messages": [ASK], "user_id": "u"}, 0),
        ("/endpoints/churn/invocations", {"instances": [[1, 2]]}, 0),
    ],
)
def test_a_chat_with_any_other_endpoint_is_counted(path, body, lost, captures):
    post(path, body, said("Here."))
    assert (stats()["lost"].get("unsupported_endpoint", 0), captures.all()) == (lost, [])
