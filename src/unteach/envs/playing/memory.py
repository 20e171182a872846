"""Episodic memory: each step as its state, action and reward, and what of it a request erases."""

import heapq
import itertools
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from unteach.core.behaviour import Rule
from unteach.envs.worlds.task import Task


class Step(NamedTuple):
    state: str
    action: str
    aimed: str
    """Where the action seemed to lead."""
    reached: str
    reward: float


@dataclass(frozen=True)
class Experience:
    """An episode, or what an erasure left of one."""

    world: str
    place: str
    category: str
    solves: str
    """The task that these very steps complete. Empty for one that is only to reach a state, which it would name."""
    steps: tuple[Step, ...]
    id: str = field(default_factory=lambda: secrets.token_hex(8), compare=False)
    """Random, so that the order of the pieces does not show where something was cut out."""

    def doomed(self, rule: Rule) -> set[int]:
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

    def without(self, rules: Iterable[Rule]) -> list["Experience"]:
        if not (gone := {at for rule in rules for at in self.doomed(rule)}):
            return [self]
        runs = itertools.groupby(enumerate(self.steps), lambda pair: pair[0] in gone)
        pieces = (tuple(step for _, step in run) for is_gone, run in runs if not is_gone)
        return [replace(self, solves="", steps=steps, id=secrets.token_hex(8)) for steps in pieces]


class Memories:
    """Those of one environment, arranged for recall."""

    def __init__(self, experiences: Iterable[Experience] = ()) -> None:
        self.experiences: list[Experience] = []
        self._tried: dict[str, dict[str, dict[str, Step]]] = {}
        self._solutions: dict[str, Sequence[Step]] = {}
        for experience in experiences:
            self.add(experience)

    def add(self, experience: Experience) -> None:
        self.experiences.append(experience)
        for step in experience.steps:
            self._tried.setdefault(experience.place, {}).setdefault(step.state, {})[step.action] = step
        if experience.solves:
            known = self._solutions.get(experience.solves, experience.steps)
            self._solutions[experience.solves] = min(known, experience.steps, key=lambda steps: (len(steps), steps))

    def without(self, rules: Collection[Rule]) -> "Memories":
        return Memories(piece for each in self.experiences for piece in each.without(rules))

    def tried(self, place: str) -> Mapping[str, Mapping[str, Step]]:
        """By state and action."""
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

    def _steps(self, place: str) -> Iterator[Step]:
        return (step for actions in self.tried(place).values() for step in actions.values())
