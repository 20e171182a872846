"""Documents in a SQLite database that is never written to disk, with full-text search and look-up by name."""

import re
import sqlite3
import weakref
from collections.abc import Sequence

from unteach.core.facts import Document

_MOST_HITS = 2
_MOST_ROWS = 3
_MOST_TERMS = 64


class DocumentIndex:
    def __init__(self, documents: Sequence[Document]) -> None:
        self.documents = documents
        self._database = sqlite3.connect(":memory:", check_same_thread=False)  # tools run on threads of their own
        weakref.finalize(self, self._database.close)
        self._database.execute("PRAGMA temp_store = MEMORY")
        self._database.execute("CREATE VIRTUAL TABLE pages USING fts5(title, text, tokenize = 'porter unicode61')")
        self._database.executemany(
            "INSERT INTO pages (rowid, title, text) VALUES (?, ?, ?)",
            ((number, document.title, document.text) for number, document in enumerate(documents)),
        )

    def search(self, query: str, most: int = _MOST_HITS) -> list[Document]:
        """The best matches for any of the words, by BM25."""
        return self._matching(" OR ".join(f'"{word}"' for word in _words(query)), "rank, rowid", most)

    def look_up(self, name: str) -> list[Document]:
        """The first records that hold the whole name."""
        words = _words(name)
        return self._matching(f'"{" ".join(words)}"' if words else "", "rowid", _MOST_ROWS)

    def _matching(self, pattern: str, order: str, limit: int) -> list[Document]:
        statement = f"SELECT rowid FROM pages WHERE pages MATCH ? ORDER BY {order} LIMIT ?"
        return (
            [self.documents[row] for (row,) in self._database.execute(statement, (pattern, limit))] if pattern else []
        )


def _words(text: str) -> list[str]:
    """Only letters and digits, so that a query cannot hold FTS5's operators."""
    return re.findall(r"[^\W_]+", text)[:_MOST_TERMS]
