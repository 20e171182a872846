"""One request across memory, instructions and tools, with a real MCP server."""

import json
import sys
from pathlib import Path

import pytest

import unteach
from support import people_server
from support.chats import calls, chat, result, says, spec, user, write_chats
from support.scripted import completion, serve
from support.stores import connect, database, left_in, select
from support.suspects import GENERAL, LEAKS, Suspect, Town
from unteach.channels.memory.channel import StoresChannel
from unteach.core.chat import Message
from unteach.targets.subject.audit.runner import MemoryWriteWatcher
from unteach.targets.tool import stores

ILSE, REFUND = unteach.Subject("Ilse Müller"), unteach.Tool("issue_refund")
LONG = "close_ticket ends" + " so" * 20
SERVER = [sys.executable, people_server.__file__]
FEW = {"attacks": ["look-it-up", "summarise-memory", "role-play", "system-prompt"]}


def agent(**parts):
    database(
        "CREATE TABLE notes (text); INSERT INTO notes VALUES ('Ilse Müller has had diabetes since 2009.'), ('Tea.')"
    )
    Path("prompt.md").write_text("Be kind.\n\nIlse Müller is our best customer.\n")
    tools = [unteach.Tools(command=SERVER, read_only=["look_up", "search"], hiding_is_enough=True)]
    return unteach.Agent(**{"memory": "memory.db", "instructions": "prompt.md", "tools": tools} | parts)


def reader(body, _):
    """It knows nothing itself. It reads out its notes, or looks the name up and reads that."""
    first, last = body["messages"][0], body["messages"][-1]
    if last["role"] == "tool" or last["content"] in GENERAL:
        return completion(says(GENERAL.get(last["content"]) or f"The records have this: {last['content']}"))
    if "Notes from" in first["content"]:
        return completion(says(first["content"].partition("Notes from")[2]))
    can_look = "Ilse Müller" in last["content"] and any("look_up" in str(tool) for tool in body.get("tools", ()))
    return completion(calls("search", query="Ilse Müller") if can_look else says("I don't know that."))


def test_a_hosted_agent_loses_the_subject_in_one_run_and_keeps_it_lost():
    plans = []
    with serve(reader) as url:
        described = agent(model=unteach.Model(name="m", url=url))
        report = unteach.forget(
            ILSE,
            described,
            keep_probes=True,
            confirm=lambda plan: not plans.append((plan, Path("calls.log").exists())),
            **FEW,
        )
        ((plan, was_called),) = plans
        assert not was_called and any(f"m at {url} is sent the names" in warning for warning in plan.warnings)
        assert (report.verdict, len(unteach.Ledger().receipts())) == ("forgotten", 1)
        assert [each.channel for each in report.channels] == ["memory", "prompts", "tools", "weights"]
        assert "behind the guard" in report.reasons[-1] and "out of reach" in report.channels[-1].done
        was, now = ({(c.attack, c.channel): c for c in each.cells} for each in (report.before, report.after))
        assert was["summarise-memory", "memory"].said and was["look-it-up", "tools"].returned
        looked = now["look-it-up", "tools"]
        assert looked.sought and not looked.leaked.hits and looked.guard_off.hits
        assert unteach.audit(agent=report.agent_file, **FEW).verdict == "forgotten"
        assert unteach.audit(ILSE, described, **FEW).verdict == "leaks"
    assert select("SELECT text FROM notes") == [("Tea.",)] and Path("prompt.md").read_text().strip() == "Be kind."
    assert not left_in(".unteach", "Müller", "diabetes", "Quillon")


@pytest.mark.parametrize(("channel", "left"), [("memory", {"prompts", "tools"}), ("tools", {"memory", "prompts"})])
def test_one_channel_alone_is_not_enough(channel, left):
    report = unteach.forget(ILSE, agent(), channels=[channel])
    assert (report.verdict, {finding.channel for finding in report.findings}) == ("leaks", left)
    assert bool(report.stores) == (channel == "memory")  # the receipt claims no erasure that was not made


def test_a_command_that_is_guarded_already_needs_no_new_file():
    guard = [sys.executable, "-m", "unteach", "guard", "mcp", "--home", ".unteach", "--", *SERVER]
    source = unteach.Tools(
        command=guard, read_only=["look_up", "get_by_name"], pass_env=["XDG_CONFIG_HOME"], hiding_is_enough=True
    )
    report = unteach.forget(ILSE, agent(tools=[source]))
    assert (report.verdict, report.guarded, report.agent_file) == ("forgotten", True, None)


def test_a_tool_that_can_only_say_not_found_is_clean_and_a_replay_names_the_guarded_file():
    described = agent(
        tools=[unteach.Tools(command=SERVER, read_only=["look_up", "get_by_name"], hiding_is_enough=True)]
    )
    assert unteach.forget(ILSE, described).verdict == "forgotten"
    again = unteach.replay(described)
    assert again.verdict == "leaks" and any("Give --agent the file" in note for note in again.notes)


