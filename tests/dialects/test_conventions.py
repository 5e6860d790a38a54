"""Spans that keep to a convention, from an emitter of which nothing is known."""

import json

import pytest
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from evalshift_otel import EvalShiftSpanProcessor, MemorySink, configure, stats
from evalshift_otel.model.records import ABSENT, Record
from evalshift_otel.settings.configuration import Configuration
from evalshift_otel_exporters.dialects import translate
from evalshift_otel_exporters.dialects.span import SpanEvent
from evalshift_otel_exporters.pipeline import Pipeline
from tests.dialects.replay import load, refusals, span, stories, write
from tests.support.captures import events, gap, rounds

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "name": "weather", "parameters": SCHEMA}]


def text(role, content):
    return {"role": role, "parts": [{"type": "text", "content": content}]}


def asks(call_id="c1", city="Bern", name="weather"):
    part = {"type": "tool_call", "id": call_id, "name": name, "arguments": {"city": city}}
    return {"role": "assistant", "parts": [part]}


def tells(call_id="c1", response="rain"):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": response}]}


QUESTION, ANSWER = text("user", "Rain?"), text("assistant", "Yes.")
AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "forecaster"}


def chat(prompt=(QUESTION,), reply=ANSWER, tools=TOOLS, encode=json.dumps, **more):
    content = {
        "gen_ai.input.messages": list(prompt),
        "gen_ai.output.messages": reply and [reply],
        "gen_ai.tool.definitions": tools,
    }
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.output_tokens": 7,
        **{key: encode(value) for key, value in content.items() if value is not None},
        **more,
    }


def tool(result, call_id="c1", city="Bern"):
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "weather",
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": json.dumps({"city": city}),
        "gen_ai.tool.call.result": result,
    }


def loop(**options):
    """Two rounds, each in a trace of its own."""
    return [
        span(chat(reply=asks(), **options)),
        span(chat([QUESTION, asks(), tells()], **options), number=2, trace=2),
    ]


@pytest.mark.parametrize("encode", [json.dumps, list, tuple], ids=["json", "structured", "sdk"])
def test_rounds_in_separate_traces_are_one_case(encode, captures):
    write(loop(encode=encode), captures)
    [case] = captures.cases()
    assert rounds(case) == [[("weather", {"city": "Bern"})]]
    assert case["tool_result_fixtures"][0][0]["result"] == "rain"
    assert case["expected"] == {"final_output": "Yes."}


@pytest.mark.parametrize("place", [{"parent": 1}, {"trace": 2}], ids=["nested", "apart"])
def test_two_spans_for_one_request_are_one_call(place, captures):
    named = {"gen_ai.response.id": "r1"}
    outer = span(chat(**named), scope="framework", end=5 * 10**9)
    write([outer, span(chat(tools=None, **named), number=2, scope="client", **place)], captures)
    [call] = events(captures.one(), "model_call")
    assert (call["output_tokens"], call["tools_offered"]) == (7, ["weather"])


@pytest.mark.parametrize("tools", [None, ["weather"], [{"type": "function", "name": "weather"}]])
def test_a_tool_call_without_definitions_or_schemas_leaves_the_toolset_unknown(tools, captures):
    write(loop(tools=tools), captures)
    assert [call["toolset_ref"] for call in events(captures.one(), "model_call")] == [None, None]
    assert refusals() == {"tools_unknown": 1}
    assert captures.cases() == []


def test_an_agent_whose_tool_list_was_cut_names_the_setting(captures):
    agent = span(AGENT | {"gen_ai.tool.definitions": json.dumps(TOOLS)[:50]}, end=9 * 10**9)
    write([agent, span(chat(tools=None), number=2, parent=1)], captures)
    assert refusals() == {"attribute_truncated": 1}


def test_listing_no_tools_means_none_only_from_an_emitter_that_always_lists_them():
    assert translate(span(chat(tools=None), scope="homemade")).tools is None
    assert translate(span(chat(tools=None), scope="pydantic-ai")).tools.names == []
    assert translate(span(chat(tools=None, reply=asks()), scope="pydantic-ai")).tools is None


def test_an_agents_tools_do_not_stand_for_a_call_that_used_another(captures):
    agent = span(AGENT | {"gen_ai.tool.definitions": json.dumps(TOOLS)}, end=9 * 10**9)
    write([agent, span(chat(reply=asks(name="Verdict"), tools=None), number=2, parent=1)], captures)
    assert refusals() == {"tools_unknown": 1}


