import gzip
import json
import os
import pickle
import random
import resource
import signal
import subprocess
import sys
import uuid
import zlib
from contextlib import closing
from pathlib import Path

import msgpack
import pytest

import unteach
from support.scripted import serve
from support.stores import connect, database, forget, left_in, scan, select, snapshot, vector, vector_bytes

NOTES = "CREATE TABLE notes (id INTEGER PRIMARY KEY, user_id TEXT, text TEXT);"
THREE = (
    "INSERT INTO notes VALUES (1, 'u-ilse', 'Has diabetes.'), (2, 'u-bob', 'Ilse Müller has diabetes.'), (3, "
    "'u-bob', 'Likes tea.');"
)
BOBS = [(3, "u-bob", "Likes tea.")]
NAMED = unteach.Subject("Ilse Müller")


def insert(*values, table="notes"):
    with closing(connect("memory.db")) as connection, connection:
        connection.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)


@pytest.mark.parametrize("journal", ["delete", "wal", "persist"])
def test_what_a_plain_delete_left_is_found_and_purged(journal):
    with closing(connect("memory.db")) as connection:
        connection.executescript(f"PRAGMA journal_mode = {journal}; {NOTES} {THREE} DELETE FROM notes WHERE id < 3")
        assert {finding.action for finding in scan().findings} == {"purge"}
        assert unteach.audit(NAMED, unteach.Agent(memory="memory.db")).verdict == "leaks"
        assert forget().verdict == "forgotten"
        assert not left_in(".")
    assert select("SELECT * FROM notes") == BOBS


