"""Writes a case's files, and registers for each a strict reader, which gives its records as (place, fields)."""

import csv
import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field


@dataclass
class Table:
    """`rows` pairs each row with the columns that must stay as they are; none, for a row of the subject's."""

    name: str
    definition: str
    rows: list = field(default_factory=list)


def _register(case, name, rows, read):
    case.readers[name] = lambda path: [(name, record) for record in read(path)]
    for row, staying in rows:
        if staying:
            case.keep(name, {column: row[column] for column in staying})


def _write(case, name, text, newline="\n"):
    (path := case.folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8", newline=newline)


def write_lines(case, name, lines):
    """`lines` pairs each line with whether it must stay as it is."""
    _write(case, name, "".join(f"{line}\n" for line, _ in lines), case.pick("\n", "\n", "\n", "\r\n"))
    rows = [({"line": line}, ["line"]) for line, stays in lines if stays and line]
    _register(case, name, rows, lambda path: ({"line": line} for line in path.read_text("utf-8").splitlines()))


def write_json_lines(case, name, rows):
    escaped = case.chance(0.5)
    _write(case, name, "".join(json.dumps(row, ensure_ascii=escaped) + "\n" for row, _ in rows))
    _register(case, name, rows, lambda path: map(json.loads, path.read_bytes().splitlines()))


def write_json(case, name, rows):
    key, records = case.pick(None, "data", "items"), [row for row, _ in rows]
    whole = {"version": 2, key: records} if key else records
    _write(case, name, json.dumps(whole, indent=case.pick(None, 2), ensure_ascii=case.chance(0.5)))
    _register(case, name, rows, lambda path: json.loads(path.read_bytes())[key or slice(None)])


def write_csv(case, stem, rows):
    delimiter = case.pick(",", ",", ";", "\t", "|")
    name = stem + (case.pick(".tsv", ".txt") if delimiter == "\t" else ".csv")
    rows = [({key: "" if value is None else str(value) for key, value in row.items()}, kept) for row, kept in rows]
    with (case.folder / name).open("w", encoding=case.pick("utf-8", "utf-8", "utf-8-sig"), newline="") as file:
        quoting = case.pick(csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
        writer = csv.DictWriter(file, list(rows[0][0]), delimiter=delimiter, quoting=quoting)
        writer.writeheader()
        writer.writerows(row for row, _ in rows)

    def read(path):
        with path.open(encoding="utf-8-sig", newline="") as file:
            header, *body = csv.reader(file, delimiter=delimiter, strict=True)
        return [dict(zip(header, cells, strict=True)) for cells in body]

    _register(case, name, rows, read)


def write_sqlite(case, name, tables):
    with closing(sqlite3.connect(case.folder / name)) as connection, connection:
        connection.execute("PRAGMA synchronous = OFF")
        for table in tables:
            connection.execute(f'CREATE TABLE "{table.name}" ({table.definition})')
            for row, staying in table.rows:
                marks = ", ".join("?" * len(row))
                connection.execute(f'INSERT INTO "{table.name}" ({", ".join(row)}) VALUES ({marks})', [*row.values()])
                if staying:
                    case.keep(table.name, {column: row[column] for column in staying})

    def read(path):
        with closing(sqlite3.connect(path)) as connection:
            if broken := connection.execute("PRAGMA foreign_key_check").fetchall():
                raise ValueError(f"rows point to nothing: {broken}")
            connection.row_factory = sqlite3.Row
            return [(t.name, dict(row)) for t in tables for row in connection.execute(f'SELECT * FROM "{t.name}"')]

    case.readers[name] = read


def write_rows(case, kind, stem, rows):
    """Flat rows, in any of the formats."""
    if kind == "SQLite":
        first, *rest = rows[0][0]
        table = Table(stem, ", ".join([f"{first} PRIMARY KEY", *rest]), rows)
        write_sqlite(case, case.pick("memory.db", "app.sqlite3"), [table])
    elif kind == "CSV":
        write_csv(case, stem, rows)
    elif kind == "JSON":
        write_json(case, f"{stem}.json", rows)
    else:
        write_json_lines(case, stem + case.pick(".jsonl", ".jsonl", ".ndjson"), rows)
