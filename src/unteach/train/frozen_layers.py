"""The output of the lower layers, where only the upper ones train. It is computed once for each sequence."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from unteach.models.capacity import capacity_of
from unteach.models.layers import blocks, own_forward
from unteach.models.tree import Ids, TokenTree, build_tree


class FrozenLayers:
    """Keeps the states that leave the lowest `count` blocks, for as many sequences as there is room for."""

    def __init__(self, network: Any, count: int) -> None:
        every = blocks(network)
        self.count, self._lower, self._upper = count, every[:count], every[count:]
        self._room = capacity_of(network).cache_bytes // 2
        self._kept: dict[Ids, tuple[Tensor, Tensor]] = {}
        """The states of the tree that a sequence was first read in, and its path there."""

    def are_needed(self, read_layers: Collection[int]) -> bool:
        """Whether a pass must run them after all: to read one of them, or for a gradient of its weights."""
        trained = (weight.requires_grad for block in self._lower for weight in block.parameters())
        return any(layer < self.count for layer in read_layers) or any(trained)

    @contextmanager
    def skipped(self, sequences: Sequence[Ids], tree: TokenTree, run: Callable[[TokenTree], Any]) -> Iterator[None]:
        """Within the block, a pass over the tree of these sequences starts above the frozen layers."""
        found = {ids: self._kept[ids] for ids in sequences if ids in self._kept}
        if new := [ids for ids in sequences if ids not in found]:
            found |= self._computed(new, run)
        first, _ = found[sequences[0]]
        states = first.new_empty((1, len(tree.tokens), first.shape[1]))
        for ids, path in zip(sequences, tree.paths, strict=True):
            source, nodes = found[ids]
            states[0, path] = source[nodes]
        with _replaced(self._lower, lambda *_, **__: states):
            yield

    @torch.no_grad()
    def _computed(self, sequences: Sequence[Ids], run: Callable[[TokenTree], Any]) -> dict[Ids, tuple[Tensor, Tensor]]:
        tree, seen = build_tree(sequences), list[Tensor]()

        def passed_on(states: Tensor, *_: Any, **__: Any) -> Tensor:
            seen.append(states[0])
            return states

        with _replaced(self._upper, passed_on):
            run(tree)
        paths = (torch.tensor(path, device=seen[0].device) for path in tree.paths)
        computed = {ids: (seen[0], path) for ids, path in zip(sequences, paths, strict=True)}
        # The first ones stay. Epochs go round in a cycle, so dropping the oldest would leave nothing to reuse.
        if seen[0].nbytes <= self._room:
            self._room -= seen[0].nbytes
            self._kept |= computed
        return computed


@contextmanager
def _replaced(modules: Sequence[torch.nn.Module], forward: Callable[..., Tensor]) -> Iterator[None]:
    with ExitStack() as stack:
        for module in modules:
            stack.enter_context(own_forward(module, forward))
        yield