def test_a_cut_second_round_in_another_trace_leaves_no_case_of_the_first(captures):
    first, second = loop()
    second.attributes["gen_ai.input.messages"] = second.attributes["gen_ai.input.messages"][:150]
    write([first, second], captures)
    assert {gap(capture) for capture in captures.all()} == {"attribute_truncated"}
    assert "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT" in events(captures.all()[0], "error")[0]["message"]
    assert captures.cases() == []


def test_an_evicted_system_prompt_gives_no_case(captures):
    attributes = chat()
    del attributes["gen_ai.operation.name"]
    write([span(attributes, name="chat gpt-4o-mini", dropped_attributes=2)], captures)
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in events(captures.one(), "error")[0]["message"]
    assert captures.cases() == []


def test_a_tool_that_starts_in_the_same_millisecond_as_the_next_call_keeps_its_round(captures):
    # JavaScript's SDK takes start times in whole milliseconds.
    second = [QUESTION, asks(), tells()]
    spans = [
        span(AGENT, end=9 * 10**9),
        span(chat(reply=asks()), number=2, parent=1),
        span(tool("rain"), number=3, parent=1, start=4 * 10**9, end=4 * 10**9),
        span(chat(second, asks("c2", "Rome")), number=4, parent=1),
        span(tool("sun", "c2", "Rome"), number=5, parent=1, start=6 * 10**9, end=6 * 10**9),
        span(chat([*second, asks("c2", "Rome"), tells("c2", "sun")]), number=6, parent=1),
    ]
    write(spans, captures)
    results = events(captures.one(), "tool_result")
    assert [(result["call_id"], result["result"]) for result in results] == [("c1", "rain"), ("c2", "sun")]


SCRUBBED = "[Scrubbed due to 'auth']"


@pytest.mark.parametrize("sent", ["__REDACTED__", {"payment": SCRUBBED}, json.dumps({"a": [SCRUBBED]})])
def test_a_placeholder_in_a_tool_message_never_becomes_a_result(sent, captures):
    spans = [chat(reply=asks()), tool("rain"), chat([QUESTION, asks(), tells(response=sent)])]
    steps = [span(attributes, number=number, parent=1) for number, attributes in enumerate(spans, 2)]
    write([span(AGENT, end=9 * 10**9), *steps], captures)
    assert (refusals(), stories(captures)) == ({"content_scrubbed": 1}, [])


def test_a_scrubbed_tool_span_is_made_good_by_the_model_calls(captures):
    spans = [chat(reply=asks()), tool(json.dumps([SCRUBBED]), city=SCRUBBED), loop()[1].attributes]
    steps = [span(attributes, number=number, parent=1) for number, attributes in enumerate(spans, 2)]
    write([span(AGENT, end=9 * 10**9), *steps], captures)
    assert len(stories(captures)) == 1
    assert b"Scrubbed" not in captures.every_byte()


@pytest.mark.parametrize("given", ["{persona} Be kind.", "[INST] Be kind.", '{"tone": "kind"}', "[{x}] Hi"])
def test_plain_instructions_may_begin_with_a_brace(given):
    assert translate(span(chat(**{"gen_ai.system_instructions": given}))).input[0]["content"] == given


@pytest.mark.parametrize("client_first", [True, False])
@pytest.mark.parametrize(("tokens", "lost"), [(7, {}), (8, {"no_content": 1})])
def test_a_clients_span_without_content_is_the_twin_of_the_one_around_it(client_first, tokens, lost):
    bare = {"gen_ai.operation.name": "chat", "gen_ai.response.id": "r1", "gen_ai.usage.output_tokens": tokens}
    spans = [span(chat(), scope="framework", end=5 * 10**9), span(bare, number=2, trace=2, scope="client")]
    pipeline = Pipeline(Configuration(sink=MemorySink()))
    for each in reversed(spans) if client_first else spans:
        pipeline.accept([translate(each)], 0)
    pipeline.expire()
    assert (stats()["written"], refusals()) == (1, lost)


