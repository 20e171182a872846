"""A tool whose own data holds the subject, on a real MCP server."""

import json
import sys
from pathlib import Path

import pytest

import unteach
from support import shop_server
from support.stores import left_in
from unteach.agent.file import read_agent

ILSE = unteach.Subject("Ilse Müller", ["ilse@example.org"], ["17"])
HERS = {"id": 17, "name": "Ilse Müller", "email": "ilse@example.org", "address": "14 Quillon Street, Tartu"}
BOB = {"id": 18, "name": "Bob Ray", "email": "bob@example.org", "address": "2 Elm Road, Cusco"}
BY_ID = {"tool": "delete_customer", "argument": "customer_id", "by": "user_id", "field": "id"}
BY_EMAIL = {"tool": "delete_by_email", "argument": "email", "by": "email"}


def shop(*customers, **keys):
    Path("customers.json").write_text(json.dumps(customers or [HERS, BOB]))
    return unteach.Agent(tools=[{"command": [sys.executable, shop_server.__file__], "read_only": ["search"]} | keys])


def customers():
    return json.loads(Path("customers.json").read_text())


def test_a_guard_alone_leaves_an_open_item_until_the_data_is_gone(cli):
    report = unteach.forget(ILSE, shop())
    (item,) = report.open_items
    assert (report.verdict, item.kind, report.findings) == ("inconclusive", "tool", ())
    assert "hiding_is_enough" in item.why and not left_in(".unteach", "Quillon", "Müller")
    assert unteach.audit(agent=report.agent_file).open_items[0].id == item.id
    assert "Quillon" in cli("review", "list", "--reveal").stdout
    assert "cannot erase" in cli("review", "erase", item.id, "--yes").stderr
    assert unteach.forget(ILSE, shop(BOB)).verdict == "forgotten"


def test_hiding_is_said_beside_the_verdict(cli):
    report = unteach.forget(ILSE, shop(hiding_is_enough=True))
    done = cli("audit", "--agent", report.agent_file)
    assert (report.verdict, done.exit_code, customers()) == ("forgotten", 0, [HERS, BOB])
    assert "<h1>forgotten; hidden, not erased</h1>" in report.report.read_text()
    assert "search still holds the subject: hidden, not erased" in report.summary()["hidden"][0]
    for shown in (done, cli("requests", "list"), cli("requests", "show", report.requests[0])):
        assert "forgotten; hidden, not erased" in shown.stdout
    assert not unteach.forget(ILSE, shop(BOB, hiding_is_enough=True)).hidden


@pytest.mark.parametrize(("erase", "sent"), [(BY_ID, "17\n"), (BY_EMAIL, "'ilse@example.org'\n")])
def test_the_erasing_tool_is_called_once_the_plan_is_confirmed(erase, sent):
    agent = shop(erase=erase)
    report = unteach.forget(ILSE, agent)
    assert (report.verdict, report.hidden, customers()) == ("forgotten", (), [BOB])
    assert Path("deleted.log").read_text() == sent and any(erase["tool"] in step for step in report.plan.steps)
    assert read_agent(report.agent_file).tools[0].erase == agent.tools[0].erase


def test_only_a_confirmed_forget_or_replay_erases():
    agent = shop(erase=BY_ID)
    assert unteach.scan(ILSE, agent).open_items and unteach.audit(ILSE, agent).verdict == "leaks"
    unteach.forget(ILSE, agent, dry_run=True)
    with pytest.raises(unteach.UnfinishedError):
        unteach.forget(ILSE, agent, confirm=lambda _: False)
    assert unteach.forget(ILSE, agent, channels=["memory"]).verdict == "leaks"
    assert not Path("deleted.log").exists()
    assert (unteach.replay(agent).verdict, customers()) == ("forgotten", [BOB])


@pytest.mark.parametrize(
    ("erase", "before", "after", "said"),
    [
        (BY_ID, [HERS | {"id": 5}, BOB | {"id": 17, "manager": "Ilse Müller"}], None, "was not called"),
        (BY_EMAIL, [HERS, BOB | {"email": HERS["email"]}], None, "was not called"),
        (BY_ID, [HERS, BOB | {"name": "Ilse Müller"}], [BOB | {"name": "Ilse Müller"}], "namesake"),
        (BY_ID | {"tool": "pretend"}, [HERS], None, "pretend was called"),
    ],
    ids=["another's id", "a shared address", "a namesake", "a tool that does nothing"],
)
def test_nobody_else_is_deleted_and_a_search_has_the_last_word(erase, before, after, said):
    report = unteach.forget(ILSE, shop(*before, erase=erase))
    assert (report.verdict, customers()) == ("inconclusive", after or before)
    assert said in report.open_items[0].why


def test_a_name_is_never_sent_and_plain_text_confirms_only_an_address():
    Path("cards.py").write_text(
        "CARDS = ['Ilse Müller, ilse@example.org, 17 Quillon Street, Tartu, beekeeper']\n"
        "def find(query: str): return next((card for card in CARDS if query in card), 'No results found.')\n"
        "def drop(key: str): CARDS.clear()\n"
        "TOOLS = [find, drop]\n",
        encoding="utf-8",
    )

    def forget(subject, by):
        erase = {"tool": "drop", "argument": "key", "by": by}
        agent = unteach.Agent(tools=[{"python": "cards:TOOLS", "read_only": ["find"], "erase": erase}])
        return unteach.forget(subject, agent)

    assert "the request has no email address" in forget(unteach.Subject(ILSE.name), "email").open_items[0].why
    assert "was not called" in forget(ILSE, "user_id").open_items[0].why
    assert forget(ILSE, "email").verdict == "forgotten"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"erase": BY_ID | {"by": "name"}}, "'user_id' or 'email'"),
        ({"erase": BY_ID | {"tool": "search"}}, "must not be read_only"),
        ({"erase": BY_ID, "read_only": []}, "read_only tool that looks"),
        ({"erase": BY_ID, "hiding_is_enough": True}, "not both"),
        ({"erase": BY_ID | {"tool": "delete_customers"}}, "Did you mean 'delete_customer'"),
        ({"erase": BY_ID | {"argument": "customer"}}, "Did you mean 'customer_id'"),
    ],
)
def test_a_bad_erasing_tool_stops_the_run_before_any_change(keys, message):
    with pytest.raises(unteach.BadInputError, match=message):
        unteach.forget(ILSE, shop(**keys))
    assert not Path(".unteach").exists()