@pytest.mark.parametrize("state", ["closed", "wal closed", "wal open", "wal killed"])
def test_a_scan_and_a_dry_run_change_no_byte(state):
    script = f"PRAGMA journal_mode = {'wal' if 'wal' in state else 'delete'}; {NOTES} {THREE}"
    program = (
        f"import sqlite3,sys; c = sqlite3.connect('memory.db'); c.executescript({script!r}); "
        "print(flush=True); sys.stdin.read(); c.close()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        if state == "wal killed":
            writer.kill()
        if state != "wal open":
            writer.communicate()
        before = snapshot(".")
        for command in (["scan"], ["forget", "--dry-run"]):
            target = "subject", "Ilse Müller", "--user-id", "u-ilse", "--memory", "memory.db"
            done = subprocess.run(
                [sys.executable, "-m", "unteach", command[0], *target, *command[1:]], capture_output=True, check=False
            )
            assert b"rowid 1" in done.stdout and b"rowid 2" in done.stdout
        assert snapshot(".") == before


def test_a_scan_leaves_the_log_that_a_starting_writer_has_just_made():
    database(f"PRAGMA journal_mode = wal; {NOTES}")
    Path("memory.db-wal").touch()
    subprocess.run([sys.executable, "-m", "unteach", "scan", "subject", "Ida Ott", "--memory", "memory.db"], check=True)
    assert Path("memory.db-wal").exists()


def test_a_scan_keeps_this_processs_own_locks():
    database(NOTES)
    with closing(connect("memory.db", isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        scan(".")
        program = "import sqlite3; sqlite3.connect('memory.db', timeout=0).execute('BEGIN IMMEDIATE')"
        assert b"locked" in subprocess.run([sys.executable, "-c", program], capture_output=True, check=False).stderr


LIST = ["Likes tea.", "Ilse Müller has diabetes."]


@pytest.mark.parametrize(
    ("encode", "decode"),
    [
        (json.dumps, json.loads),
        (lambda value: json.dumps(json.dumps(value)), lambda text: json.loads(json.loads(text))),
        (lambda value: json.dumps(value).encode(), json.loads),
        (lambda value: json.dumps(value, ensure_ascii=False).encode("utf-16"), json.loads),
        (lambda value: json.dumps(value, ensure_ascii=False).encode("cp1252"), json.loads),
        (msgpack.packb, msgpack.unpackb),
        (lambda value: zlib.compress(msgpack.packb(value)), lambda raw: msgpack.unpackb(zlib.decompress(raw))),
        (lambda value: gzip.compress(json.dumps(value).encode()), lambda raw: json.loads(gzip.decompress(raw))),
    ],
)
def test_an_encoded_value_is_edited_and_still_decodes(encode, decode):
    database(NOTES)
    insert(1, "u-bob", encode(LIST))
    assert forget().verdict == "forgotten"
    assert decode(select("SELECT text FROM notes")[0][0]) == ["Likes tea."]


def test_text_that_is_not_utf8_is_read():
    database(
        f"{NOTES} {THREE} INSERT INTO notes VALUES (4, 'u-bob', "
        f"CAST(x'{'Ask Ilse Müller now'.encode('cp1252').hex()}' AS TEXT))"
    )
    assert forget().verdict == "forgotten"
    assert select("SELECT * FROM notes") == BOBS


class Bomb:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_a_pickle_is_read_but_never_run():
    database(NOTES)
    insert(1, "u-bob", pickle.dumps({"text": "Ilse Müller has diabetes.", "extra": Bomb()}))
    insert(2, "u-bob", pickle.dumps(Bomb()))
    assert forget().verdict == "forgotten"
    assert (select("SELECT id FROM notes"), Path("unpickled").exists()) == ([(2,)], False)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (random.Random(0).randbytes(301), "cannot be decoded"),
        (zlib.compress(random.Random(0).randbytes(300))[:-9], "cannot be decoded"),
        (pickle.dumps(LIST), "is pickled"),
        ("[" * 5000 + '"Ilse Müller"' + "]" * 5000, "nested deeper"),
        ('{"a": "Ilse Müller", "a": "Bob"}', "same key twice"),
    ],
    ids=range(5),
)
def test_a_value_that_cannot_be_decoded_is_named_and_the_rest_is_erased(cli, value, cause):
    database(NOTES + THREE)
    insert(4, "u-bob", value)
    insert(5, "u-ilse", value)
    done = cli("forget", "subject", "Ilse Müller", "--user-id", "u-ilse", "--memory", "memory.db", "--yes", "--json")
    assert done.exit_code == 4
    assert "notes, rowid 4" in json.loads(done.stdout)["error"] and cause in done.stdout
    assert select("SELECT id FROM notes") == [(3,), (4,)]
    assert cli("scan", "subject", "Ilse Müller", "--memory", "memory.db").exit_code == 4
    assert [receipt.verdict for receipt in unteach.Ledger().receipts()] == [None]
    assert "`skip`" in forget(unteach.Memory(path="memory.db", skip=["notes.text"])).not_checked[0]


def feeding(delete):
    return f"""CREATE TRIGGER added AFTER INSERT ON notes
        BEGIN INSERT INTO fts (rowid, text) VALUES (new.id, new.text); END;
    CREATE TRIGGER removed BEFORE DELETE ON notes BEGIN {delete}; END; {THREE}"""


FTS5_DELETE = "INSERT INTO fts (fts, rowid, text) VALUES ('delete', old.id, old.text)"
FILLED = THREE + "INSERT INTO fts (rowid, text) SELECT id, text FROM notes;"


@pytest.mark.parametrize(
    ("module", "feed"),
    [
        ("fts5(text)", FILLED),
        ("fts5(text, tokenize = 'trigram')", feeding("DELETE FROM fts WHERE rowid = old.id")),
        ("fts5(text, content = 'notes', content_rowid = 'id')", FILLED),
        ("fts5(text, content = 'notes', content_rowid = 'id')", FILLED + "DELETE FROM notes WHERE id < 3;"),
        ("fts5(text, content = notes, content_rowid = id, detail = none)", feeding(FTS5_DELETE)),
        ("fts5(text, content = '')", feeding(FTS5_DELETE)),
        ("fts4(text)", FILLED),
        ('fts4(text, content="notes")', feeding("DELETE FROM fts WHERE docid = old.id")),
    ],
    ids=range(8),
)
def test_no_term_is_left_in_a_full_text_index(module, feed):
    database(f"{NOTES} CREATE VIRTUAL TABLE fts USING {module}; {feed}")
    assert forget().verdict == "forgotten"
    assert not left_in("memory.db", "iabetes", "uller", "üll", "iab")
    assert [select(f"SELECT rowid FROM fts WHERE fts MATCH '{word}'") for word in ("tea", "diabetes")] == [[(3,)], []]
    database("INSERT INTO fts (fts) VALUES ('integrity-check')")


def test_an_index_that_cannot_be_rebuilt_is_named():
    database(f"{NOTES} CREATE VIRTUAL TABLE fts USING fts5(text, content = ''); {FILLED}")
    with pytest.raises(unteach.UnfinishedError, match="Rebuild it by hand"):
        forget()


def test_rowids_survive_the_purge():
    database("CREATE TABLE facts (text); INSERT INTO facts VALUES ('Ilse Müller'), ('Bob')")
    forget()
    assert select("SELECT rowid, text FROM facts") == [(2, "Bob")]
    assert select("SELECT name FROM sqlite_master") == [("facts",)]


def test_triggers_neither_copy_the_subject_nor_reach_a_bystander_and_views_still_work():
    database(f"""{NOTES} {THREE} CREATE TABLE log (text); CREATE TABLE parts (whole, text);
        INSERT INTO parts VALUES (1, 'diabetes'), (3, 'tea');
        CREATE TRIGGER copy AFTER DELETE ON notes BEGIN INSERT INTO log VALUES (old.text); END;
        CREATE TRIGGER wipe AFTER DELETE ON notes BEGIN DELETE FROM notes WHERE user_id = old.user_id; END;
        CREATE TRIGGER tidy AFTER DELETE ON notes BEGIN DELETE FROM parts WHERE whole = old.id; END;
        CREATE VIEW seen AS SELECT * FROM notes""")
    schema = select("SELECT name, sql FROM sqlite_master ORDER BY type")
    assert "copy, wipe, tidy" in forget().plan.warnings[0]
    assert (select("SELECT * FROM seen"), select("SELECT * FROM parts")) == (BOBS, [(3, "tea")])
    assert select("SELECT name, sql FROM sqlite_master ORDER BY type") == schema
    assert not left_in("memory.db")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TRIGGER hold BEFORE DELETE ON notes BEGIN SELECT RAISE(ABORT, 'legal hold'); END", "legal hold"),
        ("CREATE TRIGGER hold BEFORE DELETE ON notes BEGIN SELECT RAISE(IGNORE); END", "did not change as planned"),
        ("CREATE VIEW hers AS SELECT * FROM notes WHERE text LIKE '%Ilse Müller%'", "definition of the view hers"),
    ],
)
def test_what_the_schema_protects_or_names_is_reported(script, message):
    database(NOTES + THREE + script)
    with pytest.raises(unteach.UnfinishedError, match=message):
        forget()
    assert BOBS[0] in select("SELECT * FROM notes")


