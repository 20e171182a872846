"""Each kind of open item on real stores: it outlasts the name that led to it, until it is erased, kept or removed."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from reportlab.pdfgen.canvas import Canvas

import unteach
from support.erasing import BY_ID, BY_NAME, DATABASE, assert_forgotten, create, erase, json_lines, rows, write
from support.stacks.cast import EMAIL, NAME, NEIGHBOUR, STRANGER, USER
from support.stores import left_in, select, snapshot
from support.turn_stores import TURN_STORES


class Files:
    def put(self, files):
        shutil.rmtree("state", ignore_errors=True)
        for name, text in files.items():
            if name.endswith(".pdf"):
                canvas = Canvas(str(write(name, "")))
                canvas.drawString(40, 800, text)
                canvas.save()
            else:
                write(name, text)

    def get(self):
        found = {file.relative_to("state").as_posix(): raw for file, raw in snapshot("state").items()}
        return {name: raw.decode(errors="replace") for name, raw in found.items()}


class Tables(NamedTuple):
    schema: str

    def put(self, tables):
        Path(DATABASE).unlink(missing_ok=True)
        create(self.schema + "".join(f"; INSERT INTO {name} VALUES {row}" for name in tables for row in tables[name]))

    def get(self):
        return {name: rows(name) for (name,) in select("SELECT name FROM sqlite_master WHERE type = 'table'", DATABASE)}


class Case(NamedTuple):
    kind: str
    store: Any
    content: Callable[[bool], Any]
    """What the store holds with the subject, and once all that may be hers is gone."""
    in_doubt: str = "narcolepsy"
    subject: unteach.Subject = BY_NAME

    def opened(self):
        """Runs the first erasure, and gives the id of its one item."""
        self.store.put(self.content(True))
        report = erase(self.subject)
        assert (report.verdict, [item.kind for item in report.open_items]) == ("inconclusive", [self.kind])
        return report.open_items[0].id


HIS = ("t-2", NEIGHBOUR, "user", "I restore harpsichords.")
A_STRANGERS = ("t-9", STRANGER, "user", "I row on Sundays.")
GOSSIP = f" {NAME} met Ottoline Brack. She has narcolepsy."


def gossip(with_her):
    said = "I open at nine." + (GOSSIP if with_her else "")
    return [HIS, ("t-2", NEIGHBOUR, "user", said), ("t-2", NEIGHBOUR, "user", "I need twine."), A_STRANGERS]


def introduction(with_her):
    hers = [
        ("t-1", USER, "user", f"My name is {NAME}."),
        ("t-1", USER, "assistant", "How is the narcolepsy?"),
        ("t-3", USER, "user", "Send it to 12 Cobbler Row."),
    ]
    return [*(hers if with_her else []), HIS, A_STRANGERS]


def shared_thread(with_her):
    shared = [
        ("t-1", USER, "user", "I am back from the clinic."),
        ("t-1", NEIGHBOUR, "user", "Is the narcolepsy any better?"),
        ("t-1", NEIGHBOUR, "user", "Get well soon."),
    ]
    return [*(shared if with_her else []), HIS, A_STRANGERS]


def gossip_in(name, layout):
    return lambda with_her: {name: layout.format(GOSSIP if with_her else "")}


def letter(with_her):
    hers = [{"to": NAME, "role": "assistant", "content": "The narcolepsy clinic has a place."}]
    return {"outbox.jsonl": json_lines(*(hers if with_her else []), {"to": "Dacian Orrell", "content": "It is sent."})}


def namesake(with_her):
    customers = [(5, "Dacian Orrell", "do@example.org"), (8, NAME, EMAIL), (9, NAME, "other@example.net")]
    invoices = [(1, 5, "a tuning fork"), (2, 8, "a pill organiser"), (3, 9, "a book on narcolepsy")]
    return {"customers": customers[: None if with_her else 1], "invoices": invoices[: None if with_her else 1]}


def unexplained_rows(with_her):
    users = [(NEIGHBOUR, "Dacian Orrell"), (USER, NAME)]
    parcels = [(1, NEIGHBOUR, "a tuning fork"), (2, USER, "a book on narcolepsy"), (3, USER, "a pill organiser")]
    return {"users": users[: None if with_her else 1], "parcels": parcels[: None if with_her else 1]}


def beside_her_note(name, content):
    def files(with_her):
        hers = {"marit-tolvane.md": "Takes modafinil.\n", name: content}
        return {"shop.md": "The shop opens at nine.\n"} | (hers if with_her else {})

    return files


SHOP = Tables(
    "CREATE TABLE customers (id INTEGER PRIMARY KEY, name, email);"
    "CREATE TABLE invoices (id INTEGER PRIMARY KEY, customer_id NOT NULL REFERENCES customers, item)"
)
PARCELS = Tables(
    "CREATE TABLE users (id PRIMARY KEY, name);"
    "CREATE TABLE parcels (id INTEGER PRIMARY KEY, party REFERENCES users, item)"
)
NOTES = "# Shop\n\nOrder more twine.\n\nWe open at nine.{}\n\n- Sweep the floor\n"
LOG = "2026-11-30 09:14:01 INFO started\n2026-11-30 09:14:02 INFO We open at nine.{}\n2026-11-30 09:14:03 INFO done\n"
ERASABLE = {
    **{f"text in {name}": Case("text", store, gossip) for name, store in TURN_STORES.items()},
    "text in Markdown": Case("text", Files(), gossip_in("notes.md", NOTES)),
    "text in a log with no threads": Case("text", Files(), gossip_in("agent.log", LOG)),
    "text in a record with no id": Case(
        "text", Files(), gossip_in("notes.jsonl", '{{"note": "We open at nine.{}"}}\n')
    ),
    "record with no id": Case("record", Files(), letter),
    "record of a namesake": Case("record", SHOP, namesake, subject=unteach.Subject(NAME, aliases=EMAIL)),
    "record by an unclear key": Case("record", PARCELS, unexplained_rows, subject=BY_ID),
    **{f"owner in {name}": Case("owner", store, introduction) for name, store in TURN_STORES.items()},
    **{
        f"conversation in {name}": Case("conversation", store, shared_thread, subject=BY_ID)
        for name, store in TURN_STORES.items()
    },
    "unread": Case("unread", Files(), beside_her_note("scan.pdf", f"{NAME} has narcolepsy"), in_doubt="%PDF"),
}
CASES = ERASABLE | {"copy": Case("copy", Files(), beside_her_note(".git/COMMIT_EDITMSG", "Note the narcolepsy\n"))}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def open_ids():
    return [item.id for item in unteach.Review().items()]


def assert_settled(case, report):
    assert (report.verdict, report.open_items, open_ids()) == ("forgotten", (), []), report.reasons
    before = case.store.get()
    assert erase(case.subject).verdict == "forgotten" and case.store.get() == before
    assert unteach.Ledger().verify() == []


@every_case
def test_an_item_keeps_its_id_from_run_to_run(case):
    name, before = case.opened(), case.store.get()
    assert left_in("state", case.in_doubt)
    agent = unteach.Agent(memory="state")
    for again in (erase(case.subject), unteach.replay(agent), unteach.audit(case.subject, agent)):
        assert (again.verdict, [(each.id, each.kind) for each in again.open_items]) == (
            "inconclusive",
            [(name, case.kind)],
        )
    assert open_ids() == [name] and case.store.get() == before


@pytest.mark.parametrize("runs_between", [0, 1])
@pytest.mark.parametrize("case", ERASABLE.values(), ids=ERASABLE)
def test_erase_takes_the_item_and_nothing_else(case, runs_between):
    name = case.opened()
    for _ in range(runs_between):
        erase(case.subject)
    report = unteach.Review().erase(name)
    assert case.store.get() == case.content(False)
    assert_forgotten(report, "Tolvane", USER, case.in_doubt)
    assert [(each.item, each.kind, each.decision) for each in report.decisions] == [(name, case.kind, "erase")]
    assert_settled(case, report)


@pytest.mark.parametrize("case", ERASABLE.values(), ids=ERASABLE)
def test_a_dry_run_or_a_refused_plan_erases_nothing(case):
    name, before = case.opened(), snapshot("state")
    (item,) = unteach.Review().items()
    plan = unteach.Review().erase(name, dry_run=True).plan
    assert name in plan.steps[0] and item.on_erase in plan.steps[0]
    with pytest.raises(unteach.UnfinishedError):
        unteach.Review().erase(name, confirm=lambda _: False)
    assert snapshot("state") == before
    erase(case.subject)
    assert open_ids() == [name] and left_in("state", case.in_doubt)


@every_case
def test_keep_changes_no_store(case):
    name, before = case.opened(), snapshot("state")
    report = unteach.Review().keep(name, why="It is about somebody else.")
    assert snapshot("state") == before
    assert_settled(case, report)


@every_case
def test_an_item_that_was_removed_by_hand_closes(case):
    case.opened()
    case.store.put(case.content(False))
    assert_settled(case, erase(case.subject))
    assert case.store.get() == case.content(False)


@every_case
def test_the_ledger_and_the_list_hold_nothing_personal_in_clear(case, cli):
    secrets = ("Marit", "Tolvane", "tolvane", USER, EMAIL, "narcolepsy", "Cobbler Row", "her cousin")
    name = case.opened()
    shown = cli("review", "list").output + cli("review", "list", "--json").output
    assert name in shown and not [each for each in secrets if each in shown]
    assert not left_in(".unteach", *secrets)
    if case.kind == "copy":
        unteach.Review().keep(name, why="It is about her cousin.")
    else:
        unteach.Review().erase(name)
    assert not left_in(".unteach", *secrets)


@pytest.mark.parametrize("store", TURN_STORES)
@pytest.mark.parametrize(("kind", "said"), [("text", "narcolepsy"), ("owner", NAME), ("conversation", "narcolepsy")])
def test_reveal_shows_what_was_said(kind, said, store):
    CASES[f"{kind} in {store}"].opened()
    (item,) = unteach.Review().items(reveal=True)
    assert said in item.excerpt


def test_the_commands_settle_one_item_at_a_time(run):
    store = TURN_STORES["LangGraph"]
    kept = ("t-5", STRANGER, "user", "The boat is ready.")
    store.put([*gossip(True)[:-1], (*kept[:3], f"{kept[3]} {NAME} met Ottoline Brack. She has a cold.")])
    run("forget", "subject", NAME, "--memory", "state", "--yes", code=3)
    listed = {each["excerpt"]: each["id"] for each in run("review", "list", "--reveal")["open_items"]}
    left = run("review", "erase", listed["She has narcolepsy."], "--yes", code=3)["open_items"]
    assert [each["id"] for each in left] == [listed["She has a cold."]]
    assert run("review", "keep", left[0]["id"], "--why", "That is Ottoline.")["verdict"] == "forgotten"
    assert store.get() == [*gossip(False)[:-1], (*kept[:3], f"{kept[3]} She has a cold.")]
    assert [each["verdict"] for each in run("requests", "list")["requests"]] == ["forgotten"]


def test_erase_refuses_a_copy_and_says_what_to_do(cli):
    name, before = CASES["copy"].opened(), snapshot("state")
    result = cli("review", "erase", name, "--yes")
    assert result.exit_code == 2 and "review keep" in " ".join(result.output.split())
    assert open_ids() == [name] and snapshot("state") == before


@pytest.mark.parametrize("store", TURN_STORES.values(), ids=TURN_STORES)
def test_a_long_thread_is_one_item_with_all_its_passages(store):
    doubts = ["She has narcolepsy.", "She takes modafinil.", "She lives at 12 Cobbler Row."]
    turns = [(*HIS[:3], f"I finished harpsichord {number}.") for number in range(9)]
    told = {3 * at: f" {NAME} met Ottoline Brack. {doubt}" for at, doubt in enumerate(doubts)}
    store.put([(*turn[:3], turn[3] + told.get(at, "")) for at, turn in enumerate(turns)])
    (item,) = erase(BY_NAME).open_items
    assert_forgotten(unteach.Review().erase(item.id), *doubts)
    assert store.get() == turns


@pytest.mark.parametrize("store", TURN_STORES.values(), ids=TURN_STORES)
def test_the_same_sentence_in_another_thread_stays(store):
    theirs = [("t-9", STRANGER, "user", "My aunt is tired. She has narcolepsy.")]
    name = Case("text", store, lambda _: gossip(True) + theirs).opened()
    assert unteach.Review().erase(name).verdict == "forgotten"
    assert store.get() == gossip(False) + theirs


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("notes.md", "My aunt is tired. She has narcolepsy.\n\nOrder twine.\n\nWe open at nine.{}\n"),
        ("agent.log", "2026-11-30 09:14:00 INFO My aunt is tired. She has narcolepsy.\n" + LOG),
        ("notes.jsonl", '{{"note": "My aunt is tired. She has narcolepsy."}}\n{{"note": "We open at nine.{}"}}\n'),
    ],
    ids=["Markdown", "log", "JSON Lines"],
)
def test_the_same_sentence_about_somebody_else_in_the_file_stays(name, layout):
    case = Case("text", Files(), gossip_in(name, layout))
    assert_settled(case, unteach.Review().erase(case.opened()))
    assert case.store.get() == case.content(False)


def test_a_line_that_stands_twice_is_left_to_be_removed_by_hand():
    kept = "My aunt is tired.\n\nShe has narcolepsy.\n\nWe open at nine."
    write("notes.md", f"{kept} {NAME} met Ottoline Brack.\n\nShe has narcolepsy.\n")
    (item,) = erase(BY_NAME).open_items
    (left,) = unteach.Review().erase(item.id).open_items
    assert "by hand" in left.why
    assert Files().get() == {"notes.md": f"{kept}\n\nShe has narcolepsy.\n"}


def test_a_row_that_has_taken_a_removed_rows_number_is_not_erased():
    name = CASES["record of a namesake"].opened()
    create(
        """DELETE FROM invoices WHERE customer_id = 9; DELETE FROM customers WHERE id = 9;
        INSERT INTO customers VALUES (9, 'Yusra Penhale', 'yp@example.org');
        INSERT INTO invoices VALUES (2, 9, 'oars')"""
    )
    before = SHOP.get()
    assert unteach.Review().erase(name).verdict == "inconclusive"
    assert SHOP.get() == before
    (item,) = unteach.Review().items(reveal=True)
    assert "has changed" in item.why and "Yusra" in item.excerpt


def test_a_row_that_was_updated_is_erased_once_it_has_been_listed_again():
    case = CASES["record of a namesake"]
    name = case.opened()
    create("UPDATE customers SET email = 'third@example.net' WHERE id = 9")
    assert [item.id for item in erase(case.subject).open_items] == [name]
    assert_forgotten(unteach.Review().erase(name), "Tolvane", "narcolepsy")
    assert SHOP.get() == case.content(False)


@pytest.mark.parametrize("store", TURN_STORES.values(), ids=TURN_STORES)
def test_an_item_stays_open_as_its_store_grows(store):
    name = Case("text", store, gossip).opened()
    earlier, later = ("t-0", STRANGER, "user", "Good morning."), ("t-2", NEIGHBOUR, "user", "The twine has come.")
    *thread, last = store.get()
    store.put([earlier, *thread, later, last])
    assert [item.id for item in erase(BY_NAME).open_items] == [name]
    assert_forgotten(unteach.Review().erase(name), "narcolepsy")
    assert store.get() == [earlier, *gossip(False)[:-1], later, last]


@pytest.mark.parametrize("case", ["text in Markdown", "record with no id"])
def test_a_file_that_was_renamed_is_not_taken_for_removed(case):
    CASES[case].opened()
    (file,) = Path("state").iterdir()
    file.rename(file.with_stem("archive"))
    (item,) = erase(BY_NAME).open_items
    assert_forgotten(unteach.Review().erase(item.id), "narcolepsy")


@pytest.mark.parametrize("command", ["forget", "review erase"])
def test_a_rotated_log_is_not_taken_for_removed(command):
    name = CASES["text in a log with no threads"].opened()
    old = Path("state/agent.log").rename("state/agent.log.1")
    write("agent.log", "2026-12-01 00:00:01 INFO started\n")
    (item,) = (erase(BY_NAME) if command == "forget" else unteach.Review().erase(name)).open_items
    assert "agent.log.1" in item.where
    assert_forgotten(unteach.Review().erase(item.id), "narcolepsy")
    assert old.read_text() == LOG.format("")


def test_an_owner_is_erased_from_every_store_of_the_run():
    his = {"user_id": NEIGHBOUR, "memory": "Prefers walnut veneer"}
    file = write("memories.jsonl", json_lines({"user_id": USER, "memory": "Takes modafinil"}, his))
    case = CASES["owner in LangGraph"]
    assert_forgotten(unteach.Review().erase(case.opened()), USER, "modafinil", "narcolepsy")
    assert json.loads(file.read_text()) == his and case.store.get() == case.content(False)


@pytest.mark.parametrize("store", TURN_STORES)
def test_a_kept_thread_opens_again_for_a_new_passage(store):
    case = CASES[f"text in {store}"]
    unteach.Review().keep(name := case.opened(), why="That is Ottoline.")
    *thread, last = case.store.get()
    case.store.put([*thread, (*HIS[:3], f"I am back. {NAME} met Ottoline Brack. She takes modafinil."), last])
    assert [item.id for item in erase(BY_NAME).open_items] == [name]
    assert unteach.Review().erase(name).verdict == "forgotten"
    assert not left_in("state", "modafinil") and left_in("state", "She has narcolepsy.")


@pytest.mark.parametrize("store", TURN_STORES)
def test_an_open_thread_gains_a_new_passage(store):
    case = CASES[f"text in {store}"]
    name = case.opened()
    *thread, last = case.store.get()
    case.store.put([*thread, (*HIS[:3], f"I am back. {NAME} met Ottoline Brack. She takes modafinil."), last])
    assert [item.id for item in erase(BY_NAME).open_items] == [name]
    assert_forgotten(unteach.Review().erase(name), "narcolepsy", "modafinil")


@pytest.mark.parametrize("store", TURN_STORES.values(), ids=TURN_STORES)
def test_her_user_id_settles_the_item_of_an_owner_who_gave_her_name(store):
    Case("owner", store, introduction).opened()
    assert_forgotten(erase(BY_ID), "Tolvane", USER, "narcolepsy")
    assert store.get() == introduction(False) and open_ids() == []


def test_more_aliases_after_a_finished_erasure_cast_no_doubt_on_the_user_id():
    TURN_STORES["SQLite"].put([*introduction(True), (*A_STRANGERS[:3], "Is Marit a Norwegian name?")])
    assert erase(BY_ID).verdict == "forgotten"
    report = erase(unteach.Subject(NAME, aliases=EMAIL, user_ids=USER))
    assert "user id" not in " ".join((*report.reasons, *report.notes, *report.plan.warnings))
    assert_forgotten(report, USER, "narcolepsy")
