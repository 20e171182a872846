"""One run at a time holds a store."""

import json
import logging
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import pytest

import unteach
from support.racing import PROCESSES, forget_at_once, hold_for_ever
from unteach.channels.memory.stores.locks import holding

USERS = {"u-ilse": "Ilse Müller", "u-omar": "Omar Haddad", "u-bob": "Bob Stone"}
ROWS = [(n, user, f"Note {n}") for n, user in enumerate([*USERS] * 40)]


@pytest.fixture(autouse=True)
def _folders():
    for name in ("state/inner", "other"):
        Path(name).mkdir(parents=True)
    Path("state/inner/a.md").touch()
    Path("link").symlink_to("state/inner")


def hold(*names):
    with holding(map(Path, names)):
        return True


@pytest.mark.parametrize(
    ("first", "second"),
    [("state", "state"), ("state", "state/inner/a.md"), ("state/inner/a.md", "state"), ("link", "state/inner")],
)
def test_a_second_run_waits_and_says_so(first, second, caplog):
    before = set(Path().rglob("*"))
    with caplog.at_level(logging.INFO, "unteach"), ThreadPoolExecutor() as pool:
        with holding([Path(first)]):
            assert pool.submit(hold, "other").result(30)
            assert not wait([waiting := pool.submit(hold, second)], 0.5).done
            assert set(Path().rglob("*")) == before
        assert waiting.result(30)
    assert "Waiting for another run" in caplog.text


def test_a_thread_may_nest_it_and_keeps_the_outer_lock():
    with ThreadPoolExecutor() as pool, holding([Path("state/inner"), Path("link"), None]):
        assert hold("state/inner/a.md") and hold("state", "other")
        assert pool.submit(hold, "other").result(30)
        assert not wait([pool.submit(hold, "state")], 0.3).done


def test_stores_named_in_opposite_orders_never_deadlock():
    with ThreadPoolExecutor() as pool:
        orders = [("state", "other"), ("other", "state/inner"), ("link", "other", ".")] * 30
        assert all(pool.map(lambda names: hold(*names), orders, timeout=60))


def test_a_killed_run_frees_the_store():
    (process := PROCESSES.Process(target=hold_for_ever, args=(Path("state"), held := PROCESSES.Event()))).start()
    with ThreadPoolExecutor() as pool:
        try:
            assert held.wait(120)
            assert not wait([waiting := pool.submit(hold, "state")], 0.3).done
        finally:
            process.kill()
        assert waiting.result(30)


@pytest.mark.parametrize("pairs", [2, pytest.param(200, marks=pytest.mark.slow)])
def test_simultaneous_runs_lose_nothing(pairs):
    kept = [row for row in ROWS if row[1] == "u-bob"]
    for pair in range(pairs):
        shutil.rmtree("state")
        Path("state/inner").mkdir(parents=True)
        (lines := Path("state/inner/notes.jsonl")).write_text(
            "".join(json.dumps({"n": n, "user_id": user, "text": text}) + "\n" for n, user, text in ROWS)
        )
        with closing(sqlite3.connect("state/inner/notes.db")) as connection, connection:
            connection.execute("CREATE TABLE notes (id INTEGER PRIMARY KEY, user_id, text)")
            connection.executemany("INSERT INTO notes VALUES (?, ?, ?)", ROWS)
        second = (["state"], ["state/inner/notes.db", str(lines)], ["state/inner"])[pair % 3]
        runs = [
            (unteach.Subject(USERS[user], user_ids=[user]), places, f"home-{pair}-{user}")
            for user, places in (("u-ilse", ["state"]), ("u-omar", second))
        ]
        assert forget_at_once(runs) == [0, 0]
        assert [tuple(json.loads(line).values()) for line in lines.read_text().splitlines()] == kept
        with closing(sqlite3.connect("state/inner/notes.db")) as connection:
            assert connection.execute("SELECT * FROM notes").fetchall() == kept
        assert sorted(path.name for path in lines.parent.iterdir()) == ["notes.db", "notes.jsonl"]