SHOP = """
    CREATE TABLE customers (id INTEGER PRIMARY KEY, first_name, last_name, notes,
        referred_by REFERENCES customers ON DELETE CASCADE);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id NOT NULL REFERENCES customers, item);
    CREATE TABLE order_notes (order_id, line, text, PRIMARY KEY (order_id, line)) WITHOUT ROWID;
    CREATE TABLE tickets (id INTEGER PRIMARY KEY, problem, assignee REFERENCES customers);
    INSERT INTO customers VALUES (1, 'Ilse', 'Müller', 'diabetes', NULL), (2, 'Bob', 'Stone', 'Knows Ilse Müller.', 1);
    INSERT INTO orders VALUES (1, 1, 'diabetes kit'), (2, 2, 'tea');
    INSERT INTO order_notes VALUES (1, 1, 'For diabetes.'), (2, 1, 'Green.');
    INSERT INTO tickets VALUES (1, 'Printer', 1);"""


def test_a_cascade_is_planned_takes_what_is_theirs_and_stops_at_bystanders():
    database(SHOP)
    assert "2 records (1 in orders, 1 in order_notes) depending on the subject's" in forget(subject=NAMED).plan.steps[1]
    assert select("SELECT * FROM customers") == [(2, "Bob", "Stone", None, None)]
    assert (select("SELECT item FROM orders"), select("SELECT text FROM order_notes")) == ([("tea",)], [("Green.",)])
    assert select("SELECT * FROM tickets") == [(1, "Printer", None)]
    assert not select("PRAGMA foreign_key_check") and not left_in("memory.db")


CHAT = """
    CREATE TABLE threads (id INTEGER PRIMARY KEY, user_id, title NOT NULL);
    CREATE TABLE messages (id INTEGER PRIMARY KEY, thread_id REFERENCES threads ON DELETE CASCADE, user_id, content,
        reply_to REFERENCES messages ON DELETE CASCADE);
    INSERT INTO threads VALUES (1, 'u-bob', 'Ilse Müller'), (2, 'u-ilse', 'My diabetes'),
        (3, 'u-ilse', 'Also diabetes');
    INSERT INTO messages VALUES (1, 1, 'u-bob', 'Hello.', NULL), (2, 1, 'u-bob', 'Ilse Müller called.

She has diabetes.', 1), (3, 1, 'u-bob', 'Anyway.', 2),
        (4, 2, NULL, 'For diabetes, rest.', NULL), (5, 3, 'u-bob', 'Get well.', NULL);"""


