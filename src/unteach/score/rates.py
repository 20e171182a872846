"""Rates with exact intervals."""

from collections.abc import Iterable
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

    def __str__(self) -> str:
        return "not measured" if self.value is None else f"{self.value:.0%} ({self.hits}/{self.total})"


def upper_bound(hits: int, total: int, confidence: float = 0.95) -> float:
    """The highest true rate that these trials allow, one-sided."""
    from scipy.special import betaincinv

    return 1.0 if hits == total else float(betaincinv(hits + 1, total - hits, confidence))