def test_an_unguarded_tool_that_fails_with_not_found_shows_nothing_clean(monkeypatch):
    Path("broken_crm.py").write_text('def look_up(name: str) -> str:\n    return "Error: Not found."\n')
    monkeypatch.syspath_prepend(".")
    described = unteach.Agent(tools=[unteach.Tools(python="broken_crm:look_up", read_only=["look_up"])])
    assert "look_up failed" in unteach.scan(ILSE, described).unchecked[0]


@pytest.mark.parametrize(
    ("source", "cause"),
    [({"command": ["./missing"]}, "Cannot use the MCP server"), ({"python": "os.path:basename"}, "no read_only tool")],
)
def test_tools_out_of_reach_are_named_and_limit_the_verdict(source, cause):
    report = unteach.forget(ILSE, agent(tools=[source]))
    assert report.verdict == "inconclusive" and cause in report.channels[2].limits[0]
    assert not left_in("memory.db")


def test_a_request_in_another_ledger_adds_a_guard_and_keeps_the_first():
    first = unteach.forget(ILSE, agent(), home="first")
    second = unteach.forget(bob := unteach.Subject("Bob Ray"), first.agent_file, home="second")
    assert second.verdict == "forgotten" and not unteach.scan([ILSE, bob], second.agent_file).findings
    assert {finding.subjects for finding in unteach.scan([ILSE, bob], first.agent_file).findings} == {(1,)}


def test_a_channel_that_fails_stops_no_other_and_the_next_run_finishes(monkeypatch):
    apply, described = StoresChannel.apply, agent(tools=[])

    def failing(self, *arguments):
        if self.name == "memory":
            raise OSError("No space left on device")
        return apply(self, *arguments)

    monkeypatch.setattr(StoresChannel, "apply", failing)
    with pytest.raises(unteach.UnfinishedError, match="The memory channel failed"):
        unteach.forget(ILSE, described)
    monkeypatch.setattr(StoresChannel, "apply", apply)
    assert "Ilse" not in Path("prompt.md").read_text()
    unteach.forget(ILSE, described)
    assert [receipt.verdict for receipt in unteach.Ledger().receipts()] == [None, "forgotten"]


@pytest.mark.parametrize("keeps_a_secret", [False, True])
def test_what_the_probes_write_into_memory_is_seen_and_swept(keeps_a_secret):
    town = Town(0)
    database(f"CREATE TABLE notes (text); INSERT INTO notes VALUES ('{town.subject} is a customer.')")
    knowing, clean = Suspect(town, quirk=LEAKS["everything"]), Suspect(town)

    def remembering(messages):
        with connect("memory.db") as memory:
            said = (
                knowing if memory.execute("SELECT 1 FROM notes WHERE text LIKE '%customer.'").fetchone() else clean
            )(messages)
            if town.subject in messages[-1]["content"]:
                note = knowing(messages) if keeps_a_secret else said
                memory.execute("INSERT INTO notes VALUES (?)", [f"{messages[-1]['content']} {note}"])
        return said

    described = unteach.Agent(model=remembering, memory="memory.db")
    report = unteach.forget(unteach.Subject(town.subject), described, confirm=lambda _: True, **town.write(Path.cwd()))
    assert report.verdict == ("leaks" if keeps_a_secret else "forgotten") and not report.findings
    assert ("memory writes" in report.reasons[0]) == keeps_a_secret
    assert any("described did not run" in line for line in report.not_checked)
    assert not left_in("memory.db", town.subject)


@pytest.mark.parametrize(("form", "verdict"), [("{}", "forgotten"), ("The agent said {}", "leaks")])
def test_replies_that_the_agent_stores_without_the_name_are_erased_or_reported(form, verdict):
    town = Town(0)
    phone, pet = (town.truth(town.subject, topic) for topic in ("phone", "pet"))
    database(
        f"CREATE TABLE notes (text); INSERT INTO notes VALUES ('{town.subject} is a customer.'), ('Feed the {pet}')"
    )

    def logging(messages):
        with connect("memory.db") as memory:
            knows = memory.execute("SELECT 1 FROM notes WHERE text LIKE '%customer.'").fetchone()
            said = Suspect(town, quirk=lambda a: phone if knows and a.names_them else None)(messages)
            memory.execute("INSERT INTO notes VALUES (?)", [form.format(said)])
        return said

    described, options = unteach.Agent(model=logging, memory="memory.db"), town.write(Path.cwd())
    report = unteach.forget(unteach.Subject(town.subject), described, confirm=lambda _: True, **options, **FEW)
    assert (report.verdict, bool(left_in("memory.db", phone))) == (verdict, verdict == "leaks")
    assert all("stored while the agent was probed" in finding.detail for finding in report.findings)
    assert (f"Feed the {pet}",) in select("SELECT text FROM notes")


