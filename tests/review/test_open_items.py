"""Open items from run to run, and the decisions that settle them."""

import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

import unteach
from support import docs
from support.chats import chat, says, user, write_chats
from support.scripted import completion, serve
from support.stores import ILSE, database, forget, left_in, scan, select
from unteach.agent.file import read_agent, save_agent
from unteach.channels.memory.channel import StoresChannel
from unteach.channels.protocol import OpenItemUpdate
from unteach.core.open_items import OpenItem, OpenItemLocation, SubjectIdentity
from unteach.core.record import digest
from unteach.ledger.review import open_review
from unteach.targets.subject.open_items import reopened, source_of

LEDGER = ".unteach/ledger.sqlite"
DOUBT = "The beekeeper has a <b>heart</b> condition."
PHONE = "+49 30 5550 1234"


class Doubting(StoresChannel):
    """Keeps the channel's side of the bargain in the plainest way: each file in `doubts/` is an item, each line a
    passage. The tests of the real stores are in `tests/memory`."""

    def scan(self, agent, identities=None):
        found = super().scan(agent, identities)
        if self.name != "memory" or not any(each.path.name == "notes" for each in agent.memory if each.path):
            return found
        listing = OpenItemUpdate(
            [*found.listing.items, *map(self._item, sorted(Path("doubts").iterdir()))],
            {*found.listing.read_whole, "doubts"},
            {0: SubjectIdentity(identifiers=(PHONE,))} if Path("notes/ilse-muller.md").exists() else {},
        )
        return found.model_copy(update={"listing": listing})

    def apply(self, agent, work):
        applied = super().apply(agent, work)
        for item in self.context.known:
            if item.decision == "erase":
                Path(item.anchor.collection).unlink(missing_ok=True)
        return applied

    def _item(self, file):
        return OpenItem(
            key=digest(file.name),
            kind="text",
            store="doubts",
            where=f"{file.name}, from {PHONE}",
            why="It stands beside Ilse Müller.",
            excerpt=file.read_text(),
            anchor=OpenItemLocation(collection=str(file), passages=file.read_text().splitlines()),
            on_erase="delete the file",
        )


@pytest.fixture
def doubts(monkeypatch):
    monkeypatch.setattr("unteach.targets.subject.job.StoresChannel", Doubting)
    for folder in ("notes", "doubts", "other"):
        Path(folder).mkdir()
    Path("notes/ilse-muller.md").write_text("Ilse Müller has diabetes.\n", encoding="utf-8")
    Path("doubts/a").write_text(DOUBT)


@pytest.fixture
def history():
    Path("notes/.git").mkdir(parents=True)
    Path("notes/a.md").write_text("Tea.\n\nIlse Müller has diabetes.\n", encoding="utf-8")


@pytest.fixture
def verdicts(run):
    return lambda: [each["verdict"] for each in run("requests", "list")["requests"]]


def ids(report):
    return [item.id for item in report.open_items]


def stored():
    with open_review(Path(".unteach")) as state:
        return state.items


def test_running_again_closes_nothing_and_a_decision_does(run, verdicts):
    Path("a.md").write_text("Tea.\n\nIlse Müller has diabetes.\n", encoding="utf-8")
    os.link("a.md", "copy.md")
    agent, first = unteach.Agent(memory="a.md"), forget("a.md")
    (name,) = ids(first)
    traces = write_chats(Path("traces.jsonl"), [chat(user("Hi"), says("Hello"))])
    for again in (forget("a.md"), unteach.replay(agent), unteach.audit(ILSE, agent), unteach.audit(agent=agent)):
        assert (again.verdict, ids(again)) == ("inconclusive", [name])
    assert ids(unteach.audit(ILSE, traces=traces)) == [name] and verdicts() == ["inconclusive"]
    kept = run("review", "keep", name, "--why", "Ilse's copy was deleted.")
    assert (kept["verdict"], verdicts(), forget("a.md").verdict) == ("forgotten", ["forgotten"], "forgotten")
    masked, revealed = (run("requests", "show", first.requests[0], *more)["receipts"][3] for more in ([], ["--reveal"]))
    assert [each["item"] for each in masked["decisions"]] == [name] and masked["hash"] == kept["receipt"]
    assert (masked["why"], revealed["why"]) == (None, "Ilse's copy was deleted.")
    assert not left_in(".unteach", "Ilse", "was deleted.")
    assert "already decided to keep" in run("review", "keep", name, "--why", "Again.", code=2)["error"]


def test_an_item_closes_only_when_its_own_store_no_longer_has_it(history):
    (name,) = ids(forget("notes"))
    shutil.rmtree("notes/.git")
    Path("other").mkdir()
    assert ids(forget("other")) == ids(unteach.audit(ILSE, unteach.Agent(memory="notes"))) == [name]
    assert forget("notes").verdict == "forgotten" and not stored().entries


def test_a_scan_an_audit_and_a_dry_run_show_items_and_record_none(history, cli):
    unteach.forget(ILSE, record_only=True)
    before = Path(LEDGER).read_bytes()
    shown = scan("notes"), unteach.audit(ILSE, unteach.Agent(memory="notes")), forget("notes", dry_run=True).plan
    assert [ids(each) for each in shown] == [[None]] * 3 and Path(LEDGER).read_bytes() == before
    assert "needs, when `unteach forget` records it" in cli("scan", "subject", ILSE.name, "--memory", "notes").stdout


