import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.documents import Document
from langchain_core.language_models import BaseChatModel, FakeListLLM
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Command, interrupt

import fake_llm
from evalshift_otel import EvalShiftCallbackHandler, EvalShiftInstrumentor, capture, configure, stats
from evalshift_otel._internal import lifecycle
from fake_llm import CALLS, QUESTION, SYSTEM, THANKS, Call, Canned, Reply
from tests.support import agents
from tests.support.captures import assert_support_cases, events, gap, kinds
from tests.support.processes import python

TOOLS = list(agents.FUNCTIONS.values())
LOOP = ["model_call", "tool_call", "tool_call", "tool_result", "tool_result", "model_call"]


class Local(BaseChatModel):
    """The stand-in model without any client."""

    model_name: str = "local"
    _llm_type = "local"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(each) for each in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=None):
        reply = fake_llm.decide({"messages": [messages[-1].model_dump()], "tools": tools})
        calls = [{"id": call.id, "name": call.name, "args": call.args} for call in reply.calls]
        usage = {"input_tokens": reply.tokens_in, "output_tokens": reply.tokens_out, "total_tokens": 0}
        return ChatResult(
            generations=[
                ChatGeneration(message=AIMessage(reply.text, tool_calls=calls, usage_metadata=usage))
            ]
        )


def gpt(url, **options):
    return ChatOpenAI(base_url=f"{url}/v1", api_key="test", model="gpt", stream_usage=True, **options)


MODELS = {
    "local": lambda url: Local(),
    "chat": gpt,
    "responses": lambda url: gpt(url, use_responses_api=True),
    "anthropic": lambda url: ChatAnthropic(base_url=url, api_key="test", model="claude", max_tokens=9),
}


async def drain(stream):
    return [item async for item in stream]


STYLES = {
    "invoke": lambda agent, *given: agent.invoke(*given),
    "ainvoke": lambda agent, *given: asyncio.run(agent.ainvoke(*given)),
    "stream": lambda agent, *given: list(agent.stream(*given, stream_mode="messages")),
    "astream_events": lambda agent, *given: asyncio.run(drain(agent.astream_events(*given, version="v2"))),
}


def asking(text):
    return {"messages": [("user", text)]}


def handled(**options):
    return {"callbacks": [EvalShiftCallbackHandler(suite="s", **options)]}


@pytest.mark.parametrize("way", ["handler", "instrumented", "both"])
@pytest.mark.parametrize(
    ("model", "style"),
    [
        *((model, "invoke") for model in MODELS),
        *(("local", s) for s in list(STYLES)[1:]),
        *((m, "stream") for m in list(MODELS)[1:]),
    ],
)
def test_each_root_run_is_one_case_with_each_thing_once(way, model, style, llm, captures):
    if way != "handler":
        EvalShiftInstrumentor().instrument()
    config = {"configurable": {"thread_id": "conv-42"}, **({} if way == "instrumented" else handled())}
    tools = [capture.tool(function) for function in TOOLS]
    agent = create_agent(
        MODELS[model](llm), tools, system_prompt=SYSTEM, name="support", checkpointer=InMemorySaver()
    )
    for question in (QUESTION, THANKS):
        STYLES[style](agent, asking(question), config)

    first, second = captures.all("support" if way == "instrumented" else "s")
    assert (kinds(first), kinds(second)) == ([*LOOP, "final_output"], ["model_call", "final_output"])
    assert [call["output_tokens"] for call in events(first, "model_call")] == [32, 14]
    assert stats() == {"written": 2, "skipped": {}, "incomplete": {}, "lost": {}}
    assert_support_cases(captures.cases())


def test_one_handler_serves_many_threads_and_tasks(llm, captures, instrumented):
    agent, config = create_agent(gpt(llm), TOOLS), handled()

    async def in_tasks():
        await asyncio.gather(*(agent.ainvoke(asking(f"task {n}"), config) for n in range(10)))

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda n: agent.invoke(asking(f"thread {n}"), config), range(10)))
    asyncio.run(in_tasks())
    assert len(captures.all("s")) == len(captures.all()) == 20
    for written in captures.all():
        first, second = events(written, "model_call")
        assert (second["input"][0], kinds(written)[:-1]) == (first["input"][0], LOOP)


