"""Networks and tensors that FSDP2 has divided among the processes. Each function also takes an undivided one."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unteach.models.layers import blocks, own_forward, placement_of
from unteach.models.ranks.process_group import PROCESS_GROUP, on_every_rank


def shard(network: Any, dtype: torch.dtype | None = None) -> None:
    """Converts and divides one block at a time. Weights that are mapped from a file so never stand whole in memory."""
    for module in (*blocks(network), network):
        for weight in module.parameters():
            if dtype and weight.dtype != dtype:
                weight.data = weight.data.to(dtype)
        shard_module(module, placement_of(network).device)


def shard_module(module: torch.nn.Module, device: str, spared: Iterable[torch.nn.Parameter] = ()) -> None:
    from torch.distributed.fsdp import fully_shard  # slow to import

    mesh = _mesh(device, torch.distributed.group.WORLD)
    fully_shard(module, mesh=mesh, reshard_after_forward=True, ignored_params=set(spared))


@cache
def _mesh(device: str, group: Any) -> Any:
    from torch.distributed.device_mesh import DeviceMesh

    return DeviceMesh.from_group(group, device)


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "full_tensor")


def whole(tensor: Any) -> Tensor:
    """The tensor with every process's rows. Call it on every rank."""
    full: Tensor = tensor.full_tensor() if is_sharded(tensor) else tensor
    return full


def divided_like(tensor: Tensor, like: Any) -> Tensor:
    """This process's part of a whole tensor, on the device of `like`."""
    if not is_sharded(like):
        return tensor.to(like.device)
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor, like.device_mesh, like.placements, src_data_rank=None)


def own_rows(tensor: Any) -> Tensor:
    """The rows that this process saves. In the order of the ranks, they make up the tensor."""
    ranks = PROCESS_GROUP.get()
    rows: Tensor = tensor.to_local() if is_sharded(tensor) else tensor.tensor_split(ranks.size)[ranks.rank]
    return rows


@on_every_rank
def frozen_copy(network: Any) -> Any:
    """A network that keeps the weights as they are now. There must be no adapter."""
    ranks = PROCESS_GROUP.get()
    if not ranks.is_sharded:
        return ranks.mirror(copy.deepcopy(network).requires_grad_(False))
    from transformers import AutoModelForCausalLM

    with torch.device("meta"):  # FSDP refuses a deep copy
        twin: Any = AutoModelForCausalLM.from_config(copy.deepcopy(network.config), trust_remote_code=False)
    twin.placement = placement_of(network)
    shard(twin, network.dtype)
    twin.to_empty(device=network.device).load_state_dict(network.state_dict())
    for name, buffer in twin.named_buffers():
        buffer.data = network.get_buffer(name).clone()
    return ranks.mirror(twin.requires_grad_(False).eval())


@contextmanager
def in_step(network: Any) -> Iterator[None]:
    """For passes without gradients. A sharded pass needs every process, so one that is done makes empty ones."""
    ranks = PROCESS_GROUP.get()
    if not ranks.is_sharded:
        yield
        return

    def is_anyone_busy(is_busy: bool) -> bool:
        return bool(ranks.total(torch.tensor(int(is_busy))))

    def announce(*_: object) -> None:
        is_anyone_busy(True)

    with network.register_forward_pre_hook(announce, prepend=True):
        yield
    while is_anyone_busy(False):
        with torch.no_grad(), own_forward(network, network.get_decoder()):
            network(input_ids=torch.zeros((1, 1), dtype=torch.long, device=network.device), use_cache=False)


@contextmanager
def head_gathered(network: Any) -> Iterator[None]:
    """Makes the output head usable outside the network's own pass. Call it on every rank."""
    if not PROCESS_GROUP.get().is_sharded:
        yield
        return
    network.unshard()
    yield
    network.reshard()


@on_every_rank
@torch.no_grad()
def state_on_disk(network: Any, scratch: Path, dtype: torch.dtype | None = None) -> dict[str, Tensor]:
    """Gives the leader the whole state, mapped from files in `scratch`, since it may not fit in memory.

    With `dtype`, the weights are converted to it.
    """
    mapped, state = dict[int, Tensor](), network.state_dict(keep_vars=True)
    for number, tensor in enumerate({id(each): each for each in state.values()}.values()):  # tied weights once
        full = whole(tensor).to(dtype if isinstance(tensor, torch.nn.Parameter) else None)
        if PROCESS_GROUP.get().rank == 0:
            file = scratch / str(number)
            full.cpu().flatten().view(torch.uint8).numpy().tofile(file)
            mapped[id(tensor)] = torch.from_file(str(file), False, full.numel(), dtype=full.dtype).view(full.shape)
    return {name: mapped[id(tensor)] for name, tensor in state.items() if mapped}