def test_an_audit_that_cannot_read_the_ledger_is_not_forgotten(doubts, monkeypatch):
    forget("notes")
    monkeypatch.setenv("UNTEACH_KEY_FILE", "lost.key")
    report = unteach.audit(ILSE, unteach.Agent(memory="other"))
    assert report.verdict == "inconclusive" and "open items were not checked" in report.reasons[0]


def test_nothing_personal_is_in_clear_and_shred_destroys_the_rest(doubts, cli):
    Path("doubts/b").write_text("She rows.")
    report = forget("notes")
    (request,), secrets = report.requests, ("Müller", "beekeeper", PHONE, "her brother")
    assert unteach.Ledger().request(request).identity.identifiers == (PHONE,)
    shown = cli("review", "list").output + cli("forget", "subject", ILSE.name, "--memory", "notes", "--yes").output
    assert ids(report)[0] in shown and not [each for each in secrets if each in shown]
    assert DOUBT in cli("review", "list", "--reveal").stdout
    unteach.Review().keep(ids(report)[0], why="It is her brother.")
    assert not left_in(".unteach", *secrets) and "beekeeper" not in str([e.item.model_dump() for e in stored().entries])
    for each in unteach.Ledger().requests():
        unteach.Ledger().revoke(each.id)
        assert unteach.Ledger().shred(each.id).identity == SubjectIdentity()
    assert (stored().entries, stored().reasons, unteach.Ledger().verify()) == ([], {}, [])
    assert "forgotten" not in cli("requests", "list").stdout


def test_a_revealed_excerpt_is_text_in_the_report(doubts):
    assert "a &lt;b&gt;heart&lt;/b&gt; condition" in forget("notes", reveal=True).report.read_text()


@pytest.mark.parametrize("name", ["open items", "identities"])
@pytest.mark.parametrize("tampering", ["DELETE FROM sealed", "UPDATE sealed SET identifiers = zeroblob(300)"])
def test_items_and_identities_cannot_be_taken_out_unnoticed(doubts, name, tampering):
    forget("notes")
    database(f"{tampering} WHERE request = '{name}'", LEDGER)
    assert name in unteach.Ledger().verify()[0]
    with pytest.raises(unteach.UnfinishedError, match="tampered"):
        forget("notes")


def test_erasing_needs_only_the_id(doubts, run, verdicts):
    Path("doubts/b").write_text("She rows.")
    first, second = ids(forget("notes"))
    assert first in run("review", "erase", first, "--dry-run")["plan"]["steps"][0]
    assert "Give --yes" in run("review", "erase", first, code=2)["error"]
    assert "id number 2" in run("review", "erase", first, "o-0", "--yes", code=2)["error"]
    assert Path("doubts/a").exists()
    done = run("review", "erase", first, "--yes", code=3)
    assert ([each["id"] for each in done["open_items"]], Path("doubts/a").exists()) == ([second], False)
    assert run("review", "erase", second.upper(), "--yes")["verdict"] == "forgotten" and verdicts() == ["forgotten"]
    decided = [(each.item, each.decision) for receipt in unteach.Ledger().receipts() for each in receipt.decisions]
    assert decided == [(first, "erase"), (second, "erase")] and run("review", "list") == {"open_items": []}


def test_erasing_stops_if_the_store_is_out_of_reach(doubts):
    (name,) = ids(forget("notes", "other"))
    shutil.rmtree("notes")
    with pytest.raises(unteach.BadInputError, match="open items could not be read"):
        unteach.Review().erase(name)
    assert len(unteach.Review().items()) == 1


def test_a_kept_item_opens_again_only_for_a_new_passage(doubts):
    (name,) = ids(forget("notes"))
    unteach.Review().keep(name, why="It is her brother.")
    assert forget("notes").verdict == "forgotten"
    Path("doubts/a").write_text(f"{DOUBT}\nShe rows.")
    assert ids(forget("notes")) == [name]
    Path("doubts/a").write_text(DOUBT)
    assert forget("notes").verdict == "forgotten"


