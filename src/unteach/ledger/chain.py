"""The ledger's file: a chain of entries, each signed together with the one before it, and the sealed identifiers.

A chain cannot show that its end was cut off, so the last entry's hash is also kept beside the key.
"""

import json
import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from unteach.core import limits
from unteach.core.atomic import staged, write_text
from unteach.core.errors import BadInputError, UnfinishedError
from unteach.core.record import Record
from unteach.ledger.keys import LedgerKey, create_key, key_file, note_home, signs_of_a_ledger

LEDGER_FILE = "ledger.sqlite"
FORMAT_VERSION = 1

_SCHEMA = (
    "CREATE TABLE about (id TEXT NOT NULL, key_check TEXT NOT NULL)",
    "CREATE TABLE entries (number INTEGER PRIMARY KEY, body TEXT NOT NULL, hash TEXT NOT NULL)",
    "CREATE TABLE sealed (request TEXT PRIMARY KEY, identifiers BLOB NOT NULL)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
Document = TypeVar("Document", bound=Record)

IDENTITIES, OPEN_ITEMS = "identities", "open items"
_DOCUMENT_VERSION = 1


class HashChain:
    """The ledger's verified entries, within one transaction. `problems` lists any signs of tampering."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        about = connection.execute("SELECT id, key_check FROM about").fetchone() or ("", "")
        path = self.key_file = key_file(about[0])
        self.key, self._head_file = LedgerKey(path, about[0]), path.with_name(f"{about[0]}.head")
        if self.key.sign("key check") != about[1]:
            raise UnfinishedError(f"{path} is not the key of this ledger. Set UNTEACH_KEY_FILE to the right key file.")
        self.entries: list[dict[str, Any]] = []
        self.problems: list[str] = []
        self._last = ""
        rows = connection.execute("SELECT * FROM entries ORDER BY number")
        for expected, (number, body, signed) in enumerate(rows, 1):
            if number == expected and signed == self.key.sign(f"{self._last}\n{body}"):
                self.entries.append(json.loads(body) | {"number": number, "hash": signed})
            elif not self.problems:
                self.problems.append(
                    f"Entry {expected} of the ledger was changed, removed or inserted after it was signed."
                )
            self._last = signed

    def append(self, event: str, **fields: Any) -> dict[str, Any]:
        entry = {"event": event, "created": datetime.now(UTC).isoformat(timespec="seconds"), **fields}
        body, number = json.dumps(entry), len(self.entries) + 1
        self._last = self.key.sign(f"{self._last}\n{body}")
        self.connection.execute("INSERT INTO entries VALUES (?, ?, ?)", (number, body, self._last))
        self.entries.append(entry | {"number": number, "hash": self._last})
        return self.entries[-1]

    def truncation(self) -> str | None:
        """A message if the chain's latest entries are missing, else None."""
        head = self._head_file.read_text(encoding="ascii").strip() if self._head_file.exists() else None
        if head is None or any(entry["hash"] == head for entry in self.entries):
            return None
        return (
            "The ledger's latest entries are missing: it was cut short, or restored from a backup. To accept the "
            f"loss of those entries, delete {self._head_file}."
        )

    def note_head(self) -> None:
        # The key may be a read-only secret. And a head that is no longer in the chain is evidence, so it stays.
        with suppress(OSError):
            if self.entries and not self.truncation():
                write_text(self._head_file, self._last + "\n")


class LedgerVersion:
    """The state of a ledger's files when it was read, by which a guard notices changes."""

    def __init__(self, home: Path, chain: HashChain) -> None:
        self._ledger = home / LEDGER_FILE
        self._files = str(self._ledger), str(chain.key_file)
        self._stamps, self._last = self._stamped(), [(entry["hash"],) for entry in chain.entries[-1:]]

    def files_changed(self) -> bool:
        """Compares file times and sizes, which is quick enough for every message."""
        return self._stamped() != self._stamps

    def chain_grew(self) -> bool:
        """Compares the last entry, for file systems whose times are coarse or cached."""
        try:
            address = f"{self._ledger.as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, uri=True, timeout=limits.LOCK_WAIT_SECONDS)) as connection:
                last = connection.execute("SELECT hash FROM entries ORDER BY number DESC LIMIT 1").fetchall()
        except sqlite3.Error:
            return True
        return last != self._last

    def _stamped(self) -> list[tuple[int, ...]]:
        try:
            return [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, self._files)]
        except OSError:
            return []