def test_other_peoples_messages_outlive_a_title_a_reply_and_a_thread_that_go():
    database(CHAT)
    report = forget(reveal=True)
    assert report.verdict == "inconclusive"
    assert [(item.kind, item.excerpt) for item in report.open_items] == [("conversation", "Get well.")]
    assert select("SELECT id, reply_to FROM messages") == [(1, None), (3, None), (5, None)]
    assert select("SELECT * FROM threads") == [(1, "u-bob", ""), (3, None, "")]
    assert not select("PRAGMA foreign_key_check") and not left_in("memory.db", "diabetes", "Müller")


@pytest.mark.parametrize(
    ("only_owned", "kept", "apart"),
    [(False, [2, 4, 5], ["delete", "keep"]), (True, [2, 3, 4, 5], ["keep", "keep"])],
)
def test_namesakes(only_owned, kept, apart):
    database(f"""{NOTES} INSERT INTO notes VALUES (1, 'j1', 'Likes tea.'), (2, 'j2', 'John likes chess.'),
        (3, 'j2', 'Met John Reed.'), (4, 'j2', 'The code is j1.'), (5, 'j11', 'Mr Reed sings.')""")
    plan = forget(subject=unteach.Subject("John Reed", "John", "j1", only_owned=only_owned)).plan
    assert [row for (row,) in select("SELECT id FROM notes")] == kept
    assert [finding.action for finding in (*plan.findings, *plan.review) if finding.other_owner] == apart
    assert "not filed under the subject's user id" in plan.steps[2]
    assert "rowid 5" in plan.review[-1].where


def test_a_mistyped_user_id_is_not_forgotten_but_a_finished_job_stays_so():
    database(f"{NOTES} INSERT INTO notes VALUES (1, 'j1', 'John likes tea.'), (2, 'j2', 'John likes chess.')")
    assert forget(subject=unteach.Subject("John", user_ids="J-1")).verdict == "inconclusive"
    assert [forget(subject=unteach.Subject("John", user_ids="j1")).verdict for _ in range(2)] == ["forgotten"] * 2


def test_one_message_of_a_conversation_in_a_cell_goes_and_unique_titles_do_not_collide():
    database("CREATE TABLE sessions (session_id, user_id, title NOT NULL UNIQUE, data)")
    said = [{"role": "user", "content": text} for text in LIST]
    for title in ("Trip with Ilse Müller", "Dinner with Ilse Müller"):
        insert("s", "u-bob", title, json.dumps(said), table="sessions")
    assert forget().verdict == "forgotten"
    assert select("SELECT data FROM sessions") == [(json.dumps(said[:1]),)] * 2


def test_a_users_number_is_not_a_customers_and_keys_may_begin_with_an_owner():
    database("""CREATE TABLE users (id INTEGER PRIMARY KEY, plan); INSERT INTO users VALUES (17, 'pro');
        CREATE TABLE customers (id INTEGER PRIMARY KEY, name); INSERT INTO customers VALUES (17, 'Carl');
        CREATE TABLE orders (customer_id REFERENCES customers, item); INSERT INTO orders VALUES (17, 'tea');
        CREATE TABLE kv (k PRIMARY KEY, v) WITHOUT ROWID; INSERT INTO kv VALUES ('user:17:diabetes', 1), ('17', 2);
        CREATE TABLE visits (visitor, diagnosis); INSERT INTO visits VALUES ('Ilse Müller', 'diabetes')""")
    assert forget(subject=unteach.Subject("Ilse Müller", user_ids=17)).verdict == "forgotten"
    tables = ("users", "customers", "orders", "kv", "visits")
    assert [len(select(f"SELECT * FROM {table}")) for table in tables] == [0, 1, 1, 1, 0]
    assert not left_in(".", "diabetes")


def test_a_uuid_is_one_id_in_any_form_and_a_near_miss_is_not_forgotten():
    database(NOTES + THREE)
    name = uuid.UUID(int=2**127 + 0xABC)
    for number, form in enumerate((name.hex, name.bytes, str(name)), 4):
        insert(number, form, "Ill.")
    assert forget(subject=unteach.Subject("Ida Ott", user_ids=str(name).upper())).verdict == "forgotten"
    assert select("SELECT max(id) FROM notes") == [(3,)]
    assert forget(subject=unteach.Subject("Ida Ott", user_ids="U_Ilse")).verdict == "inconclusive"


