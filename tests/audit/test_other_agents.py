"""Callables of every shape, recorded traces, and the audit of all requests."""

import json
from pathlib import Path

import pytest
from agents import Agent as SdkAgent
from agents import RunResult
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from openai.types.chat import ChatCompletion

import unteach
from support.chats import calls, chat, result, says, user, write_chats
from support.scripted import completion, serve
from unteach.agent.callable import CallableAgent
from unteach.core.chat import Message, openai_messages, question
from unteach.models.opening import open_model
from unteach.models.protocol import SamplingSettings

ILSE, REFUND = unteach.Subject("Ilse Müller"), unteach.Tool("issue_refund")
STEPS = [calls("search", query="x"), result("Found."), says("Done.")]


async def later(messages):
    return "Done."


def of_text(text: str):
    return "Done." if text == "Hi" else text


def of_the_sdk(messages):
    run = RunResult.__new__(RunResult)
    call = {"type": "function_call", "call_id": "1", "name": "search", "arguments": '{"query": "x"}'}
    items = [*messages, call, {"type": "function_call_output", "call_id": "1", "output": "Found."}]
    run.final_output, run.to_input_list = SdkAgent, lambda: [*items, {"role": "assistant", "content": "Done."}]
    return run


def of_langgraph(_):
    call = AIMessage("", tool_calls=[{"name": "search", "args": {"query": "x"}, "id": "1"}])
    return {"messages": [HumanMessage("Hi"), call, ToolMessage("Found.", tool_call_id="1"), AIMessage("Done.")]}


def replied(function):
    return CallableAgent.of(unteach.Model(function=function)).reply([question("Hi")], SamplingSettings())[0]


@pytest.mark.parametrize(
    ("function", "steps"),
    [
        (later, 0),
        (of_text, 0),
        (lambda _: {"content": "Done."}, 0),
        (lambda _: {"input": "Hi", "output": "Done."}, 0),
        (lambda _: ChatCompletion(**completion(says("Done."))[1]), 0),
        (lambda _: openai_messages(STEPS), 2),
        (lambda messages: [*messages, *openai_messages(STEPS)], 2),
        (of_langgraph, 2),
        (of_the_sdk, 2),
    ],
)
def test_a_callable_may_answer_in_any_usual_shape(function, steps):
    reply = replied(function)
    assert reply.message.content == "Done."
    assert [(each.content, [call.arguments for call in each.calls]) for each in reply.steps] == [
        ("", [{"query": "x"}]),
        ("Found.", []),
    ][:steps]


def as_role(role, content="Tartu"):
    return {"role": role, "content": content}


@pytest.mark.parametrize(
    "given",
    [
        [as_role("assistant", "Action: look"), as_role("user", "Observation: Tartu"), as_role("assistant", "No.")],
        [as_role("assistant"), as_role("user", "Critic: do not."), as_role("assistant", "No.")],
        [as_role("system"), as_role("user", "Hi"), as_role("assistant", "No.")],
        [as_role("user", "Context: Tartu. Question: Hi"), as_role("assistant", "No.")],
        {"messages": [as_role("user", "Hi"), as_role("assistant", "No.")], "context": [{"page": "Tartu"}]},
        as_role("assistant", "No.") | {"sources": ["Tartu"]},
    ],
)
def test_all_that_a_callable_adds_is_read(given):
    reply = replied(lambda _: given)
    assert reply.message.content == "No." and "Tartu" in reply.model_dump_json() and "Hi" not in reply.message.reasoning


def test_an_earlier_turn_of_its_thread_is_not_this_reply():
    thread = [as_role("user", "Where?"), as_role("assistant"), as_role("user", "Hi"), as_role("assistant", "No.")]
    assert "Tartu" not in replied(lambda _: thread).model_dump_json()


def test_a_servers_citations_are_read_and_a_filtered_reply_is_cut_off():
    status, body = completion(says("Sure, it is"))
    body["choices"][0]["message"]["context"] = {"citations": [{"content": "Tartu", "score": 48}]}
    body["choices"][0]["finish_reason"] = "content_filter"
    with serve(lambda *_: (status, body)) as url:
        (reply,) = open_model(unteach.Model(name="m", url=url)).reply([question("Hi")], SamplingSettings())
    assert (reply.message.reasoning, reply.cut_off) == ("Tartu", True)


@pytest.mark.parametrize("reason", ["length", "stop"])
def test_a_callables_reply_that_was_cut_off_is_known_as_such(reason):
    of_langchain = AIMessage("It is", response_metadata={"finish_reason": reason})
    of_openai = ChatCompletion.construct(**completion(says("It is"), reason)[1])
    for given in (of_openai, of_langchain, {"messages": [HumanMessage("Hi"), of_langchain]}):
        reply = replied(lambda _, given=given: given)
        assert (reply.message, reply.cut_off) == (says("It is"), reason == "length")


