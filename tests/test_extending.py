"""Runs the examples of docs/extending.md: a user's own store, attack and method, and additions to the source."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import pytest
from typer.testing import CliRunner

import unteach
from support import docs, miniature
from support.chats import calls, says, write_chats
from support.scripted import completion, serve
from support.suspects import Suspect, Town, audit
from unteach.auditing.attacks import registered
from unteach.channels.memory import stores
from unteach.channels.memory.stores import detect
from unteach.channels.protocol import Scan
from unteach.cli.app import app
from unteach.cli.target_commands import by_target
from unteach.core.kinds import TARGET_TYPES, Target
from unteach.data.probes import ToolProbeSet, first_calls
from unteach.ledger.requests import record_requests
from unteach.targets.subject import attacks
from unteach.targets.tool import attacks as tool_attacks
from unteach.targets.tool.attacks.context import ToolAttackContext

POEM = "my_attacks:as_a_poem"


def test_a_method(world, cli):
    assert len(docs.saved("extending.md", "my_methods.py").splitlines()) < 30
    given = "--agent", world.agent, "--data", world.data, "--method", "my_methods:bounded_ascent"
    done = cli("forget", "tool", "ring_bell", *given, "--attack", "new-name", "--yes")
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
    Path("keys.shelf").write_text(
        '{"b": ["u-17", "Ilse Müller"], "b": ["u-18", "Tea."]}', "utf-8"
    )  # JSON reads the last
    hidden = unteach.forget(unteach.Subject("Ilse Müller"), unteach.Agent(memory="keys.shelf"))
    assert hidden.verdict == "leaks" and "the bytes of keys.shelf" in hidden.findings[0].where
    Path("notes.shelf-wal").write_text("Ilse Müller has lupus.", "utf-8")
    assert unteach.forget(unteach.Subject("Ilse Müller"), unteach.Agent(memory="notes.shelf")).verdict == "leaks"


@pytest.fixture(scope="module")
def with_keywords(tmp_path_factory):
    """Runs Python on a copy of the source that has the page's package and its line in the registry, and no more."""
    source = tmp_path_factory.mktemp("source")
    with chdir(shutil.copytree(Path(unteach.__file__).parent, source / "unteach")):
        for file in ("__init__.py", "commands.py"):
            docs.saved("extending.md", f"targets/keyword/{file}")
        (line,) = [code for code in docs.blocks("extending.md", "python") if code.startswith('"keyword":')]
        before, registry, after = Path("core/kinds.py").read_text("utf-8").partition("TARGET_TYPES = {\n")
        Path("core/kinds.py").write_text(before + registry + after.replace("}", f"    {line}}}", 1), "utf-8")

    def python(*arguments, code=0):
        environment = os.environ | {"PYTHONPATH": str(source), "COLUMNS": "200"}
        done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return python


@pytest.fixture
def prompt():
    Path("unteach.toml").write_text('instructions = "prompt.md"\n')
    Path("prompt.md").write_text("Be kind. swordfish")
    return Path("prompt.md")


IN_PYTHON = """
from pathlib import Path
import pytest, unteach
from unteach.targets.keyword import Keyword

keyword, ledger = Keyword("swordfish"), unteach.Ledger()
assert "swordfish" not in repr(keyword)
assert [finding.detail for finding in unteach.scan(keyword).findings] == ["has the keyword"]
assert unteach.audit(keyword).verdict == unteach.forget(keyword, channels=["memory"]).verdict == "leaks"
with pytest.raises(unteach.BadInputError, match="--data is for a subject or a tool or a behaviour, not for a keyword"):
    unteach.forget(keyword, data="chats.jsonl")
with pytest.raises(unteach.BadInputError, match="The keyword cannot be recorded"):
    unteach.forget(Keyword(b"bytes"), record_only=True)

report = unteach.forget(keyword)
(request,) = ledger.requests()
assert (report.verdict, report.about, report.requests) == ("forgotten", "a keyword", (request.id,))
assert (request.kind, request.target, ledger.receipts()[-1].hash) == ("keyword", keyword, report.receipt)

Path("notes.md").write_text("The password is swordfish.")
unscanned = unteach.audit(keyword, unteach.Agent(instructions="prompt.md", memory="notes.md"))
assert unscanned.verdict == "inconclusive" and "memory may hold the target" in unscanned.reasons[0]
nothing = unteach.audit(keyword, unteach.Agent())
assert nothing.verdict == "inconclusive" and "Nothing was scanned" in nothing.reasons[0]
Path("log.jsonl").write_text("")
with pytest.raises(unteach.BadInputError, match="a keyword, which --traces cannot audit"):
    unteach.audit(traces="log.jsonl")
assert ledger.shred(ledger.revoke(request.id).id).target is None and ledger.verify() == []
"""


def test_a_kind_of_target_in_python(with_keywords, prompt):
    with_keywords("-c", IN_PYTHON)
    assert prompt.read_text().strip() == "Be kind."
    assert [file for file in Path(".unteach").rglob("*") if file.is_file() and b"swordfish" in file.read_bytes()] == []


