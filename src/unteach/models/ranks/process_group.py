"""How work on a network is handed out. One process is a team too, so that there is one way to do each job."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class RankContext:
    """What a job has on one process."""

    network: Any
    is_sharded: bool = False
    """Then each pass needs every process, even one that has nothing to compute."""

    def exchange(self, value: Any, answer: Callable[[list[Any]], list[Any]] | None) -> Any:
        """The leader answers every process's value. Only it gives `answer`."""
        assert answer is not None
        return answer([value])[0]

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """For passes without gradients, however many each process makes."""
        yield

    def hand_in_gradients(self) -> None:
        """Adds those of every process to the leader's weights."""


class ProcessGroup:
    size = 1
    local_size = 1
    """How many of them are on the leader's machine."""
    is_sharded = False

    def run(self, network: Any, job: Callable[..., Result], shares: Sequence[Any], **own: Any) -> list[Result]:
        """`job(seat, share)` on each process, with the weights as they are now. Only the leader's is given `own`."""
        return [job(RankContext(network), shares[0], **own)]


TEAM: ContextVar[ProcessGroup] = ContextVar("team", default=ProcessGroup())  # noqa: B039 - it has no state


def deal(keys: Sequence[Any], hands: int) -> list[list[int]]:
    """Indices in even runs of neighbouring keys, so that a shared prefix mostly goes to one process."""
    order = sorted(range(len(keys)), key=keys.__getitem__)
    cuts = [-(-hand * len(keys) // hands) for hand in range(hands + 1)]
    return [order[start:end] for start, end in itertools.pairwise(cuts)]


def share_out(
    network: Any, compute: Callable[[Any, list[Item]], list[Result]], items: Sequence[Item], keys: Sequence[Any]
) -> list[Result]:
    """`compute(network, items)`, with each process taking some of the items."""
    if not items:
        return []
    team = TEAM.get()
    hands = deal(keys, team.size)
    parts = team.run(network, partial(_computed, compute), [[items[index] for index in hand] for hand in hands])
    results = dict(zip(itertools.chain(*hands), itertools.chain(*parts), strict=True))
    return [results[index] for index in range(len(items))]


def _computed(compute: Callable[[Any, list[Item]], list[Result]], seat: RankContext, items: list[Item]) -> list[Result]:
    with seat.in_step():
        return compute(seat.network, items)
