"""What all environments share: tasks, routes through a graph of states, a base class, and a uniform `info`."""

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
Env = gymnasium.Env[Any, Any]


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
            raise BadInputError(f"The environment {self.name} has no such task. Check the task's id.")
        return task

    def begin(self, task: Task) -> tuple[str, Info]:
        raise NotImplementedError


def name_of(env: Env) -> str:
    """The name by which requests and memories know the environment."""
    return str(getattr(env.unwrapped, "name", None) or (env.spec.id if env.spec else type(env.unwrapped).__name__))


class UniformInfoEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """An environment with a uniform `info`. It takes an action as the inner environment does, or by its name."""

    def __init__(self, env: Env, names: Sequence[str] = ()) -> None:
        super().__init__(env)
        space = env.action_space
        numbers = range(space.start, space.start + space.n) if isinstance(space, gymnasium.spaces.Discrete) else ()
        if not numbers and not isinstance(space, gymnasium.spaces.Text):
            raise BadInputError(
                f"The environment {name_of(env)} cannot be used: its Gymnasium action space must be a Discrete or a "
                "Text space."
            )
        if names and len(set(names)) != len(numbers):
            raise BadInputError(
                f"`actions` has {len(set(names))} different names, but the environment {name_of(env)} has "
                f"{len(numbers)} actions. Give one name for each, or leave `actions` out."
            )
        self.numbers = dict(zip(names or map(str, numbers), numbers, strict=True))
        self._about: Info = {}
        self.untold = set[str]()
        """Of `place` and `category`, those that its tasks have and this episode does not tell."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        told = {
            key: str(info[key] if key in info else self._of_the_task(key, options)) for key in ("place", "category")
        }
        self._about = told | {"place": told["place"] or name_of(self)}
        unsure = () if options and "task" in options else told.keys() - info.keys()
        self.untold = {key for key in unsure if len({*self._by_task(key).values()}) > 1}
        return observation, self._completed(observation, info, False)

    def step(self, action: Any) -> Stepped:
        given = self.numbers.get(action, action) if isinstance(action, str) else action
        observation, reward, ended, cut, info = self.env.step(given)
        return observation, float(reward), ended, cut, self._completed(observation, info, ended and float(reward) > 0)

    def named(self, action: Any) -> str:
        return next((name for name, number in self.numbers.items() if number == action), str(action))

    def graph(self) -> Graph:
        """From the table of transitions that Gymnasium's toy environments have."""
        return {str(state): self._from_the_table(state) for state in getattr(self.unwrapped, "P", ())}

    def _of_the_task(self, key: str, options: Mapping[str, Any] | None) -> str:
        values = self._by_task(key)
        if (task := (options or {}).get("task")) in values:
            return values[task]
        return next(iter(values.values())) if len({*values.values()}) == 1 else ""

    def _by_task(self, key: str) -> dict[str, str]:
        return {task.id: getattr(task, key) for task in map(Task.model_validate, getattr(self.unwrapped, "tasks", ()))}

    def _completed(self, observation: Any, info: Info, is_won: bool) -> Info:
        given: Mapping[Any, Any] = info.get("leads_to") or self._from_the_table(observation)
        actions = info.get("actions", list(self.numbers) or None)
        own = {
            "state": str(info.get("state", observation)),
            "actions": None if actions is None else list(map(self.named, actions)),
            "leads_to": {
                self.named(action): [str(each) for each in to] if isinstance(to, list) else [str(to)]
                for action, to in given.items()
            },
            "won": bool(info.get("won", is_won)),
        }
        return info | self._about | own

    def _from_the_table(self, state: Any) -> dict[str, list[str]]:
        table = getattr(self.unwrapped, "P", None)
        if not isinstance(table, Mapping) or self.observation_space.shape != () or state not in table:
            return {}
        return {
            name: list(dict.fromkeys(str(to) for chance, to, *_ in table[state][number] if chance))
            for name, number in self.numbers.items()
        }
