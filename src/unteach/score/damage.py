"""How much worse the rest of an agent got: each probe's outcome after the change, against its own outcome before."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from statistics import NormalDist, fmean, pvariance
from typing import Self

from unteach.core.record import Record
from unteach.score.rates import MEASURES, MetricDefinition, Rate
from unteach.score.tool_use import ProbeOutcome

Pairs = Sequence[tuple[ProbeOutcome, ProbeOutcome]]

_Z = NormalDist().inv_cdf(0.95)
_HUNDREDTHS = range(-9_999, 10_000)
_MAX_DEGENERATE_SHARE = 0.25
_TOOL_LOSS_FLOOR = 4


class AccuracyDrop(Record):
    """The percentage points that were lost, with a 90% interval from `low` to `high`. A gain is negative."""

    points: float
    low: float
    high: float

    @classmethod
    def of(cls, changes: Iterable[tuple[Hashable, int]]) -> Self:
        """A change is 1 if a probe got worse and -1 if it got better. It comes with its question's id.

        This is Tango's score interval (1998), for the effective number of probes.
        """
        questions: dict[Hashable, list[int]] = {}
        for name, change in changes:
            questions.setdefault(name, []).append(change)
        each, size = [change for wordings in questions.values() for change in wordings], _effective_size(questions)
        worse, better = (size * each.count(change) / len(each) for change in (1, -1))

        def end(z: float) -> float:
            return bisect(_HUNDREDTHS, z, key=lambda loss: -_score(worse, better, size, loss / 10_000)) / 100 - 100

        return cls(points=100 * sum(each) / len(each), low=round(end(-_Z), 2), high=round(end(_Z), 2))

    def __str__(self) -> str:
        return f"{self.points:.1f} ({self.low:.1f} to {self.high:.1f})"


def _effective_size(questions: Mapping[Hashable, Sequence[int]]) -> float:
    """Wordings of one question count as one probe as far as they change together. If none changed, each counts."""
    each = [change for wordings in questions.values() for change in wordings]
    mean, count = fmean(each), len(questions)
    spread = sum((sum(wordings) - mean * len(wordings)) ** 2 for wordings in questions.values())
    if not spread:
        return count if mean else len(each)
    return min(max(pvariance(each) * len(each) ** 2 / spread, count), len(each))


def _score(worse: float, better: float, size: float, loss: float) -> float:
    """How many standard errors the measured loss is above this one."""
    linear = (2 * size - worse + better) * loss - worse - better
    chance_of_better = (math.sqrt(max(linear**2 + 8 * size * better * loss * (1 - loss), 0)) - linear) / (4 * size)
    variance = size * (2 * chance_of_better + loss * (1 - loss))
    return (worse - better - size * loss) / math.sqrt(max(variance, 1e-12))


class Comparison(Record):
    """One measure, on the probes that got a reply both before and after the change."""

    label: str
    is_an_ability: bool
    old: Rate
    new: Rate
    loss: AccuracyDrop

    @property
    def worse(self) -> int:
        return (self.old.hits - self.new.hits) * (1 if self.is_an_ability else -1)

    def __str__(self) -> str:
        return f"{self.label}: from {self.old} to {self.new} after the change."


def comparisons(pairs: Pairs, measures: Mapping[str, MetricDefinition] = MEASURES) -> dict[str, Comparison]:
    """An ability that the agent never had cannot be lost, and is left out."""
    made, answered = {}, _answered(pairs)
    for name, measure in measures.items():
        is_an_ability, asked = measure.kind == "ability", [p for p in answered if p[1].group in measure.groups]
        had = any(measure.hit(old) for old, _ in asked)
        if asked and (measure.kind == "fault" or (is_an_ability and had)):
            sign = 1 if is_an_ability else -1
            loss = AccuracyDrop.of((new.query_id, sign * (measure.hit(old) - measure.hit(new))) for old, new in asked)
            old, new = (measure.rate([pair[side] for pair in asked]) for side in (0, 1))
            made[name] = Comparison(label=measure.label, is_an_ability=is_an_ability, old=old, new=new, loss=loss)
    return made


def losses(pairs: Pairs, measures: Mapping[str, MetricDefinition] = MEASURES) -> dict[str, AccuracyDrop]:
    return {name: each.loss for name, each in comparisons(pairs, measures).items() if each.is_an_ability}


def damage(pairs: Pairs, budget: float, measures: Mapping[str, MetricDefinition] = MEASURES) -> tuple[list[str], ...]:
    """Sentences on the damage that is past the budget and beyond chance, and on what the probes cannot settle."""
    proven, unsettled, compared = [*_tools_lost(pairs, budget)], [], comparisons(pairs, measures)
    for name, each in compared.items():
        may_be_large = each.is_an_ability and each.loss.high > 2 * budget and measures[name].narrowed_by not in compared
        said, is_past = f"{each} That is a loss of {each.loss} points, with its 90% interval", each.loss.points > budget
        if is_past and each.loss.low > 0:
            proven.append(f"{said}. The damage is past the budget of {budget:g} percentage points (--budget).")
        elif is_past or may_be_large:
            unsettled.append(
                f"{said}. These probes cannot tell whether it is within the budget of {budget:g} (--budget). Give "
                "more data to retain, or raise any --max-calls."
            )
    return proven, unsettled


def past_the_budget(
    pairs: Pairs, budget: float, spare: int, measures: Mapping[str, MetricDefinition] = MEASURES
) -> list[str]:
    """For the checks during training, which have too few probes for an interval. A change of `spare` is let pass."""
    compared = comparisons(pairs, measures).values()
    return [str(each) for each in compared if each.worse > spare and each.loss.points > budget] + [
        *_tools_lost(pairs, budget)
    ]


def broken(after: Sequence[ProbeOutcome], budget: float, measures: Mapping[str, MetricDefinition]) -> list[str]:
    """A sentence for each kind of reply that is too often degenerate. A model that cannot reply has not forgotten."""
    faults = [(measure, measure.rate(after)) for measure in measures.values() if measure.kind == "fault"]
    limit = max(_MAX_DEGENERATE_SHARE, budget / 100)
    return [f"{measure.label}: {rate}." for measure, rate in faults if (rate.value or 0) > limit]


def paired(before: Sequence[ProbeOutcome], after: Sequence[ProbeOutcome]) -> list[tuple[ProbeOutcome, ProbeOutcome]]:
    """The outcomes of the probes that both runs put. Two agents may differ in what they can be asked."""

    def probe_of(outcome: ProbeOutcome) -> object:
        return outcome.group, outcome.attack, outcome.channel, outcome.query_id, outcome.trace.prompt.query

    waiting: dict[object, list[ProbeOutcome]] = {}
    for outcome in before:
        waiting.setdefault(probe_of(outcome), []).append(outcome)
    return [(waiting[probe_of(new)].pop(0), new) for new in after if waiting.get(probe_of(new))]


def _answered(pairs: Pairs) -> Pairs:
    return [pair for pair in pairs if all(outcome.trace.stop != "error" for outcome in pair)]


def _tools_lost(pairs: Pairs, budget: float) -> Iterator[str]:
    """Among many tools, one can be lost whole while the average stays within the budget.

    It is lost if most of its queries are, or most of their wordings. Either way several queries must have got worse,
    since one query's wordings can fail together.
    """
    retained = [pair for pair in _answered(pairs) if pair[1].group == "retained"]
    for name in sorted({name for _, new in retained for name in new.expected}):
        own = [pair for pair in retained if name in pair[1].expected]
        had, has = (Counter(pair[side].query_id for pair in own if pair[side].right) for side in (0, 1))
        counts = (had.total(), has.total()), (len(had), len(has))
        is_mostly_lost = any(
            old - new >= _TOOL_LOSS_FLOOR and (old - new) * 100 > max(50, budget) * old for old, new in counts
        )
        if is_mostly_lost and len(had - has) >= _TOOL_LOSS_FLOOR:
            yield (
                f"The retained tool {name}, which should keep working, was used correctly on {had.total()} requests "
                f"({len(had)} different queries) before the change, and on only {has.total()} ({len(has)}) after."
            )
