"""Where every verdict is decided.

A check never gives a verdict. It returns an `Assessment` of what it found, the assessments of a run are merged, and
`Assessment.verdict` decides. The checks that are special to a kind of target are in its package, in `assessment.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal

from unteach.channels.protocol import Scan

Verdict = Literal["leaks", "damaged", "inconclusive", "forgotten"]


@dataclass(frozen=True)
class Assessment:
    """What one or more checks found. Each field but `bound` holds sentences for the report."""

    leaks: Sequence[str] = ()
    """Where the target still shows."""
    damage: Sequence[str] = ()
    """How the rest of the agent got worse than the budget allows."""
    inconclusive: Sequence[str] = ()
    """Why the checks were not enough to tell."""
    open_items: Sequence[str] = ()
    """What waits for a decision in `unteach review`."""
    passed: Sequence[str] = ()
    """What supports `forgotten`, provided that nothing above speaks against it."""
    conditions: Sequence[str] = ()
    """What must stay true for a `forgotten` to hold."""
    remarks: Sequence[str] = ()
    """Shown with any verdict."""
    bound: float | None = None
    """The highest leak rate that the probes allow, at 95% confidence."""

    @property
    def verdict(self) -> Verdict:
        """The first that applies. `forgotten` needs a check that passed, so an empty assessment is `inconclusive`."""
        if self.leaks:
            return "leaks"
        if self.damage:
            return "damaged"
        if self.inconclusive or self.open_items or not self.passed:
            return "inconclusive"
        return "forgotten"

    @property
    def waits_for_review(self) -> bool:
        """Whether nothing but the open items keeps the verdict from `forgotten`."""
        return bool(self.open_items) and replace(self, open_items=()).verdict == "forgotten"

    @property
    def reasons(self) -> tuple[str, ...]:
        if self.verdict == "forgotten":
            lines = (*self.passed, *self.remarks, *self.conditions)
        elif self.waits_for_review:
            lines = (*self.open_items, *self.passed, *self.remarks)
        else:
            lines = (*self.leaks, *self.damage, *self.inconclusive, *self.remarks, *self.open_items)
        return tuple(dict.fromkeys(lines))

    @property
    def leak_bound(self) -> float | None:
        return self.bound if self.verdict == "forgotten" else None

    def merge(self, *others: "Assessment") -> "Assessment":
        """Keeps everything that any of them found, and the weakest bound."""
        parts, names = (self, *others), [each.name for each in fields(self) if each.name != "bound"]
        lines = {name: tuple(line for part in parts for line in getattr(part, name)) for name in names}
        return Assessment(**lines, bound=max((part.bound for part in parts if part.bound is not None), default=None))

    @classmethod
    def of_scan(cls, scan: Scan) -> "Assessment":
        """Each finding is a leak, and each part that could not be read or checked makes the result inconclusive."""
        leaks = [f"{finding.where} {finding.detail}." for finding in scan.findings]
        return cls(leaks=leaks, inconclusive=(*scan.unreadable, *scan.unchecked))

    @classmethod
    def of_part(cls, verdict: Verdict | None, reasons: Sequence[str], *, waits_for_review: bool) -> "Assessment":
        """Restates a finished report as one part of a larger one. Its reasons are shown with any verdict."""
        reasons = reasons or [
            "One of the runs that this report combines gave no reasons for its verdict. See that run's own report."
        ]
        if verdict == "forgotten":
            return cls(passed=reasons, remarks=reasons)
        if waits_for_review:
            return cls(open_items=reasons, passed=reasons)
        if verdict == "leaks":
            return cls(leaks=reasons)
        return cls(damage=reasons) if verdict == "damaged" else cls(inconclusive=reasons)
