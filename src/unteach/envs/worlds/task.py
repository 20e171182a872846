"""A task, routes through a known graph of states, and the base of the built-in environments."""

import string
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from unteach.core.errors import BadInputError
from unteach.core.record import Record

Route = tuple[str, ...]
Info = dict[str, Any]
Stepped = tuple[Any, float, bool, bool, Info]
Graph = Mapping[str, Mapping[str, Sequence[str]]]
"""For each state and action, the states that may follow."""


def following(graph: Graph, state: str) -> list[str]:
    return list(dict.fromkeys(to for ends in graph.get(state, {}).values() for to in ends if to != state))


def distances(graph: Graph, start: str) -> dict[str, int]:
    found, queue = {start: 0}, [start]
    for state in queue:
        for to in following(graph, state):
            if to not in found:
                found[to] = found[state] + 1
                queue.append(to)
    return found


def shortest_routes(graph: Graph, start: str, goal: str, most: int) -> list[Route]:
    far, routes = distances(graph, start), list[Route]([(goal,)])
    for steps in reversed(range(far.get(goal, 0))):
        earlier = [state for state in far if far[state] == steps]
        routes = [(s, *route) for route in routes for s in earlier if route[0] in following(graph, s)][:most]
    return routes if goal in far else []


class Task(Record):
    """One thing that an agent can be asked to do in an environment."""

    id: str
    text: str = ""
    place: str = ""
    """The map or the room. What is remembered in one is of no use in another."""
    category: str = ""
    start: str = ""
    goal: str = ""
    """The state to reach, where that is the whole task."""


class _AnyText(gymnasium.spaces.Text):
    """A Gymnasium text space that accepts any string."""

    def __init__(self) -> None:
        super().__init__(1_000_000, min_length=0, charset=string.printable)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class TextEnv(gymnasium.Env[str, str]):
    """The base of the built-in environments: text in, text out, and a fixed list of tasks."""

    name: str
    instructions: str
    max_steps = 1
    tasks: Sequence[Task]

    def __init__(self) -> None:
        self.observation_space, self.action_space = _AnyText(), _AnyText()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        super().reset(seed=seed)
        task = self.task((options or {}).get("task") or self.tasks[int(self.np_random.integers(len(self.tasks)))].id)
        observation, info = self.begin(task)
        return observation, {"task": task.id, "place": task.place, "category": task.category} | info

    def task(self, task_id: str) -> Task:
        if (task := next((each for each in self.tasks if each.id == task_id), None)) is None:
            raise BadInputError(f"{self.name} has no such task.")
        return task

    def begin(self, task: Task) -> tuple[str, Info]:
        raise NotImplementedError
