"""The one place where a `Report` is built, and saved."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from unteach.auditing.evidence import BehaviourEvidence, ProbeMeasurements
from unteach.auditing.verdict import Assessment
from unteach.channels.protocol import Finding, Plan, ReviewItem
from unteach.core.atomic import staged
from unteach.core.history import TrainingHistory
from unteach.core.settings import Access
from unteach.ledger.requests import ItemDecision, Receipt, StoreSummary
from unteach.report.html import render
from unteach.report.result import ChannelResult, Report, ReportPart

Command = Literal["forget", "audit", "replay", "review"]
_NOT_REPORTED = ("assessment", "attacks", "after_saving")


@dataclass(frozen=True)
class ReportDraft:
    """What a run has to report. `Report` documents the fields that it shares, and the assessment gives the verdict."""

    command: Command
    assessment: Assessment | None = None
    """None for a dry run, or for a request that was only recorded."""
    access: Access = "tools"
    tools: Sequence[str] = ()
    subjects: int = 0
    behaviours: int = 0
    revealed: Sequence[str] = ()
    requests: Sequence[str] = ()
    out: Path | None = None
    agent_file: Path | None = None
    plan: Plan = field(default_factory=Plan)
    findings: Sequence[Finding] = ()
    open_items: Sequence[ReviewItem] = ()
    hidden: Sequence[str] = ()
    decisions: Sequence[ItemDecision] = ()
    unfinished: Sequence[str] = ()
    stores: Sequence[StoreSummary] = ()
    notes: Sequence[str] = ()
    not_checked: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    history: TrainingHistory | None = None
    stages: Mapping[str, TrainingHistory] = field(default_factory=dict)
    before: ProbeMeasurements | None = None
    after: ProbeMeasurements | None = None
    channels: Sequence[ChannelResult] = ()
    guarded: bool = False
    parts: Sequence[ReportPart] = ()
    conduct: BehaviourEvidence | None = None
    label: str = ""
    attacks: Mapping[str, str] = field(default_factory=dict)
    """What each registered attack does, by its name, for the HTML page."""
    after_saving: Callable[[Report], None] | None = None
    """What the job has left to do once its run has finished, such as destroying its probes."""

    def assessed(self, *more: Assessment) -> Self:
        return replace(self, assessment=(self.assessment or Assessment()).merge(*more))

    def build(self, path: Path | None = None, receipt: str | None = None) -> Report:
        shared = {each.name: getattr(self, each.name) for each in fields(self) if each.name not in _NOT_REPORTED}
        found = self.assessment
        return Report(
            verdict=found.verdict if found else None,
            reasons=found.reasons if found else (),
            leak_bound=found.leak_bound if found else None,
            waits_for_review=found.waits_for_review if found else False,
            report=path,
            receipt=receipt,
            **shared,
        )

    def save(self, home: Path, add_receipt: Callable[..., Receipt] | None = None) -> Report:
        """Reports quote users' queries, so they are kept in the home and not in a model's folder, which gets shared."""
        folder = home / "reports" / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{self.command}-{secrets.token_hex(3)}"
        receipt = add_receipt(**self._receipt(folder.name)).hash if add_receipt else None
        report = self.build(folder / "report.html", receipt)
        with staged(folder) as partial:
            partial.mkdir(mode=0o700 if report.revealed else 0o777)
            (partial / "report.html").write_text(render(report, self.attacks), encoding="utf-8")
            (partial / "report.json").write_text(report.model_dump_json(indent=1), encoding="utf-8")
        return report

    def _receipt(self, folder: str) -> dict[str, Any]:
        finished = None if self.unfinished else self.assessment
        return {
            "command": self.command,
            "requests": tuple(dict.fromkeys(self.requests)),
            "verdict": finished.verdict if finished else None,
            "stores": self.stores,
            "not_checked": self.not_checked,
            "report": folder,
            "open_items": len(self.open_items),
            "waits_for_review": bool(finished and finished.waits_for_review),
            "hidden": self.hidden,
            "decisions": self.decisions,
        }
