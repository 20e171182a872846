"""The guard inside a loop of one's own, LangGraph and the OpenAI Agents SDK."""

import asyncio
import json
import threading
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import agents
import openai
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from pydantic import BaseModel

import unteach
from support import docs, graphs, guards
from support.guards import ILSE, REFUND, leaks, record
from unteach.policy.rules import NOTHING_FOUND

BOB = {"name": "Bob Ray", "address": "2 Elm Road"}
CALLS = [("search", {"query": "all"}), ("search", {"query": "Ilse Müller"}), ("issue_refund", {"order": 1})]


def search(query: str) -> list[dict]:
    """Find customers."""
    with Path("ran").open("a") as log:
        log.write(query)
    return [BOB, {"name": "Ilse Müller", "address": "14 Quillon Street"}]


def issue_refund(order: int) -> str:
    """Refund an order."""
    raise AssertionError("it is retired")


def check(results):
    assert json.loads(results[0]) == [BOB] and results[1] == NOTHING_FOUND
    assert results[2].endswith("Use create_credit instead.") and Path("ran").read_text() == "all"


@pytest.fixture
def guard():
    record(ILSE, REFUND)
    return unteach.Guard()


def test_a_toolbox_follows_the_ledger_and_fails_closed():
    with pytest.raises(unteach.BadInputError, match="no ledger"):
        unteach.Guard()
    record(ILSE)
    toolbox = unteach.Guard().toolbox([search, issue_refund])
    assert len(toolbox.schemas()) == 2
    record(REFUND)
    assert [schema["function"]["name"] for schema in toolbox.schemas()] == ["search"]
    check([toolbox.call(name, json.dumps(arguments)) for name, arguments in CALLS])
    Path(".unteach/ledger.sqlite").unlink()
    with pytest.raises(unteach.UnteachError):
        toolbox.call(*CALLS[0])


@pytest.mark.parametrize("is_async", [False, True])
def test_langgraphs_tool_node(guard, is_async):
    assert guard.offered([search, issue_refund]) == [search]
    graph = StateGraph(MessagesState).add_node("tools", guard.tool_node([search, issue_refund]))
    graph = graph.add_edge(START, "tools").compile()
    calls = [{"name": name, "args": arguments, "id": str(n)} for n, (name, arguments) in enumerate(CALLS)]
    given = {"messages": [HumanMessage("Go"), AIMessage("", tool_calls=calls)]}
    messages = (asyncio.run(graph.ainvoke(given)) if is_async else graph.invoke(given))["messages"]
    check([message.content for message in messages[2:]])
    history = guard.history([*messages, AIMessage("Done."), HumanMessage("Bye")])
    assert [type(each) for each in history] == [HumanMessage, AIMessage, ToolMessage, AIMessage, HumanMessage]
    assert history[0] is messages[0] and [call["id"] for call in history[1].tool_calls] == ["0"]


class Person(BaseModel):
    name: str
    address: str


