"""A task, and the base of the built-in environments."""

import string
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from unteach.core.errors import BadInputError
from unteach.core.record import Record

Info = dict[str, Any]
Stepped = tuple[Any, float, bool, bool, Info]
Graph = Mapping[str, Mapping[str, Sequence[str]]]
"""For each state and action, the states that may follow."""


class Task(Record):
    id: str
    text: str = ""
    place: str = ""
    """The map or the room. What is remembered in one is of no use in another."""
    category: str = ""
    start: str = ""
    goal: str = ""
    """The state to reach, where that is the whole task."""


class _AnyText(gymnasium.spaces.Text):
    def __init__(self) -> None:
        super().__init__(1_000_000, min_length=0, charset=string.printable)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class TextEnv(gymnasium.Env[str, str]):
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
