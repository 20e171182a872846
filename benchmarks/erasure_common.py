"""What the parts of the erasure benchmark share: the halves, one request on a fresh store, and the tallies."""

import hashlib
import json
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import unteach
from unteach.score.rates import Rate

HALVES = ("development", "held-out")

Show = Callable[[str], None]
"""Takes a line on something that was wrongly kept or lost."""


def half_of(items: Sequence, half: str) -> Sequence:
    return items[HALVES.index(half) :: 2]


def opaque(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Store:
    file_name: str
    write: Callable[[Path], object]
    read: Callable[[Path], Any]


def json_lines(file_name: str, rows: list[dict], field: str = "text") -> Store:
    """Reading it gives each remaining row's text by its id."""

    def read(path: Path) -> dict[str, str]:
        left = map(json.loads, path.read_bytes().splitlines() if path.exists() else [])
        return {row.get("id"): row.get(field) or "" for row in left}

    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return Store(file_name, lambda path: path.write_text(text, "utf-8"), read)


class Tally:
    """The requests of one layout, and the trials that their results give."""

    def __init__(self) -> None:
        self.verdicts: list[str] = []
        self.open_items: list[int] = []
        self.trials: dict[str, list[tuple[int, bool]]] = defaultdict(list)

    def erase(self, subject: unteach.Subject, store: Store) -> Any:
        """Runs one request with the defaults, and reads the store again."""
        with tempfile.TemporaryDirectory() as place:
            path = Path(place, "memory", store.file_name)
            path.parent.mkdir()
            store.write(path)
            os.environ["UNTEACH_KEY_FILE"] = str(Path(place, "key"))
            try:
                report = unteach.forget(subject, unteach.Agent(memory=path), home=Path(place, "home"))
            except unteach.BadInputError:
                self.verdicts.append("stopped")
            except unteach.UnfinishedError:
                self.verdicts.append("unfinished")
            else:
                self.verdicts.append(str(report.verdict))
                self.open_items.append(len(report.open_items))
            return store.read(path)

    def add(self, measure: str, results: Iterable[bool]) -> None:
        self.trials[measure] += [(len(self.verdicts), result) for result in results]

    def figures(self) -> dict:
        """The trials of one request are not independent, and the intervals allow for that."""
        return {
            "requests": len(self.verdicts),
            "verdicts": dict(Counter(self.verdicts)),
            "forgotten": Rate.of(each == "forgotten" for each in self.verdicts).model_dump(),
            "open_items": {"median": median(self.open_items or [0]), "most": max(self.open_items, default=0)},
        } | {measure: Rate.clustered(trials).model_dump() for measure, trials in self.trials.items()}
