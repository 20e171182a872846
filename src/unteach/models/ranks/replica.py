"""A process's copy of the leader's network (as in DDP), or its shard of it (FSDP).

Weights come from the leader, so no other machine needs the model's files. Only those that have changed are sent.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import torch
import torch.distributed as dist
from peft import inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers import AutoModelForCausalLM

from unteach.models.layers import ADAPTER, DeviceAndPrecision, blocks, fuse_adapters, place, placement_of
from unteach.models.ranks.process_group import RankContext

_SAMPLED = 16


@dataclass(frozen=True)
class NetworkSpec:
    """All that another process needs to build a network, except the values of its weights."""

    tensors: dict[str, tuple[torch.dtype, bool]]
    """Each tensor's type, and whether it is trained."""
    placement: DeviceAndPrecision
    config: Any = field(compare=False)
    adapter: Any = field(compare=False)
    is_sharded: bool

    @classmethod
    def of(cls, network: Any, is_sharded: bool) -> Self:
        adapter = getattr(network, "peft_config", {}).get(ADAPTER)
        # By name, since an adapter stops asking for gradients while it is switched off.
        tensors = {
            name: (tensor.dtype, ".lora_" in name if adapter else tensor.requires_grad)
            for name, tensor in _tensors(network).items()
        }
        return cls(tensors, placement_of(network), network.config, adapter, is_sharded)

    def build(self) -> Any:
        """A network with uninitialised weights."""
        with torch.device("meta"):
            config = copy.deepcopy(self.config)
            network: Any = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
            if self.adapter:
                inject_adapter_in_model(self.adapter, network)
                fuse_adapters(network)
        for name, tensor in _tensors(network).items():
            dtype, trains = self.tensors[name]
            tensor.data = tensor.data.to(dtype)
            tensor.requires_grad_(trains)
        if self.is_sharded:
            mesh = init_device_mesh(self.placement.device, (dist.get_world_size(),))
            for module in (*blocks(network), network):
                fully_shard(module, mesh=mesh, reshard_after_forward=True)
        shared = _shared_weights(network)
        network.to_empty(device=self.placement.device)
        for name, first in shared.items() if not self.is_sharded else ():
            owner, _, attribute = name.rpartition(".")
            setattr(network.get_submodule(owner), attribute, network.get_parameter(first))
        return place(network, self.placement).eval()


class NetworkReplica:
    """One process's copy or shard of a network."""

    def __init__(self, spec: NetworkSpec, *, is_leader: bool) -> None:
        self._spec = spec
        self._network = None if is_leader and not spec.is_sharded else spec.build()

    @torch.no_grad()
    def synchronise(self, source: Any, stale: Sequence[str], adapters_off: bool) -> RankContext:
        """Brings the weights up to date. Only the leader has the `source`."""
        network = source if self._network is None else self._network
        held, given = _tensors(network), _tensors(network if source is None else source)
        for name in stale:
            _receive(held[name], None if source is None else given[name])
        for layer in _adapters(network) if network is not source else ():
            layer.set_scale(ADAPTER, 0 if adapters_off else 1)
        trained = [name for name, (_, trains) in self._spec.tensors.items() if trains]
        return _DistributedContext(network, self._spec.is_sharded, source, trained)


@dataclass
class _DistributedContext(RankContext):
    """A rank context whose operations go through `torch.distributed`."""

    source: Any = None
    trained: Sequence[str] = ()

    def exchange(self, value: Any, answer: Callable[[list[Any]], list[Any]] | None) -> Any:
        values, received = [None] * dist.get_world_size(), [None]
        dist.gather_object([each.cpu() for each in value], values if answer else None, dst=0)
        answers = answer and [[each.cpu() for each in part] for part in answer(values)]
        dist.scatter_object_list(received, answers, src=0)
        return received[0]

    @contextmanager
    def synchronised(self) -> Iterator[None]:
        if not self.is_sharded:
            yield
            return

        def announce(*_: object) -> None:
            self._is_anyone_busy(True)

        with self.network.register_forward_pre_hook(announce, prepend=True):
            yield
        while self._is_anyone_busy(False):
            with torch.no_grad():
                self.network(input_ids=self._flags([0])[None], use_cache=False)

    def reduce_gradients(self) -> None:
        weights = dict(self.network.named_parameters())
        # A weight that no process reached must have no gradient, or the optimiser would still move it.
        reached = self._flags([weights[name].grad is not None for name in self.trained])
        dist.all_reduce(reached)
        for name in (name for name, count in zip(self.trained, reached.tolist(), strict=True) if count):
            total = self._sum_for(weights[name])
            if self.source is not None:  # through autograd, so that a method's hooks see it
                weight = self.source.get_parameter(name)
                weight.backward(total.to(weight))

    def _sum_for(self, weight: Tensor) -> Tensor:
        """The sum of the gradients that the leader's own network does not hold yet."""
        if self.network is self.source:
            gradient = torch.zeros_like(weight)
        else:
            gradient, weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad, None
        if isinstance(gradient, DTensor):
            return gradient.full_tensor() * dist.get_world_size()  # FSDP has taken the mean
        dist.reduce(gradient, dst=0)
        return gradient

    def _is_anyone_busy(self, is_busy: bool) -> bool:
        dist.all_reduce(busy := self._flags([is_busy]))
        return bool(busy)

    def _flags(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.network.device)


def fingerprints(network: Any) -> dict[str, object]:
    """Torch counts changes made in place, but not through `.data`. A few values are read to catch broad ones."""
    tensors = _tensors(network)
    samples = [each.detach().flatten()[:: max(each.numel() // _SAMPLED - 1, 1)].float() for each in tensors.values()]
    read = torch.cat(samples).cpu().view(torch.int32).split([len(each) for each in samples])
    return {name: (each._version, values.tolist()) for (name, each), values in zip(tensors.items(), read, strict=True)}


def adapters_are_off(network: Any) -> bool:
    return any(layer.disable_adapters for layer in _adapters(network))


def _receive(held: Tensor, given: Tensor | None) -> None:
    if isinstance(held, DTensor):
        whole = torch.empty(held.shape, dtype=held.dtype, device=held.device) if given is None else given.detach()
        held.copy_(distribute_tensor(whole.to(held.device), held.device_mesh, held.placements))
        return
    if given is not None and given is not held:
        held.copy_(given)
    dist.broadcast(held.data, src=0)


def _tensors(network: Any) -> dict[str, Tensor]:
    return dict(network.named_parameters()) | dict(network.named_buffers())


def _shared_weights(network: Any) -> dict[str, str]:
    """Maps each further name of a tied weight to its first name."""
    first = {id(weight): name for name, weight in network.named_parameters()}
    every = network.named_parameters(remove_duplicate=False)
    return {name: first[id(weight)] for name, weight in every if first[id(weight)] != name}


def _adapters(network: Any) -> list[LoraLayer]:
    return [layer for layer in network.modules() if isinstance(layer, LoraLayer)]
