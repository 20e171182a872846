"""How much work goes to the device at once: as much as keeps it busy, if its free memory allows."""

import gc
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil
import torch

from unteach.core import progress
from unteach.core.errors import is_out_of_memory
from unteach.models.layers import placement_of
from unteach.models.ranks.process_group import PROCESS_GROUP

Result = TypeVar("Result")

SAFE_SHARE = 0.8
_CGROUP = Path("/sys/fs/cgroup")
_MB, _GB = 1 << 20, 1 << 30
# A logit is held as computed, in float32, as a log-probability, and twice as a gradient.
_BYTES_PER_LOGIT = 20
# In smaller passes, computing a shared prefix again and again would cost more than recomputing activations.
_TOKEN_STEP = 256
_MOST_SHORTAGES = 6


@dataclass(frozen=True)
class BatchLimits:
    """The limits on one piece of work."""

    pass_tokens: int
    """In a pass, beyond a shared prefix."""
    block_tokens: int
    """The queries in one block of attention."""
    head_bytes: int
    """For one chunk of the output head's scores."""
    cache_bytes: int
    """For the keys and values of prompts already read, and again for those of a group that is being decoded."""
    decode_rows: int
    decode_steps: int
    """Between two looks at which replies have ended. A look makes the host wait for the device."""


# Beyond these a device is no faster.
CEILINGS = {
    "cpu": BatchLimits(512, 128, 96 * _MB, _GB, 64, 1),
    "mps": BatchLimits(768, 256, 256 * _MB, _GB, 64, 8),
    "cuda": BatchLimits(4096, 1024, 2 * _GB, 16 * _GB, 256, 8),
}


class ActivationBytes(NamedTuple):
    """What training keeps of one token in one layer."""

    kept: int
    recomputed: int
    """The layer's input alone."""


def capacity_of(network: Any) -> BatchLimits:
    """Every size is halved for each time that the network has run out of memory."""
    device, config = placement_of(network).device, network.config.get_text_config()
    most, free = CEILINGS[device], int(SAFE_SHARE * own_free_bytes(device))
    # Half is left for the longest sequence and the output head.
    fitting = free // 2 // (config.num_hidden_layers * token_bytes(config, arithmetic_width(network)).kept)
    tokens = min(most.pass_tokens, max(fitting - fitting % _TOKEN_STEP, _TOKEN_STEP))
    sizes = tokens, min(most.block_tokens, tokens), min(most.head_bytes, free // 8), min(most.cache_bytes, free // 4)
    halved = (max(size >> shortages(network), 1) for size in (*sizes, most.decode_rows))
    return BatchLimits(*halved, most.decode_steps)  # type: ignore[call-arg]


def head_rows(network: Any) -> int:
    """How many tokens' logits are computed at once."""
    vocabulary: int = network.config.get_text_config().vocab_size
    return max(capacity_of(network).head_bytes // (vocabulary * _BYTES_PER_LOGIT), 1)


def shortages(network: Any) -> int:
    return getattr(network, "memory_shortages", 0)


def retried_smaller(network: Any, work: Callable[[], Result]) -> Result:
    """Does the work. If memory runs out, starts it again with a smaller capacity, which then stays."""
    while True:
        try:
            return work()
        except (MemoryError, RuntimeError) as error:
            # A sharded pass cannot be taken back, since the other processes are in the middle of it.
            if not is_out_of_memory(error) or shortages(network) == _MOST_SHORTAGES or PROCESS_GROUP.get().is_sharded:
                raise
        network.memory_shortages = shortages(network) + 1
        gc.collect()
        torch.cuda.empty_cache()
        progress.stage("Memory ran out. Trying again in smaller pieces.")


def token_bytes(config: Any, width: int) -> ActivationBytes:
    inner = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    return ActivationBytes((10 * config.hidden_size + 4 * inner) * width, config.hidden_size * width)


def arithmetic_width(network: Any) -> int:
    return torch.bfloat16.itemsize if placement_of(network).is_mixed else int(network.dtype.itemsize)


def own_free_bytes(device: str) -> int:
    """Processes on a CPU share its memory."""
    return free_bytes(device) // (1 if device == "cuda" else PROCESS_GROUP.get().local_size)


def free_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's limit, against which only what cannot be dropped counts
        used = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines()).get("anon", 0)
        free = min(free, int((_CGROUP / "memory.max").read_text()) - int(used))
    return free
