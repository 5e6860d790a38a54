"""Langfuse, LangSmith, LiteLLM, Google ADK and smolagents, judged by what the model's server really saw."""

import json
from dataclasses import replace

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import set_span_in_context

from evalshift_otel import EvalShiftSpanProcessor
from evalshift_otel._internal import lifecycle
from evalshift_otel_exporters.dialects import translate
from fake_llm import CALLS, QUESTION, WELCOME
from tests.dialects.replay import RECORDINGS, files, import_, load, refusals, span, write
from tests.support import oracle
from tests.support.captures import events, rounds

WHOLE = [
    *("google-adk.legacy", "google-adk.legacy-stream"),
    *("langfuse", "langfuse.langchain", "langfuse.responses", "langfuse.stream"),
    *("langsmith", "langsmith.anthropic", "langsmith.langchain", "langsmith.responses", "langsmith.stream"),
    *("litellm", "litellm.anthropic", "litellm.stream"),
    *("openinference-smolagents", "openinference-smolagents.code"),
]
WITH_PINS = ["langsmith.pinned", "litellm.pinned"]
OBSERVATION = "langfuse.observation."


def changed(name, key, change, number=0):
    """The record of the recording's first span, or a later one, that has `key`, with that value changed."""
    found = [each for each in load(name) if each.attributes.get(key) not in (None, "{}")][number]
    return translate(replace(found, attributes={**found.attributes, key: change(found.attributes[key])}))


def merged(**fields):
    return lambda text: json.dumps(json.loads(text) | fields)


def flaw(record):
    return record.incomplete_reason and record.incomplete_reason.name


def test_replay_sends_what_the_application_sent_and_the_recorded_model_passes(captures, tmp_path):
    exchanges = []
    for number, name in enumerate(WHOLE + WITH_PINS):
        # With a question of its own, no case can pass by another recording's requests.
        spans, served = (
            (RECORDINGS / f"{name}.{suffix}").read_text("utf-8").replace("Where is", f"{number}. Where is")
            for suffix in ("jsonl", "exchanges.json")
        )
        (tmp_path / f"{name}.jsonl").write_text(spans, "utf-8")
        import_(tmp_path / f"{name}.jsonl")
        exchanges += json.loads(served)
    assert len(oracle.assert_replays(captures, exchanges)) == 2 * len(WHOLE) + len(WITH_PINS)


@pytest.mark.parametrize("name", ["openinference-smolagents", "openinference-smolagents.code"])
def test_each_step_of_a_smolagent_is_a_case_with_the_earlier_steps_as_text(name, captures):
    import_(*files(name))
    first, second = captures.cases("support")
    assert first["inputs"]["input"] == f"New task:\n{QUESTION}"
    assert [message["role"] for message in second["history"]] == ["system", "user", "assistant"]
    assert "shipped" in second["inputs"]["input"]
    assert rounds(first) == ([] if name.endswith("code") else [[CALLS[0][1:]]])


def test_a_smolagents_reply_that_hit_the_token_limit_is_refused():
    cut = changed("openinference-smolagents.code", "output.value", lambda v: v.replace("'stop'", "'length'"))
    assert flaw(cut) == "reply_stopped"


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"partial": True}, "cut_short"),
        ({"finish_reason": "MAX_TOKENS"}, "reply_stopped"),
        ({"error_code": "SAFETY"}, "reply_stopped"),
        ({"grounding_metadata": {"web_search_queries": ["rain"]}}, "built_in_tool"),
        (
            {"usage_metadata": {"prompt_tokens_details": [{"modality": "IMAGE", "token_count": 258}]}},
            "non_text",
        ),
    ],
)
def test_adks_response_shows_what_rules_a_case_out(fields, reason):
    assert flaw(changed("google-adk.legacy", "gcp.vertex.agent.llm_response", merged(**fields))) == reason


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("google-adk.legacy", "gcp.vertex.agent.llm_request"),
        ("langfuse", f"{OBSERVATION}input"),
        ("langfuse", f"{OBSERVATION}output"),
        ("langsmith.stream", "gen_ai.prompt"),
        ("litellm", "gen_ai.input.messages"),
    ],
)
def test_a_cut_value_is_refused(name, key):
    assert flaw(changed(name, key, lambda text: text[:97])) == "attribute_truncated"


def test_a_langfuse_stream_without_a_finish_reason_was_abandoned():
    assert (
        flaw(changed("langfuse.stream", f"{OBSERVATION}metadata.finish_reason", lambda _: None))
        == "cut_short"
    )


