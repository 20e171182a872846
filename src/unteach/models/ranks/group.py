"""The leader's orders, and how every process carries them out."""

import gc
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch.distributed as dist

from unteach.core import progress
from unteach.core.errors import BadInputError, UnfinishedError, explained
from unteach.models.ranks.launch import End, Launch
from unteach.models.ranks.link import in_touch, join, passed_on
from unteach.models.ranks.replica import Blueprint, Replica, adapters_are_off, fingerprints
from unteach.models.ranks.team import TEAM, ProcessGroup, Result
from unteach.models.stillness import kept_for, still_weights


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
