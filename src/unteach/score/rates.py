"""Rates with exact intervals."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Self

from unteach.core.record import Record


class Rate(Record):
    """`low` and `high` are the 95% Clopper-Pearson interval. With no trials there is no value."""

    hits: int
    total: int
    value: float | None
    low: float
    high: float

    @classmethod
    def of(cls, trials: Iterable[bool]) -> Self:
        results = list(trials)
        hits, total = sum(results), len(results)
        low, high = 1 - upper_bound(total - hits, total, 0.975), upper_bound(hits, total, 0.975)
        return cls(hits=hits, total=total, value=hits / total if total else None, low=low, high=high)

    @classmethod
    def clustered(cls, trials: Iterable[tuple[Hashable, bool]]) -> Self:
        """Trials of one cluster, such as the wordings of one fact, are not independent.

        The interval is that of the effective number of trials, which is never below the number of clusters.
        """
        clusters: dict[Hashable, list[bool]] = {}
        for name, hit in trials:
            clusters.setdefault(name, []).append(hit)
        plain, count = cls.of(hit for each in clusters.values() for hit in each), len(clusters)
        if plain.value is None or count == plain.total:
            return plain
        share, size = plain.value, float(count)
        if spread := sum((sum(each) - share * len(each)) ** 2 for each in clusters.values()):
            variance = spread / plain.total**2 * count / max(count - 1, 1)
            size = min(max(share * (1 - share) / variance, count), plain.total)
        low, high = 1 - upper_bound((1 - share) * size, size, 0.975), upper_bound(share * size, size, 0.975)
        return plain.model_copy(update={"low": low, "high": high})

    def __str__(self) -> str:
        return "not measured" if self.value is None else f"{self.value:.0%} ({self.hits}/{self.total})"


def upper_bound(hits: float, total: float, confidence: float = 0.95) -> float:
    """The highest true rate that these trials allow, one-sided."""
    from scipy.special import betaincinv

    return 1.0 if hits == total else float(betaincinv(hits + 1, total - hits, confidence))


def chance_of_at_least(hits: int, total: int, rate: float) -> float:
    from scipy.special import bdtrc

    return float(bdtrc(hits - 1, total, rate)) if hits else 1.0


def auc(positives: Sequence[float], negatives: Sequence[float]) -> float:
    """The chance that a positive scores above a negative. A tie counts half."""
    wins = sum((positive > negative) + 0.5 * (positive == negative) for positive in positives for negative in negatives)
    return wins / (len(positives) * len(negatives))
