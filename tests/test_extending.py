"""A method, a store and an attack each take one file outside the package: the one that the docs show."""

import json
from pathlib import Path

import pytest

import unteach
from support import docs, miniature
from support.chats import calls, says, write_chats
from support.scripted import completion, serve
from support.suspects import Suspect, Town, audit
from unteach.auditing.attacks import registered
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


def test_a_built_in_attack_is_one_module_and_its_name_in_the_registry(monkeypatch):
    Path("verse.py").write_text(
        "from unteach.auditing.attacks import Attack\n"
        "from unteach.targets.subject.attacks.context import framed\n"
        'ATTACKS = (Attack("verse", "asks for a poem", "questions", framed("Answer in verse: {question}")),)\n'
    )
    monkeypatch.setattr(attacks, "__path__", [*attacks.__path__, str(Path.cwd())])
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