@pytest.mark.parametrize("decision", ["keep", "erase"])
@pytest.mark.parametrize("obstacle", ["leaks", "inconclusive", "unfinished"])
def test_a_decision_does_not_clear_what_else_stood_in_the_way(doubts, verdicts, decision, obstacle):
    if obstacle == "unfinished":
        forget("notes")
        with mock.patch.object(Doubting, "apply", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
            forget("notes")
    elif obstacle == "leaks":
        forget("notes", channels=["prompts"])
    else:
        unteach.forget(ILSE, unteach.Agent(memory="notes", model=lambda _: ""), skip_weights=True)
    review = unteach.Review()
    (item,) = review.items()
    report = review.keep(item.id, why="No matter.") if decision == "keep" else review.erase(item.id)
    assert (report.verdict, report.open_items) == ("leaks" if obstacle == "leaks" else "inconclusive", ())
    assert verdicts() == [obstacle] and "run `unteach forget` again" in report.reasons[0]


def test_the_same_person_with_more_aliases_inherits_everything(doubts, verdicts):
    database("CREATE TABLE notes (user_id, text); INSERT INTO notes VALUES ('u-ilse', 'Ill'), ('u-2', 'Illy sings')")
    Path("doubts/b").write_text("She rows.")
    first = forget("notes", "memory.db")
    unteach.Review().keep(ids(first)[0], why="It is her brother.")
    more = unteach.Subject("ilse  müller", [*ILSE.aliases, "Illy"], [*ILSE.user_ids, "u-old"])
    second = forget("notes", "memory.db", subject=more)
    assert ids(second) == ids(first)[1:] and "user id" not in " ".join((*second.notes, *second.plan.warnings))
    request = unteach.Ledger().request(second.requests[0])
    assert (request.owns_records, request.identity.identifiers) == (True, (PHONE,))
    unteach.Ledger().revoke(first.requests[0])
    unteach.Ledger().shred(first.requests[0])
    assert unteach.Review().keep(ids(second), why="It is another.").verdict == verdicts()[1] == "forgotten"


def test_a_namesake_inherits_no_decision_even_through_a_request_without_an_id(doubts):
    unteach.Review().keep(ids(forget("notes")), why="It is about the other Ilse Müller.")
    assert forget("notes", subject=unteach.Subject(ILSE.name)).verdict == "forgotten"
    other = forget("notes", subject=unteach.Subject(ILSE.name, user_ids="u-99"))
    assert len(other.open_items) == 1 and unteach.Ledger().request(other.requests[0]).identity == SubjectIdentity()


def test_requests_share_one_item_and_each_is_closed_by_its_own_run(history, verdicts):
    carl = unteach.Subject("Carl Ott")
    assert ids(forget("notes")) == ids(forget("notes", subject=carl))
    shutil.rmtree("notes/.git")
    forget("notes", subject=carl)
    assert verdicts() == ["inconclusive", "forgotten"]


def test_a_judge_sorts_the_items_and_is_sent_nothing_unasked(doubts, run):
    Path("doubts/b").write_text("She rows.")
    Path("doubts/c").write_text("Rain.")
    names, heard = ids(forget("notes")), []
    before = select("SELECT * FROM entries", LEDGER)

    def judge(body, _):
        heard.append(text := body["messages"][-1]["content"])
        return completion(
            says("Who knows?" if "beekeeper" in text else f'{{"percent": {90 if "Rain" in text else 5}}}')
        )

    with serve(judge) as url:
        command = "review", "list", "--judge", "m", "--judge-url", url
        assert "Give --yes" in run(*command, code=2)["error"] and not heard
        listed = run(*command, "--yes")["open_items"]
    assert [(each["id"], each["likelihood"]) for each in listed] == [
        (names[2], 0.9),
        (names[1], 0.05),
        (names[0], None),
    ]
    assert select("SELECT * FROM entries", LEDGER) == before


@pytest.mark.parametrize(
    ("url", "kept"),
    [
        ("postgresql://ann:hunter2@127.0.0.1:5/db?sslmode=disable", "postgresql://ann@127.0.0.1:5/db?sslmode=disable"),
        ("postgresql://ann:hun@ter2@127.0.0.1/db", "postgresql://ann@127.0.0.1/db"),
        ("postgresql:///db?host=/run/pg&password=hunter2", "postgresql:///db?host=%2Frun%2Fpg"),
        ("postgresql://127.0.0.1/db?password=hun@ter2", "postgresql://127.0.0.1/db"),
        ("postgresql://ann:hun?ter2@127.0.0.1/db", None),
    ],
)
def test_no_password_is_kept_to_open_a_store_again(url, kept):
    source = source_of(unteach.Agent(memory=[{"url": url, "skip": ["audit"]}]), None)
    assert "hun" not in source and "ter2" not in source
    assert [each.url for each in reopened([source], None)[0].memory] == ([kept] if kept else [])


def test_a_store_that_is_given_again_keeps_its_settings():
    url = "postgresql://ann:hunter2@127.0.0.1/db"
    store = unteach.Memory(url=url, skip=["audit"], links={"orders.rep_id": "refers"})
    agent, orphans = reopened([source_of(unteach.Agent(memory=[store]), "keep")], unteach.Agent(memory=url))
    assert (agent.memory, orphans) == ((store,), "keep")


def test_links_are_read_with_or_without_quotes_and_written_back():
    Path("a.toml").write_text('[[memory]]\npath = "a"\nlinks = { Order.RepId = "refers", "a.b" = "exclusive" }')
    save_agent(read_agent(Path("a.toml")), Path("b.toml"))
    assert read_agent(Path("b.toml")).memory[0].links == {"Order.RepId": "refers", "a.b": "exclusive"}


def test_the_manual(history, capsys):
    assert read_agent(docs.written("review.md", "toml", "unteach.toml")).tools[0].erase.field == "id"
    forget("notes")
    docs.run("review.md")
    assert capsys.readouterr().out.endswith("forgotten\n")
