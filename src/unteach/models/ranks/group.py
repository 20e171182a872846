"""The connection between the processes, the leader's orders, and how every process carries them out."""

import atexit
import gc
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from unteach.core import progress
from unteach.core.errors import BadInputError, UnfinishedError, explained
from unteach.models.protocol import kept_for, still_weights
from unteach.models.ranks.launch import End, Launch
from unteach.models.ranks.process_group import TEAM, ProcessGroup, Result
from unteach.models.ranks.replica import Blueprint, Replica, adapters_are_off, fingerprints

_WORK_TIMEOUT = timedelta(hours=1)
_IDLE_TIMEOUT = timedelta(days=7)  # the leader may be erasing a store, or waiting for a person
_LOST = "Another process of this job has stopped. See its output, then run the same command again to resume."
_UNMET = "The processes could not meet. Stop them all, delete {}, then run the same command again."

_order_groups: list[Any] = []
"""One while we are connected. It outlives a call, since a launcher's processes can meet only once."""
_own_faults: list[str] = []
"""Why this process hung up, if the fault was its own. A job may go on after one, and must not then blame another."""


def is_the_programs() -> bool:
    return dist.is_available() and dist.is_initialized() and not _order_groups


def join(rank: int, local_rank: int, size: int) -> None:
    if _order_groups:
        return
    if not (address := os.environ.get("UNTEACH_RENDEZVOUS")) and not {"MASTER_ADDR", "MASTER_PORT"} <= {*os.environ}:
        raise BadInputError(
            "RANK and WORLD_SIZE are set, but nothing says where the processes meet. "
            "Start them with torchrun, or set UNTEACH_RENDEZVOUS to file:///A/SHARED/FILE."
        )
    if has_cuda := torch.cuda.is_available():
        if local_rank >= torch.cuda.device_count():
            raise BadInputError("This machine has more processes than GPUs. Start one for each.")
        torch.cuda.set_device(local_rank)
    file = _meeting_file(address) if address else None
    progress.stage(f"Waiting for {size} processes to meet{f' at {file}' if file else ''}")
    with in_touch(_UNMET.format(file) if file else _LOST):
        backend = "cpu:gloo,cuda:nccl" if has_cuda else "gloo"
        if file:
            _meet_at(file, backend, rank, size)
        else:
            dist.init_process_group(backend, address or "env://", _WORK_TIMEOUT, size, rank)
        _order_groups.append(dist.new_group(backend="gloo", timeout=_IDLE_TIMEOUT))
    atexit.register(hang_up)  # gloo's threads may abort a process that exits while connected


def _meeting_file(address: str) -> Path | None:
    if (parts := urlsplit(address)).scheme in ("tcp", "env"):
        return None
    if parts.scheme != "file" or not parts.path:
        raise BadInputError("UNTEACH_RENDEZVOUS must be file:// and then the whole path of a file.")
    if (file := Path(parts.path)).is_dir() or not file.parent.is_dir():
        raise BadInputError(f"UNTEACH_RENDEZVOUS names {file}, which must be a file in a folder that exists.")
    return file


def _meet_at(file: Path, backend: str, rank: int, size: int) -> None:
    """A killed job leaves its addresses in the file, so each meeting has keys of its own."""
    store = dist.FileStore(str(file), size)  # type: ignore[attr-defined]
    store.set_timeout(_WORK_TIMEOUT)
    own = dist.PrefixStore(str(store.add("meetings", 0)), store)  # type: ignore[attr-defined]
    dist.init_process_group(backend, None, _WORK_TIMEOUT, size, rank, own)
    dist.all_reduce(torch.zeros(1))  # everyone has read the count
    store.add("meetings", int(rank == 0))


def passed_on(orders: list[Any] | None = None) -> Any:
    """The leader gives one for each process."""
    if not _order_groups:
        raise UnfinishedError(_own_faults[-1] if _own_faults else _LOST)
    received = [None]
    dist.scatter_object_list(received, orders, src=0, group=_order_groups[0])
    return received[0]


