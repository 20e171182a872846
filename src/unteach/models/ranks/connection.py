"""The connection between the processes: joining, sending a command to all, and leaving after a fault."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import torch
import torch.distributed as dist

from unteach.core import progress
from unteach.core.errors import BadInputError, UnfinishedError, explained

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
    # `accelerate launch` sets this, and transformers would then leave the followers' weights empty.
    os.environ.pop("FSDP_CPU_RAM_EFFICIENT_LOADING", None)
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


def command_group() -> Any:
    """The group for Python objects, which stay off the accelerators."""
    if not _command_groups:
        raise UnfinishedError(_own_faults[-1] if _own_faults else _LOST)
    return _command_groups[0]


def broadcast(command: object = None) -> Any:
    """Returns the command that the leader passes."""
    holder = [command]
    dist.broadcast_object_list(holder, src=0, group=command_group())
    return holder[0]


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
