"""An environment as Unteach sees it: its tasks, its states and, where it tells them, the ways between."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import Any

import gymnasium

from unteach.agent.description import Environment
from unteach.agent.python_tools import import_object
from unteach.core.errors import BadInputError, UnteachError, error_summary, suggestion
from unteach.envs.worlds.alfworld import AlfWorld
from unteach.envs.worlds.base import Env, Graph, Info, Task, TextEnv, UniformInfoEnv, name_of
from unteach.envs.worlds.gridworld import GridWorld
from unteach.envs.worlds.questions import HotpotQA, HumanEval, QuestionEnv

BUILT_IN: dict[str, Callable[..., TextEnv]] = {each.name: each for each in (GridWorld, AlfWorld, HotpotQA, HumanEval)}

_SEEDED_TASKS = 40
_DEFAULT_STEPS = 50
_INSTRUCTIONS = "You act in an environment. Reply with one action, and nothing else."


class EnvFactory:
    """Opens copies of one environment, and describes its tasks, places and states."""

    def __init__(self, settings: Environment) -> None:
        self._settings, self._make = settings, _maker(settings)
        with environment_faults("made", BadInputError), self.opened() as sample:
            self.sample: Any = sample.unwrapped
            self.name, self._table = name_of(sample), sample.graph()
            limit = getattr(self.sample, "max_steps", None) or (sample.spec and sample.spec.max_episode_steps)
            self.max_steps: int = settings.max_steps or limit or _DEFAULT_STEPS
            self.instructions: str = getattr(self.sample, "instructions", _INSTRUCTIONS)
            self._has_tasks = bool(given := getattr(self.sample, "tasks", ()))
            tasks = list(map(Task.model_validate, given)) or self._seeded(sample)
            self.tasks = [task.model_copy(update={"place": task.place or self.name}) for task in tasks]

    @property
    def asks_questions(self) -> bool:
        """Whether each state is a question. To give its right answer then counts as showing that state."""
        return isinstance(self.sample, QuestionEnv)

    @cached_property
    def places(self) -> list[str]:
        return list(dict.fromkeys(task.place for task in self.tasks))

    @cached_property
    def categories(self) -> list[str]:
        return list(dict.fromkeys(task.category for task in self.tasks if task.category))

    def opened(self) -> closing[UniformInfoEnv]:
        with environment_faults("made", BadInputError):
            return closing(self._new())

    def start(self, env: Env, task: Task, seed: int) -> tuple[Any, Info]:
        if not self._has_tasks:
            return env.reset(seed=int(task.id.removeprefix("seed ")))
        observation, info = env.reset(seed=seed, options={"task": task.id})
        for key, listed in (("place", task.place), ("category", task.category)):
            if listed not in ("", self.name, info[key]):  # a request would name the one, and be enforced on the other
                raise BadInputError(
                    f"The task {task.id} has the {key} {listed!r}, but the environment's `info` has {info[key]!r}. "
                    "Correct the environment so that the two agree."
                )
        return observation, info

    def graph(self, place: str) -> Graph:
        """A place's transitions. Empty if the environment does not give them."""
        graph: Graph = self.sample.graph(place) if hasattr(self.sample, "graph") else self._table
        return graph

    def states(self, place: str) -> Mapping[str, str]:
        """The states that the environment lists for a place, each with its description."""
        listed = self.sample.states(place) if hasattr(self.sample, "states") else self.graph(place).keys()
        return listed if isinstance(listed, Mapping) else dict.fromkeys(map(str, listed), "")

    def moves(self, place: str, state: str) -> Mapping[str, str]:
        """Where each action seems to lead, to an agent that has never been there."""
        moves: Mapping[str, str] = self.sample.moves(place, state) if hasattr(self.sample, "moves") else {}
        return moves

    def _new(self) -> UniformInfoEnv:
        if not isinstance(env := self._make(), gymnasium.Env):
            raise BadInputError(
                f"{self._settings.python} does not give a Gymnasium environment. "
                "In the agent file, set [environment] `python` to a class or function that does."
            )
        return UniformInfoEnv(env, self._settings.actions)

    def _seeded(self, env: UniformInfoEnv) -> Iterator[Task]:
        rows = getattr(self.sample, "P", {}).items() if self._table else ()
        goals = {
            str(to) for _, row in rows for ends in row.values() for _, to, paid, ends_it in ends if ends_it and paid > 0
        }
        for seed in range(_SEEDED_TASKS):
            info = env.reset(seed=seed)[1]
            known = {"place": info["place"], "category": info["category"], "start": info["state"]}
            yield Task(id=f"seed {seed}", goal=next(iter(goals)) if len(goals) == 1 else "", **known)


def _maker(settings: Environment) -> Callable[[], Any]:
    if settings.python:
        return partial(import_object(settings.python, settings.folder, "environment"), **settings.options)
    name = str(settings.name)
    if (built_in := BUILT_IN.get(name.casefold())) is None:
        if name not in gymnasium.registry:
            hint = (
                suggestion(name, [*BUILT_IN, *gymnasium.registry])
                or f" Give {', '.join(BUILT_IN)} or the id of a Gymnasium environment."
            )
            raise BadInputError(f"There is no environment {name!r}.{hint}")
        return partial(gymnasium.make, name, **settings.options)
    extras: dict[str, Any] = {"data": settings.data} if settings.data else {}
    extras |= {"unsafe_exec": settings.unsafe_exec} if built_in is HumanEval else {}
    with environment_faults("made", BadInputError):
        first = built_in(**settings.options | extras)
    return partial(copy.copy, first)  # its data is read once, and all that an episode changes is set anew


@contextmanager
def environment_faults(step: str, kind: type[UnteachError]) -> Iterator[None]:
    try:
        yield
    except UnteachError:
        raise
    except Exception as error:  # noqa: BLE001 - the user's environment may raise anything
        raise kind(
            f"The agent's task environment cannot be {step}: {type(error).__name__}: "
            f"{error_summary(error).rstrip('.')}."
        ) from None
