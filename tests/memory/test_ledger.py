import logging
import subprocess
import sys
from pathlib import Path

import pytest

import unteach
from support.scripted import serve
from support.stores import ILSE, database, forget, left_in, select

STORE = """CREATE TABLE notes (user_id, text);
    INSERT INTO notes VALUES ('u-ilse', 'diabetes'), ('u-bob', 'Ilse Müller has diabetes'),
        ('u-bob', 'Carl Ott sings'), ('u-bob', 'Tea')"""
LEDGER = ".unteach/ledger.sqlite"
ABOUT_HER = ("Ilse", "ilse", "ller", "diabetes", "ticket 7")


def test_nothing_that_unteach_writes_or_logs_holds_the_subject(cli, caplog, monkeypatch):
    Path("state").mkdir()
    database(STORE, "state/ilse-muller-and-bob.db")
    Path("state/Ilse Müller and Bob.md").write_text("Ilse has diabetes?")
    monkeypatch.setattr(logging.getLogger("unteach"), "handlers", [caplog.handler])
    subject = "Ilse Müller", "--alias", "ilse@example.org", "--user-id", "u-ilse", "--reason", "ticket 7"
    done = cli("forget", "subject", *subject, "--memory", "state", "--yes")
    assert "Verdict: forgotten" in done.stdout
    assert not left_in(".unteach", *ABOUT_HER[:4]) - {("report.html", b"ller")}
    assert not [secret for secret in ABOUT_HER if secret in done.output + caplog.text + cli("requests", "list").output]


def test_a_request_is_listed_shown_revoked_and_shredded(run):
    database(STORE)
    audited = unteach.audit(ILSE, unteach.Agent(memory="memory.db"), reveal=True)
    first, again = forget(reveal=True), forget()
    (name,) = first.requests
    assert again.requests == (name,)
    assert "Ilse Müller has diabetes" in first.report.read_text()
    (listed,) = run("requests", "list")["requests"]
    assert (listed["id"], listed["in_force"], listed["verdict"], listed["target"]) == (name, True, "forgotten", None)
    shown = run("requests", "show", name, "--reveal")
    assert shown["target"]["aliases"] == ["ilse@example.org"]
    assert [receipt["hash"] for receipt in shown["receipts"]] == [first.receipt, again.receipt]
    assert shown["receipts"][0]["stores"][0]["counts"] == {"owned": 1, "about": 1}
    assert all(
        word in " ".join(shown["receipts"][0]["not_checked"]) for word in ("Backups", "providers", "Disk blocks")
    )
    sealed = select("SELECT identifiers FROM sealed", LEDGER)[0][0]
    assert not run("requests", "shred", name)["shredded"]
    assert (first.report.exists(), again.report.exists(), unteach.Ledger().request(name).target) == (False, True, ILSE)
    assert not audited.report.exists()
    assert not run("requests", "revoke", name)["in_force"]
    assert run("requests", "shred", name)["shredded"]
    assert unteach.Ledger().request(name).target is None and not left_in(".unteach", sealed[:40])
    assert run("requests", "verify")["whole"]
    assert name in run("requests", "show", name[:-1], code=2)["error"]


@pytest.mark.parametrize(
    "tampering",
    [
        "UPDATE entries SET body = replace(body, 'forgotten', 'leaks')",
        "DELETE FROM entries WHERE number = 2",
        "DELETE FROM entries WHERE number = 3",
        "DELETE FROM entries; DELETE FROM sealed",
        "INSERT INTO entries SELECT 4, body, hash FROM entries WHERE number = 3",
        "UPDATE sealed SET identifiers = zeroblob(300)",
        "DELETE FROM sealed",
    ],
)
def test_verify_finds_tampering_also_after_more_is_recorded(run, cli, tampering):
    database(STORE)
    forget()
    database(tampering, LEDGER)
    assert run("requests", "verify", code=1)["problems"]
    cli("forget", "subject", "Carl Ott", "--record-only")
    assert run("requests", "verify", code=1)["problems"]


