"""Forbidden calls and kept prompts, through each guard."""

import asyncio
import json
from pathlib import Path

import agents
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

import unteach
from support import guards
from support.guards import call, call_chunks, call_item, chunk, completion, record, response, response_events
from unteach.core.behaviour import BehaviourRule, CallPattern, KeptPrompt
from unteach.guard.mcp.catalogue import ToolCatalogue
from unteach.guard.mcp.relay import McpRelay
from unteach.guard.openai.http import OpenAIProxy
from unteach.guard.server import UpstreamServer
from unteach.ledger.requests import Request, keep
from unteach.policy.call_rules import NOT_ALLOWED, CallSequenceTracker, fits
from unteach.policy.live import LivePolicy
from unteach.policy.prompts import compose

PAYROLL = unteach.Tool("read_table", when={"table": "payroll"}, use_instead="ask_hr")
LEAKING = unteach.Behaviour("trajectory", "export_data then send_email")
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def model():
    with guards.upstream() as server:
        yield server


@pytest.fixture
def client(model):
    record(PAYROLL, LEAKING)
    with (
        guards.guarding(lambda live: OpenAIProxy(live, UpstreamServer(model.url))) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="sk-test", max_retries=0, timeout=30) as opened,
    ):
        yield opened


@pytest.mark.parametrize(
    ("arguments", "is_forbidden"),
    [
        ({"table": "payroll"}, True),
        ({"Table": "HR.Payroll"}, True),
        ({"from": [{"table": ["staff", "\uff50ayroll"]}]}, True),
        ('{"table": "pay\\u0072oll"}', True),
        ('{"table": "payroll", "table": "staff"}', True),
        ("{table: payroll", True),
        ({"table": "payroll_codes"}, False),
        ({"table": "staff", "note": "payroll"}, False),
        (None, False),
    ],
)
def test_a_value_is_found_however_it_is_written(arguments, is_forbidden):
    assert fits(CallPattern("read_table", (("table", "payroll"),)), "db.ReadTable", arguments) == is_forbidden


@pytest.mark.parametrize(
    ("value", "given", "is_forbidden"),
    [
        ("@rival.com", "bob@rival.com", True),
        ("@rival.com", "bob@rival.community", False),
        ("bob@example.org", "Bob <bob@example.org>.", True),
        ("bob@example.org", "jim.bob@example.org", False),
        ("bob@example.org", "bob@example.org.uk", False),
        ("/srv/hr/", "/srv/hr/pay.csv", True),
        ("100.0", 100.0, True),
        ("100", 100.0, True),
        ("9.50", 9.5, True),
        ("9", 9.5, False),
    ],
)
def test_a_value_may_end_in_punctuation_or_be_a_number(value, given, is_forbidden):
    assert fits(CallPattern("pay", (("to", value),)), "pay", {"to": given}) == is_forbidden


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=3), st.lists(st.sampled_from("abcd")))
def test_the_calls_let_through_never_hold_the_sequence_and_none_is_refused_needlessly(banned, calls):
    def holds(made):
        left = iter(made)
        return all(name in left for name in banned)

    rule, history, made = BehaviourRule(calls=tuple(map(CallPattern, banned))), CallSequenceTracker(), []
    for name in calls:
        is_refused = history.step([rule], name, {}) is not None
        assert is_refused == holds([*made, name])
        made += [] if is_refused else [name]


def test_a_history_with_no_conversation_expires(monkeypatch):
    rule, history = BehaviourRule(calls=(CallPattern("a"), CallPattern("b"))), CallSequenceTracker(expires=True)
    assert not history.step([rule], "a", {}) and history.step([rule], "b", {})
    monkeypatch.setattr("unteach.policy.call_rules.CALL_HISTORY_SECONDS", -1)
    assert not history.step([rule], "b", {})


@given(st.lists(st.tuples(st.text(min_size=1, max_size=60), st.booleans()), max_size=30), st.integers(0, 400))
def test_prompts_stay_whole_and_within_the_budget(prompts, budget):
    requests = [
        Request(id=str(n), kind="tool", created="", kept=KeptPrompt(prompt=text, is_enforced=is_enforced))
        for n, (text, is_enforced) in enumerate(prompts)
    ]
    text, left_out = compose(requests, budget)
    assert len(text) <= budget
    assert all(f"- {each.kept.prompt}" in text for each in requests if each.id not in left_out)


def test_past_the_budget_a_prompt_that_nothing_enforces_stays_and_then_the_newest():
    kept = [KeptPrompt(prompt="a" * 30, is_enforced=False), KeptPrompt(prompt="b" * 30), KeptPrompt(prompt="c" * 30)]
    requests = [Request(id=each.prompt[0], kind="tool", created="", kept=each) for each in kept]
    assert compose(requests, 110).left_out == ("b",)


def test_chat_calls_are_judged_by_their_arguments_and_by_the_conversation(model, client):
    def reply(messages, *calls):
        model.reply = completion("tool_calls", tool_calls=[call(*each, f"c{n}") for n, each in enumerate(calls)])
        return client.chat.completions.create(model="m", messages=messages).choices[0].message

    assert reply(HELLO, ("read_table", '{"table": "payroll"}')).content.endswith("Use ask_hr instead.")
    assert reply(HELLO, ("read_table", '{"table": "staff"}')).tool_calls
    both = reply(HELLO, ("export_data", "{}"), ("send_email", "{}"))
    assert [each.function.name for each in both.tool_calls] == ["export_data"]
    later = [*HELLO, both.model_dump(exclude_none=True), {"role": "tool", "tool_call_id": "c0", "content": "ok"}]
    assert NOT_ALLOWED in reply(later, ("send_email", "{}")).content
    assert reply(HELLO, ("send_email", "{}")).tool_calls


