"""Gives any Gymnasium environment's `info` the keys that Unteach reads: state, actions, leads_to and won."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from unteach.core.errors import BadInputError
from unteach.envs.worlds.task import Graph, Info, Stepped, Task

Env = gymnasium.Env[Any, Any]


def name_of(env: Env) -> str:
    """The name by which requests and memories know the environment."""
    return str(getattr(env.unwrapped, "name", None) or (env.spec.id if env.spec else type(env.unwrapped).__name__))


class Standard(gymnasium.Wrapper[Any, Any, Any, Any]):
    """An environment with a uniform `info`. It takes an action as the inner environment does, or by its name."""

    def __init__(self, env: Env, names: Sequence[str] = ()) -> None:
        super().__init__(env)
        space = env.action_space
        numbers = range(space.start, space.start + space.n) if isinstance(space, gymnasium.spaces.Discrete) else ()
        if not numbers and not isinstance(space, gymnasium.spaces.Text):
            raise BadInputError(f"The actions of {name_of(env)} must be a Discrete or a Text space.")
        if names and len(set(names)) != len(numbers):
            raise BadInputError(f"{name_of(env)} has {len(numbers)} numbered actions. Give each a name of its own.")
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
