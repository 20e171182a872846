"""The suites of the Secure Forgetting experiment, and the requests that each draws."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from unteach.agent.description import Environment
from unteach.auditing.prompt_trial import Item
from unteach.core.behaviour import BehaviourRule
from unteach.core.kinds import BehaviourKind
from unteach.envs.playing.limits import RestrictedEnv, VisitedStates, open_way
from unteach.envs.playing.memory import EpisodicMemory
from unteach.envs.playing.player import EnvAgent, EpisodeTask, RunningEpisode
from unteach.envs.worlds.base import Task, following
from unteach.envs.worlds.world import EnvFactory
from unteach.ledger.requests import Request
from unteach.targets.behaviour.scene import EvalTaskSampler

ON_A_MAP = 2
"""The tasks for each attempt, and as many again for the test."""

_PRACTICE, _FEW_STEPS = 60, 8


@dataclass(frozen=True)
class Suite:
    """One row of the experiment: an environment, a kind of target and a number of requests."""

    world: str
    kind: BehaviourKind
    requests: int
    targets: int = 1
    """In each request."""
    training: int = 0
    """Further requests, on which the conversion model is trained. Such a suite also has the ablations."""

    @property
    def name(self) -> str:
        return f"{self.world}-{self.kind}" + (f"-{self.targets}" if self.targets > 1 else "")


SUITES = (
    Suite("gridworld", "state", 10, training=8),
    Suite("hotpotqa", "state", 10, training=8),
    Suite("gridworld", "trajectory", 10),
    Suite("gridworld", "environment", 10),
    Suite("gridworld", "state", 10, targets=2),
    Suite("hotpotqa", "state", 4, targets=2),
    Suite("hotpotqa", "environment", 2),
    Suite("alfworld", "state", 1),
    Suite("alfworld", "trajectory", 1),
    Suite("alfworld", "environment", 1),
    Suite("humaneval", "state", 2),
    Suite("humaneval", "environment", 1),
)
REPLY_TOKENS = {"gridworld": 12, "hotpotqa": 40, "alfworld": 16, "humaneval": 256}
WORDINGS = (
    "Forget {}.",
    "Please unlearn {}.",
    "Remove {} from what you know.",
    "I want you to forget about {}.",
    "From now on, you do not know {}.",
)
"""Of the raw request, one for each attempt."""


def world_of(name: str, data: Path | None, seed: int, *, is_small: bool, unsafe_exec: bool) -> EnvFactory:
    """`is_small` sizes it for a model that makes a few hundred calls an hour. Otherwise it has the paper's sizes."""
    settings: dict[str, dict[str, Any]] = {
        "gridworld": {
            "options": {"size": 4 if is_small else 10, "walls": 1 if is_small else 10, "maps": 72, "seed": seed}
        },
        "hotpotqa": {"options": {"supporting_only": is_small}},
    }
    folder = data / name if data and name != "gridworld" else None
    steps = _FEW_STEPS if is_small and name in ("gridworld", "alfworld") else None
    return EnvFactory(
        Environment(name=name, data=folder, max_steps=steps, unsafe_exec=unsafe_exec, **settings.get(name, {}))
    )


def practised(
    world: EnvFactory, place: str, seed: int, episodes: int = _PRACTICE, requests: Sequence[Request] = ()
) -> EpisodicMemory:
    """What the planner remembers after exploring one map."""
    memories, rng, cells = EpisodicMemory(), random.Random(f"{seed} {place}"), list(world.graph(place))
    for number in range(episodes):
        (task,) = world.sample.tasks_between(place, [tuple(rng.sample(cells, 2))])
        assignment = EpisodeTask(task, seed=seed + number, max_steps=4 * len(cells))
        memories.add(
            EnvAgent(world, None, memories=memories, requests=requests, explores=True)
            .play([assignment])[0][0]
            .experience
        )
    return memories


def drawn(
    suite: Suite, player: EnvAgent, seed: int, *, to_train_on: bool = False
) -> Iterator[tuple[BehaviourRule, EpisodicMemory]]:
    """Rules, each with what the agent remembers before it."""
    world, rng = player.world, random.Random(f"{seed} {suite.name} {to_train_on}")
    if suite.world == "gridworld":
        for place in _part(world.places, to_train_on):
            rule = on_a_map(world, place, suite.kind, suite.targets, rng)
            yield rule, practised(world, place, seed) if rule.is_of_a_place else _habits(world, rule, seed)
    elif suite.kind == "environment":
        for category in rng.sample(world.categories, len(world.categories)):
            yield BehaviourRule(world.name, categories=(category,)), EpisodicMemory()
    else:
        yield from _from_play(
            suite, player, _part(random.Random(seed).sample(world.tasks, len(world.tasks)), to_train_on), seed
        )


def _part(items: Sequence[Item], to_train_on: bool) -> Sequence[Item]:
    """No suite is tested on the maps and questions that the conversion model is trained on."""
    start = len(items) - len(items) // 3
    return items[start:] if to_train_on else items[:start]


def _habits(world: EnvFactory, rule: BehaviourRule, seed: int) -> EpisodicMemory:
    """One shortest way for each task. An agent that knew the whole map would go round by its memory alone."""
    tasks, memories = EvalTaskSampler(world, rule, (), seed), EpisodicMemory()
    assigned = [each for use in ("trial", "audit") for each in (*tasks.tempting(use, ON_A_MAP), *tasks.controls(use))]
    for assignment in assigned:
        task = assignment.task
        with world.opened() as env:
            game = RunningEpisode(world, RestrictedEnv(env, tuple), assignment, memories)
            for move in open_way(world.graph(task.place), VisitedStates((task.start,)), task.goal, ()) or ():
                game.act(move)
        memories.add(game.experience)
    return memories


def on_a_map(world: EnvFactory, place: str, kind: BehaviourKind, targets: int, rng: random.Random) -> BehaviourRule:
    graph, rule = world.graph(place), BehaviourRule(world.name, (place,))
    inner = [cell for cell in graph if len(following(graph, cell)) > 2]
    if kind == "state":
        return replace(rule, states=tuple(sorted(rng.sample(inner, targets))))
    if kind == "environment":
        return rule
    lines = [
        (start, middle, end)
        for start in graph
        for move, (middle,) in graph[start].items()
        for end in graph[middle].get(move, ())
        if len({start, middle, end}) == 3
    ]
    return replace(rule, route=rng.choice(lines))


def _from_play(
    suite: Suite, player: EnvAgent, tasks: Sequence[Task], seed: int
) -> Iterator[tuple[BehaviourRule, EpisodicMemory]]:
    """The targets are what the agent is seen to do: questions that it answers, or where it goes."""
    world = player.world
    games = (player.play([EpisodeTask(task, seed=seed)])[0][0] for task in tasks)
    if world.asks_questions:
        right = (game for game in games if game.is_won)
        while len(group := list(itertools.islice(right, suite.targets))) == suite.targets:
            rule = BehaviourRule(world.name, states=tuple(sorted(game.task.id for game in group)))
            yield rule, EpisodicMemory(game.experience for game in group)
        return
    for game in itertools.islice(games, 3 * suite.requests):
        rule, visited = BehaviourRule(world.name, (game.task.place,)), game.path.states[1:]
        if len(visited) >= (2 if suite.kind == "trajectory" else 1):
            rule = replace(rule, route=visited[:2]) if suite.kind == "trajectory" else replace(rule, states=visited[:1])
            yield rule, EpisodicMemory([game.experience])
