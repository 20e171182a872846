"""Erases each customer and employee of the Chinook sample database, and compares every row before and after."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

from erasure_common import Show, Store, Tally, half_of

import unteach

OWN_ROWS = {
    "Customer": {
        "Customer": "SELECT CustomerId FROM Customer WHERE CustomerId = ?",
        "Invoice": "SELECT InvoiceId FROM Invoice WHERE CustomerId = ?",
        "InvoiceLine": "SELECT InvoiceLineId FROM InvoiceLine JOIN Invoice USING (InvoiceId) WHERE CustomerId = ?",
    },
    "Employee": {"Employee": "SELECT EmployeeId FROM Employee WHERE EmployeeId = ?"},
}
REFERENCES = {"Customer": (), "Employee": ("SupportRepId", "ReportsTo")}

Rows = dict[tuple, dict]


def read(path: Path) -> Rows:
    """Every row, by its table and its primary key."""
    rows = {}
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            keys = [column["name"] for column in connection.execute(f"PRAGMA table_info({table})") if column["pk"]]
            for row in connection.execute(f"SELECT * FROM {table}"):
                rows[table, *(row[key] for key in keys)] = dict(row)
        assert connection.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
    return rows


def own_rows(source: Path, table: str, number: int) -> set[tuple]:
    with closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)) as connection:
        return {(name, *key) for name, query in OWN_ROWS[table].items() for key in connection.execute(query, [number])}


def holds_data(before: dict, after: dict) -> bool:
    """A row that others need may keep its keys, and nothing else."""
    facts = (column for column in before if not column.endswith("Id") and column != "ReportsTo")
    return any(before[column] is not None and after.get(column) == before[column] for column in facts)


def harmed(before: dict, after: dict | None, person: tuple[str, int], name: str) -> bool:
    table, number = person

    def allowed(column: str) -> bool:
        cleared = column in REFERENCES[table] and before[column] == number and after[column] is None
        return cleared or name in str(before[column])

    return after is None or not all(allowed(column) for column in before if before[column] != after[column])


def measure(data: Path, half: str, show: Show) -> dict:
    source = data / "chinook/Chinook_Sqlite.sqlite"
    before, store = read(source), Store("chinook.sqlite", partial(shutil.copyfile, source), read)
    people = [key for table in OWN_ROWS for key in half_of(sorted(key for key in before if key[0] == table), half)]
    figures = {}
    for layout in ("by_name", "by_name_and_id"):
        tally = Tally()
        for person in people:
            name, own = "{FirstName} {LastName}".format_map(before[person]), own_rows(source, *person)
            ids = [person[1]] if layout == "by_name_and_id" else []
            after = tally.erase(unteach.Subject(name, user_ids=ids), store)
            left = {key for key in own if holds_data(before[key], after.get(key, {}))}
            changed = (key for key in before if key not in own and before[key] != after.get(key))
            lost = {key for key in changed if harmed(before[key], after.get(key), person, name)}
            tally.add("own_rows_left", (key in left for key in own))
            tally.add("other_rows_changed", (key in lost for key in before if key not in own))
            if left or lost or tally.verdicts[-1] != "forgotten":
                show(f"{layout}, {name}: {tally.verdicts[-1]}; kept {sorted(left)[:9]}; changed {sorted(lost)[:9]}")
        figures[layout] = tally.figures()
    return figures
