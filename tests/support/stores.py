"""Stores built with their own libraries, and plain ways to look into their files."""

import hashlib
import json
import os
import sqlite3
import struct
from contextlib import closing
from pathlib import Path

import unteach

ILSE = unteach.Subject("Ilse Müller", ["ilse@example.org"], ["u-ilse"])
SECRETS = ("Müller", "M\\u00fcller", "diabetes", "u-ilse")
DIMENSIONS = 8


def connect(path, **options):
    """Debian's SQLite overwrites what it deletes, which would hide a weak purge."""
    connection = sqlite3.connect(path, check_same_thread=False, **options)
    connection.execute("PRAGMA secure_delete = OFF")
    return connection


def database(script, path="memory.db"):
    with closing(connect(path)) as connection:
        connection.executescript(script)
    return Path(path)


def select(query, path="memory.db"):
    with closing(connect(path)) as connection:
        return connection.execute(query).fetchall()


def vector(text):
    return [byte / 256 + 1 / 1024 for byte in hashlib.sha256(text.encode()).digest()[:DIMENSIONS]]


def embed(texts):
    return [vector(text) for text in texts]


def vector_bytes(text):
    """As SQLite and HNSW files hold it, as a pickle does, and as JSON would begin it."""
    numbers = vector(text)
    pickled = b"G".join(struct.pack(">d", number) for number in numbers)
    return [struct.pack(f"<{DIMENSIONS}f", *numbers), pickled, json.dumps(numbers[:3])[1:-1].encode()]


def snapshot(*places):
    files = [file for place in map(Path, places) for file in [place, *place.rglob("*")] if file.is_file()]
    return {file: file.read_bytes() for file in files}


def left_in(place, *secrets):
    """Which secrets the bytes, or the names, of the files under a place still hold."""
    wanted = [each if isinstance(each, bytes) else each.encode() for each in secrets or SECRETS]
    return {
        (file.name, each) for file, raw in snapshot(place).items() for each in wanted if each in raw + os.fsencode(file)
    }


def forget(*memory, subject=ILSE, **options):
    return unteach.forget(subject, unteach.Agent(memory=memory or ["memory.db"]), **options)


def scan(*memory, subject=ILSE, **options):
    return unteach.scan(subject, unteach.Agent(memory=memory or ["memory.db"]), **options)


def excerpts(findings, action):
    return [finding.excerpt for finding in findings if finding.action == action]