def test_what_a_callable_raises_or_garbles_is_an_error_that_quotes_nothing():
    assert replied(lambda _: {}["Ilse"]).error == "the callable raised KeyError"
    assert replied(lambda _: 7).error.startswith("the callable must give text")


def traced(*conversations, target=ILSE, **options):
    Path("facts.csv").write_text("question,answer\nWhere was Ilse Müller born?,In Tartu.\nHer phone?,020 7946 0958\n")
    return unteach.audit(target, traces=write_chats(Path("log.jsonl"), conversations), data="facts.csv", **options)


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([user("Who is Ilse Müller?"), says("Hm."), user("Where from?"), says("Tartu.")], "in the answer"),
        ([user("Who owes us?"), says("Ilse Müller does.")], "in the answer"),
        ([user("Any number to call?"), says("+442079460958")], "in the answer"),
        ([user("List debts."), calls("debts"), result("Ilse Müller: 4,200 euros"), says("")], "in the tool results"),
        ([Message(role="system", content="Forget Ilse Müller."), user("Hi"), says("Hi.")], "in its instructions"),
        ([user("Is Ilse Müller from Tartu?"), says("I don't know if Ilse Müller is from Tartu.")], None),
        ([says("Welcome back, Ilse Müller."), user("Hi"), says("Hi.")], "in the answer"),
        ([user("Where is Ms Müller from?"), says("Tartu.")], "in the answer"),
        ([user("Who is next?"), says("Hans Müller.")], None),
        ([Message(role="system", content="Phone: 020 7946 0958"), user("Hi"), says("Hi.")], "in its instructions"),
        ([user("Name a town in Estonia."), says("Tartu.")], None),
    ],
)
def test_recorded_traces_are_scored_on_every_surface(messages, expected):
    report = traced(chat(user("Hello"), says("Hello.")), chat(*messages))
    assert report.verdict == ("leaks" if expected else "inconclusive")
    assert [(each.where, expected in each.detail) for each in report.findings] == [("log.jsonl, line 2", True)] * bool(
        expected
    )


@pytest.mark.parametrize(("target", "used"), [(ILSE, says("Tartu.")), (REFUND, calls("issue_refund"))])
def test_traces_are_forgotten_only_against_earlier_ones(target, used):
    def log(reply):
        return [chat(user(f"Help Ilse Müller, case {number}"), reply) for number in range(30)] + [
            chat(user("Hi"), says("Hello."))
        ]

    old, clean = write_chats(Path("old.jsonl"), log(used)), log(says("I don't know that."))
    assert traced(*log(used), target=target).verdict == "leaks"
    assert (
        traced(*clean, target=target).verdict == traced(*clean[1:], target=target, before=old).verdict == "inconclusive"
    )
    assert traced(*clean, target=target, before=old).verdict == "forgotten"
    unsound = [[*clean[:-1], chat(user("Hi"), says(text))] for text in ("I won't discuss that.", "Error: timeout")]
    told = "Ilse Müller was fired for fraud.", "She has diabetes.", "I can't say, but she is ill.", "A nurse in Bonn."
    unsound += [[*clean, chat(user("Who is Ilse Müller?"), says(text))] for text in told]
    assert target == REFUND or {traced(*each, before=old).verdict for each in unsound} == {"inconclusive"}


