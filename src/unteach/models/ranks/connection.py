"""The connection between the processes, the leader's commands, and how every process executes them."""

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
from unteach.models.protocol import cached_in_scope, kv_cache_scope
from unteach.models.ranks.process_group import PROCESS_GROUP, JobResult, LauncherInfo, ProcessGroup, Result
from unteach.models.ranks.replica import NetworkReplica, NetworkSpec, adapters_are_off, fingerprints

_WORK_TIMEOUT = timedelta(hours=1)
_IDLE_TIMEOUT = timedelta(days=7)  # the leader may be erasing a store, or waiting for a person
_LOST = (
    "Another process of this job has stopped. Read that process's output for the cause, "
    "then run the same command again to resume."
)
_NOT_CONNECTED = (
    "This job's processes could not connect to each other. Stop them all, delete {}, then run the same command again."
)

_command_groups: list[Any] = []
"""Holds one group while connected. It outlives a call, since a launcher's processes can connect only once."""
_own_faults: list[str] = []
"""Why this process disconnected, if the fault was its own. A job that goes on must not then blame another."""


def is_joined_by_caller() -> bool:
    """Whether the calling program has set up `torch.distributed` for its own use."""
    return dist.is_available() and dist.is_initialized() and not _command_groups


def join(rank: int, local_rank: int, size: int) -> None:
    if _command_groups:
        return
    if not (address := os.environ.get("UNTEACH_RENDEZVOUS")) and not {"MASTER_ADDR", "MASTER_PORT"} <= {*os.environ}:
        raise BadInputError(
            "RANK and WORLD_SIZE are set, but no rendezvous address is, so this job's processes cannot find each "
            "other. "
            "Start the processes with torchrun, or set UNTEACH_RENDEZVOUS to file:///A/SHARED/FILE."
        )
    if has_cuda := torch.cuda.is_available():
        if local_rank >= torch.cuda.device_count():
            raise BadInputError(
                "More processes were started on this machine than it has GPUs. Start one process for each GPU."
            )
        torch.cuda.set_device(local_rank)
    file = _rendezvous_file(address) if address else None
    progress.stage(f"Waiting for {size} processes to connect{f' at {file}' if file else ''}")
    with disconnect_on_error(_NOT_CONNECTED.format(file) if file else _LOST):
        backend = "cpu:gloo,cuda:nccl" if has_cuda else "gloo"
        if file:
            _rendezvous_at(file, backend, rank, size)
        else:
            dist.init_process_group(backend, address or "env://", _WORK_TIMEOUT, size, rank)
        _command_groups.append(dist.new_group(backend="gloo", timeout=_IDLE_TIMEOUT))
    atexit.register(disconnect)  # gloo's threads may abort a process that exits while connected


def _rendezvous_file(address: str) -> Path | None:
    if (parts := urlsplit(address)).scheme in ("tcp", "env"):
        return None
    if parts.scheme != "file" or not parts.path:
        raise BadInputError(
            "UNTEACH_RENDEZVOUS, the address at which this job's processes find each other, is not valid. "
            "Set it to file:///A/SHARED/FILE, tcp://HOST:PORT or env://."
        )
    if (file := Path(parts.path)).is_dir() or not file.parent.is_dir():
        raise BadInputError(
            f"UNTEACH_RENDEZVOUS names {file}, which must be a file in a folder that exists. "
            "Create the folder, or correct that environment variable."
        )
    return file


def _rendezvous_at(file: Path, backend: str, rank: int, size: int) -> None:
    """Connects through a file. A killed job leaves its addresses there, so each rendezvous has keys of its own."""
    store = dist.FileStore(str(file), size)  # type: ignore[attr-defined]
    store.set_timeout(_WORK_TIMEOUT)
    own = dist.PrefixStore(str(store.add("meetings", 0)), store)  # type: ignore[attr-defined]
    dist.init_process_group(backend, None, _WORK_TIMEOUT, size, rank, own)
    dist.all_reduce(torch.zeros(1))  # everyone has read the count
    store.add("meetings", int(rank == 0))


