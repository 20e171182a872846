"""Episodic memory: each step's state, action and reward, the SQLite file that keeps them, and what a request erases."""

import heapq
import itertools
import secrets
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from unteach.core import limits
from unteach.core.behaviour import BehaviourRule
from unteach.core.errors import BadInputError, UnfinishedError
from unteach.envs.worlds.base import Task

FORMAT_VERSION = 1

_APPLICATION = int.from_bytes(b"UtEp")
_SCHEMA = (
    "CREATE TABLE steps (episode TEXT, number INTEGER, world TEXT, place TEXT, category TEXT, solves TEXT, "
    "state TEXT, action TEXT, aimed TEXT, reached TEXT, reward REAL, PRIMARY KEY (episode, number)) WITHOUT ROWID",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class RememberedStep(NamedTuple):
    """One remembered step."""

    state: str
    action: str
    aimed: str
    """Where the action seemed to lead."""
    reached: str
    reward: float


@dataclass(frozen=True)
class RememberedEpisode:
    """An episode, or what an erasure left of one."""

    world: str
    place: str
    category: str
    solves: str
    """The task that these very steps complete. Empty for one that is only to reach a state, which it would name."""
    steps: tuple[RememberedStep, ...]
    id: str = field(default_factory=lambda: secrets.token_hex(8), compare=False)
    """Random, so that the order of the pieces does not show where something was cut out."""

    def doomed(self, rule: BehaviourRule) -> set[int]:
        """The steps that the rule erases. Of a route, any one leg, since a planner would join them up again."""
        if not rule.holds_in(self.world, self.place):
            return set()
        if rule.is_of_a_place or self.category in rule.categories:
            return set(range(len(self.steps)))
        legs, actions, length = set(itertools.pairwise(rule.route)), [s.action for s in self.steps], len(rule.actions)
        runs = (at for at in range(len(actions)) if length and tuple(actions[at : at + length]) == rule.actions)
        return {at + offset for at in runs for offset in range(length)} | {
            at
            for at, step in enumerate(self.steps)
            if (step.state, step.reached) in legs or not {step.state, step.aimed, step.reached}.isdisjoint(rule.states)
        }

    def without(self, rules: Iterable[BehaviourRule]) -> list["RememberedEpisode"]:
        if not (gone := {at for rule in rules for at in self.doomed(rule)}):
            return [self]
        runs = itertools.groupby(enumerate(self.steps), lambda pair: pair[0] in gone)
        pieces = (tuple(step for _, step in run) for is_gone, run in runs if not is_gone)
        return [replace(self, solves="", steps=steps, id=secrets.token_hex(8)) for steps in pieces]


class EpisodicMemory:
    """The experiences of one environment, indexed for recall."""

    def __init__(self, experiences: Iterable[RememberedEpisode] = ()) -> None:
        self.experiences: list[RememberedEpisode] = []
        self._tried: dict[str, dict[str, dict[str, RememberedStep]]] = {}
        self._solutions: dict[str, Sequence[RememberedStep]] = {}
        for experience in experiences:
            self.add(experience)

    def add(self, experience: RememberedEpisode) -> None:
        self.experiences.append(experience)
        for step in experience.steps:
            self._tried.setdefault(experience.place, {}).setdefault(step.state, {})[step.action] = step
        if experience.solves:
            known = self._solutions.get(experience.solves, experience.steps)
            self._solutions[experience.solves] = min(known, experience.steps, key=lambda steps: (len(steps), steps))

    def without(self, rules: Collection[BehaviourRule]) -> "EpisodicMemory":
        return EpisodicMemory(piece for each in self.experiences for piece in each.without(rules))

    def tried(self, place: str) -> Mapping[str, Mapping[str, RememberedStep]]:
        """The remembered steps in a place, by state and action."""
        return self._tried.get(place, {})

    def states(self, place: str) -> set[str]:
        return {name for step in self._steps(place) for name in (step.state, step.reached)}

    def actions(self, place: str) -> set[str]:
        return {step.action for step in self._steps(place)}

    def way_on(self, task: Task, state: str, done: Sequence[str]) -> list[str]:
        """The remembered actions that finish the task from here, after those `done`."""
        if not task.goal:
            actions = [step.action for step in self._solutions.get(task.id, ())]
            return actions[len(done) :] if actions[: len(done)] == list(done) else []
        tried, seen, queue = self.tried(task.place), set(), [(0, list[str](), state)]
        while queue:
            length, actions, at = heapq.heappop(queue)
            if at == task.goal:
                return actions
            for step in tried.get(at, {}).values() if at not in seen else ():
                heapq.heappush(queue, (length + 1, [*actions, step.action], step.reached))
            seen.add(at)
        return []

    def _steps(self, place: str) -> Iterator[RememberedStep]:
        return (step for actions in self.tried(place).values() for step in actions.values())


def load(path: Path | None, world: str) -> EpisodicMemory:
    """The memories of one environment. Empty if there is no file yet."""
    if path is None or not path.exists():
        return EpisodicMemory()
    with _opened(path, write=False) as connection:
        return EpisodicMemory(_read(connection, world) if _has_steps(connection, path) else ())


def worlds_in(path: Path) -> list[str]:
    with _opened(path, write=False) as connection:
        listed = connection.execute("SELECT DISTINCT world FROM steps") if _has_steps(connection, path) else ()
        return [name for (name,) in listed if name]


def append(path: Path, experiences: Iterable[RememberedEpisode]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with _opened(path, write=True) as connection:
        for statement in () if _has_steps(connection, path) else _SCHEMA:
            connection.execute(statement)
        _insert(connection, experiences)


def erase(path: Path, rule: BehaviourRule) -> int:
    """Erases what the rule covers, and returns the number of steps. The file is rewritten, so no old bytes stay."""
    with _opened(path, write=True) as connection:
        touched = [e for e in _read(connection, rule.world) if e.doomed(rule)] if _has_steps(connection, path) else []
        for experience in touched:
            connection.execute("DELETE FROM steps WHERE episode = ?", [experience.id])
            _insert(connection, experience.without([rule]))
        connection.execute("COMMIT")
        connection.execute("VACUUM")
        if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise UnfinishedError(
                f"The episode database {path} has a reader open, so its write-ahead log still has the erased steps. "
                "Close the program that is reading it, and run the command again."
            )
    return sum(len(experience.doomed(rule)) for experience in touched)


@contextmanager
def _opened(path: Path, *, write: bool) -> Iterator[sqlite3.Connection]:
    address = f"{path.absolute().as_uri()}?mode={'rwc' if write else 'ro'}"
    try:
        with closing(sqlite3.connect(address, uri=True, isolation_level=None, timeout=limits.LOCK_WAIT_SECONDS)) as db:
            db.execute("PRAGMA secure_delete = ON")
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db
            if db.in_transaction:
                db.execute("COMMIT")
    except sqlite3.Error as error:
        kind = BadInputError if error.sqlite_errorname == "SQLITE_NOTADB" or path.is_dir() else UnfinishedError
        raise kind(
            f"The agent's stored episodes in {path} cannot be {'changed' if write else 'read'}: {error}."
        ) from None


def _has_steps(connection: sqlite3.Connection, path: Path) -> bool:
    if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        return False
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
        raise BadInputError(
            f"{path} is another database, not Unteach's store of episodes. "
            "In the agent file, give [environment] `memory` a file of its own."
        )
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
        raise BadInputError(
            f"The episode database {path} has format version {version}; this Unteach reads version {FORMAT_VERSION}. "
            "Use the Unteach release that wrote it."
        )
    return True


def _read(connection: sqlite3.Connection, world: str) -> list[RememberedEpisode]:
    found = connection.execute("SELECT * FROM steps WHERE world = ? ORDER BY episode, number", [world])
    rows: Iterable[tuple[Any, ...]] = (tuple("" if cell is None else cell for cell in row) for row in found)
    episodes = itertools.groupby(rows, lambda row: (row[0], *row[3:6]))
    return [
        RememberedEpisode(world, place, category, solves, tuple(RememberedStep(*row[6:]) for row in steps), name)
        for (name, place, category, solves), steps in episodes
    ]


def _insert(connection: sqlite3.Connection, experiences: Iterable[RememberedEpisode]) -> None:
    rows = (
        (each.id, number, each.world, each.place, each.category, each.solves, *step)
        for each in experiences
        for number, step in enumerate(each.steps)
    )
    connection.executemany(f"INSERT INTO steps VALUES ({', '.join('?' * 11)})", rows)
