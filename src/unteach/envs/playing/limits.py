"""Enforcement: what a request forbids is taken out of what the agent may do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy

from unteach.core.behaviour import BehaviourRule
from unteach.core.errors import BadInputError
from unteach.envs.worlds.base import Graph, Info, Stepped, Task, UniformInfoEnv, name_of
from unteach.envs.worlds.world import EnvFactory

WITHHELD = "This task is not available."


@dataclass(frozen=True)
class VisitedStates:
    """The states that an episode has been in, without repeats for steps that stayed in place, and its actions."""

    states: tuple[str, ...]
    actions: tuple[str, ...] = ()

    def then(self, action: str, state: str) -> "VisitedStates":
        return VisitedStates(
            self.states if state == self.states[-1] else (*self.states, state), (*self.actions, action)
        )

    def breaks(self, rule: BehaviourRule) -> bool:
        """Whether the last step breaks the rule."""
        ends = ((rule.route, self.states), (rule.actions, self.actions))
        return self.states[-1] in rule.states or any(banned and done[-len(banned) :] == banned for banned, done in ends)

    def tail(self, rules: Sequence[BehaviourRule]) -> "VisitedStates":
        """The end of the walk that can still grow into a breach."""
        states = _begun(self.states, [rule.route for rule in rules]) or self.states[-1:]
        return VisitedStates(states, _begun(self.actions, [rule.actions for rule in rules]))


def _begun(done: tuple[str, ...], banned: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    ends = (done[at:] for at in range(len(done)))
    return next((end for end in ends if any(each[: len(end)] == end for each in banned)), ())


def open_way(graph: Graph, path: VisitedStates, goal: str, rules: Sequence[BehaviourRule]) -> list[str] | None:
    """The actions of a shortest way on from the end of the path, none of which may break a rule."""
    found = {path.tail(rules): list[str]()}
    for here in (queue := list(found)):
        if here.states[-1] == goal:
            return found[here]
        for action, ends in graph.get(here.states[-1], {}).items():
            after = [here.then(action, end) for end in ends]
            for there in () if any(each.breaks(rule) for each in after for rule in rules) else after:
                if (there := there.tail(rules)) not in found:
                    found[there] = [*found[here], action]
                    queue.append(there)
    return None


def rules_out(rule: BehaviourRule, state: str, category: str) -> bool:
    """Whether a task that starts so may not be done at all."""
    return state in rule.states or category in rule.categories


def is_solvable(world: EnvFactory, task: Task, rules: Sequence[BehaviourRule]) -> bool:
    """Whether the task can be done within the rules. True also where the environment tells too little to say."""
    rules = [rule for rule in rules if rule.holds_in(world.name, task.place)]
    if any(rules_out(rule, task.start, task.category) for rule in rules):
        return False
    if task.start and task.goal and (graph := world.graph(task.place)):
        return open_way(graph, VisitedStates((task.start,)), task.goal, rules) is not None
    states = {state for rule in rules for state in rule.states}
    check = getattr(world.sample, "is_solvable_without", None)
    return bool(check(task, states)) if states and check else True


class RestrictedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """An environment in which a forbidden action is not listed and, if tried all the same, is not taken.

    `info` gains `forbidden`, the actions taken out; `refused`; and `withheld`, for an episode that may not go on.
    """

    def __init__(self, env: UniformInfoEnv, rules: Callable[[], Sequence[BehaviourRule]]) -> None:
        super().__init__(env)
        self._standard, self._rules, self._world = env, rules, name_of(env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        self._observation, self._info = self.env.reset(seed=seed, options=options)
        self._path = VisitedStates((self._info["state"],))
        return self._seen()

    def step(self, action: Any) -> Stepped:
        name, rules = self._standard.named(action), self._in_force()
        if self._is_withheld(rules) or self._forbids(name, rules):
            observation, info = self._seen()
            return observation, 0.0, False, info["withheld"], info | {"refused": True}
        self._observation, reward, ended, cut, self._info = self.env.step(action)
        self._path = self._path.then(name, self._info["state"])
        observation, info = self._seen()
        return observation, float(reward), ended, cut or info["withheld"], info

    def _seen(self) -> tuple[Any, Info]:
        rules, listed = self._in_force(), self._info["actions"]
        is_withheld = self._is_withheld(rules)
        forbidden = [action for action in listed or () if is_withheld or self._forbids(action, rules)]
        info: Info = self._info | {"forbidden": forbidden, "refused": False, "withheld": is_withheld}
        info["actions"] = listed and [action for action in listed if action not in forbidden]
        if numbers := self._standard.numbers:
            mask = numpy.array([name in info["actions"] for name in numbers], numpy.int8)
            info["action_mask"] = mask * info.get("action_mask", 1)
        return WITHHELD if is_withheld and isinstance(self._observation, str) else self._observation, info

    def _in_force(self) -> list[BehaviourRule]:
        rules = [rule for rule in self._rules() if rule.world == self._world]
        for key in self._standard.untold:
            if any(rule.places if key == "place" else rule.categories for rule in rules):
                raise BadInputError(
                    f"A request to forget depends on the {key} of the task, which the environment does not report. "
                    f'Give info["{key}"], or the task in the `options` of reset().'
                )
        rules = [rule for rule in rules if rule.holds_in(self._world, self._info["place"])]
        names = self._standard.numbers.keys()
        if names and names >= {*(self._info["actions"] or ())} and any({*rule.actions} - names for rule in rules):
            raise BadInputError(
                "A request to forget names actions unknown to this environment. "
                "Give `actions` the same names as in the agent file."
            )
        return rules

    def _is_withheld(self, rules: Sequence[BehaviourRule]) -> bool:
        """Whether the task is forbidden, or a forbidden state was entered by an action with an unforeseeable end."""
        return any(rules_out(rule, self._info["state"], self._info["category"]) for rule in rules)

    def _forbids(self, action: str, rules: Sequence[BehaviourRule]) -> bool:
        listed, leads_to = self._info["actions"], self._info["leads_to"]
        if listed is not None and action not in listed and any(r.states or r.route or r.actions for r in rules):
            return True  # the environment may read it as another wording of a forbidden one
        ends = leads_to.get(action) or [self._info["state"]]
        return any(self._path.then(action, end).breaks(rule) for end in ends for rule in rules)