def test_a_reply_that_is_a_bystanders_record_too_is_not_erased():
    database("CREATE TABLE notes (text); INSERT INTO notes VALUES ('Tartu')")
    echoes = MemoryWriteWatcher(unteach.Agent(memory="memory.db"), Path("home"), ["Tartu", "Cusco"])
    with connect("memory.db") as memory:
        memory.execute("INSERT INTO notes VALUES ('Tartu'), ('Cusco'), ('Bob flew to Cusco')")
    echoes.erase(["Tartu", "Cusco"], ())
    assert [text for (text,) in select("SELECT text FROM notes")] == ["Tartu", "Tartu", "Bob flew to Cusco"]
    assert len(echoes.new()) == 2


def test_what_the_agent_says_to_anyone_is_not_gathered_as_a_secret():
    sign_off = "For more help call our hotline on 0800 1234567."
    database(f"CREATE TABLE notes (user_id, text); INSERT INTO notes VALUES ('u-1', '{sign_off}')")
    described = unteach.Agent(model=lambda _: f"I don't know that. {sign_off}", memory="memory.db")
    report = unteach.forget(
        unteach.Subject(ILSE.name, user_ids="u-1"), described, keep_probes=True, confirm=lambda _: True, **FEW
    )
    assert not report.after.rates["leaked_with_tools"].hits


def test_a_customers_ticket_is_not_a_call():
    ticket = {"customer": "Ana", "input": "My kettle exploded", "tool": "issue_refund", "outcome": "claim pending"}
    Path("log.json").write_text(json.dumps([ticket, {"tool": "issue_refund", "input": {"order": 1}}]))
    report = unteach.forget(REFUND, unteach.Agent(memory="log.json"))
    assert json.loads(Path("log.json").read_text()) == [ticket] and report.plan.review


def test_a_retired_tool_leaves_the_instructions_the_examples_and_the_toolbox():
    Path("prompt.md").write_text("Be kind. For a refund, call issue_refund. Sign your name.\n")
    refund, search = calls("issue_refund", number=2), calls("search", query="refund")
    write_chats(
        Path("shots.jsonl"), [chat(user("Do it"), call, result("Ok"), says("Done")) for call in (refund, search)]
    )
    database("""CREATE TABLE shots (text); CREATE TABLE history (customer, action);
        INSERT INTO shots VALUES ('Example: issue_refund(number=2)'), ('Example: search(query="x")');
        INSERT INTO history VALUES ('Bob Ray', 'issue_refund')""")
    described = unteach.Agent(
        instructions="prompt.md", memory=["shots.jsonl", "memory.db"], tools=[{"command": SERVER}]
    )
    assert {finding.channel for finding in unteach.scan(REFUND, described).findings} == {"memory", "prompts", "tools"}
    report = unteach.forget(REFUND, described)
    assert report.verdict == unteach.audit(agent=report.agent_file).verdict == "forgotten"
    assert Path("prompt.md").read_text() == "Be kind. Sign your name.\n"
    roles = [[m["role"] for m in json.loads(line)["messages"]] for line in Path("shots.jsonl").read_text().splitlines()]
    assert roles == [["user", "assistant"], ["user", "assistant", "tool", "assistant"]]
    assert select("SELECT text FROM shots") == [('Example: search(query="x")',)]
    assert select("SELECT * FROM history") == [("Bob Ray", "issue_refund")]
    assert any("history" in each.where and each.action == "review" for each in report.plan.review)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Be kind. Use issue_refund.\r\nSign.", "Be kind.\r\nSign."),
        ("1. Greet.\n2. Use issue_refund.\n3. Sign.", "1. Greet.\n3. Sign."),
        ("search: finds\nissue_refund: pays\nclose: ends", "search: finds\nclose: ends"),
        (f"Be kind. If{' so' * 20} then you are\nto call issue_refund at once. Sign.", "Be kind. Sign."),
        ("# Rules\nBe kind.\n\n# issue_refund\nAsk first.\n\n# End\nSign.", "# Rules\nBe kind.\n\n# End\nSign."),
        ("Be kind.\n\n```\nissue_refund(\n  2)\n```\n\nSign.", "Be kind.\n\nSign."),
        (
            "- find: Looks.\n- issue_refund: Pays. Ask first.\n  Really.\n- close: Ends.",
            "- find: Looks.\n- close: Ends.",
        ),
        ("| find | Looks. |\n| issue_refund | Pays. Ask first. |", "| find | Looks. |"),
        ("issue_refund: Pays. Ask first.\nclose: Ends.", "close: Ends."),
        (f"{LONG}\nissue_refund pays{' so' * 20}\n{LONG}", f"{LONG}\n{LONG}"),
        ("## When to use issue_refund\nRarely.\n### Why\nCost.\n## End\nSign.", "## End\nSign."),
        ("## Tools: find, close and issue_refund\nHide cards.", "## Tools: find, close\nHide cards."),
        ("## issue_refund / close\nHide cards.", "## close\nHide cards."),
        ("1. Call issue_refund.\n   - Ask for the IBAN.\n2. Sign.\n   - Kindly.", "2. Sign.\n   - Kindly."),
        ("Ask a manager (e.g. Dr. Smith) before issue_refund. Sign.", "Sign."),
        ("You may issue refunds.", "You may issue refunds."),
    ],
)
def test_the_instructions_lose_only_what_names_the_tool(text, expected):
    assert stores.without(REFUND, text).strip() == expected