def has_ledger(home: Path) -> bool:
    """Raises if the home had one that is now missing or empty, since its requests would silently lapse."""
    path = home / LEDGER_FILE
    if path.exists() and path.stat().st_size:
        return True
    signs = signs_of_a_ledger(home)
    if path.exists():
        if path.stat().st_size:  # another run has just made it
            return True
        signs.insert(0, path)
    if signs:
        state = "empty" if path in signs else "gone"
        raise UnfinishedError(
            f"There is no ledger in {home}, but there was one: {LEDGER_FILE} is {state}. "
            "Restore it from a backup, or give --home if it has moved. To start afresh, with no earlier request in "
            f"force, delete {' and '.join(map(str, signs))}."
        )
    return False


@contextmanager
def open_chain(home: Path, *, write: bool = False, create: bool = False) -> Iterator[HashChain]:
    """One transaction. Raises for a ledger that is missing or unreadable, which is never taken for an empty one."""
    path = home / LEDGER_FILE
    if not (has_ledger(home) or create):
        raise BadInputError(f"There is no ledger in {home}. Give --home, or record a request with `unteach forget`.")
    address, wait = f"{path.absolute().as_uri()}?mode=rw", limits.LOCK_WAIT_SECONDS
    try:
        if create and not path.exists():
            _create(path)
        with closing(sqlite3.connect(address, uri=True, isolation_level=None, timeout=wait)) as connection:
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            _require_version(connection.execute("PRAGMA user_version").fetchone()[0], FORMAT_VERSION, str(path))
            chain = HashChain(connection)
            note_home(home, chain.key_file)
            yield chain
            connection.execute("COMMIT")
            if write:  # under the lock again, so that an older head cannot overwrite a newer one
                connection.execute("BEGIN IMMEDIATE")
                chain.note_head()
    except sqlite3.Error as error:
        raise UnfinishedError(f"The ledger {path} cannot be used: {error}.") from None


def _require_version(version: object, known: int, what: str) -> None:
    if version != known:
        raise UnfinishedError(
            f"{what} has format version {version}, but this release of Unteach reads only version {known}. Use the "
            "release that wrote it."
        )


def _create(path: Path) -> None:
    """Creates the ledger atomically, so that an empty file always means damage."""
    ledger_id = secrets.token_hex(8)
    with staged(path, overwrite=False) as partial, closing(sqlite3.connect(partial)) as connection, connection:
        create_key(key := key_file(ledger_id))
        connection.execute("BEGIN")
        for statement in _SCHEMA:
            connection.execute(statement)
        connection.execute("INSERT INTO about VALUES (?, ?)", (ledger_id, LedgerKey(key, ledger_id).sign("key check")))


def read_document(chain: HashChain, name: str, kind: type[Document]) -> Document:
    """A sealed document, empty if there is none. One that was tampered with is empty too, and noted as a problem."""
    row = chain.connection.execute("SELECT identifiers FROM sealed WHERE request = ?", [name]).fetchone()
    if (signed := _signature(chain, name)) is None and row is None:
        return kind()
    text = ((row and chain.key.unseal(row[0], name)) or "").rstrip()
    if chain.key.sign(text) != signed:
        chain.problems.append(
            f"The ledger's record of {name} was altered or removed. Restore the ledger from a backup."
        )
        return kind()
    values = json.loads(text)
    _require_version(values.pop("format_version"), _DOCUMENT_VERSION, f"The ledger's record of {name}")
    return kind.model_validate(values)


def write_document(chain: HashChain, name: str, document: Record) -> None:
    """Seals a document that many requests share. The chain signs each version, so an older one cannot be put back."""
    values = document.model_dump(mode="json", exclude_defaults=True)
    text = json.dumps({"format_version": _DOCUMENT_VERSION} | values)
    signed, earlier = chain.key.sign(text), _signature(chain, name)
    if signed != earlier and (values or earlier):
        chain.connection.execute("REPLACE INTO sealed VALUES (?, ?)", (name, chain.key.seal(text, name)))
        chain.append("sealed", name=name, signed=signed)


def _signature(chain: HashChain, name: str) -> str | None:
    versions = (entry for entry in reversed(chain.entries) if entry["event"] == "sealed" and entry["name"] == name)
    return next((entry["signed"] for entry in versions), None)