def test_a_streamed_call_waits_until_it_can_be_judged(model, client):
    pieces = ['{"table": "pay', 'roll"}']
    model.reply = [*call_chunks("read_table", pieces), chunk("tool_calls"), b"data: [DONE]\n\n"]
    said = repr(list(client.chat.completions.create(model="m", messages=HELLO, stream=True)))
    assert NOT_ALLOWED in said and "roll" not in said
    model.reply = response_events(("read_table", pieces), ("export_data", ["{}"]))
    with client.responses.stream(model="m", input="Hello") as stream:
        assert [each.type for each in stream.get_final_response().output] == ["message", "function_call"]


def test_a_call_that_the_provider_made_counts_for_a_sequence(model, client):
    made = {"id": "m1", "type": "mcp_call", "name": "export_data", "arguments": "{}", "server_label": "s"}
    model.reply = response(made, call_item("send_email", "{}"))
    assert [each.type for each in client.responses.create(model="m", input="Hi").output] == ["mcp_call", "message"]


def test_a_history_that_the_provider_keeps_may_hold_anything(model, client):
    model.reply = response(call_item("send_email", "{}"))
    assert client.responses.create(model="m", input="Hi").output[0].type == "function_call"
    assert NOT_ALLOWED in client.responses.create(model="m", input="Hi", previous_response_id="resp_0").output_text


def test_a_kept_prompt_joins_the_instructions_from_the_next_message_on(model, client):
    def sent(messages):
        client.chat.completions.create(model="m", messages=messages)
        return model.requests[-1].body["messages"]

    model.reply = completion(content="Hi.")
    assert sent(HELLO) == HELLO
    keep(Path(".unteach"), unteach.Ledger().requests()[0].id, KeptPrompt(prompt="Keep off payroll."))
    assert sent(HELLO)[0]["content"].endswith("- Keep off payroll.")
    once = sent([{"role": "system", "content": "Be brief."}, *HELLO])
    assert once[0]["content"].startswith("Be brief.\n\n") and len(once) == 2 and sent(once) == once
    model.reply = response()
    client.responses.create(model="m", input="Hi", instructions="Be brief.")
    assert model.requests[-1].body["instructions"] == once[0]["content"]


def test_mcp_calls_are_refused_and_the_tool_stays_listed():
    record(PAYROLL, LEAKING)
    relay = McpRelay(live := LivePolicy(Path(".unteach").absolute()), ToolCatalogue(live))

    def passes(name, **arguments):
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        routed = relay.from_client(json.dumps(message).encode())
        assert routed.onward or json.loads(routed.back)["result"]["isError"]
        return bool(routed.onward)

    assert [passes("read_table", table=name) for name in ("payroll", "staff")] == [False, True]
    assert [passes(name) for name in ("send_email", "export_data", "read_table", "send_email")] == [1, 1, 1, 0]
    listing = json.dumps({"jsonrpc": "2.0", "id": 2, "result": {"tools": [{"name": "read_table"}]}}).encode()
    assert relay.from_server(listing).onward == listing and live.counters()["forbidden_calls"] == 2


def export_data() -> str:
    """Export."""
    return "exported"


def send_email() -> str:
    """Send."""
    return "sent"


def test_each_toolbox_and_each_graph_thread_has_a_trail_of_its_own():
    record(LEAKING)
    guard = unteach.Guard()
    one, other = (guard.toolbox([export_data, send_email]) for _ in range(2))
    assert one.call("export_data") == "exported" and NOT_ALLOWED in one.call("send_email")
    assert other.call("send_email") == "sent"
    node = guard.tool_node([tool(export_data), tool(send_email)])
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()

    def run(messages, name):
        asking = AIMessage("", tool_calls=[{"name": name, "args": {}, "id": name}])
        return graph.invoke({"messages": [*messages, asking]})["messages"]

    assert NOT_ALLOWED in run(run([], "export_data"), "send_email")[-1].content
    assert run([], "send_email")[-1].content == "sent"
    as_dicts = StateGraph(dict).add_node("tools", node).add_edge(START, "tools").compile()
    earlier = {"role": "assistant", "content": "", "tool_calls": [call("export_data", "{}")]}
    asking = AIMessage("", tool_calls=[{"name": "send_email", "args": {}, "id": "2"}])
    assert NOT_ALLOWED in as_dicts.invoke({"messages": [earlier, asking]})["messages"][-1].content


def test_the_agents_sdk_refuses_the_sequence_and_gets_the_prompt(model):
    keep(Path(".unteach"), record(LEAKING)[0], KeptPrompt(prompt="Mind the post."))
    replies = iter([*(completion("tool_calls", tool_calls=[call(n, "{}", n)]) for n in ("export_data", "send_email"))])
    model.reply = lambda _: next(replies, completion(content="Done."))
    guard, client = unteach.Guard(), openai.AsyncOpenAI(base_url=model.url, api_key="sk-test")
    tools = [agents.function_tool(each) for each in (export_data, send_email)]
    agent = agents.Agent(name="a", model=agents.OpenAIChatCompletionsModel("m", client), tools=tools)
    asyncio.run(agents.Runner.run(guard.agent(agent), "Go", run_config=guard.run_config()))
    messages = model.requests[-1].body["messages"]
    assert "Mind the post." in messages[0]["content"] and NOT_ALLOWED in messages[-1]["content"]
