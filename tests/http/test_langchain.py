"""LangChain's handler and the HTTP hooks both see these calls: with no response id, or two model names."""

from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain_aws import ChatBedrockConverse
from langchain_core.language_models import FakeListChatModel
from langchain_core.outputs import Generation, LLMResult
from langchain_core.runnables import RunnableLambda
from langchain_ollama import ChatOllama
from langchain_openai import AzureChatOpenAI, ChatOpenAI, OpenAI

from evalshift_otel import EvalShiftCallbackHandler, stats
from evalshift_otel.messages import langchain
from fake_llm import QUESTION, SYSTEM, THANKS, Canned
from tests.support import agents, oracle
from tests.support.captures import events

MODELS = {
    "converse": lambda url: ChatBedrockConverse(model="anthropic.claude-haiku-4-5", endpoint_url=url),
    "ollama": lambda url: ChatOllama(model="m", base_url=url),
    "azure": lambda url: AzureChatOpenAI(
        azure_endpoint=url, azure_deployment="prod", api_key="test", api_version="1"
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_call_is_recorded_once(name, llm, captures):
    agent = create_agent(MODELS[name](llm), list(agents.FUNCTIONS.values()), system_prompt=SYSTEM)
    messages = agent.invoke({"messages": [("user", QUESTION)]})["messages"]
    agent.invoke({"messages": [*messages, ("user", THANKS)]})
    assert [len(events(written, "model_call")) for written in captures.all()] == [2, 1]
    assert len(oracle.assert_replays(captures, llm.exchanges)) == 2


def test_an_endpoint_that_only_the_handler_can_read_is_not_counted_as_lost(llm):
    llm.script.append(Canned(body={"choices": [{"text": "Hi", "finish_reason": "stop"}], "usage": {}}))
    assert OpenAI(base_url=f"{llm}/v1", api_key="test").invoke("hi") == "Hi"
    assert (stats()["written"], stats()["lost"]) == (1, {})


def test_a_history_that_the_hook_reads_is_not_read_by_the_handler_too(llm, captures, monkeypatch):
    lengths, read = [], langchain.read_request
    monkeypatch.setattr(
        langchain, "read_request", lambda *given: lengths.append(len(given[1])) or read(*given)
    )
    history = [("user", "One"), ("ai", "Two"), ("user", "Three")]
    ChatOpenAI(model="m", base_url=f"{llm}/v1", api_key="test").invoke(history)
    FakeListChatModel(responses=["Four"]).invoke(history)
    prompts = [[said["content"] for said in events(written)[0]["input"]] for written in captures.all()]
    assert (lengths, prompts) == ([1, 3], [["One", "Two", "Three"]] * 2)


def test_callbacks_take_their_arguments_by_name_as_langserve_gives_them(captures):
    handler, root = EvalShiftCallbackHandler(suite="remote"), uuid4()
    search, model, tool = ({"run_id": uuid4(), "parent_run_id": root} for _ in range(3))
    handler.on_chain_start(serialized={}, inputs={}, run_id=root)
    handler.on_retriever_start(serialized={}, query="One", **search)
    handler.on_retriever_end(documents=[], **search)
    handler.on_tool_start(serialized={"name": "count"}, input_str="One", **tool)
    handler.on_tool_end(output="1", **tool)
    handler.on_llm_start(serialized={"name": "m"}, prompts=["One"], **model)
    handler.on_llm_end(response=LLMResult(generations=[[Generation(text="Two")]]), **model)
    handler.on_chain_end(outputs="Two", run_id=root)
    assert ([call["output"] for call in events(captures.one(), "model_call")], stats()["lost"]) == (
        ["Two"],
        {},
    )


def test_a_tag_that_is_no_text_loses_no_run(instrumented):
    (RunnableLambda(str) | FakeListChatModel(responses=["Two"])).invoke("One", {"tags": [2027]})
    assert (stats()["written"], stats()["lost"]) == (1, {})