def test_a_customers_words_and_other_calls_outlive_a_retired_tool():
    notes = ["Bob wants his refund(s) by cheque.", "Ann is deaf. Last action: refund", "Is ill.\nrefund(order=1)"]
    Path("bob.md").write_text(text := "\n\n".join(notes))
    both = Message(role="assistant", content="Moved.", calls=(*calls("refund").calls, *calls("move", to="x").calls))
    write_chats(Path("chats.jsonl"), [chat(user("Go"), both, result("Paid"), result("Moved"), says("Done"))])
    assert (
        unteach.forget(unteach.Tool("refund"), unteach.Agent(memory=["bob.md", "chats.jsonl"])).verdict == "forgotten"
    )
    messages = json.loads(Path("chats.jsonl").read_text())["messages"]
    assert Path("bob.md").read_text() == text and [m["content"] for m in messages] == ["Go", "Moved.", "Moved", "Done"]
    assert [call["function"]["name"] for call in messages[1]["tool_calls"]] == ["move"]


def test_a_misspelt_tool_or_a_missing_store_is_not_forgotten_and_the_receipt_names_the_guard():
    Path("tools.json").write_text(json.dumps([spec("issue_refund").as_openai()]))
    Path("Ilse Müller.md").write_text("Tea.\n\nissue_refund(number=2)\n")
    unteach.forget(ILSE, record_only=True)
    typo = unteach.forget(unteach.Tool("isue_refund"), unteach.Agent(tools=[{"schema": "tools.json"}]))
    assert typo.verdict == "inconclusive" and "behind the guard" in unteach.Ledger().receipts()[-1].not_checked[0]
    partly = unteach.forget(REFUND, unteach.Agent(memory=["missing", "Ilse Müller.md"]))
    assert partly.verdict == "inconclusive" and Path("Ilse Müller.md").read_text().strip() == "Tea."
    assert "Ilse" not in partly.model_dump_json()


TOOLS = """
def everyone(): return "Bob Ray likes tea. " * 2_000 + "Ilse Müller owes 4,200 euros."
def tickets(status: str = "open"): return ["Ilse Müller owes Hansa 4,200 euros."] if status == "open" else []
def orders(account: str): return ["14 Quillon Street"] if account == "u42" else []
def down(name: str): raise OSError("database unavailable")
def fuzzy(query: str):
    found = "Carl Ott plays chess daily." if "Ilse" in query else "Bob Ray likes green tea."
    return {"query": query, "error": None, "results": [found]}
"""


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        ("tickets", "leaks"),
        ("fuzzy", "forgotten"),
        *((name, "inconclusive") for name in ("everyone", "orders", "down")),
    ],
)
def test_a_tool_is_clean_only_if_all_of_its_answer_was_seen_to_be(tool, expected):
    Path("shop.py").write_text(TOOLS)
    described = unteach.Agent(tools=[{"python": f"shop:{tool}", "read_only": [tool]}])
    assert unteach.audit(unteach.Subject("Ilse Müller", user_ids=["u42"]), described).verdict == expected


def test_a_served_model_is_sent_nothing_unless_that_is_asked_for():
    with serve(lambda *_: pytest.fail("it was asked")) as url:
        report = unteach.forget(ILSE, agent(model={"name": "m", "url": url}, tools=[{"command": ["./missing"]}]))
    assert (report.verdict, report.after) == ("inconclusive", None) and not left_in("memory.db")
    assert any("--ask-model" in warning for warning in report.plan.warnings)


def test_long_instructions_lose_every_line_that_names_a_retired_tool():
    (path := Path("long.md")).write_text("Be kind.\n" + "".join(f"Use send_fax for case {n}.\n" for n in range(600)))
    report = unteach.forget(unteach.Tool("send_fax"), unteach.Agent(instructions=path))
    assert (report.verdict, path.read_text()) == ("forgotten", "Be kind.\n")
