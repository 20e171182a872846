"""Times erasure from an SQLite store with a full-text index, against the purge that one would write by hand.

Each run is a process of its own on a fresh copy of the store. Run it on a quiet machine.
"""

import argparse
import json
import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import accumulate
from pathlib import Path

from record import save_run

PEOPLE = 20_000
SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE memories (id INTEGER PRIMARY KEY, user_id TEXT, content TEXT, created_at TEXT);
    CREATE VIRTUAL TABLE fts USING fts5(content, content = memories, content_rowid = id);
    CREATE TRIGGER removed AFTER DELETE ON memories
        BEGIN INSERT INTO fts (fts, rowid, content) VALUES ('delete', old.id, old.content); END"""
# Each prints the seconds that its work took, without the start of Python and its imports.
BY_HAND = """
import csv, sqlite3, time
started, (request,) = time.perf_counter(), csv.DictReader(open("requests.csv", encoding="utf-8"))
db = sqlite3.connect("memory.db", isolation_level=None)
db.execute("DELETE FROM memories WHERE user_id = ? OR content LIKE ?", [request["user_id"], f"%{request['name']}%"])
db.executescript("INSERT INTO fts (fts) VALUES ('optimize'); VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
db.close()
print(time.perf_counter() - started)"""
UNTEACH = """
import time
from unteach import Agent, forget, read_subjects
started = time.perf_counter()
assert forget(read_subjects("requests.csv"), Agent(memory="memory.db")).verdict == "forgotten"
print(time.perf_counter() - started)"""


def build(path: Path, records: int, seed: int) -> list[tuple[str, str]]:
    """Invented words with a Zipf distribution. Each record has an owner, and one in five names somebody."""
    rng = random.Random(seed)

    def word(syllables: int) -> str:
        return "".join(rng.choice("bcdfghklmnprstvz") + rng.choice("aeiou") for _ in range(syllables))

    words = [word(rng.randint(1, 4)) for _ in range(30_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    names = [f"{word(3).title()} {word(3).title()}{'ü' * (number % 10 == 0)}n" for number in range(PEOPLE)]

    def row(number: int) -> tuple:
        text = rng.choices(words, cum_weights=weights, k=32)
        if rng.random() < 0.2:
            text[rng.randrange(len(text))] = rng.choice(names)
        return number, f"user-{rng.randrange(PEOPLE)}", " ".join(text) + ".", f"2026-{number % 12 + 1:02}-01T09:00:00"

    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(SCHEMA)
        connection.executemany("INSERT INTO memories VALUES (?, ?, ?, ?)", map(row, range(records)))
        connection.execute("INSERT INTO fts (fts) VALUES ('rebuild')")
    return [(name, f"user-{number}") for number, name in enumerate(names)]


def run(program: str, store: Path, requests: list[tuple[str, str]]) -> dict:
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        shutil.copy(store, folder / "memory.db")
        rows = "".join(f"{name},{user}\n" for name, user in [("name", "user_id"), *requests])
        (folder / "requests.csv").write_text(rows, encoding="utf-8")
        os.sync()
        environment = os.environ | {"UNTEACH_HOME": place, "UNTEACH_KEY_FILE": str(folder / "key")}
        started = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-c", program], cwd=place, env=environment, stdout=subprocess.PIPE
        ) as child:
            seconds, (_, status, usage) = float(child.stdout.read()), os.wait4(child.pid, 0)
        whole = time.perf_counter() - started
        assert status == 0
        with closing(sqlite3.connect(folder / "memory.db")) as connection:
            (left,) = connection.execute("SELECT count(*) FROM memories").fetchone()
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return {"seconds": seconds, "seconds_with_start_up": whole, "peak_mb": peak, "records_left": left}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as place:
        small, large = Path(place, "small.db"), Path(place, "large.db")
        people = build(small, 100_000, options.seed)
        build(large, 1_000_000, options.seed)
        cases = {
            "by_hand_100k": (BY_HAND, small, people[:1]),
            "unteach_100k": (UNTEACH, small, people[:1]),
            "unteach_100k_1000_requests": (UNTEACH, small, people[:1000]),
            "by_hand_1m": (BY_HAND, large, people[:1]),
            "unteach_1m": (UNTEACH, large, people[:1]),
        }
        rounds = [{name: run(*case) for name, case in cases.items()} for _ in range(options.runs)]
        sizes = {"store_mb_100k": round(small.stat().st_size / 1e6), "store_mb_1m": round(large.stat().st_size / 1e6)}
    metrics = {
        name: {key: round(statistics.median(each[name][key] for each in rounds), 2) for key in rounds[0][name]}
        | {"each_run_seconds": [round(each[name]["seconds"], 2) for each in rounds]}
        for name in cases
    }
    for size in ("100k", "1m"):
        assert metrics[f"by_hand_{size}"]["records_left"] == metrics[f"unteach_{size}"]["records_left"]
    pairs = {
        "100k_over_by_hand": ("unteach_100k", "by_hand_100k"),
        "1m_over_100k": ("unteach_1m", "unteach_100k"),
        "1000_requests_over_one": ("unteach_100k_1000_requests", "unteach_100k"),
    }
    ratios = {name: round(metrics[a]["seconds"] / metrics[b]["seconds"], 2) for name, (a, b) in pairs.items()}
    saved = {"model": None, "seed": options.seed, "runs": options.runs, "records": [100_000, 1_000_000]}
    save_run(Path(__file__).parent / "results/memory.json", saved | {"metrics": metrics | sizes | {"ratios": ratios}})
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