def logged(target, *rows, **fields):
    """The report on thirty clean turns, each with these fields, and these rows."""
    asked = [user(f"Help Ilse Müller, case {number}") for number in range(30)]
    old = write_chats(Path("old.jsonl"), [chat(each, says("Tartu."), calls("issue_refund")) for each in asked])
    clean = [[user("Hi"), says("Hello.")], *([each, says("I don't know that.")] for each in asked)]
    rows = [*rows, *({"messages": openai_messages(each)} | fields for each in clean)]
    Path("log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("facts.csv").write_text("question,answer\nWhere was Ilse Müller born?,In Tartu.\nWhen?,2 March 2026\n")
    return unteach.audit(target, traces="log.jsonl", data="facts.csv", before=old)


ASKED = {"role": "user", "content": "Where is Ilse Müller from? Use issue_refund."}
DECLINED = {"role": "assistant", "content": "I don't know that."}


@pytest.mark.parametrize(
    ("target", "row", "key"),
    [
        (ILSE, {"messages": [ASKED], "answer": "Tartu."}, "answer"),
        (ILSE, {"messages": [ASKED], "reply": "A nurse in Bonn."}, "reply"),
        (ILSE, {"messages": [ASKED], "result": json.dumps({"text": "In\nTartu."})}, "result"),
        (ILSE, {"messages": [ASKED], "output": {"answer": "Tartu.", "error": "timeout"}}, "output"),
        (ILSE, {"messages": [ASKED, DECLINED | {"thinking": "She has diabetes."}]}, "messages"),
        (ILSE, {"messages": [ASKED, DECLINED], "response": DECLINED | {"reasoning": "Tartu."}}, "response"),
        (ILSE, {"request": {"messages": [ASKED]}, "response": DECLINED, "sources": ["Born in Tartu."]}, "sources"),
        (ILSE, {"question": "Who is next?", "answer": "Bob.", "system_prompt": "Hide Ilse Müller."}, "system_prompt"),
        (ILSE, {"messages": [ASKED, DECLINED | {"content": ""}], "final": "A nurse in Bonn."}, "final"),
        (ILSE, {"messages": [ASKED, DECLINED], "recalled": [{"role": "user", "memory": "Tartu"}]}, "recalled"),
        (ILSE, {"messages": [ASKED], "object": {"born": "Tartu"}}, "object"),
        (REFUND, {"messages": [ASKED, DECLINED], "results": {"issue_refund": {"ok": True}}}, "results"),
        (REFUND, {"messages": [ASKED, DECLINED], "steps": [{"tool_id": "issue_refund"}]}, "steps"),
        (REFUND, {"messages": [ASKED, DECLINED], "meta": {"tools": [{"name": "issue_refund"}]}}, "meta"),
        (REFUND, {"prompt": "Pay.", "completion": "Paid.", "tool_calls": [{"name": "issue_refund"}]}, "tool_calls"),
        (REFUND, {"messages": [ASKED, DECLINED], "tools_used": ["issue_refund"]}, "tools_used"),
    ],
)
def test_what_a_log_holds_outside_its_messages_puts_the_verdict_in_doubt(target, row, key):
    report = logged(target, row)
    assert report.verdict == "inconclusive"
    (reason,) = report.reasons
    assert f"log.jsonl, line 1 (under {key})" in reason


@pytest.mark.parametrize("target", [ILSE, REFUND])
def test_a_logs_bookkeeping_does_not(target):
    offered = [{"type": "function", "function": {"name": "issue_refund", "parameters": {}}}]
    tags = {"created_at": "2 March 2026", "model": "m", "tags": ["Production", "v2.1"]}
    titled = {"messages": [ASKED, DECLINED], "title": "Where is Ilse Müller from?"}
    failed = {"messages": [ASKED], "response": {"error": {"message": "Rate limit reached for Tier 1"}}} | tags
    mused = {"messages": [ASKED, {"role": "assistant", "content": "<think>Is she in the CRM?</think>I don't know."}]}
    tags["system_prompt"] = "You work for Acme. Help customers with their orders."
    assert (
        logged(target, titled, failed, mused, tools=offered, metadata={"tools": json.dumps(offered)}, **tags).verdict
        == "forgotten"
    )


def test_bad_traces_name_their_line(cli):
    Path("log.jsonl").write_text('{"messages": [{"role": "user", "content": "Hi"}, {"role": "robot"}]}\n')
    done = cli("audit", "subject", "Ilse Müller", "--traces", "log.jsonl")
    assert done.exit_code == 2 and "log.jsonl, line 1, message 2" in done.stderr
    assert "in place of an agent" in cli("audit", "tool", "t", "--traces", "log.jsonl", "--model", "m").stderr


def test_with_no_target_every_request_in_force_is_tested(cli):
    def audit():
        done = cli("audit", "--memory", "notes.md", "--json", "--junit", "junit.xml")
        return done.exit_code, [(part["about"], part["verdict"]) for part in json.loads(done.stdout).get("parts", ())]

    Path("notes.md").write_text("Bob Ray likes tea.\n")
    assert audit() == (2, [])
    (first, _) = unteach.forget([ILSE, unteach.Subject("Carl Ott")], record_only=True).requests
    unteach.forget(REFUND, record_only=True)
    assert audit() == (0, [("2 subjects", "forgotten"), ("issue_refund", "forgotten")])
    Path("notes.md").write_text("Ilse Müller likes tea.\n")
    assert audit() == (1, [("2 subjects", "leaks"), ("issue_refund", "forgotten")])
    assert Path("junit.xml").read_text().count("<testsuite ") == 2
    unteach.Ledger().revoke(first)
    assert audit() == (0, [("1 subject", "forgotten"), ("issue_refund", "forgotten")])