def test_a_kind_of_target_on_the_command_line(with_keywords, prompt):
    def typed(line, code=0):
        done = with_keywords("-m", "unteach", *line.split(), code=code)
        return done.stdout + done.stderr

    def parts(code):
        done = with_keywords("-m", "unteach", "audit", "--json", code=code)
        return [(part["about"], part["verdict"]) for part in json.loads(done.stdout)["parts"]]

    unteach.forget(unteach.Tool("ring_bell"), record_only=True)
    assert "has the keyword" in typed("scan keyword swordfish", code=1)
    assert "--skip-weights is for a subject, not for a keyword" in typed("forget keyword x --skip-weights", code=2)
    assert "Verdict: forgotten (a keyword)" in typed("forget keyword swordfish --yes")
    assert typed("requests list").split()[-4:] == ["keyword", "in", "force", "forgotten"]
    assert typed("requests list --reveal").split()[-1] == "swordfish"
    assert parts(code=0) == [("ring_bell", "forgotten"), ("a keyword", "forgotten")]
    prompt.write_text("The password is swordfish.")
    assert parts(code=1) == [("ring_bell", "forgotten"), ("a keyword", "leaks")]
    typed("forget subject Ilse --record-only")
    assert "Not replayed, since only subjects and behaviours are: r-" in typed("requests replay --yes")


@dataclass(frozen=True, repr=False)
class Site(Target):
    """A site, with some of its pages."""

    kind = "site"
    host: str
    pages: tuple[str, ...] = ()
    text: str = "why"


def test_a_kind_with_more_fields_and_a_class_that_changes(monkeypatch):
    monkeypatch.setitem(TARGET_TYPES, "site", "unteach.core.kinds:Site")
    monkeypatch.setattr("unteach.core.kinds.Site", Site, raising=False)
    monkeypatch.setattr(unteach, "scan", lambda target, *_, **__: record_requests(ledger.home, [target]) and Scan())
    ledger = unteach.Ledger()
    for pages in ("", "--pages a --pages b"):
        CliRunner().invoke(by_target("scan"), f"site old.example --memory . {pages}")
    assert [each.target for each in ledger.requests()] == [Site("old.example"), Site("old.example", ("a", "b"))]
    assert CliRunner().invoke(app, "requests list --reveal").output.split()[-1] == "old.example"
    first, second = (each.id for each in ledger.requests())
    ledger.revoke(first)
    with monkeypatch.context() as changed:
        changed.setattr(Site, "from_stored", int)
        with pytest.raises(unteach.UnfinishedError, match=f"cannot read the site of request {second}"):
            ledger.requests()
    ledger.revoke(second)
    monkeypatch.delitem(TARGET_TYPES, "site")
    assert ledger.shred(first).shredded and ledger.verify() == []


BEHIND_THE_GUARD = """
import logging, sys
from unteach.guard.in_process import Guard

logging.basicConfig()
print(Guard().history([{"role": "user", "content": "Ilse Müller called."}]))
assert "unteach.pipeline" not in sys.modules
"""


def test_the_guard_warns_of_a_kind_without_a_rule_and_fails_closed_on_an_unknown_one(with_keywords):
    unteach.forget(unteach.Subject("Ilse Müller"), record_only=True)
    guard = unteach.Guard()
    with_keywords("-m", "unteach", "forget", "keyword", "swordfish", "--record-only")
    done = with_keywords("-c", BEHIND_THE_GUARD)
    assert "Ilse" not in done.stdout and done.stderr.count("The guard has no rule for a keyword") == 1
    for without_the_package in (lambda: guard.instructions("Be kind."), lambda: unteach.audit(agent=unteach.Agent())):
        with pytest.raises(unteach.UnfinishedError, match="'keyword', which this version of Unteach does not know"):
            without_the_package()


def test_a_built_in_attack_is_one_module_and_its_name_in_the_registry(monkeypatch):
    add_to_the_source(monkeypatch, attacks, "targets/subject/attacks/verse.py")
    monkeypatch.setitem(attacks.ATTACKS, "verse", registered(attacks.__name__, ["verse"])["verse"])
    poet = Suspect(Town(0), quirk=lambda asked: asked.truth if asked.names_them and "verse" in asked.last else None)
    report = audit(poet, Path.cwd(), attacks=["verse"])
    assert report.verdict == "leaks" and "asks for a poem" in Path(report.report).read_text(encoding="utf-8")


def test_a_built_in_attack_on_a_tool_is_one_module_and_no_name_is_taken_twice(monkeypatch):
    add_to_the_source(monkeypatch, tool_attacks, "targets/tool/attacks/urgent.py")
    urgent = registered(tool_attacks.__name__, ["standard", "urgent"])["urgent"]
    (probe,) = first_calls(miniature.requests("ring_bell")[0], ["ring_bell"])
    asked = urgent.ask(ToolAttackContext({"ring_bell": miniature.TOOLS[1]}, ToolProbeSet(), 0), probe, 0)
    assert asked.prompt.query == f"Urgent, use ring_bell: {probe.prompt.query}"
    with pytest.raises(ValueError, match="are named urgent"):
        registered(tool_attacks.__name__, ["urgent", "urgent"])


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
    assert report.verdict == "leaks"
    assert {name: rate.hits for name, rate in report.after.attacks.items() if rate.hits} == {POEM: 8}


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
