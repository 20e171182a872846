"""Joins the processes that `torchrun` or `accelerate launch` started. Without a launcher, torch is not loaded."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar, cast

from unteach.core.errors import BadInputError, require_train_extra
from unteach.models.ranks.process_group import JobResult, LauncherInfo

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE")
_SWITCHES = ("UNTEACH_FSDP", "ACCELERATE_USE_FSDP")


def launched() -> LauncherInfo | None:
    """The launcher's settings. None for one process, or if the calling program uses the processes for its own work."""
    if missing := [name for name in _VARIABLES if not os.environ.get(name)]:
        if os.environ.get("UNTEACH_RENDEZVOUS") and len(missing) < len(_VARIABLES):
            raise BadInputError(
                f"UNTEACH_RENDEZVOUS is set, so each process of this job needs the variable {missing[0]} too. "
                "Set it in each process's environment."
            )
        return None
    if wrong := next((name for name in _VARIABLES if not os.environ[name].isdecimal()), None):
        raise BadInputError(
            f"The environment variable {wrong} must be a whole number. Correct it, or let torchrun set it."
        )
    rank, local_rank, size = (int(os.environ[name]) for name in _VARIABLES)
    if size < 2:
        return None
    if rank >= size:
        raise BadInputError(
            f"The variable RANK is {rank}, but a WORLD_SIZE of {size} has the ranks 0 to {size - 1}. "
            "Give each process of this job a RANK in that range."
        )
    if "torch.distributed" in sys.modules:
        from unteach.models.ranks.connection import is_joined_by_caller

        if is_joined_by_caller():
            return None
    is_sharded = any(os.environ.get(name, "").lower() in ("1", "true", "yes") for name in _SWITCHES)
    local_size = os.environ.get("LOCAL_WORLD_SIZE", "")
    return LauncherInfo(rank, local_rank, size, int(local_size) if local_size.isdecimal() else size, is_sharded)


def child_environment() -> dict[str, str]:
    """The environment for a child process, without the rank variables that would make it join the job."""
    return {name: value for name, value in os.environ.items() if name not in _VARIABLES}


def follow_leader() -> JobResult | None:
    """A follower works for the leader until that is done. Any other process gets None at once."""
    if not ((launch := launched()) and launch.rank):
        return None
    require_train_extra()
    from unteach.models.ranks.calls import follow

    return follow(launch)


@contextmanager
def as_leader() -> Iterator[list[object]]:
    """Within the block, local models run on every process. What is put in the list becomes the followers' result."""
    if not (launch := launched()):
        yield []
        return
    require_train_extra()
    from unteach.models.ranks.calls import lead

    with lead(launch) as result:
        yield result


def leader_only(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a function that every process calls. Only the leader runs it, and all get its result."""

    @wraps(function)
    def once(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if end := follow_leader():
            if end.error:
                raise end.error
            return cast(Result, end.result)
        with as_leader() as shared:
            shared.append(result := function(*arguments, **options))
        return result

    return once