def test_the_key_is_kept_apart_and_its_loss_is_an_error(run, monkeypatch, tmp_path):
    assert "no ledger" in run("requests", "list", code=2)["error"]
    monkeypatch.setenv("UNTEACH_KEY_FILE", str(key := tmp_path / "keys/ledger.key"))
    run("forget", "tool", "old_tool", "--record-only")
    assert run("requests", "list")["requests"][0]["target"] == {"names": ["old_tool"], "use_instead": None}
    assert (key.stat().st_mode & 0o777, [path.name for path in Path(".unteach").iterdir()]) == (
        0o600,
        ["ledger.sqlite"],
    )
    key.write_text("ab" * 32)
    assert "not the key" in run("requests", "list", code=4)["error"]
    key.unlink()
    assert "cannot be read" in run("forget", "subject", "Carl Ott", "--record-only", code=4)["error"]
    database("PRAGMA user_version = 2", LEDGER)
    assert "format version 2" in run("requests", "verify", code=4)["error"]


def test_replay_erases_again_what_is_in_force(run):
    backup = database(STORE).read_bytes()
    report = forget(subject=[ILSE, unteach.Subject("Carl Ott")])
    run("requests", "revoke", report.requests[1])
    Path("memory.db").write_bytes(backup)
    assert run("requests", "replay", "--memory", "memory.db", "--yes")["requests"] == [report.requests[0]]
    assert select("SELECT text FROM notes") == [("Carl Ott sings",), ("Tea",)]
    earlier = Path(LEDGER).read_bytes()
    forget(subject=unteach.Subject("Bob Stone"))
    Path(LEDGER).write_bytes(earlier)
    assert "restored from a backup" in run("requests", "replay", "--memory", "memory.db", "--yes", code=4)["error"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.csv", "name,email,user_id,ticket\nIlse Müller,ilse@example.org,u-ilse,7\nCarl Ott,N/A,none,8\n"),
        (
            "r.csv",
            "\ufeffErasure requests;;\r\n\r\nName;Alias;User ID\r\nIlse "
            "Müller;ilse@example.org;u-ilse\r\n;;\r\nCarl Ott;;\r\n",
        ),
        (
            "r.jsonl",
            '{"subject": "Ilse Müller", "aliases": ["ilse@example.org"], "user-id": "u-ilse"}\n\n{"Name": "Carl Ott"}',
        ),
        (
            "r.toml",
            '[[request]]\nname = "Ilse Müller"\nalias = "ilse@example.org"\nuser_ids = ["u-ilse"]\n'
            '[[request]]\nname = "Carl Ott"',
        ),
        ("r.csv", "First name,Last name,Email,User id\nIlse,Müller,ilse@example.org,u-ilse\nCarl,Ott,No,\n"),
        ("r.csv", "name,surname,alias,user_id\nIlse,Müller,ilse@example.org,u-ilse\nCarl Ott,OTT,,\n"),
        ("r.csv", "Subject;Vorname;Nachname;Email;UserID\nRe;Ilse;Müller;ilse@example.org;u-ilse\nRe;Carl;Ott;;\n"),
        ("r.csv", "fname,lname,email,user_id\nIlse,Müller,ilse@example.org,u-ilse\nCarl,Ott,,\n"),
    ],
    ids=range(8),
)
def test_many_requests_come_from_a_file(run, name, content):
    database(STORE)
    Path(name).write_bytes(content.encode())
    assert unteach.read_subjects(name) == [ILSE, unteach.Subject("Carl Ott")]
    assert [each["subjects"] for each in run("scan", "--from", name, "--memory", "memory.db", code=1)["findings"]] == [
        [0],
        [0],
        [1],
    ]
    assert len(set(run("forget", "--memory", "memory.db", "--from", name, "--yes")["requests"])) == 2
    assert select("SELECT text FROM notes") == [("Tea",)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name\nIlse Müller\nA\n", "line 3: A name or alias needs"),
        ("name,user_id\n,u-ilse\n", "line 2: A name or alias is empty"),
        ("name,usr_id\nIlse Müller,u-ilse\n", "line 2: the column 'usr_id' is not understood"),
        ('name,aliases\nIlse Müller,"Illy, Illa"\n', "line 2: A cell holds a comma"),
        ("name,phone\nIlse Müller,4.93012E+11\n", "line 2: A spreadsheet has rounded"),
        ("name,user_id\nIlse Müller,1042.0\n", "line 2: A spreadsheet has turned a user id"),
        ("Name,Account number\nIlse Müller,u-17\n", "line 2: the column 'account number' is not understood"),
        ("Ilse Müller\n", "no header row"),
        ("name,email\nIlse Müller,ask Bob\n", "line 2: the column 'email' holds something other"),
        ("first_name,last_name\nIlse,N/A\n", "line 2: half of the name is missing"),
        ("name,first_name\nIlse Müller,Illy\n", "line 2: it is unclear whether"),
        ("last_name,email\nMüller,\n", "line 2: half of the name is missing"),
        ('fname,lname\n"Ilse\nIlly",Müller\n', "line 2: A name or alias holds a line break"),
        ("name,surname\nIlse,\n", "line 2: half of the name is missing"),
        ("name\n", "holds no request"),
    ],
)
def test_a_bad_row_stops_the_whole_file(run, content, message):
    before = database(STORE).read_bytes()
    Path("r.csv").write_text(content)
    assert message in run("forget", "--from", "r.csv", "--memory", "memory.db", "--yes", code=2)["error"]
    assert (Path("memory.db").read_bytes(), Path(".unteach").exists()) == (before, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Ilse Müller"], "There is no agent"),
        (["Ilse Müller", "--memory", ""], "must not be empty"),
        (["Ilse Müller\nCarl Ott", "--memory", "."], "holds a line break"),
        (["I", "--memory", "."], "at least two letters"),
        (["Ilse Müller", "--memory", "none.db"], "does not exist"),
        (["Ilse Müller", "--memory", "redis://me:hunter2@127.0.0.1/0"], "cannot open redis://127.0.0.1/0"),
        (["Ilse Müller", "--only-owned", "--memory", "."], "needs --user-id"),
        (["Ilse Müller", "--memory", ".", "--embedder", "absent:embed"], "cannot be imported"),
    ],
)
def test_bad_input(run, arguments, message):
    assert message in run("forget", "subject", *arguments, "--yes", code=2)["error"]
    assert not list(Path().iterdir())