class Library(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document("Write to ada@example.com", metadata={"page": 1})]


def test_retrievers_and_a_string_result_are_events(captures):
    chain = Library() | (lambda found: found[0].page_content) | FakeListLLM(responses=["ok\n"]) | str.strip
    chain.invoke("refunds", handled(code_version="v2"))
    retrieval, model, final = events(captures.one())
    assert (retrieval["source"], retrieval["query"]) == ("Library", "refunds")
    [document] = retrieval["documents"]
    assert (document["page_content"].endswith(".example"), document["metadata"]) == (True, {"page": 1})
    assert (model["output"], final["text"], captures.one()["code_version"]) == ("ok\n", "ok", "v2")


@pytest.mark.parametrize("result", [{"length": 1}, "the rows that the model's SQL found"])
def test_a_result_that_the_model_did_not_say_is_no_final_output(result, captures):
    (Local() | (lambda message: result)).invoke("hi", handled())
    assert kinds(captures.one()) == ["model_call"]


def test_a_failing_run_raises_its_own_error_and_is_written_with_it(captures):
    with pytest.raises(ZeroDivisionError):
        (Local() | (lambda message: 1 / 0)).invoke("hi", handled())
    assert events(captures.one(), "error")[0]["category"] == "ZeroDivisionError"


@pytest.mark.parametrize("config", [{}, handled()], ids=["instrumented", "handler"])
def test_the_users_own_loop_over_a_model_is_joined(config, llm, captures, instrumented):
    model, messages = gpt(llm).bind_tools(TOOLS), [("user", QUESTION)]
    messages.append(reply := model.invoke(messages, config))
    messages += [tool(agents.FUNCTIONS[call["name"]]).invoke(call) for call in reply.tool_calls]
    model.invoke(messages, config)
    assert kinds(captures.one("s" if config else "default"))[:6] == LOOP


def test_a_graph_inside_a_decorated_agent_takes_its_suite_and_conversation(llm, captures, instrumented):
    agent = create_agent(gpt(llm), TOOLS, name="inner")
    with capture.agent_session(suite="outer", conversation_id="c1"):
        (Local() | StrOutputParser()).invoke("Classify this")
        agent.invoke(asking(QUESTION))
    assert sorted((w["suite"], w["conversation_id"], kinds(w)[:2]) for w in captures.all()) == [
        ("outer", "c1", LOOP[:2]),
        ("outer_side", None, ["model_call"]),
    ]


def test_an_agent_inside_a_tool_is_a_capture_of_its_own(llm, captures, instrumented):
    researcher = create_agent(Local(), TOOLS, name="researcher")

    def research(topic: str):
        """Look into it."""
        return researcher.invoke(asking(topic))["messages"][-1].content

    llm.script.append(Canned(Reply("", (Call("c", "research", {"topic": "orders"}),), 1, 1)))
    create_agent(gpt(llm), [research], name="lead").invoke(
        asking("hi"), {"configurable": {"thread_id": "c1"}}
    )
    lead, inner = captures.one("lead"), captures.one("researcher")
    assert kinds(lead) == ["model_call", "tool_call", "tool_result", "model_call", "final_output"]
    assert (kinds(inner)[:6], inner["parent_capture_id"], inner["conversation_id"]) == (
        LOOP,
        lead["capture_id"],
        None,
    )


def test_named_subgraphs_are_agents_of_their_own(captures, instrumented):
    graph = StateGraph(MessagesState)
    graph.add_node("first", create_agent(Local(), TOOLS, name="orders"))
    graph.add_node("thank", lambda state: asking(THANKS))
    graph.add_node("second", create_agent(Local(), [], name="manners"))
    for edge in (("__start__", "first"), ("first", "thank"), ("thank", "second")):
        graph.add_edge(*edge)
    graph.compile().invoke(asking(QUESTION))
    assert captures.one("manners")["parent_capture_id"] == captures.one("orders")["capture_id"]
    assert [case["expected"]["final_output"] for case in captures.cases()] == [
        fake_llm.ANSWER,
        fake_llm.WELCOME,
    ]