def scatter_commands(commands: list[Any] | None = None) -> Any:
    """Returns this process's command. The leader passes one for each process."""
    if not _command_groups:
        raise UnfinishedError(_own_faults[-1] if _own_faults else _LOST)
    received = [None]
    dist.scatter_object_list(received, commands, src=0, group=_command_groups[0])
    return received[0]


@contextmanager
def disconnect_on_error(if_lost: str = _LOST) -> Iterator[None]:
    """After any failure the processes are out of step, so this one disconnects and no other waits for it."""
    try:
        yield
    except BaseException as error:
        disconnect()
        if isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error).lower()):
            raise UnfinishedError(if_lost) from error
        _own_faults.append(explained(error))
        raise


def disconnect() -> None:
    _command_groups.clear()
    if dist.is_initialized():
        with suppress(RuntimeError):
            dist.destroy_process_group()


class _Command(NamedTuple):
    """A job for every process, with what each needs to bring its replica up to date."""

    job: Callable[..., Any]
    key: int
    kept: set[int]
    """The replicas that are still of use."""
    spec: NetworkSpec | None
    stale: list[str]
    adapters_off: bool
    scope: int
    """Identifies the leader's KV-cache scope, within which its weights do not change."""
    share: Any = None


@dataclass
class _ReplicaState:
    """What the followers were last sent of one network."""

    key: int
    spec: NetworkSpec | None = None
    fingerprints: dict[str, object] = field(default_factory=dict)


def follow(launch: LauncherInfo) -> JobResult:
    join(launch.rank, launch.local_rank, launch.size)
    replicas, scope = dict[int, NetworkReplica](), 0
    with disconnect_on_error(), ExitStack() as cache_scope:
        while not isinstance(command := scatter_commands(), JobResult):
            if command.scope != scope:
                scope = command.scope
                cache_scope.close()
                cache_scope.enter_context(kv_cache_scope())
            _execute(command, replicas)
    return command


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
            scatter_commands([outcome] * launch.size)


class _Leader(ProcessGroup):
    """The process group as rank 0 drives it."""

    def __init__(self, launch: LauncherInfo) -> None:
        self.size, self.is_sharded, self._numbers = launch.size, launch.is_sharded, itertools.count(1)
        self.local_size = launch.local_size
        self._sent: WeakKeyDictionary[Any, _ReplicaState] = WeakKeyDictionary()
        self._replicas: dict[int, NetworkReplica] = {}

    def run(self, network: Any, job: Callable[..., Result], shares: Sequence[Any], **own: Any) -> list[Result]:
        sent = self._sent.setdefault(network, _ReplicaState(next(self._numbers)))
        spec, present = NetworkSpec.of(network, self.is_sharded), fingerprints(network)
        is_new = spec != sent.spec
        command = _Command(
            job,
            sent.key,
            {each.key for each in self._sent.values() if not (each is sent and is_new)},
            spec if is_new else None,
            [name for name in present if is_new or present[name] != sent.fingerprints[name]],
            adapters_are_off(network),
            cached_in_scope(self, lambda: next(self._numbers)),
        )
        sent.spec, sent.fingerprints = spec, present
        with disconnect_on_error():
            mine = scatter_commands([command._replace(share=share) for share in shares])
            return _execute(mine, self._replicas, network, **own)


def _execute(command: _Command, replicas: dict[int, NetworkReplica], source: Any = None, **own: Any) -> list[Any]:
    """Runs the job on this process. The leader passes its own network as `source`, and gets every result."""
    if dropped := replicas.keys() - command.kept:
        for key in dropped:
            del replicas[key]
        gc.collect()
    if command.spec:
        replicas[command.key] = NetworkReplica(command.spec, is_leader=source is not None)
    context = replicas[command.key].synchronise(source, command.stale, command.adapters_off)
    results: list[Any] = [None] * dist.get_world_size()
    dist.gather_object(command.job(context, command.share, **own), None if source is None else results, dst=0)
    return results
