"""LangChain's models as only its callbacks show them, with no hook on their clients."""

import pytest
from langchain_aws import ChatBedrockConverse
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult, Generation
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from evalshift_otel import EvalShiftCallbackHandler
from fake_llm import Canned, Reply
from tests.support.captures import events, gap

CACHE_POINT = {"cachePoint": {"type": "default"}}


class Verdict(BaseModel):
    """The verdict."""

    fine: bool


def handled(**options):
    return {"callbacks": [EvalShiftCallbackHandler(suite="s", **options)]}


def recorded(captures):
    call = events(captures.one(), "model_call")[0]
    return call, call["metadata"].get("generation_config")


def gpt(llm, **options):
    return ChatOpenAI(base_url=f"{llm}/v1", api_key="test", model="gpt", **options)


def bedrock(llm, block, stop, **options):
    usage = {"inputTokens": 9, "outputTokens": 1, "totalTokens": 10}
    body = {"output": {"message": {"role": "assistant", "content": [block]}}, "stopReason": stop}
    llm.script.append(Canned(body={**body, "usage": usage, "metrics": {"latencyMs": 1}}))
    access = {"region_name": "us-east-1", "aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return ChatBedrockConverse(model="anthropic.claude-sonnet-4-5", base_url=llm, **access, **options)


def test_bedrocks_system_prompt_temperature_and_tool_choice_are_kept(llm, captures):
    use = {"toolUse": {"toolUseId": "t", "name": "Verdict", "input": {"fine": True}}}
    model = bedrock(llm, use, "tool_use", system=["Judge.", CACHE_POINT], temperature=0)
    brief = SystemMessage([{"type": "text", "text": "Briefly."}, CACHE_POINT])
    model.bind_tools([Verdict, CACHE_POINT], tool_choice="Verdict").invoke([brief, "Fine?"], handled())
    call, config = recorded(captures)
    assert [message["content"] for message in call["input"]] == ["Judge.", "Briefly.", "Fine?"]
    assert config == {"temperature": 0, "tool_choice": {"type": "function", "function": {"name": "Verdict"}}}
    assert (call["tools_offered"], gap(captures.one())) == (["Verdict"], None)


def test_bedrocks_output_schema_is_kept(llm, captures):
    model = bedrock(llm, {"text": '{"fine": true}'}, "end_turn")
    model.with_structured_output(Verdict, method="json_schema").invoke("Fine?", handled())
    assert recorded(captures)[1]["response_format"]["json_schema"]["schema"]["required"] == ["fine"]


def test_what_a_bedrock_guardrail_says_is_no_answer(llm, captures):
    bedrock(llm, {"text": "Blocked."}, "guardrail_intervened").invoke("Fine?", handled())
    assert gap(captures.one()) == "reply_stopped"


def test_ollamas_settings_and_output_schema_are_kept(llm, captures):
    message = {"role": "assistant", "content": '{"fine": true}'}
    llm.script.append(Canned(body={"model": "m", "message": message, "done": True, "done_reason": "stop"}))
    model = ChatOllama(base_url=llm, model="m", temperature=0.5, seed=7)
    model.with_structured_output(Verdict).invoke("Fine?", handled())
    form = {"type": "json_schema", "json_schema": {"name": "response", "schema": Verdict.model_json_schema()}}
    assert recorded(captures)[1] == {"temperature": 0.5, "seed": 7, "response_format": form}
    assert gap(captures.one()) is None


def test_an_output_class_is_kept_as_its_schema(llm, captures):
    llm.script.append(Canned(Reply('{"fine": true}', (), 9, 1)))
    gpt(llm).with_structured_output(Verdict).invoke("Fine?", handled())
    assert recorded(captures)[1]["response_format"]["json_schema"]["schema"]["required"] == ["fine"]
    assert gap(captures.one()) is None


def test_history_that_the_provider_holds_gives_no_case(llm, captures):
    gpt(llm, use_responses_api=True).invoke("And then?", handled(), previous_response_id="resp_1")
    assert gap(captures.one()) == "history_lost"


class AnythingIsSimilar(InMemoryCache):
    def lookup(self, prompt, llm_string):
        return next(iter(self._cache.values()), None)


def test_a_reply_from_a_cache_is_not_credited_to_the_model(llm, captures, instrumented):
    model = gpt(llm, cache=AnythingIsSimilar())
    model.invoke("Where is my order?")
    model.invoke("Cancel my order.")
    assert (len(llm.requests), [gap(written) for written in captures.all()]) == (1, [None, "cached_reply"])


class KeepsOnlyText(InMemoryCache):
    def update(self, prompt, llm_string, generations):
        super().update(prompt, llm_string, [Generation(text=generated.text) for generated in generations])


def test_a_cache_that_keeps_only_text_is_not_taken_for_the_model(llm, captures):
    model = gpt(llm, cache=KeepsOnlyText())
    for _ in range(2):
        model.invoke("Where is my order?", handled())
    assert (len(llm.requests), [gap(written) for written in captures.all()]) == (1, [None, "cached_reply"])


class Secretive(BaseChatModel):
    _llm_type = "secretive"

    def bind_tools(self, tools, **options):
        self._tools = tools
        return self

    def _generate(self, messages, stop=None, run_manager=None):
        return ChatResult(generations=[ChatGeneration(message=AIMessage("No need."))])


@pytest.mark.parametrize(("given", "offered"), [(None, None), ([], [])])
def test_the_tools_of_a_model_that_keeps_them_to_itself_are_not_known(given, offered, captures):
    Secretive().bind_tools([Verdict]).invoke("Fine?", handled(tools=given))
    assert recorded(captures)[0]["tools_offered"] == offered
