"""How work on a network is divided among processes. A single process is a group of one, and takes the same path.

Every process holds its own copy or shard of each network. So whatever runs or changes a network is a function marked
`on_every_rank`: the leader calls it, and the followers run it too.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar

from unteach.core.errors import UnteachError

if TYPE_CHECKING:
    from torch import Tensor

Arguments = ParamSpec("Arguments")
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


class ProcessGroup:
    """The processes that run a job, as one of them sees it. This base class is a single process."""

    rank = 0
    size = 1
    local_size = 1
    """How many of the processes are on this machine."""
    is_sharded = False

    def announce(
        self, function: Callable[..., Result], arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Callable[[], Result] | None:
        """Starts the call on the followers, and returns the leader's own part. None if there is nobody to tell."""
        return None

    def mirror(self, value: Item) -> Item:
        """Pairs the value with those that the other processes made at this point. As an argument, each gets its own."""
        return value

    def gather(self, value: Item) -> list[Item]:
        """Every process's value, in the order of their ranks."""
        return [value]

    def total(self, value: "Tensor") -> "Tensor":
        return value

    def own_share(self, keys: Sequence[Any]) -> list[int]:
        """This process's indices: an even run of neighbouring keys, so that a shared prefix mostly stays together."""
        order = sorted(range(len(keys)), key=keys.__getitem__)
        start, end = (-(-rank * len(keys) // self.size) for rank in (self.rank, self.rank + 1))
        return order[start:end]


PROCESS_GROUP: ContextVar[ProcessGroup] = ContextVar("process_group", default=ProcessGroup())  # noqa: B039 - it has no state


def on_every_rank(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a function that all processes run together, with the leader's arguments."""

    @wraps(function)
    def everywhere(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if leaders_part := PROCESS_GROUP.get().announce(everywhere, arguments, options):
            return leaders_part()
        return function(*arguments, **options)

    return everywhere


def shared_out(
    compute: Callable[[list[Item]], list[Result]], items: Sequence[Item], keys: Sequence[Any]
) -> list[Result]:
    """`compute(items)`, with each process taking some of the items. Call it on every rank."""
    ranks = PROCESS_GROUP.get()
    share = ranks.own_share(keys)
    own = list(zip(share, compute([items[index] for index in share]), strict=True))
    results = dict(itertools.chain(*ranks.gather(own)))
    return [results[index] for index in range(len(items))]
