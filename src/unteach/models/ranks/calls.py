"""How the leader has every process run a function, and how the followers wait for its calls."""

import gc
import io
import itertools
import pickle
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import cloudpickle
import torch
import torch.distributed as dist
from torch import Tensor

from unteach.core import progress
from unteach.core.errors import BadInputError, UnfinishedError, explained
from unteach.models.protocol import cached_in_scope, is_in_kv_cache_scope, kv_cache_scope
from unteach.models.ranks.connection import broadcast, command_group, disconnect_on_error, join
from unteach.models.ranks.process_group import PROCESS_GROUP, Item, JobResult, LauncherInfo, ProcessGroup, Result


class _Command(NamedTuple):
    """One call, as the leader sends it."""

    call: bytes
    """The function and its arguments."""
    kept: set[int]
    """The mirrored values that are still of use."""
    scope: int
    """Identifies the leader's KV-cache scope, within which no weights change. Outside one it is 0."""


class _DistributedGroup(ProcessGroup):
    """A group of several processes."""

    def __init__(self, launch: LauncherInfo, mirrored: MutableMapping[int, Any]) -> None:
        self.rank, _, self.size, self.local_size, self.is_sharded = launch
        self.mirrored, self._keys = mirrored, itertools.count()

    def mirror(self, value: Item) -> Item:
        self.mirrored[next(self._keys)] = value
        return value

    def gather(self, value: Item) -> list[Item]:
        values = [value] * self.size
        dist.all_gather_object(values, value, group=command_group())
        return values

    def total(self, value: Tensor) -> Tensor:
        dist.all_reduce(value)
        return value


class _Leader(_DistributedGroup):
    """The group as rank 0 drives it. A mirrored value lives for as long as the leader uses its own."""

    def __init__(self, launch: LauncherInfo) -> None:
        super().__init__(launch, WeakValueDictionary())
        self._scopes, self._is_in_a_call = itertools.count(1), False
        self._versions: dict[int, int] = {}

    def announce(
        self, function: Callable[..., Result], arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Callable[[], Result] | None:
        if self._is_in_a_call:
            return None
        if not self._weight_versions().items() <= self._versions.items():
            raise AssertionError("weights were changed on the leader alone, outside a function marked on_every_rank")
        call = io.BytesIO()
        _CallPickler(call, self.mirrored).dump((function, arguments, options))
        scope = cached_in_scope(self, lambda: next(self._scopes)) if is_in_kv_cache_scope() else 0
        command = _Command(call.getvalue(), set(self.mirrored), scope)

        def leaders_part() -> Result:
            self._is_in_a_call = True
            try:
                with disconnect_on_error():
                    broadcast(command)
                    return _to_the_end(function, arguments, options)
            finally:
                self._is_in_a_call, self._versions = False, self._weight_versions()

        return leaders_part

    def _weight_versions(self) -> dict[int, int]:
        """Torch counts the changes that are made in place."""
        networks = {key: value for key, value in self.mirrored.items() if isinstance(value, torch.nn.Module)}
        return {key: sum(weight._version for weight in network.parameters()) for key, network in networks.items()}


class _CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends a mirrored value as its key, and a loss that is a closure as its code."""

    def __init__(self, file: io.BytesIO, mirrored: Mapping[int, Any]) -> None:
        super().__init__(file)
        self._keys = {id(value): key for key, value in mirrored.items()}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._keys:
            return _mirrored, (self._keys[id(value)],)
        return super().reducer_override(value)


def _mirrored(key: int) -> Any:
    ranks = PROCESS_GROUP.get()
    assert isinstance(ranks, _DistributedGroup)
    return ranks.mirrored[key]


def follow(launch: LauncherInfo) -> JobResult:
    join(launch.rank, launch.local_rank, launch.size)
    ranks, scope = _DistributedGroup(launch, {}), 0
    with disconnect_on_error(), ExitStack() as stack, ExitStack() as cache_scope:
        stack.callback(PROCESS_GROUP.reset, PROCESS_GROUP.set(ranks))
        while not isinstance(command := broadcast(), JobResult):
            if command.scope != scope:
                scope = command.scope
                cache_scope.close()
                if scope:
                    cache_scope.enter_context(kv_cache_scope())
            if ranks.mirrored.keys() - command.kept:
                ranks.mirrored = {key: ranks.mirrored[key] for key in command.kept}
                gc.collect()  # networks hold reference cycles
            _to_the_end(*pickle.loads(command.call))
    return command


def _to_the_end(function: Callable[..., Result], arguments: Sequence[Any], options: Mapping[str, Any]) -> Result:
    """Waits for every process, since the leader may go on to move a file that one is still reading."""
    result = function(*arguments, **options)
    dist.barrier(command_group())
    return result


@contextmanager
def lead(launch: LauncherInfo) -> Iterator[list[object]]:
    if PROCESS_GROUP.get().size > 1:  # the outermost call ends the followers' work
        yield []
        return
    join(launch.rank, launch.local_rank, launch.size)
    progress.stage(f"On {launch.size} processes, each with a {'shard' if launch.is_sharded else 'copy'} of the model")
    token, result, outcome = PROCESS_GROUP.set(_Leader(launch)), list[object](), JobResult()
    try:
        yield result
        outcome = JobResult(result[0] if result else None)
    except BaseException as error:
        kind = BadInputError if isinstance(error, BadInputError) else UnfinishedError
        outcome = JobResult(error=kind(explained(error)))
        raise
    finally:
        PROCESS_GROUP.reset(token)
        with suppress(UnfinishedError), disconnect_on_error():  # the job has ended, whoever has gone since
            broadcast(outcome)