@contextmanager
def in_touch(if_lost: str = _LOST) -> Iterator[None]:
    """After any failure the processes are out of step. This one hangs up, so that no other waits for it."""
    try:
        yield
    except BaseException as error:
        hang_up()
        if isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error).lower()):
            raise UnfinishedError(if_lost) from error
        _own_faults.append(explained(error))
        raise


def hang_up() -> None:
    _order_groups.clear()
    if dist.is_initialized():
        with suppress(RuntimeError):
            dist.destroy_process_group()


class _Order(NamedTuple):
    job: Callable[..., Any]
    key: int
    kept: set[int]
    """The replicas that are still of use."""
    blueprint: Blueprint | None
    stale: list[str]
    adapters_off: bool
    stretch: int
    """The same for as long as the leader's weights are still."""
    share: Any = None


@dataclass
class _Sent:
    key: int
    blueprint: Blueprint | None = None
    fingerprints: dict[str, object] = field(default_factory=dict)


def follow(launch: Launch) -> End:
    join(launch.rank, launch.local_rank, launch.size)
    replicas, stretch = dict[int, Replica](), 0
    with in_touch(), ExitStack() as stillness:
        while not isinstance(order := passed_on(), End):
            if order.stretch != stretch:
                stretch = order.stretch
                stillness.close()
                stillness.enter_context(still_weights())
            _carry_out(order, replicas)
    return order


@contextmanager
def lead(launch: Launch) -> Iterator[list[object]]:
    if TEAM.get().size > 1:  # the outermost call ends the followers' work
        yield []
        return
    join(launch.rank, launch.local_rank, launch.size)
    progress.stage(f"On {launch.size} processes, each with a {'shard' if launch.is_sharded else 'copy'} of the model")
    token, result, end = TEAM.set(_Leader(launch)), list[object](), End()
    try:
        yield result
        end = End(result[0] if result else None)
    except BaseException as error:
        end = End(error=(BadInputError if isinstance(error, BadInputError) else UnfinishedError)(explained(error)))
        raise
    finally:
        TEAM.reset(token)
        with suppress(UnfinishedError), in_touch():  # the job has ended, whoever has gone since
            passed_on([end] * launch.size)


class _Leader(ProcessGroup):
    def __init__(self, launch: Launch) -> None:
        self.size, self.is_sharded, self._numbers = launch.size, launch.is_sharded, itertools.count(1)
        self.local_size = launch.local_size
        self._sent: WeakKeyDictionary[Any, _Sent] = WeakKeyDictionary()
        self._replicas: dict[int, Replica] = {}

    def run(self, network: Any, job: Callable[..., Result], shares: Sequence[Any], **own: Any) -> list[Result]:
        sent = self._sent.setdefault(network, _Sent(next(self._numbers)))
        blueprint, present = Blueprint.of(network, self.is_sharded), fingerprints(network)
        is_new = blueprint != sent.blueprint
        order = _Order(
            job,
            sent.key,
            {each.key for each in self._sent.values() if not (each is sent and is_new)},
            blueprint if is_new else None,
            [name for name in present if is_new or present[name] != sent.fingerprints[name]],
            adapters_are_off(network),
            kept_for(self, lambda: next(self._numbers)),
        )
        sent.blueprint, sent.fingerprints = blueprint, present
        with in_touch():
            mine = passed_on([order._replace(share=share) for share in shares])
            return _carry_out(mine, self._replicas, network, **own)


def _carry_out(order: _Order, replicas: dict[int, Replica], source: Any = None, **own: Any) -> list[Any]:
    """The leader takes part too, with its own network as the `source`, and gets every result."""
    if dropped := replicas.keys() - order.kept:
        for key in dropped:
            del replicas[key]
        gc.collect()
    if order.blueprint:
        replicas[order.key] = Replica(order.blueprint, is_leader=source is not None)
    seat = replicas[order.key].seat(source, order.stale, order.adapters_off)
    results: list[Any] = [None] * dist.get_world_size()
    dist.gather_object(order.job(seat, order.share, **own), None if source is None else results, dst=0)
    return results
