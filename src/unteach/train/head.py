"""The output head, computed in chunks, so that memory does not grow with the vocabulary times the tokens."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from unteach.models.capacity import head_rows
from unteach.models.layers import own_forward
from unteach.train.readouts import Chunk, Readout


def head_of(network: Any, decoded: Any) -> Callable[[Tensor], Tensor]:
    """The network's own `forward` without its decoder, since some cap or scale their logits there.

    `decoded` is any output of the decoder.
    """
    empty = replace(decoded, last_hidden_state=None, hidden_states=None)

    def head(states: Tensor) -> Tensor:
        ids = torch.zeros((1, len(states)), dtype=torch.long, device=states.device)
        output = replace(empty, last_hidden_state=states[None].to(network.dtype))
        with own_forward(network.get_decoder(), lambda *_, **__: output):
            logits: Tensor = type(network).forward(network, input_ids=ids, use_cache=False).logits
        return logits[0].float()

    return head


def in_chunks(network: Any, readout: Readout, whole: Chunk) -> Tensor:
    """The readout's values. No logits are kept for the gradient."""
    size, values = head_rows(network), []
    trains_head = any(weight.requires_grad for weight in network.get_output_embeddings().parameters())
    for start in range(0, len(whole.tokens), size):
        rows = slice(start, start + size)
        chunk = whole._replace(states=whole.states[rows], tokens=whole.tokens[rows], teacher=whole.teacher[rows])
        if not torch.is_grad_enabled() or not readout.is_small:
            values.append(readout.read(chunk))
        elif trains_head:
            values.append(checkpoint(readout.read, chunk, use_reentrant=False, preserve_rng_state=False))
        else:
            values.append(_with_gradient(readout, chunk))
    return torch.cat(values)


def _with_gradient(readout: Readout, chunk: Chunk) -> Tensor:
    """A token's one value depends on its own state alone, so its gradient is taken now, with nothing recomputed."""
    states = chunk.states.detach().requires_grad_()
    values = readout.read(chunk._replace(states=states))
    (gradient,) = torch.autograd.grad(values.sum(), states)
    return values.detach() + ((chunk.states - states.detach()) * gradient).sum(-1)