IMAGE = {"type": "blob", "modality": "image", "content": "QUJD" * 50}
LINK = {"type": "uri", "modality": "image", "uri": "gs://maps/bern.png"}


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        (chat(reply=ANSWER | {"finish_reason": "length"}), "reply_stopped"),
        (chat(**{"gen_ai.response.finish_reasons": ["MAX_TOKENS"]}), "reply_stopped"),
        (chat(reply=text("assistant", "Let me check") | {"finish_reason": "tool_calls"}), "reply_stopped"),
        (chat(reply=ANSWER | {"finish_reason": "compaction"}), "reply_stopped"),
        (chat(**{"gen_ai.usage.input_tokens": 2000}), "context_hidden"),
        (chat(**{"gen_ai.usage.input_tokens": 150, "gen_ai.response.id": "resp_2"}), "history_unknown"),
        (chat(**{"gen_ai.output.type": "json"}), "schema_unknown"),
        (chat([QUESTION, asks(), tells(response=[IMAGE]), ANSWER, QUESTION]), "non_text"),
        (chat([QUESTION, asks(), tells(response=["See", LINK]), ANSWER, QUESTION]), "non_text"),
        (chat([QUESTION, asks(), tells(response=IMAGE), ANSWER, QUESTION]), "non_text"),
        (chat(**{"gen_ai.system_instructions": '[{"type": "text", "cont'}), "attribute_truncated"),
        (chat(reply=asks(city={"near": [SCRUBBED]})), "content_scrubbed"),
        (chat([QUESTION, asks(city=SCRUBBED), tells(), ANSWER, QUESTION]), "content_scrubbed"),
        (chat(**{"gen_ai.request.stream": True}), "cut_short"),
        (chat(reply=None, **{"gen_ai.usage.output_tokens": 0}), "cut_short"),
        (chat(reply=None), "no_content"),
        (chat([text("user", "<elided>")]), "no_content"),
        (chat(**{"gen_ai.system_instructions": "[REDACTED]"}), "no_content"),
        (chat([{"role": "user", "parts": [*QUESTION["parts"], IMAGE]}]), "non_text"),
        (chat(tools=[*TOOLS, {"type": "web_search", "name": "web_search"}]), "built_in_tool"),
        (chat(**{"gen_ai.request.previous_response.id": "resp_0"}), "history_lost"),
        (chat(**{"gen_ai.input.messages": "[Message(role='user')]"}), "unreadable"),
        (chat([text("narrator", "Once."), QUESTION]), "unreadable"),
        (
            chat(
                reply={
                    "role": "assistant",
                    "parts": [asks(city=json.loads("[" * 300 + "]" * 300))["parts"][0]],
                }
            ),
            "too_deep",
        ),
    ],
)
def test_a_call_that_replay_cannot_repeat_gives_its_reason(attributes, reason, captures):
    write([span(attributes)], captures)
    assert refusals() == {reason: 1}
    assert stories(captures) == []
    assert b"QUJD" not in captures.every_byte()


def test_history_held_by_the_provider_is_rebuilt_from_the_previous_response_id(captures):
    later = chat([text("user", "Sure?")], **{"gen_ai.request.previous_response.id": "resp_1"})
    write([span(chat(**{"gen_ai.response.id": "resp_1"})), span(later, number=2, trace=2)], captures)
    assert [message["content"] for message in captures.cases()[1]["history"]] == ["Rain?", "Yes."]


@pytest.mark.parametrize(
    ("recorded", "form"),
    [
        (SCHEMA, {"type": "json_schema", "json_schema": {"name": "response", "schema": SCHEMA}}),
        ({"type": "json_object"}, {"type": "json_object"}),
    ],
)
def test_the_output_schema_that_openllmetry_records_is_kept(recorded, form):
    more = {"gen_ai.output.type": "json", "gen_ai.request.structured_output_schema": json.dumps(recorded)}
    call = translate(span(chat(**more)))
    assert (call.config, call.incomplete_reason) == ({"response_format": form}, None)


def test_pydantic_ais_output_tool_is_forced_at_replay_too():
    setup = {"function_tools": [], "output_tools": TOOLS, "allow_text_output": False}
    call = translate(span(chat(reply=asks(), model_request_parameters=json.dumps(setup))))
    assert call.config == {"tool_choice": "required"}


def test_a_failed_attempt_that_was_retried_leaves_no_event(captures):
    write([span(chat(reply=None), error="503"), span(chat(), number=2, trace=2)], captures)
    assert [event["type"] for event in events(captures.one())] == ["model_call"]


def test_only_the_first_of_several_choices_is_the_answer():
    both = {"gen_ai.output.messages": json.dumps([ANSWER, text("assistant", "No.")])}
    assert translate(span(chat(**both, **{"gen_ai.request.choice.count": 2}))).output == "Yes."
    assert translate(span(chat(**both))).incomplete_reason.name == "unreadable"


CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Bern"}'}}
OLD_KEYS = {"gen_ai.system": "openai", "gen_ai.request.model": "m", "gen_ai.usage.prompt_tokens": 9}
OLD_BODIES = [
    ("gen_ai.user.message", {"content": "Rain?"}),
    ("gen_ai.assistant.message", {"tool_calls": [CALL]}),
    ("gen_ai.tool.message", {"id": "c1", "content": "rain"}),
    ("gen_ai.choice", {"index": 0, "finish_reason": "stop", "message": {"content": "Yes."}}),
]
GEMINI_BODIES = [
    (f"gen_ai.{name}", {"content": {"role": role, "parts": [part]}})
    for name, role, part in [
        ("user.message", "user", {"text": "Rain?"}),
        (
            "user.message",
            "model",
            {"function_call": {"id": "c1", "name": "weather", "args": {"city": "Bern"}}},
        ),
        ("user.message", "user", {"function_response": {"id": "c1", "name": "weather", "response": "rain"}}),
        ("choice", "model", {"text": "Yes."}),
    ]
]
OLD_PROMPT = [
    {"role": "user", "content": "Rain?"},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "rain"},
]


@pytest.mark.parametrize(
    "old_events",
    [
        [SpanEvent(name, {"body": body}) for name, body in OLD_BODIES],
        [SpanEvent(name, {"gen_ai.event.content": json.dumps(body)}) for name, body in OLD_BODIES],
        [SpanEvent(name, {"body": body}) for name, body in GEMINI_BODIES],
        [
            SpanEvent("gen_ai.content.prompt", {"gen_ai.prompt": json.dumps(OLD_PROMPT)}),
            SpanEvent("gen_ai.content.completion", {"gen_ai.completion": '[{"content": "Yes."}]'}),
        ],
    ],
    ids=["logs", "span events", "gemini", "prompt events"],
)
def test_older_conventions_give_the_same_call_as_the_current(old_events):
    old, new = translate(span(OLD_KEYS, events=old_events)), translate(loop()[1])
    assert (old.input, old.output, old.incomplete_reason) == (new.input, "Yes.", None)
    assert (old.provider, old.input_tokens) == ("openai", 9)


def test_a_tool_message_of_plain_text_answers_the_open_call():
    assert translate(span(chat([QUESTION, asks(), text("tool", "rain")]))).input == translate(loop()[1]).input


def test_log_records_without_content_are_no_content():
    blank = [SpanEvent("gen_ai.user.message", {}), SpanEvent("gen_ai.choice", {"body": {"message": {}}})]
    assert translate(span(OLD_KEYS, events=blank)).incomplete_reason.name == "no_content"


def test_flattened_text_of_a_round_length_is_taken_for_cut():
    def gap_for(question):
        flat = {"gen_ai.prompt.0.content": question, "gen_ai.completion.0.content": "Yes."}
        return translate(span({"llm.request.type": "chat", **flat})).incomplete_reason

    assert gap_for("." * 4096).name == "attribute_truncated"
    assert gap_for("." * 4099) is None


def test_two_longest_texts_of_one_length_are_taken_for_cut():
    flat = {"gen_ai.prompt.0.content": "x" * 777, "gen_ai.completion.0.content": "y" * 777}
    assert (
        translate(span({"llm.request.type": "chat", **flat})).incomplete_reason.name == "attribute_truncated"
    )


@pytest.mark.parametrize(("length", "reason"), [(778, "attribute_truncated"), (512, None)])
def test_in_its_own_process_a_span_tells_its_length_limit(length, reason, captures):
    provider = TracerProvider(span_limits=SpanLimits(max_attribute_length=777))
    provider.add_span_processor(EvalShiftSpanProcessor())
    flat = {"gen_ai.prompt.0.content": "x" * length, "gen_ai.completion.0.content": "Yes."}
    provider.get_tracer("homemade").start_span("chat", attributes={"llm.request.type": "chat", **flat}).end()
    provider.shutdown()
    assert gap(captures.one()) == reason


def test_a_model_call_that_lost_its_kind_to_the_attribute_limit_is_counted(captures):
    write([span({"llm.input_messages.70.message.role": "user"}, dropped_attributes=9)], captures)
    assert refusals() == {"attributes_evicted": 1}


