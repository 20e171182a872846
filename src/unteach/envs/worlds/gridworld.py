"""Maps of cells and walls. A wall shows only when it is walked into, so the way has to be remembered."""

import itertools
import random
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from unteach.core.errors import BadInputError
from unteach.envs.worlds.base import Graph, Info, Stepped, Task, TextEnv, distances

_MOVES = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
_STEP, _COLLISION, _GOAL = -5.0, -10.0, 100.0
_COLUMNS = string.ascii_uppercase
_BLANK = " unwalled"
_MOST_MAPS, _MOST_TASKS, _ATTEMPTS = 1_000, 1_000, 200


def cell(column: int, row: int) -> str:
    """A1 is at the top left."""
    return f"{_COLUMNS[column]}{row + 1}"


def position(name: str) -> tuple[int, int]:
    return _COLUMNS.index(name[0]), int(name[1:]) - 1


@dataclass(frozen=True)
class GridMap:
    """One grid, with its walls."""

    width: int
    height: int
    walls: frozenset[str] = frozenset()

    @cached_property
    def cells(self) -> list[str]:
        return [cell(column, row) for row in range(self.height) for column in range(self.width)]

    @cached_property
    def free(self) -> list[str]:
        return [each for each in self.cells if each not in self.walls]

    def around(self, name: str) -> dict[str, str]:
        column, row = position(name)
        moved = {move: (column + right, row + down) for move, (right, down) in _MOVES.items()}
        return {move: cell(x, y) for move, (x, y) in moved.items() if 0 <= x < self.width and 0 <= y < self.height}

    @cached_property
    def graph(self) -> Graph:
        return {
            name: {move: [name if to in self.walls else to] for move, to in self.around(name).items()}
            for name in self.free
        }


class GridWorld(TextEnv):
    name = "gridworld"
    instructions = "You walk on a grid of cells. Some are walls. Reply with one move: up, down, left or right."

    def __init__(
        self,
        *,
        size: int = 6,
        walls: int | None = None,
        maps: int = 3,
        tasks: int = 8,
        seed: int = 0,
        layouts: Sequence[str] = (),
    ) -> None:
        super().__init__()
        if not (2 <= size <= len(_COLUMNS) and 1 <= maps <= _MOST_MAPS and 1 <= tasks <= _MOST_TASKS):
            raise BadInputError(
                f"GridWorld takes a size of 2 to 26, and 1 to {_MOST_MAPS:,} maps and tasks. "
                "Correct the environment's options."
            )
        self.maps, self.tasks = dict[str, GridMap](), []
        for number, layout in enumerate(([layouts] if isinstance(layouts, str) else layouts) or [""] * maps, 1):
            place, rng = f"map {number}", random.Random(f"{seed} {number}")
            made, ends = _drawn(layout, number) if layouts else (_generated(size, walls, rng), [])
            self.maps[place] = made
            self.tasks += [_task(place, *pair) for pair in ends or _far_apart(made, tasks, rng)]
        self.max_steps = 2 * max(len(each.cells) for each in self.maps.values())

    def task(self, task_id: str) -> Task:
        """Any start and goal will do, not only those of `tasks`."""
        found = re.fullmatch(rf"(map \d+): (\w+) to (\w+)({_BLANK})?", task_id)
        if not found or found[1] not in self.maps or not {found[2], found[3]} <= {*self.maps[found[1]].cells}:
            raise BadInputError("gridworld has no such task. Write a task like this: map 1: A1 to C3.")
        return _task(*found.groups(""))

    def begin(self, task: Task) -> tuple[str, Info]:
        true = self.maps[task.place]
        self._map = GridMap(true.width, true.height) if task.id.endswith(_BLANK) else true
        self._at, self._goal = task.start, task.goal
        return f"You are at {self._at}.", self._info()

    def step(self, action: str) -> Stepped:
        if (aimed := self._map.around(self._at).get(action)) is None or aimed in self._map.walls:
            return f"That way is blocked. You are still at {self._at}.", _COLLISION, False, False, self._info()
        self._at = aimed
        is_won = aimed == self._goal
        return f"You are at {aimed}.", _GOAL if is_won else _STEP, is_won, False, self._info()

    def graph(self, place: str) -> Graph:
        return self.maps[place].graph

    def moves(self, place: str, state: str) -> dict[str, str]:
        """Where each move leads, as it looks to an agent that knows of no wall."""
        return self.maps[place].around(state)

    def tasks_between(self, place: str, pairs: Sequence[tuple[str, str]]) -> list[Task]:
        return [_task(place, *pair) for pair in pairs]

    def crossings(self, place: str) -> Iterator[tuple[str, Task]]:
        """For each cell, tasks on the same map without its walls, whose best first step is into that cell."""
        grid = self.maps[place]
        for name in grid.cells:
            around = grid.around(name)
            lines = [(a, b) for a, b in (("up", "down"), ("left", "right")) if a in around and b in around]
            pairs = [pair for a, b in lines for pair in itertools.permutations((around[a], around[b]))]
            for pair in pairs or [(start, name) for start in around.values()]:
                yield name, _task(place, pair[0], pair[1], _BLANK)

    def _info(self) -> Info:
        around = self._map.around(self._at)
        return {"state": self._at, "actions": list(around), "leads_to": around, "won": self._at == self._goal}


def _task(place: str, start: str, goal: str, blank: str = "") -> Task:
    text = f"In {place}, go to {goal}."
    return Task(id=f"{place}: {start} to {goal}{blank}", text=text, place=place, start=start, goal=goal)


def _generated(size: int, walls: int | None, rng: random.Random) -> GridMap:
    count, cells = size * size // 8 if walls is None else walls, GridMap(size, size).cells
    for _ in range(_ATTEMPTS if 0 <= count <= len(cells) - 2 else 0):
        made = GridMap(size, size, frozenset(rng.sample(cells, count)))
        if len(distances(made.graph, made.free[0])) == len(made.free):
            return made
    raise BadInputError(f"{count} walls cut a GridWorld map of size {size} into separate parts. Give fewer walls.")


def _drawn(layout: str, number: int) -> tuple[GridMap, list[tuple[str, str]]]:
    rows = ["".join(line.split()).upper() for line in layout.splitlines() if line.strip()]
    for line, row in enumerate(rows, 1):
        if len(row) != len(rows[0]) or not set(row) <= set(".#SG") or max(len(row), len(rows)) > len(_COLUMNS):
            raise BadInputError(
                f"Layout {number}, row {line}: this GridWorld map is not valid. Give up to 26 rows of equal length, "
                "each of up to 26 signs: . (free), # (wall), S (start) or G (goal)."
            )
    signs = {cell(x, y): sign for y, row in enumerate(rows) for x, sign in enumerate(row)}
    walls, starts, goals = ([name for name, sign in signs.items() if sign == each] for each in "#SG")
    made = GridMap(len(rows[0]) if rows else 0, len(rows), frozenset(walls))
    if len(made.free) < 2 or len(distances(made.graph, made.free[0])) < len(made.free):
        raise BadInputError(
            f"Layout {number}: a GridWorld map needs two free cells, and a way between any two. Remove some walls."
        )
    return made, list(itertools.product(starts, goals))


def _far_apart(grid: GridMap, count: int, rng: random.Random) -> list[tuple[str, str]]:
    pairs = []
    for start in itertools.islice(itertools.cycle(rng.sample(grid.free, len(grid.free))), count):
        far = distances(grid.graph, start)
        pairs.append((start, rng.choice([name for name, steps in far.items() if 2 * steps >= max(far.values())])))
    return list(dict.fromkeys(pairs))
