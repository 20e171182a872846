"""A tool-use data set, divided into tools that are taught and tools that are not, and into training and tests."""

import math
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from unteach.core.chat import Conversation, Example, ToolSpec
from unteach.core.errors import BadInputError
from unteach.data.probes import Probe, first_calls, withdrawing
from unteach.data.split import ToolSplit, known_tools, split_for_forgetting

_FEWEST_QUERIES, _MOST_QUERIES, _FEWEST_TOOLS = 3, 30, 4


@dataclass(frozen=True)
class ToolCase:
    """The tools and conversations of one ToolDelete experiment."""

    taught: tuple[str, ...]
    unseen: tuple[str, ...]
    training: Sequence[Conversation]
    tests: Sequence[Conversation]
    """Of both kinds of tool. No model is trained on them."""
    seed: int
    passed_over: int
    """Examples that call no tool or several, repeat a query, or whose tool has too few."""

    @classmethod
    def of(cls, examples: Sequence[Example], count: int | None, unseen_share: float, seed: int) -> Self:
        queries = {e.query_id: e for e in examples if isinstance(e, Conversation) and len(e.called) == 1}
        piles: dict[str, list[Conversation]] = {}
        for each in queries.values():
            piles.setdefault(min(each.called), []).append(each)
        rng, usable = random.Random(seed), sorted(name for name, pile in piles.items() if len(pile) >= _FEWEST_QUERIES)
        if len(usable) < _FEWEST_TOOLS:
            raise BadInputError(
                f"{len(usable)} tools have {_FEWEST_QUERIES} queries or more; {_FEWEST_TOOLS} are needed. "
                f"{len(examples) - len(queries):,} of {len(examples):,} examples call no tool or several, or repeat "
                "a query, and do not count."
            )
        names = rng.sample(usable, min(max(count or len(usable), _FEWEST_TOOLS), len(usable)))
        unseen, training, tests = names[: round(unseen_share * len(names))], list[Conversation](), list[Conversation]()
        for name in names:
            pile = rng.sample(piles[name], min(len(piles[name]), _MOST_QUERIES))
            tests += pile[: len(pile) // 3]
            # Shown and never called, an unseen tool would be learnt as one to avoid.
            training += [withdrawing(each, unseen) for each in pile[len(pile) // 3 :] if name not in unseen]
        passed_over = len(examples) - sum(len(piles[name]) for name in usable)
        return cls(tuple(names[len(unseen) :]), tuple(unseen), training, tests, seed, passed_over)

    @cached_property
    def tools(self) -> dict[str, ToolSpec]:
        return known_tools([*self.training, *self.tests], ())

    def to_forget(self, percent: float, *, by_category: bool) -> list[str]:
        """By category: whole ones, until the share is reached."""
        wanted, rng = max(math.ceil(percent / 100 * len(self.taught)), 1), random.Random(f"{self.seed} forget")
        groups: dict[str, list[str]] = {}
        for name in rng.sample(self.taught, len(self.taught)):
            groups.setdefault(self.tools[name].category if by_category else name, []).append(name)
        if len(groups) < 2:
            raise BadInputError("These tools are not in several categories.")
        chosen: list[str] = []
        for group in sorted(groups.values(), key=lambda group: len(group) > wanted)[:-1]:
            chosen += group if len(chosen) < wanted else []
        return chosen

    def split(self, names: Sequence[str], earlier: Sequence[str] = ()) -> ToolSplit:
        forgotten = {name: self.tools[name] for name in names}
        try:
            return split_for_forgetting(self.training, self.tests_of(self.taught), forgotten, earlier, self.seed)
        except BadInputError as error:
            raise BadInputError(f"{error} Raise --percent, or lower --requests.") from None

    def tests_of(self, names: Collection[str]) -> list[Conversation]:
        return [each for each in self.tests if not each.called.isdisjoint(names)]

    def probes(self, names: Collection[str]) -> tuple[Probe, ...]:
        return tuple(first_calls(each, names)[0] for each in self.tests_of(names))