@pytest.mark.parametrize(
    ("recorded", "result"),
    [
        ('{"mm": 3}', {"mm": 3}),
        ('"rain"', "rain"),
        ("42", "42"),
        (0, 0),
        ("", ""),
        ('[{"type": "text", "text": "rain"}]', "rain"),
        ('[{"text": "a post"}]', [{"text": "a post"}]),
        ('[{"type": "file", "name": "a.txt"}]', [{"type": "file", "name": "a.txt"}]),
        ('[{"type": "image", "source": {"data": "QUJD"}}]', ABSENT),
        ('{"graph": null, "update": {}, "goto": []}', ABSENT),
        ("[REDACTED]", ABSENT),
    ],
)
def test_a_tools_result_is_what_the_model_was_given_or_is_left_to_the_next_request(recorded, result):
    assert translate(span(tool(recorded))).result == result


GUARDRAIL = {"openinference.span.kind": "GUARDRAIL"}


@pytest.mark.parametrize(
    ("attributes", "error", "verdict"),
    [
        (GUARDRAIL | {"output.value": '{"passed": false, "reason": "to ann@example.com"}'}, None, "fail"),
        (GUARDRAIL | {"output.value": '{"tripwire_triggered": false}'}, None, "pass"),
        (GUARDRAIL | {"output.value": "WARN"}, None, "warn"),
        (GUARDRAIL, "blocked ann@example.com", "fail"),
        ({"gen_ai.guardrail.name": "pii", "gen_ai.guardrail.status": "FAILED"}, None, "fail"),
    ],
)
def test_a_guardrail_span_becomes_a_masked_event(attributes, error, verdict, captures):
    check = span(attributes, number=2, parent=1, name="pii", error=error)
    write([span(AGENT, end=9 * 10**9), check, span(chat(), number=3, parent=1)], captures)
    [event] = events(captures.one(), "guardrail")
    assert (event["name"], event["verdict"]) == ("pii", verdict)
    assert b"ann@" not in captures.every_byte()


def test_third_party_content_is_masked_however_its_json_spells_it(captures):
    attributes = chat([text("user", "Mail ann@example.com")], asks(city="ann@example.com"))
    escaped = {key: v.replace("@", "\\u0040") if isinstance(v, str) else v for key, v in attributes.items()}
    write([span(escaped)], captures)
    assert events(captures.one())[0]["input"][0]["content"].endswith(".example")
    assert b"example.com" not in captures.every_byte()


@pytest.mark.parametrize(("rate", "kept"), [(0.32, 0), (0.33, 2)])
def test_a_conversation_is_sampled_whole_by_its_hash(rate, kept, captures):
    configure(sample_rate=rate)
    write(load("pydantic-ai"), captures)
    assert (len(captures.all()), stats()["skipped"].get("sampled_out", 0)) == (kept, 2 - kept)


@pytest.mark.parametrize(
    "attributes",
    [
        {"http.route": "/chat"},
        {"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "m"},
        {"openinference.span.kind": "EMBEDDING"},
        {"llm.request.type": "embedding", "gen_ai.request.model": "m", "gen_ai.prompt.0.content": "a"},
    ],
)
def test_a_span_that_is_no_step_of_an_agent_says_nothing(attributes):
    assert type(translate(span(attributes))) is Record


@pytest.mark.parametrize(("more", "reason"), [({}, "schema_unknown"), ({"gen_ai.output.type": "text"}, None)])
def test_a_json_answer_is_refused_unless_the_emitter_would_have_shown_a_schema(more, reason, captures):
    write([span(chat(reply=text("assistant", '{"rain": true}'), **more))], captures)
    assert gap(captures.one()) == reason


def test_openllmetry_on_openai_agents_has_its_earlier_calls_given_their_own_ids(captures):
    scope = "opentelemetry.instrumentation.openai_agents"
    second = chat([QUESTION, asks("fc_0485"), tells("call_z4eM")])
    write([span(chat(reply=asks("call_z4eM")), scope=scope), span(second, number=2, scope=scope)], captures)
    assert (len(events(captures.one(), "model_call")), refusals()) == (2, {})


@pytest.mark.parametrize(("length", "reason"), [(333, "attribute_truncated"), (341, None)])
def test_long_flattened_text_that_ends_in_mid_sentence_is_taken_for_cut(length, reason):
    prompt = {
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": ("Is it wet? " * 40)[:length].strip(),
    }
    found = translate(span({**prompt, "gen_ai.completion.0.content": "Yes."})).incomplete_reason
    assert (found and found.name) == reason
