"""One task's search tree, and the PUCT rule. Node 0 is the task itself."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from unteach.core.chat import Message

EXPLORATION = 1.25


@dataclass
class Node:
    parent: int = 0
    turn: tuple[Message, ...] = ()
    """A reply, and the results of its calls."""
    prior: float = 1.0
    reward: int | None = None
    """Where the episode ends."""
    visits: int = 0
    value: float = 0.0
    children: list[int] = field(default_factory=list)


@dataclass
class SearchTree:
    nodes: list[Node] = field(default_factory=lambda: [Node()])
    iterations: int = 0
    samples: int = 0
    """The replies that the model wrote for it, duplicates included."""

    def add(self, node: Node) -> None:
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
