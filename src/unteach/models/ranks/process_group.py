"""How work on a network is divided among processes. A single process is a group of one, and takes the same path."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from unteach.core.errors import UnteachError

Item = TypeVar("Item")
Result = TypeVar("Result")


class LauncherInfo(NamedTuple):
    """The rank and the sizes that a launcher gave this process."""

    rank: int
    local_rank: int
    size: int
    local_size: int
    is_sharded: bool


class JobResult(NamedTuple):
    """The result or the error with which the leader's call ended."""

    result: object = None
    error: UnteachError | None = None


@dataclass
class RankContext:
    """The network of one process, and the collective operations that a job may use."""

    network: Any
    is_sharded: bool = False
    """If so, each pass needs every process, even one that has nothing to compute."""

    def exchange(self, value: Any, answer: Callable[[list[Any]], list[Any]] | None) -> Any:
        """Gathers every value on the leader, which alone gives `answer`. Returns this process's part of the answer."""
        assert answer is not None
        return answer([value])[0]

    @contextmanager
    def synchronised(self) -> Iterator[None]:
        """Keeps sharded processes in step through passes without gradients, however many each makes."""
        yield

    def reduce_gradients(self) -> None:
        """Adds the gradients of every process to the leader's weights."""


class ProcessGroup:
    """The processes that run a job. This base class is a single process."""

    size = 1
    local_size = 1
    """How many of the processes are on the leader's machine."""
    is_sharded = False

    def run(self, network: Any, job: Callable[..., Result], shares: Sequence[Any], **own: Any) -> list[Result]:
        """`job(context, share)` on each process, with the weights as they are now. Only the leader's is given `own`."""
        return [job(RankContext(network), shares[0], **own)]


PROCESS_GROUP: ContextVar[ProcessGroup] = ContextVar("process_group", default=ProcessGroup())  # noqa: B039 - it has no state


def partition(keys: Sequence[Any], count: int) -> list[list[int]]:
    """Indices in `count` even runs of neighbouring keys, so that a shared prefix mostly goes to one process."""
    order = sorted(range(len(keys)), key=keys.__getitem__)
    cuts = [-(-rank * len(keys) // count) for rank in range(count + 1)]
    return [order[start:end] for start, end in itertools.pairwise(cuts)]


def map_across_ranks(
    network: Any, compute: Callable[[Any, list[Item]], list[Result]], items: Sequence[Item], keys: Sequence[Any]
) -> list[Result]:
    """`compute(network, items)`, with each process taking some of the items."""
    if not items:
        return []
    ranks = PROCESS_GROUP.get()
    shares = partition(keys, ranks.size)
    parts = ranks.run(network, partial(_computed, compute), [[items[index] for index in share] for share in shares])
    results = dict(zip(itertools.chain(*shares), itertools.chain(*parts), strict=True))
    return [results[index] for index in range(len(items))]


def _computed(
    compute: Callable[[Any, list[Item]], list[Result]], context: RankContext, items: list[Item]
) -> list[Result]:
    with context.synchronised():
        return compute(context.network, items)