@pytest.mark.parametrize("options", [{}, handled()], ids=["instrumented", "handler"])
def test_a_graph_that_pauses_for_a_human_is_one_case(options, llm, captures, instrumented):
    def get_weather(city: str):
        """Ask first."""
        return interrupt("May I?")

    llm.script.append(Canned(Reply("Let me check.", CALLS, 1, 1)))
    agent = create_agent(gpt(llm), [agents.lookup_order, get_weather], checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "c1"}, **options}
    agent.invoke(asking(QUESTION), config)
    agent.invoke(Command(resume="rain"), config)
    lifecycle.finish()
    assert kinds(captures.one()) == [*LOOP, "final_output"]
    [case] = captures.cases()
    assert (case["expected"]["final_output"], case["tool_result_fixtures"][0][1]["result"]) == (
        fake_llm.ANSWER,
        "rain",
    )


def test_a_stream_that_is_left_is_no_case(llm, captures, instrumented):
    stream = (RunnableLambda(str) | gpt(llm)).stream("hi", handled())
    llm.script.append(Canned(cut_after=3))
    next(stream)
    stream.close()
    lifecycle.finish()
    assert gap(captures.one()) == "cut_short"


def test_a_handler_on_one_model_of_an_instrumented_run_still_has_its_say(llm, captures, instrumented):
    handler = EvalShiftCallbackHandler(
        suite="s", redact=lambda value: "hidden" if isinstance(value, str) else value
    )
    (RunnableLambda(str) | gpt(llm, callbacks=[handler])).invoke("hi")
    assert events(captures.one("s"))[0]["output"] == "hidden"


def test_a_sampled_out_run_takes_its_graph_with_it(llm, captures, instrumented):
    configure(sample_rate=0.5)
    with capture.agent_session(suite="s", conversation_id="c1"):
        create_agent(gpt(llm), TOOLS).invoke(asking(QUESTION))
    lifecycle.finish()
    assert stats() == {"written": 0, "skipped": {"sampled_out": 1}, "incomplete": {}, "lost": {}}


def test_after_uninstrument_nothing_is_attached(captures, instrumented):
    Local().invoke("one")
    EvalShiftInstrumentor().uninstrument()
    Local().invoke("two")
    assert len(captures.all()) == 1


def test_the_handler_imports_without_langchain():
    result = python("""
        import sys

        sys.modules["langchain_core"] = None
        from evalshift_otel import EvalShiftCallbackHandler

        print(type(EvalShiftCallbackHandler(suite="s")).__name__)
    """)
    assert result.stdout == "EvalShiftCallbackHandler\n"


def test_what_a_streams_consumer_does_is_no_part_of_the_stream(llm, captures, instrumented):
    stream = gpt(llm).stream("hi", {"metadata": {"thread_id": "alice"}, **handled(redact=False)})
    next(stream)
    create_agent(gpt(llm), []).invoke(asking("carol@example.com"), {"configurable": {"thread_id": "carol"}})
    assert captures.one("default")["conversation_id"] == "carol"
    list(stream)
    assert captures.one("s")["conversation_id"] == "alice"
    assert b"example.com" not in captures.every_byte()


def test_the_thread_id_is_found_on_a_plain_chain_and_on_graphs_inside_one(captures, instrumented):
    def in_thread(name):
        return {"configurable": {"thread_id": name}}

    (RunnableLambda(str) | Local()).invoke("hi", in_thread("chain"))
    agent = create_agent(Local(), [])
    RunnableLambda(lambda _: [agent.invoke(asking(name), in_thread(name)) for name in "ab"]).invoke("both")
    assert [written["conversation_id"] for written in captures.all("default")] == ["chain", "a", "b"]


def test_a_router_is_a_side_call_beside_the_node_that_answers(captures, instrumented):
    def answer(question):
        FakeListLLM(responses=["faq"]).invoke("Route this. " * 50)
        return Local().invoke(question)

    RunnableLambda(answer).invoke("hi")
    assert events(captures.one("answer"))[0]["output"] == fake_llm.ANSWER


class Slow:
    @property
    def page_content(self):
        signal.raise_signal(signal.SIGUSR1)


class Archive(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Slow()]


def test_the_applications_timeout_gets_through_a_callback():
    def time_out(number, frame):
        raise TimeoutError

    before = signal.signal(signal.SIGUSR1, time_out)
    try:
        with pytest.raises(TimeoutError):
            Archive().invoke("refunds", handled())
    finally:
        signal.signal(signal.SIGUSR1, before)
