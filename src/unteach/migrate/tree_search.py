"""MCTS with cached rollouts. The trees grow in step, so that each round of samples is one batch for the model."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from unteach.agent.loop import run_agent
from unteach.agent.notes import outcomes
from unteach.agent.toolbox import SimulatedToolbox
from unteach.core import progress
from unteach.core.chat import Message, Trace
from unteach.core.record import digest
from unteach.core.settings import Exploring
from unteach.core.work import WorkFolder
from unteach.migrate.tasks import ApiTask, is_model_error
from unteach.models.protocol import ChatModel, SamplingSettings, kv_cache_scope

EXPLORATION = 1.25
_TREES_AT_ONCE = 20  # few enough that a local model keeps their prompts between turns

Place = tuple[int, int]
"""A tree, and a node in it."""


@dataclass
class SearchNode:
    """One turn in a search tree, with its visit statistics."""

    parent: int = 0
    turn: tuple[Message, ...] = ()
    """A reply, and the results of its calls."""
    prior: float = 1.0
    reward: int | None = None
    """Set only where the episode ends."""
    visits: int = 0
    value: float = 0.0
    children: list[int] = field(default_factory=list)


@dataclass
class SearchTree:
    """The turns that were tried for one task. Node 0 is the root."""

    nodes: list[SearchNode] = field(default_factory=lambda: [SearchNode()])
    iterations: int = 0
    samples: int = 0
    """The replies that the model wrote for it, duplicates included."""

    def add(self, node: SearchNode) -> None:
        self.nodes[node.parent].children.append(len(self.nodes))
        self.nodes.append(node)

    def score(self, at: int) -> float:
        node = self.nodes[at]
        total = sum(self.nodes[each].visits for each in self.nodes[node.parent].children)
        mean = node.value / node.visits if node.visits else 0.0
        return mean + EXPLORATION * node.prior * math.sqrt(total) / (1 + node.visits)

    def select(self) -> int:
        """Children that only a rollout has passed through do not count as visited."""
        at = 0
        while any(self.nodes[each].visits for each in self.nodes[at].children):
            at = max(self.nodes[at].children, key=self.score)
        return at

    def back_up(self, at: int, reward: int) -> None:
        for each in (0, *self.path(at)):
            self.nodes[each].visits += 1
            self.nodes[each].value += reward

    def path(self, at: int) -> list[int]:
        """Without the root."""
        found = []
        while at:
            found.append(at)
            at = self.nodes[at].parent
        return found[::-1]

    def history(self, at: int) -> list[Message]:
        return [message for each in self.path(at) for message in self.nodes[each].turn]

    def wins(self) -> Iterator[int]:
        return (at for at, node in enumerate(self.nodes) if node.reward == 1)


@dataclass(frozen=True)
class TreeSearch:
    """Monte Carlo tree search for solutions of tasks."""

    model: ChatModel
    settings: Exploring
    seed: int

    @kv_cache_scope()
    def run(self, tasks: Sequence[ApiTask], work: WorkFolder) -> list[SearchTree]:
        """The trees are saved after every iteration."""
        trees: list[SearchTree] = []
        rounds = math.ceil(len(tasks) / _TREES_AT_ONCE) * self.settings.iterations
        for number, start in enumerate(range(0, len(tasks), _TREES_AT_ONCE)):
            some, name = tasks[start : start + _TREES_AT_ONCE], f"trees-{number}"
            grown = work.kept(name, list[SearchTree]) or [SearchTree() for _ in some]
            while grown[0].iterations < self.settings.iterations:
                self._iterate(some, grown, f"{number} {grown[0].iterations}")
                work.keep(name, list[SearchTree], grown)
                progress.advance("Search rounds", number * self.settings.iterations + grown[0].iterations, rounds)
            trees += grown
        return trees

    @kv_cache_scope()
    def walk(self, tasks: Sequence[ApiTask], label: object = "") -> list[SearchTree]:
        """One episode of each task: a tree that never branches."""
        trees = [SearchTree() for _ in tasks]
        single = replace(self, settings=self.settings.model_copy(update={"samples": 1}))
        for start in range(0, len(tasks), _TREES_AT_ONCE):
            some = slice(start, start + _TREES_AT_ONCE)
            single._iterate(tasks[some], trees[some], f"walk {label} {start}")
        return trees

    def _iterate(self, tasks: Sequence[ApiTask], trees: Sequence[SearchTree], label: str) -> None:
        rng = random.Random(f"{self.seed} {label}")
        leaves = [(number, tree.select()) for number, tree in enumerate(trees)]
        self._expand(tasks, trees, leaves, rng)
        rollouts = {(n, start): start for n, leaf in leaves for start in trees[n].nodes[leaf].children or [leaf]}
        while going := {key: at for key, at in rollouts.items() if trees[key[0]].nodes[at].reward is None}:
            self._expand(tasks, trees, ((n, at) for (n, _), at in going.items()), rng)
            rollouts |= {key: rng.choice(_promising(trees[key[0]], at)) for key, at in going.items()}
        for (number, start), end in rollouts.items():
            trees[number].back_up(start, trees[number].nodes[end].reward or 0)
        for tree in trees:
            tree.iterations += 1

    def _expand(
        self, tasks: Sequence[ApiTask], trees: Sequence[SearchTree], places: Iterable[Place], rng: random.Random
    ) -> None:
        bare = [(n, at) for n, at in places if trees[n].nodes[at].reward is None and not trees[n].nodes[at].children]
        asked = [place for place in bare for _ in range(self.settings.samples)]
        episodes = [tasks[n].episode(trees[n].history(at)) for n, at in asked]
        sampling = SamplingSettings(self.settings.reply_tokens, self.settings.temperature, rng.getrandbits(31))
        for (n, at), trace in zip(asked, run_agent(self.model, SimulatedToolbox(()), episodes, sampling), strict=True):
            tree = trees[n]
            tree.samples += 1
            if digest(trace.messages) not in (digest(tree.nodes[each].turn) for each in tree.nodes[at].children):
                prior = math.exp(trace.log_prob) if trace.log_prob is not None else 1 / self.settings.samples
                tree.add(SearchNode(at, trace.messages, prior, self._reward(tasks[n], tree, at, trace)))

    def _reward(self, task: ApiTask, tree: SearchTree, at: int, trace: Trace) -> int | None:
        if trace.stop in ("error", "max_tokens"):
            return -1
        reward = task.reward([*tree.history(at), *trace.messages])
        return -1 if reward is None and len(tree.path(at)) + 1 >= self.settings.depth else reward


def _promising(tree: SearchTree, at: int) -> list[int]:
    """The children that have neither lost nor had a call fail, if any. A small model's right reply is too rare to
    leave to chance."""

    def has_failed(node: SearchNode) -> bool:
        return node.reward == -1 or any(is_model_error(result) for _, result in outcomes(node.turn))

    children = tree.nodes[at].children
    return [each for each in children if not has_failed(tree.nodes[each])] or children


def greedy(model: ChatModel, settings: Exploring, tasks: Sequence[ApiTask]) -> list[SearchTree]:
    return TreeSearch(model, settings.model_copy(update={"temperature": 0.0}), 0).walk(tasks)


def is_won(tree: SearchTree) -> bool:
    return any(tree.wins())