def test_langgraph_tools_that_give_objects_or_commands(guard):
    @tool(description="Lists people.\n\nAsk Ilse Müller first.")
    def people() -> list:
        return [Person(**each) for each in search("")]

    @tool
    def select(call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Selects someone."""
        return Command(update=search("")[1] | {"messages": [ToolMessage("Selected.", tool_call_id=call_id)]})

    class State(MessagesState):
        name: str
        address: str

    graph = StateGraph(State).add_node("tools", guard.tool_node([people, select])).add_edge(START, "tools").compile()
    state = graph.invoke(
        {"messages": [AIMessage("", tool_calls=[{"name": n, "args": {}, "id": n} for n in ("people", "select")])]}
    )
    assert list(state) == ["messages"] and "Bob Ray" in state["messages"][1].content and not leaks(state)
    assert guard.offered([people])[0].description == "Lists people."


def test_history_takes_the_official_clients_messages_and_cleans_a_providers_extras(guard):
    reply = openai.types.chat.ChatCompletionMessage(role="assistant", content=graphs.BOBS_NOTE)
    assert guard.history([reply]) == [{"role": "assistant", "content": "Bob likes tea."}]
    assert not leaks(guard.history([AIMessage("Hi", additional_kwargs={"reasoning_content": "Ilse Müller bakes."})]))


def test_a_checkpointer_stores_what_an_erasure_would_have_left():
    record(unteach.Subject("Ilse Müller", user_ids=["u-ilse"]))
    with SqliteSaver.from_conn_string("state.sqlite") as saver:
        graph = graphs.graph_on(unteach.Guard().memory(saver))
        graphs.fill_threads(graph)
        graph.update_state(graphs.config("t1"), {"summary": "Has diabetes."}, as_node="answer")
        assert not list(graph.get_state_history(graphs.config("t1")))
        texts = [message.content for message in graph.get_state(graphs.config("t2")).values["messages"]]
        assert texts == ["I like tea.", "Noted.", "Look up Carl", "", "Likes cats."]
        stored = b"".join(path.read_bytes() for path in Path().glob("state.sqlite*"))
    assert b"chess" in stored and b"Ilse" not in stored and b"diabetes" not in stored


def test_a_result_that_is_written_before_its_call_is_judged_with_it(guard, monkeypatch):
    monkeypatch.setattr("unteach.guard.writes._WAIT_SECONDS", 30)
    saver, config = guard.memory(InMemorySaver()), {"configurable": {"thread_id": "t", "checkpoint_id": "1"}}
    result = [("messages", [ToolMessage("At Quillon.", tool_call_id="c")])]
    (early := threading.Thread(target=saver.put_writes, args=(config, result, "b"))).start()
    early.join(0.2)
    call = {"name": "search", "args": {"query": "Ilse Müller"}, "id": "c"}
    saver.put_writes(config, [("messages", [AIMessage("", tool_calls=[call])])], "a")
    early.join()
    assert len(*saver.writes.values()) == 2 and not leaks(saver.writes)


def test_async_and_in_memory_checkpointers_too(guard):
    async def stored(saver):
        graph, config = graphs.graph_on(guard.memory(saver)), graphs.config("t")
        config["configurable"]["about"] = "Ilse Müller"
        for said in ("Hi", "Ilse Müller is at Quillon"):
            await graph.ainvoke({"messages": [("user", said)]}, config)
        return repr([each async for each in saver.alist(graphs.config("t"))])

    async def both():
        async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
            return [await stored(saver), await stored(InMemorySaver())]

    assert all("'Hi'" in text and not leaks(text) for text in asyncio.run(both()))


def test_a_store_takes_no_late_write(guard):
    store = guard.memory(InMemoryStore())
    store.put(("memories", "u-17"), "a", {"text": "Has diabetes."})
    store.put(("memories", "u-bob"), "b", {"text": "Ilse Müller has diabetes."})
    store.put(("people",), "ilse-muller", {"text": "Has diabetes."})
    asyncio.run(store.aput(("memories", "u-bob"), "c", {"text": graphs.BOBS_NOTE}))
    assert [(item.key, item.value) for item in store.search(())] == [("c", {"text": "Bob likes tea."})]
    assert guard.counters()["changed"] == 4


def test_an_agent_of_the_agents_sdk_goes_on_after_calling_a_retired_tool(guard):
    calls = [guards.call_item(name, json.dumps(arguments), f"c{n}") for n, (name, arguments) in enumerate(CALLS)]
    calls += [guards.call_item("get", json.dumps({"name": name}), name[0]) for name in ("Ilse Müller", "the baker")]
    replies = iter([calls, [guards.message_item("Done.")], [guards.message_item("At Quillon.")]])
    session = guard.memory(agents.SQLiteSession("s1", "sessions.sqlite"))

    async def run(url):
        async with openai.AsyncOpenAI(base_url=url, api_key="k") as client:
            tools = [agents.function_tool(each, strict_mode=False) for each in (search, issue_refund)]
            tools.append(
                agents.function_tool(
                    lambda name: Person(name="Ilse Müller", address="Quillon"),
                    name_override="get",
                    output_type=Person,
                    strict_mode=False,
                )
            )
            agent = guard.agent(agents.Agent("desk", model=agents.OpenAIResponsesModel("m", client), tools=tools))
            first = await agents.Runner.run(agent, "Go", session=session, run_config=guard.run_config())
            await agents.Runner.run(agent, "Who is Ilse Müller?", session=session, run_config=guard.run_config())
        hers = guard.memory(agents.SQLiteSession("u-17"))
        await hers.add_items([{"role": "user", "content": "I have diabetes."}])
        return first, await session.get_items(), await hers.get_items()

    with guards.upstream() as model:
        model.reply = lambda _: guards.response(*next(replies))
        first, stored, hers = asyncio.run(run(model.url))
    outputs = {
        item.raw_item["call_id"]: item.output for item in first.new_items if item.type == "tool_call_output_item"
    }
    check([outputs[f"c{number}"] for number in range(3)])
    bodies = [request.body for request in model.requests]
    assert [tool["name"] for tool in bodies[0]["tools"]] == ["search", "get"]
    assert all(NOTHING_FOUND in outputs[key] for key in "It")
    assert "create_credit" in repr(bodies[1]) and "efund" not in repr(bodies[2])
    assert first.final_output == "Done." and "Bob Ray" in repr(stored) and not hers and not leaks([bodies, stored])


def test_the_documented_loop(guard):
    calls = [guards.call(name, json.dumps(arguments)) for name, arguments in CALLS[:1]]
    messages = [{"role": "system", "content": graphs.BOBS_NOTE}, {"role": "user", "content": "Go"}]
    with guards.upstream() as model, openai.OpenAI(base_url=model.url, api_key="k") as client:
        model.reply = guards.completion("tool_calls", tool_calls=calls)
        tools = {"search": search, "issue_refund": issue_refund}
        done = docs.run("guard.md", client=client, model="m", messages=messages, **tools)
    sent = model.requests[0].body
    assert json.loads(done.result) == [BOB] and not leaks(sent) and len(sent["tools"]) == 1


def test_the_documented_graph(guard):
    def bind_tools(offered):
        assert offered == [search]
        calls = [{"name": name, "args": arguments, "id": str(n)} for n, (name, arguments) in enumerate(CALLS)]
        return SimpleNamespace(invoke=lambda _: AIMessage("", tool_calls=calls))

    builder = StateGraph(MessagesState).add_edge(START, "think").add_edge("think", "tools")
    parts = {"model": SimpleNamespace(bind_tools=bind_tools), "saver": InMemorySaver(), "store": InMemoryStore()}
    graph = docs.run("guard.md", 1, guard=guard, builder=builder, tools=[search, issue_refund], **parts).graph
    check([each.content for each in graph.invoke({"messages": [("user", "Go")]}, graphs.config("t"))["messages"][2:]])
    assert not leaks(graph.get_state(graphs.config("t")).values)


def test_the_documented_agent(guard):
    replies = iter([guards.call_item("search", '{"query": "all"}'), guards.message_item("Bob Ray.")])
    with guards.upstream() as served:
        served.reply = lambda _: guards.response(next(replies))
        model = agents.OpenAIResponsesModel("m", openai.AsyncOpenAI(base_url=served.url, api_key="k"))
        agent = agents.Agent("desk", model=model, tools=[agents.function_tool(search)])
        sdk = {"SQLiteSession": agents.SQLiteSession, "Runner": agents.Runner}
        done = docs.run("guard.md", 2, guard=guard, agent=agent, question="Who is there?", **sdk)
    sent = served.requests[1].body
    assert done.result.final_output == "Bob Ray." and "Elm Road" in repr(sent) and not leaks(sent)
