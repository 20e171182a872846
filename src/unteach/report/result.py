"""What the jobs give back."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from unteach.auditing.verdict import Verdict
from unteach.channels.protocol import Finding, Plan
from unteach.core.history import History
from unteach.core.record import Record
from unteach.core.version import VERSION
from unteach.ledger.requests import Treated
from unteach.score.measures import MEASURES, SUBJECT_MEASURES, Measure
from unteach.score.rates import Rate
from unteach.score.tool_use import Outcome


class Evidence(Record):
    """One run of the probes against one model."""

    model: str
    rates: dict[str, Rate]
    outcomes: tuple[Outcome, ...]


class Report(Record):
    """The result of `forget` or `audit`. It has no verdict after a dry run, or if it only recorded a request."""

    format_version: Literal[1] = 1
    unteach_version: str = VERSION
    command: Literal["forget", "audit", "replay"]
    verdict: Verdict | None = None
    reasons: tuple[str, ...] = ()
    leak_bound: float | None = None
    access: Literal["tools"] = "tools"
    tools: tuple[str, ...] = ()
    subjects: int = 0
    revealed: tuple[str, ...] = ()
    """The subjects' names, if the report was asked to reveal them."""
    requests: tuple[str, ...] = ()
    """The ledger's id for each target."""
    receipt: str | None = None
    created: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    report: Path | None = None
    """The HTML file. The same as JSON is beside it."""
    out: Path | None = None
    agent_file: Path | None = None
    plan: Plan = Plan()
    findings: tuple[Finding, ...] = ()
    """What the last scan still found."""
    unfinished: tuple[str, ...] = ()
    stores: tuple[Treated, ...] = ()
    notes: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()
    settings: dict[str, Any] = Field(default_factory=dict)
    history: History | None = None
    stages: dict[str, History] = Field(default_factory=dict)
    """For a subject, the history of each stage of training."""
    before: Evidence | None = None
    after: Evidence | None = None

    @property
    def measures(self) -> dict[str, Measure]:
        """Those that apply to this run, by their names in `Evidence.rates`."""
        if self.tools:
            return MEASURES
        return {name: each for name, each in SUBJECT_MEASURES.items() if self.after and self.after.rates[name].total}

    def summary(self) -> dict[str, Any]:
        """As JSON values, without the traces."""
        return self.model_dump(mode="json", exclude={"before": {"outcomes"}, "after": {"outcomes"}})


class Taught(Record):
    """The result of `teach`."""

    out: Path
    agent_file: Path
    examples: int
    notes: tuple[str, ...] = ()
    history: History


class Found(Record):
    """The result of `init`."""

    agent_file: Path
    stores: tuple[str, ...]
    servers: tuple[str, ...]
    instructions: str | None
    notes: tuple[str, ...]
