"""A LangGraph agent that looks people up with a tool, and a store with vectors."""

import sys

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.sqlite import SqliteStore

from support.stores import DIMENSIONS, connect, embed

INDEX = {"dims": DIMENSIONS, "embed": embed, "fields": ["text"], "text_fields": ["text"]}
BOBS_NOTE = "Bob likes tea.\n\nIlse Müller has diabetes."


class State(MessagesState):
    summary: str


def answer(state):
    said = state["messages"][-1].content
    if said.startswith("Look up "):
        call = {"name": "crm", "args": {"who": said.removeprefix("Look up ")}, "id": f"call-{len(state['messages'])}"}
        return {"messages": [AIMessage("", tool_calls=[call])]}
    return {"messages": [AIMessage("Noted.")], "summary": f"{state.get('summary', '')} {said}".strip()}


def run_tools(state):
    calls = state["messages"][-1].tool_calls
    results = {call["id"]: "Has diabetes." if "Ilse" in call["args"]["who"] else "Likes cats." for call in calls}
    return {"messages": [ToolMessage(text, tool_call_id=name) for name, text in results.items()]}


def graph_on(saver):
    graph = StateGraph(State).add_node(answer).add_node(run_tools)
    return graph.add_edge(START, "answer").add_edge("answer", "run_tools").compile(checkpointer=saver)


def config(thread, user=None):
    return {"configurable": {"thread_id": thread} | ({"user_id": user} if user else {})}


def fill_threads(graph):
    graph.invoke({"messages": [("user", "I have diabetes.")]}, config("t1", "u-ilse"))
    for said in ("I like tea.", "Ilse Müller called. She has diabetes.", "Look up Ilse Müller", "Look up Carl"):
        graph.invoke({"messages": [("user", said)]}, config("t2", "u-bob"))
    graph.invoke({"messages": [{"role": "user", "content": "I like chess."}]}, config("t3", "u-carl"))


def check_threads(graph, carls_history):
    assert not list(graph.get_state_history(config("t1")))
    assert list(graph.get_state_history(config("t3"))) == carls_history
    state = graph.get_state(config("t2")).values
    texts = [message.content for message in state["messages"]]
    assert texts == ["I like tea.", "Noted.", "Look up Carl", "", "Likes cats."]
    assert state["messages"][-1].tool_call_id == state["messages"][-2].tool_calls[0]["id"]
    assert state["summary"] == "I like tea."
    history = list(graph.get_state_history(config("t2")))
    assert len(history) == 16
    assert not [secret for secret in ("Ilse", "diabetes") if secret in repr(history)]
    assert len(graph.invoke({"messages": [("user", "Bye.")]}, config("t2", "u-bob"))["messages"]) == 7


def fill_store(store):
    for number in range(25):
        store.put(("memories", "u-ilse"), f"k{number}", {"text": f"Has diabetes {number}"})
    store.delete(("memories", "u-ilse"), "k0")
    store.put(("memories", "u-bob"), "single", {"text": "Ilse Müller has diabetes."})
    store.put(("memories", "u-bob"), "long", {"text": BOBS_NOTE})
    store.put(("memories", "u-bob"), "own", {"text": "Bob plays chess."})


def check_store(store):
    assert {item.key: item.value["text"] for item in store.search(("memories",), limit=99)} == {
        "long": "Bob likes tea.",
        "own": "Bob plays chess.",
    }
    for key, text in (("long", "Bob likes tea."), ("own", "Bob plays chess.")):
        best = store.search(("memories",), query=text)[0]
        assert (best.key, round(best.score, 4)) == (key, 1)


if __name__ == "__main__":  # in an interpreter that can load sqlite-vec
    opened = SqliteStore(connect(sys.argv[2], isolation_level=None), index=INDEX)
    opened.setup()
    {"fill": fill_store, "check": check_store}[sys.argv[1]](opened)
