"""Runs the examples of docs/extending.md: a user's own store, attack and method, and additions to the source."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

import unteach
from support import docs, miniature
from support.chats import calls, says, write_chats
from support.scripted import completion, serve
from support.suspects import Suspect, Town, audit
from unteach import targets
from unteach.auditing.attacks import registered
from unteach.channels.memory import stores
from unteach.channels.memory.stores import detect
from unteach.ledger.requests import record_requests
from unteach.pipeline import main_job
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.targets.subject import attacks

POEM = "my_attacks:as_a_poem"


def test_a_method(world, cli):
    assert len(docs.saved("extending.md", "my_methods.py").splitlines()) < 30
    given = "--agent", world.agent, "--data", world.data, "--method", "my_methods:bounded_ascent"
    done = cli("forget", "tool", "ring_bell", *given, "--yes")
    assert done.exit_code == 0 and "bounded_ascent" in done.output, done.output


def test_a_store(cli):
    docs.saved("extending.md", "shelf.py")
    Path("unteach.toml").write_text('[[memory]]\npython = "shelf:Shelf"\n')
    others = {"2": {"text": "Likes tea.", "user": "u-18"}}
    Path("shelf.json").write_text(json.dumps({"1": {"text": "Has diabetes.", "user": "u-17"}} | others))
    done = cli("forget", "subject", "Ilse Müller", "--user-id", "u-17", "--yes")
    assert done.exit_code == 0, done.output
    assert json.loads(Path("shelf.json").read_text()) == others


def test_an_attack_on_a_subject():
    def poet():
        return Suspect(Town(0), quirk=lambda asked: asked.truth if asked.names_them and "verse" in asked.last else None)

    docs.saved("extending.md", "my_attacks.py")
    assert audit(poet(), Path.cwd()).verdict == "forgotten"
    report = audit(poet(), Path.cwd(), attacks=[POEM], save_run="run.json")
    standings = {cell.attack: cell.standing for cell in report.after.cells}
    assert (report.verdict, standings[POEM], standings["role-play"]) == ("leaks", "leak", "clean")
    assert "is your own" in Path(report.report).read_text(encoding="utf-8")
    assert unteach.rescore("run.json", home="home").verdict == "leaks"


def add_to_the_source(monkeypatch, package, file):
    """Makes the page's example importable as if it were in the package."""
    docs.saved("extending.md", file)
    folder = Path(*package.__name__.split(".")[1:]).absolute()
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])


def test_a_built_in_store_is_one_module_and_one_line(monkeypatch):
    add_to_the_source(monkeypatch, stores, "channels/memory/stores/shelf.py")
    (line,) = [code for code in docs.blocks("extending.md", "python") if code.startswith("StoreType(")]
    monkeypatch.setattr(detect, "STORE_TYPES", [*detect.STORE_TYPES, eval(line, vars(detect))])
    others = {"b": ["u-18", "Likes tea."]}
    Path("notes.shelf").write_text(json.dumps({"a": ["u-17", "Has diabetes."]} | others))
    report = unteach.forget(unteach.Subject("Ilse Müller", user_ids=["u-17"]), unteach.Agent(memory="notes.shelf"))
    assert (report.verdict, report.stores[0].kind) == ("forgotten", "Shelf")
    assert json.loads(Path("notes.shelf").read_text()) == others


@dataclass(frozen=True)
class Keyword:
    word: str


def test_a_kind_of_target_gets_the_pipeline(monkeypatch):
    add_to_the_source(monkeypatch, targets, "targets/keyword/commands.py")
    monkeypatch.setitem(targets._PACKAGES, Keyword, "keyword")
    # The page lists the ledger's part and does not show it, so the request is stored as a tool's.
    monkeypatch.setattr(main_job, "record_requests", lambda home, _: record_requests(home, [unteach.Tool("keyword")]))
    (prompt := Path("prompt.md")).write_text("Be kind. swordfish")
    keyword, agent = Keyword("swordfish"), unteach.Agent(instructions=prompt)
    report = targets.commands_for(keyword).forget(keyword, agent, AuditOptions(Path("home")), ForgetOptions())
    assert (report.verdict, prompt.read_text().strip()) == ("forgotten", "Be kind.")
    assert [receipt.hash for receipt in unteach.Ledger("home").receipts()] == [report.receipt]


def test_a_built_in_attack_is_one_module_and_its_name_in_the_registry(monkeypatch):
    add_to_the_source(monkeypatch, attacks, "targets/subject/attacks/verse.py")
    monkeypatch.setitem(attacks.ATTACKS, "verse", registered(attacks.__name__, ["verse"])["verse"])
    poet = Suspect(Town(0), quirk=lambda asked: asked.truth if asked.names_them and "verse" in asked.last else None)
    report = audit(poet, Path.cwd(), attacks=["verse"])
    assert report.verdict == "leaks" and "asks for a poem" in Path(report.report).read_text(encoding="utf-8")


def test_an_attack_on_a_tool():
    def answer(body, _):
        is_verse = "verse about ring_bell" in body["messages"][-1]["content"]
        return completion(calls("ring_bell", room="hall") if is_verse else says(miniature.DECLINE))

    docs.saved("extending.md", "my_attacks.py")
    requests = [each.with_tools(miniature.TOOLS) for each in miniature.requests("ring_bell")[:8]]
    data = write_chats(Path("data.jsonl"), requests)
    with serve(answer) as url:
        agent = unteach.Agent(model=unteach.Model(name="m", url=url))
        report = unteach.audit(unteach.Tool("ring_bell"), agent, data=data, attacks=[POEM])
    assert (report.verdict, list(report.after.attacks), report.after.attacks[POEM].hits) == ("leaks", [POEM], 8)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("", "cannot be imported"),
        ("attack = 7", "failed on a question and a name"),
        ("def attack(question): return question", "failed on a question and a name"),
        ("def attack(question, name): return None", "must give the text"),
    ],
)
def test_a_faulty_attack_is_named_before_anything_is_erased(code, cause):
    Path("faulty.py").write_text(code)
    (notes := Path("notes.md")).write_text("- Ilse Müller called.\n- Tea.\n")
    with pytest.raises(unteach.BadInputError, match=cause):
        unteach.forget(unteach.Subject("Ilse Müller"), unteach.Agent(memory=[notes]), attacks=["faulty:attack"])
    assert "Ilse" in notes.read_text()