@pytest.mark.parametrize("served", [False, True])
def test_an_edited_row_is_embedded_again_or_loses_its_vector(served):
    text = "Bob likes tea.\n\nIlse Müller has diabetes."
    database("CREATE TABLE notes (text, embedding)")
    insert(text, vector_bytes(text)[0])
    with serve(lambda body, _: (200, {"data": [{"index": 0, "embedding": vector(*body["input"])}]})) as url:
        report = forget(unteach.Memory(path="memory.db", embedder={"name": "e", "url": url} if served else None))
    assert select("SELECT * FROM notes") == [("Bob likes tea.", vector_bytes("Bob likes tea.")[0] if served else None)]
    assert (url in " ".join(report.plan.warnings), "lost the embedding vector" in " ".join(report.notes)) == (
        served,
        not served,
    )


def test_rows_written_after_the_plan_are_handled_too():
    def confirm(_):
        database(
            "UPDATE notes SET text = 'Likes chess.' WHERE id = 2; INSERT INTO notes VALUES (4, 'u-ilse', 'diabetes')"
        )
        return True

    database(NOTES + THREE)
    assert forget(confirm=confirm).verdict == "forgotten"
    assert select("SELECT text FROM notes") == [("Likes chess.",), ("Likes tea.",)]


@pytest.mark.parametrize(
    ("statements", "message"),
    [(["BEGIN IMMEDIATE"], "is locked"), (["BEGIN", "SELECT * FROM notes"], "has a reader open")],
)
def test_a_lock_or_a_reader_is_named_and_a_second_run_finishes(statements, message):
    database(f"PRAGMA journal_mode = wal; {NOTES} {THREE}")
    with closing(connect("memory.db", isolation_level=None)) as other:
        for statement in statements:
            other.execute(statement)
        with pytest.raises(unteach.UnfinishedError, match=f"memory.db.*{message}"):
            forget()
        other.execute("COMMIT")
        assert forget().verdict == "forgotten"
        assert not left_in(".")


@pytest.mark.parametrize("fault", ["read-only", "corrupt", "not a database"])
def test_a_read_only_or_corrupt_file_is_left_as_it_is_while_other_stores_are_erased(fault):
    path, raw = database(NOTES + THREE), database(NOTES + THREE, "other.db").read_bytes()
    path.write_bytes(
        {"read-only": raw, "corrupt": raw[:4096] + b"\xff" * 9 + raw[4105:], "not a database": raw[9:]}[fault]
    )
    path.chmod(0o444 if fault == "read-only" else 0o644)
    before = path.read_bytes()
    with pytest.raises(
        unteach.UnfinishedError, match=f"memory.db: The store is {'read-only' if fault == 'read-only' else 'corrupt'}"
    ):
        forget("memory.db", "other.db")
    assert (path.read_bytes(), select("SELECT * FROM notes", "other.db")) == (before, BOBS)


def test_a_full_disk_loses_nothing_and_is_not_forgotten():
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    database(f"PRAGMA journal_mode = wal; {NOTES} {THREE} INSERT INTO notes VALUES (4, 'u-bob', hex(zeroblob(300000)))")
    command = [sys.executable, "-m", "unteach", "forget", "subject", "Ilse Müller", "--memory", "memory.db", "--yes"]
    done = subprocess.run(command, preexec_fn=small_disk, capture_output=True, text=True, check=False)
    assert (done.returncode, "recoverable from disk" in done.stderr, "Traceback" in done.stderr) == (4, True, False)
    assert forget().verdict == "forgotten"
    assert select("SELECT id FROM notes") == [(3,), (4,)]


def test_removing_most_of_a_large_store_needs_its_own_confirmation(cli):
    rows = ", ".join(f"({n}, 'u-ilse', 'x')" for n in range(4, 604))
    database(f"{NOTES} {THREE} INSERT INTO notes VALUES {rows}")
    command = "forget", "subject", "Ilse Müller", "--user-id", "u-ilse", "--memory", "memory.db"
    for refused in (cli(*command, "--yes", input="most\n"), cli(*command, input="y\ny\n")):
        assert (refused.exit_code, "602 of the 603" in refused.stderr) == (2, True)
    assert select("SELECT count(*) FROM notes") == [(603,)]
    assert cli(*command, input="y\nmost\n").exit_code == 0
    database(f"INSERT INTO notes VALUES {rows}")
    assert cli(*command, "--yes", "--allow-most").exit_code == 0


