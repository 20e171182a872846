"""Erasing the cast's subject from the folder `state`, and judging the result from outside."""

import json
from pathlib import Path

import unteach
from support.stacks.cast import NAME, USER
from support.stores import database, left_in, select

BY_NAME = unteach.Subject(NAME)
BY_ID = unteach.Subject(NAME, user_ids=USER)
DATABASE = "state/app.db"


def write(name, content):
    (path := Path("state", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def create(script):
    Path("state").mkdir(exist_ok=True)
    return database(script, DATABASE)


def rows(table, columns="*"):
    return select(f'SELECT {columns} FROM "{table}" ORDER BY rowid', DATABASE)


def erase(subject=BY_ID, **options):
    return unteach.forget(subject, unteach.Agent(memory=["state"]), **options)


def guarded(result, subject=BY_NAME):
    """What the guard lets a model see of a tool's result."""

    def search(query: str) -> str:
        """Searches the records."""
        return result

    unteach.forget(subject, record_only=True)
    return unteach.Guard().toolbox([search]).call("search", {"query": "latest"})


def assert_forgotten(report, *secrets):
    assert not left_in("state", *secrets)
    assert report.verdict == "forgotten", report.reasons
    assert not report.open_items


def assert_open(report):
    assert report.verdict == "inconclusive", report.reasons
    assert report.open_items


def assert_gone_or_open(report, left):
    """For what may either be erased or be left to a reviewer. `left` is what the test still found."""
    if left or report.verdict != "forgotten":
        assert_open(report)
