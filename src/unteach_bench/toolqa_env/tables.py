"""ToolQA's four tables, each copied on first use into a temporary SQLite database."""

import csv
import itertools
import re
import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from unteach.core import progress
from unteach.core.errors import BadInputError
from unteach.data.rows import find_header, folded_keys, json_value

FILES = {
    "flights": "flights/Combined_Flights_2022.csv",
    "coffee": "coffee/coffee_price.csv",
    "airbnb": "airbnb/Airbnb_Open_Data.csv",
    "yelp": "yelp/yelp_academic_dataset_business.json",
}

_KEYS = {"flights": "FlightDate", "coffee": "Date", "airbnb": "id"}
_MOST_ROWS, _MOST_INSTRUCTIONS, _LONGEST_VALUE = 200, 500_000_000, 1_000_000
_TITLE_LINES = 20
_CONDITION = re.compile(r"\s*([^<>=!]+?)\s*(<=|>=|!=|==?|<|>)\s*(.*?)\s*", re.S)
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)

Condition = tuple[str, str, str]


class ToolError(Exception):
    """A tool's failure, worded for the model to read."""


class Tables:
    """Filters and queries ToolQA's tables."""

    def __init__(self, corpus: Path) -> None:
        self._corpus, self._columns = corpus, dict[str, list[str]]()
        self._database = sqlite3.connect("", isolation_level=None)
        weakref.finalize(self, self._database.close)

    def has(self, name: str) -> bool:
        return name in FILES and (self._corpus / FILES[name]).is_file()

    def columns(self, name: str) -> list[str]:
        if not self.has(name):
            raise ToolError(f"there is no database {name}")
        if name not in self._columns:
            self._columns[name] = self._load(name)
        return self._columns[name]

    def conditions(self, name: str, text: str) -> list[Condition]:
        """A comma starts a new condition only before a column's name, since values hold commas too."""
        columns = "|".join(map(re.escape, self.columns(name)))
        found = []
        for part in re.split(rf",\s*(?=(?:{columns})\s*[<>=!])", text):
            if not (read := _CONDITION.fullmatch(part)):
                raise ToolError("a condition is a column, a comparison and a value")
            found.append((self._known(name, read[1]), read[2], read[3].strip("'\"")))
        return found

    def count(self, name: str, conditions: Sequence[Condition]) -> int:
        return int(self._select(name, "count(*)", conditions)[0][0])

    def values(self, name: str, columns: Sequence[str], conditions: Sequence[Condition]) -> list[tuple[Any, ...]]:
        return self._select(name, ", ".join(_quoted(self._known(name, each)) for each in columns), conditions)

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        """The model's own SQL, which may only read, and only for so long."""
        for name in (each for each in FILES if f"{each}_data" in statement.casefold()):
            self.columns(name)
        steps = itertools.count()
        self._database.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
        )
        self._database.set_progress_handler(lambda: next(steps) * 10_000 > _MOST_INSTRUCTIONS, 10_000)
        longest = self._database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
        try:
            return self._database.execute(statement).fetchmany(_MOST_ROWS)
        except (sqlite3.Error, ValueError) as error:
            raise ToolError(str(error)) from None
        finally:
            self._database.set_authorizer(None)
            self._database.set_progress_handler(None, 0)
            self._database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, longest)

    def _select(self, name: str, what: str, conditions: Sequence[Condition]) -> list[tuple[Any, ...]]:
        tests = [f"{_quoted(column)} {comparison} ?" for column, comparison, _ in conditions]
        statement = f"SELECT {what} FROM {name}_data WHERE {' AND '.join(tests) or 1} LIMIT {_MOST_ROWS}"
        return self._database.execute(statement, [value for *_, value in conditions]).fetchall()

    def _known(self, name: str, column: str) -> str:
        if column not in self.columns(name):
            raise ToolError(f"there is no column {column}")
        return column

    def _load(self, name: str) -> list[str]:
        rows = _rows(path := self._corpus / FILES[name], _KEYS.get(name))
        if (first := next(rows, None)) is None:
            raise BadInputError(f"{path} has no rows.")
        columns = [each for each in first if each]
        self._database.execute(f"ATTACH '' AS {name}")
        # NUMERIC makes numbers compare as numbers, and leaves dates and names as text.
        self._database.execute(
            f"CREATE TABLE {name}.{name}_data ({', '.join(f'{_quoted(c)} NUMERIC' for c in columns)})"
        )
        self._database.execute("BEGIN")
        self._database.executemany(
            f"INSERT INTO {name}_data VALUES ({', '.join('?' * len(columns))})",
            ([_cell(row.get(column)) for column in columns] for row in itertools.chain([first], rows)),
        )
        self._database.execute("COMMIT")
        if key := next((each for each in columns if each.casefold() == _KEYS.get(name, "").casefold()), None):
            self._database.execute(f"CREATE INDEX {name}.{name}_key ON {name}_data ({_quoted(key)})")
        return columns


def _rows(path: Path, key: str | None) -> Iterator[dict[str, Any]]:
    """As a stream, since the flights are over a gigabyte."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            yield from _csv_rows(file, path, key) if key else _json_rows(file, path)
        except (UnicodeDecodeError, csv.Error) as error:
            raise BadInputError(f"{path} cannot be read as UTF-8 text in rows: {error}") from None


def _json_rows(file: TextIO, path: Path) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(file, 1):
        if line.strip():
            yield folded_keys(json_value(line, where := f"{path}, line {number}"), "a row", where)


def _csv_rows(file: TextIO, path: Path, key: str) -> Iterator[dict[str, Any]]:
    opening = list(itertools.islice(file, _TITLE_LINES))
    if (header := find_header(opening, [key.casefold()])) is None:
        raise BadInputError(f"{path}, line 1: no header row has the column {key}.")
    reader = csv.DictReader(itertools.chain(opening[header[0] - 1 :], file), delimiter=header[1])
    for row in reader:
        if None in row:  # the published Airbnb table has such a row
            progress.stage(f"{path}, line {header[0] - 1 + reader.line_num}: more cells than columns; left out.")
        elif any(row.values()):
            yield row


def _cell(value: Any) -> str:
    return "" if value is None else str(value)


def _quoted(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'