def test_a_langfuse_generation_made_by_hand_needs_its_tools_listed():
    messages = [{"role": "user", "content": "Thanks!"}]
    fields = {"type": "generation", "model.name": "m", "input": json.dumps(messages), "output": WELCOME}
    call = translate(span({OBSERVATION + key: value for key, value in fields.items()}))
    assert (call.model, call.input, call.output, call.tools) == ("m", messages, WELCOME, None)


def test_of_several_choices_on_a_langfuse_span_the_first_is_the_reply():
    [*_, last] = [each for each in load("langfuse") if f"{OBSERVATION}model.name" in each.attributes]
    choices = [{"role": "assistant", "content": text} for text in (WELCOME, "Any time.")]
    settings = merged(n=2)(last.attributes[f"{OBSERVATION}model.parameters"])
    last.attributes |= {
        f"{OBSERVATION}output": json.dumps(choices),
        f"{OBSERVATION}model.parameters": settings,
    }
    assert (translate(last).output, flaw(translate(last))) == (WELCOME, None)


def test_an_empty_reply_on_a_langfuse_span_is_no_answer():
    assert flaw(changed("langfuse", f"{OBSERVATION}output", merged(tool_calls=None))) == "reply_stopped"


def test_langsmiths_extra_body_counts_as_part_of_the_request():
    search = merged(extra_body={"enable_search": True})
    assert flaw(changed("langsmith.stream", "gen_ai.prompt", search)) == "built_in_tool"


def test_litellms_cost_is_kept(captures):
    write(load("litellm")[:4], captures)
    assert events(captures.one(), "model_call")[0]["cost_usd"] == pytest.approx(3.72e-5)


def test_a_litellm_cache_hit_is_not_credited_to_the_model():
    assert flaw(changed("litellm", "litellm.cache_hit", lambda _: True)) == "cached_reply"


def test_inside_the_applications_span_litellms_inner_spans_give_the_cases(captures):
    spans = load("litellm")
    outer = replace(spans[-2], scope="shop", name="handle", start=spans[0].start)
    inner = [replace(each, trace_id=outer.trace_id, parent_id=outer.span_id) for each in spans[1::2]]
    write([outer, *inner], captures)
    assert (len(captures.all()), refusals()) == (2, {})


def test_openinferences_cost_and_a_model_named_only_as_the_responses_are_used():
    fields = {"openinference.span.kind": "LLM", "llm.response.model_name": "m-1", "llm.cost.total": 0.25}
    assert (translate(span(fields)).model, translate(span(fields)).cost_usd) == ("m-1", 0.25)
    assert translate(span({**fields, "llm.request.model_name": "m"})).model == "m"


@pytest.mark.parametrize(
    "fields",
    [{"mlflow.spanType": '"CHAT_MODEL"'}, {"gen_ai.response.model": "m", "gen_ai.usage.output_tokens": 4}],
)
def test_a_model_call_in_an_unknown_convention_is_counted_as_unreadable(fields, captures):
    write([span(fields, scope="acme.tracing")], captures)
    assert refusals() == {"unreadable": 1}


def test_an_embedding_is_no_model_call(captures):
    write([span({"gen_ai.request.model": "e", "gen_ai.usage.input_tokens": 4})], captures)
    assert (captures.all(), refusals()) == ([], {})


def test_the_report_names_the_emitter_whose_spans_cannot_be_read(captures):
    assert "The emitter is 'litellm'." in import_(*files("litellm.stored"))["incomplete"]["unreadable"]["fix"]


def test_a_flaw_that_only_litellms_inner_span_shows_rules_the_case_out(captures):
    outer, inner = load("litellm")[-2:]
    inner.attributes["llm.openai.web_search_options"] = "{'search_context_size': 'low'}"
    write([outer, inner], captures)
    assert refusals() == {"built_in_tool": 1}


@pytest.mark.parametrize("name", ["langfuse.pinned", "litellm.pinned"])
def test_in_their_own_process_the_spans_give_the_same_case(name, captures):
    provider, spans = TracerProvider(), sorted(load(name), key=lambda each: each.start)
    provider.add_span_processor(EvalShiftSpanProcessor())

    def emit(parent_id, context):
        for each in (each for each in spans if each.parent_id == parent_id):
            started = provider.get_tracer(each.scope).start_span(
                each.name, context, attributes=each.attributes
            )
            emit(each.span_id, set_span_in_context(started))
            started.end()

    emit(0, None)
    lifecycle.finish()
    first = events(captures.one(), "model_call")[0]
    assert "response_format" in first["metadata"]["generation_config"]
