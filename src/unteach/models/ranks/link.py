"""The connection between the processes, and what happens when one of them is lost."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from unteach.core.errors import BadInputError, UnfinishedError, explained

_WORK_TIMEOUT = timedelta(hours=1)
_IDLE_TIMEOUT = timedelta(days=7)  # the leader may be erasing a store, or waiting for a person
_LOST = "Another process of this job has stopped. See its output, then run the same command again to resume."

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
            "Start them with torchrun, or set UNTEACH_RENDEZVOUS to file:///A/NEW/FILE."
        )
    if has_cuda := torch.cuda.is_available():
        if local_rank >= torch.cuda.device_count():
            raise BadInputError("This machine has more processes than GPUs. Start one for each.")
        torch.cuda.set_device(local_rank)
    with in_touch():
        backend = "cpu:gloo,cuda:nccl" if has_cuda else "gloo"
        dist.init_process_group(backend, address or "env://", _WORK_TIMEOUT, size, rank)
        _order_groups.append(dist.new_group(backend="gloo", timeout=_IDLE_TIMEOUT))
    atexit.register(hang_up)  # gloo's threads may abort a process that exits while connected


def passed_on(orders: list[Any] | None = None) -> Any:
    """The leader gives one for each process."""
    if not _order_groups:
        raise UnfinishedError(_own_faults[-1] if _own_faults else _LOST)
    received = [None]
    dist.scatter_object_list(received, orders, src=0, group=_order_groups[0])
    return received[0]


@contextmanager
def in_touch() -> Iterator[None]:
    """After any failure the processes are out of step. This one hangs up, so that no other waits for it."""
    try:
        yield
    except BaseException as error:
        hang_up()
        if isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error).lower()):
            raise UnfinishedError(_LOST) from error
        _own_faults.append(explained(error))
        raise


def hang_up() -> None:
    _order_groups.clear()
    if dist.is_initialized():
        with suppress(RuntimeError):
            dist.destroy_process_group()