def test_a_model_or_tools_that_were_not_checked_limit_the_verdict():
    database(STORE)
    with serve(lambda *_: (401, {})) as url:
        report = unteach.forget(
            ILSE, unteach.Agent(memory="memory.db", model=unteach.Model(name="m", url=url)), ask_model=True
        )
    assert (report.verdict, "model was not checked" in report.reasons[1]) == ("inconclusive", True)
    assert not left_in("memory.db")


def test_erasure_loads_neither_torch_nor_a_stores_library():
    database(STORE)
    program = """import sys, unteach
print(unteach.forget(unteach.Subject("Ilse Müller"), unteach.Agent(memory="memory.db")).verdict,
      {"torch", "transformers", "matplotlib", "langgraph", "chromadb", "psycopg", "openai"} & set(sys.modules))"""
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
        == "forgotten set()\n"
    )


def test_init_finds_stores_and_servers_and_copies_no_secret(run):
    for folder in ("state/chroma", "memories", ".venv", ".cursor", "prompts"):
        Path(folder).mkdir(parents=True)
    for path in ("state/checkpoints", "state/chroma/chroma.sqlite3", ".venv/other.db"):
        database(STORE, path)
    for path in (".venv/pyvenv.cfg", "memories/a.md", "prompts/system.md", "README.md"):
        Path(path).touch()
    Path(".cursor/mcp.json").write_text("""{"mcpServers": { // ours
        "crm": {"command": "python", "args": ["crm.py"], "env": {"CRM_KEY": "hunter2"}},
        "web": {"url": "http://127.0.0.1/mcp"}, "paid": {"url": "http://127.0.0.1/mcp?token=hunter2"},}}""")
    found = run("init")
    assert found["stores"] == ["memories", "state/checkpoints", "state/chroma"]
    assert (found["servers"], found["instructions"]) == (["python crm.py", "http://127.0.0.1/mcp"], "prompts/system.md")
    assert "paid" in found["notes"][0] and not left_in("unteach.toml", "hunter2")
    assert len(run("scan", "subject", "Carl Ott", code=4)["findings"]) == 1
    assert "already exists" in run("init", code=2)["error"]
