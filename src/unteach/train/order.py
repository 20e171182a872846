"""The order in which examples are drawn. It depends on the seed and the step alone, so a resumed run repeats it."""

import random
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

from unteach.core.chat import Example, TextExample

Item = TypeVar("Item")

_RUN = 4


def prefix_of(example: Example) -> tuple[str, ...]:
    """Equal for examples that show the same tools."""
    return () if isinstance(example, TextExample) else tuple(tool.name for tool in example.tools or ())


class ExampleOrder:
    """Indices in endless epochs. Each epoch has every example once, in short runs that share a prefix."""

    def __init__(self, prefixes: Sequence[Hashable], seed: int) -> None:
        self._groups: dict[Hashable, list[int]] = defaultdict(list)
        for index, prefix in enumerate(prefixes):
            self._groups[prefix].append(index)
        self._rng = random.Random(seed)
        self._drawn: list[int] = []

    def at(self, step: int, size: int) -> list[int]:
        """The indices for a step; steps count from 1."""
        while self._groups and len(self._drawn) < step * size:
            shuffled = [self._rng.sample(group, len(group)) for group in self._groups.values()]
            runs = [group[start : start + _RUN] for group in shuffled for start in range(0, len(group), _RUN)]
            self._rng.shuffle(runs)
            self._drawn += [index for run in runs for index in run]
        return self._drawn[(step - 1) * size : step * size]


class ShuffledEpochs(Generic[Item]):
    """Items in endless shuffled epochs, for items that share no prefix."""

    def __init__(self, items: Sequence[Item], seed: int) -> None:
        self.items, self._order = items, ExampleOrder(range(len(items)), seed)

    def at(self, step: int, size: int) -> list[Item]:
        return [self.items[index] for index in self._order.at(step, size)]