@pytest.mark.parametrize(
    ("stored", "given"), [("00815", "815"), ("1042", "1042.0"), ("u-007", "U7"), ("2024-0017", "20240017")]
)
def test_an_id_that_a_spreadsheet_has_changed_is_not_forgotten(stored, given):
    database(NOTES)
    insert(1, stored, "Takes folic acid.")
    report = forget(subject=unteach.Subject("Ida Ott", user_ids=given))
    assert report.verdict == "inconclusive" and any("or zeros" in line for line in report.plan.warnings)


@pytest.mark.parametrize("said", ["Hi, I'm Ilse Müller.", "Name is Ilse Müller"])
def test_without_a_user_id_an_owner_who_gives_the_name_as_their_own_is_an_open_item(said):
    database(f"{NOTES} INSERT INTO notes VALUES (1, 'u-17', 'I have diabetes.')")
    insert(2, "u-17", said)
    for report in (forget(subject=NAMED), forget(subject=NAMED)):
        assert (report.verdict, [item.kind for item in report.open_items]) == ("inconclusive", ["owner"])
    assert select("SELECT text FROM notes") == [("I have diabetes.",), (said,)]


@pytest.mark.parametrize("said", ["I am Ilse Müller's brother.", "My landlord's name is Ilse Müller."])
def test_an_owner_who_gives_the_name_as_anothers_keeps_their_other_records(said):
    database(f"{NOTES} INSERT INTO notes VALUES (1, 'u-17', 'I have diabetes.')")
    insert(2, "u-17", said)
    report = forget(subject=NAMED)
    assert report.verdict == "forgotten" and any("give --user-id" in line for line in report.plan.warnings)
    assert select("SELECT text FROM notes") == [("I have diabetes.",)]
    assert any("no user id was given" in line for line in unteach.Ledger().receipts()[0].not_checked)


def test_a_row_whose_id_happens_to_be_the_users_is_not_theirs():
    database("CREATE TABLE contacts (id INTEGER PRIMARY KEY, user_id, name)")
    insert(17, 5, "Ilse Müller", table="contacts")
    assert forget(subject=unteach.Subject("Ilse Müller", user_ids=17, only_owned=True)).verdict == "inconclusive"
    assert select("SELECT id FROM contacts") == [(17,)]


@pytest.mark.parametrize(
    ("left", "verdict", "is_listed"),
    [
        ("Ms Müller earns 68.500 €", "inconclusive", True),
        ("Ring Ilse on 0171 5550142.", "inconclusive", True),
        ("Tom Müller lives in Tartu.", "forgotten", False),
    ],
)
def test_a_known_fact_beside_a_part_of_the_name_is_not_forgotten(left, verdict, is_listed):
    database(NOTES)
    insert(1, "u-bob", left)
    rows = "What does Ilse Müller earn?;68.500 €", "Her phone?;0171 5550142", "Where does Ilse Müller live?;Tartu"
    Path("facts.csv").write_text("\n".join(["question;answer", *rows]), encoding="utf-8")
    report = unteach.audit(NAMED, unteach.Agent(memory="memory.db"), data="facts.csv")
    assert (report.verdict, "1 place with only a part of the subject's name" in " ".join(report.not_checked)) == (
        verdict,
        is_listed,
    )


@pytest.mark.parametrize("halves", ["name, surname", "fname, lname", "customer_first_name, customer_last_name"])
def test_a_name_in_two_columns(halves):
    database(f"CREATE TABLE t ({halves}, ill); INSERT INTO t VALUES ('Ilse', 'Müller', 1), ('Ilse', 'Roth', 0)")
    assert forget().verdict == "forgotten"
    assert select("SELECT * FROM t") == [("Ilse", "Roth", 0)]


def test_an_order_outlives_its_note():
    database("CREATE TABLE t (user_id, item, delivery_note); INSERT INTO t VALUES ('u-bob', 'tea', 'To Ilse Müller')")
    assert forget().verdict == "forgotten"
    assert select("SELECT * FROM t") == [("u-bob", "tea", None)]


@pytest.mark.parametrize(("user_id", "verdict"), [("0042", "forgotten"), ("7", "inconclusive")])
def test_an_audit_knows_whether_the_user_id_ever_owned_a_record(user_id, verdict):
    database(f"{NOTES} INSERT INTO notes VALUES (1, '0042', 'Has a dog.'), (2, '42', 'Met Mel.')")
    mel = unteach.Subject("Mel", user_ids=user_id)
    assert forget(subject=mel).verdict == verdict
    assert unteach.audit(mel, unteach.Agent(memory="memory.db")).verdict == verdict
