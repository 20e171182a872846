"""`kill -9` at random moments, with and without a program that goes on writing."""

import json
import multiprocessing
import random
import shutil
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from pathlib import Path

import psycopg
import pytest

import unteach
from support.postgres import postgres
from support.stores import connect, database, embed, forget, left_in, select

pytestmark = pytest.mark.slow

KILLS = 50
ROWS = [
    (
        n,
        *(
            ("u-ilse", f"Has diabetes {n}")
            if n % 9 == 0
            else ("u-bob", f"Tea {n}" + "\n\nIlse Müller has diabetes" * (n % 9 == 1))
        ),
    )
    for n in range(900)
]
KEPT = {(n, f"Tea {n}") for n, user, _ in ROWS if user == "u-bob"}
# Forked from a process that has imported Unteach, so that every kill falls in the job and none in start-up.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["unteach._api", "unteach.channels.memory.stores.postgres", "support.stores"])


class Sqlite:
    place = "state"

    def __init__(self, journal):
        self.journal = journal

    def build(self):
        database(
            f"""PRAGMA journal_mode = {self.journal}; CREATE TABLE notes (id INTEGER PRIMARY KEY, user_id, text);
            CREATE VIRTUAL TABLE fts USING fts5(text, content = notes, content_rowid = id);
            CREATE TRIGGER added AFTER INSERT ON notes
                BEGIN INSERT INTO fts (rowid, text) VALUES (new.id, new.text); END""",
            "state/db",
        )
        self.add(ROWS)

    def add(self, rows):
        with closing(connect("state/db", timeout=60)) as connection, connection:
            connection.executemany("INSERT INTO notes VALUES (?, ?, ?)", rows)

    def rows(self):
        assert select("PRAGMA integrity_check", "state/db") == [("ok",)]
        return select("SELECT id, text FROM notes", "state/db")

    def left(self):
        return left_in("state")


class Files(Sqlite):
    def __init__(self):
        pass

    def build(self):
        self.add(ROWS)

    def add(self, rows):
        for number, user, text in rows:
            with Path(f"state/{number % 3}.jsonl").open("a") as file:
                file.write(json.dumps({"n": number, "user_id": user, "text": text}) + "\n")

    def rows(self):
        # A line that was appended to a file as it was replaced waits in the old one, for the next run.
        files = [*Path("state").glob("*.jsonl"), *Path("state").glob(".*.unteach-old")]
        return [(row["n"], row["text"]) for file in files for row in map(json.loads, file.read_text().splitlines())]


class Chroma(Files):
    def opened(self):
        import chromadb

        return closing(chromadb.PersistentClient("state", chromadb.Settings(anonymized_telemetry=False)))

    def build(self):
        if not Path("built").exists():
            ids, users, texts = map(list, zip(*ROWS, strict=True))
            with self.opened() as client:
                notes = client.create_collection(
                    "notes", metadata={"hnsw:sync_threshold": 500}, embedding_function=None
                )
                notes.add(list(map(str, ids)), embed(map(str, ids)), [{"user_id": user} for user in users], texts)
            shutil.copytree("state", "built")
        shutil.copytree("built", "state", dirs_exist_ok=True)

    def rows(self):
        with self.opened() as client:
            found = client.get_collection("notes", embedding_function=None).get(include=["documents", "embeddings"])
        vectors = dict(zip(found["ids"], found["embeddings"].tolist(), strict=True))
        assert all([vectors[name]] == embed([name]) for name in vectors if int(name) % 9 > 1)
        return list(zip(map(int, found["ids"]), found["documents"], strict=True))


class Postgres:
    def __init__(self, url, data):
        self.place, self.data = f"{url}/postgres", data

    def run(self, script, rows=None):
        with psycopg.connect(self.place, autocommit=True) as connection:
            cursor = connection.cursor()
            cursor.executemany(script, rows) if rows else cursor.execute(script)
            return cursor.fetchall() if cursor.description else None

    def build(self):
        self.run("DROP TABLE IF EXISTS notes; CREATE TABLE notes (id int PRIMARY KEY, user_id text, text text)")
        self.add(ROWS)

    def add(self, rows):
        self.run("INSERT INTO notes VALUES (%s, %s, %s)", rows)

    def rows(self):
        return self.run("SELECT id, text FROM notes")

    def left(self):
        return left_in(self.data / "base")


def keep_writing(store, written, stop):
    while not stop.is_set():
        try:
            store.add([(1000 + len(written), "u-carl", "Chess")])
        except sqlite3.OperationalError as error:
            # SQLite refuses a new connection's first write to a full-text table if any VACUUM ends just then.
            if "vtable constructor failed" not in str(error):
                raise
            continue
        written.append((1000 + len(written), "Chess"))
        stop.wait(0.005)


def run_until(seconds, place):
    """How long the job took, or None if it was killed first."""
    (process := PROCESSES.Process(target=forget, args=(place,))).start()
    started = time.monotonic()
    process.join(seconds)
    if process.exitcode is None:
        process.kill()  # it may have ended just now, which this forgives
        process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return None if process.exitcode else time.monotonic() - started


@pytest.mark.parametrize(
    ("kind", "live"),
    [*((kind, live) for kind in ("wal", "delete", "files", "postgres") for live in (False, True)), ("chroma", False)],
)
def test_a_kill_loses_no_bystander_and_the_next_run_finishes(kind, live, monkeypatch):
    monkeypatch.setattr("unteach.core.limits.LOCK_WAIT_SECONDS", 30)
    rng, span, kills = random.Random(0), None, 0
    with postgres(pgvector=False) if kind == "postgres" else nullcontext() as server:
        store = (
            Postgres(*server)
            if server
            else Files()
            if kind == "files"
            else Chroma()
            if kind == "chroma"
            else Sqlite(kind)
        )
        while kills < KILLS:
            shutil.rmtree("state", ignore_errors=True)
            Path("state").mkdir()
            store.build()
            written, stop = [], threading.Event()
            with ThreadPoolExecutor() as pool:
                writer = pool.submit(keep_writing, store, written, stop) if live else pool.submit(int)
                try:
                    took = run_until(span and rng.uniform(0, span), store.place)
                    span, kills = span or took, kills + (took is None)
                    if not live and kills % 2:  # reading would also recover, and the next run must do without
                        assert {(n, text.partition("\n")[0]) for n, text in store.rows()} >= KEPT
                    assert forget(store.place).verdict == "forgotten"
                finally:
                    stop.set()
            writer.result()
            assert not store.left()
            assert sorted(store.rows()) == sorted([*KEPT, *written])
    assert unteach.Ledger().verify() == []
