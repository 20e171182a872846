"""What the jobs give back."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from unteach.auditing.verdict import Verdict
from unteach.channels.protocol import Finding, Plan
from unteach.core.history import History
from unteach.core.record import Record
from unteach.core.version import VERSION
from unteach.score.rates import Rate
from unteach.score.tool_use import Outcome


class Evidence(Record):
    """One run of the probes against one model."""

    model: str
    rates: dict[str, Rate]
    outcomes: tuple[Outcome, ...]


class Report(Record):
    """The result of `forget` or `audit`. After a dry run it has a plan and no verdict."""

    format_version: Literal[1] = 1
    unteach_version: str = VERSION
    command: Literal["forget", "audit"]
    verdict: Verdict | None = None
    reasons: tuple[str, ...] = ()
    leak_bound: float | None = None
    access: Literal["tools"] = "tools"
    tools: tuple[str, ...]
    created: str
    report: Path | None = None
    """The HTML file. The same as JSON is beside it."""
    out: Path | None = None
    agent_file: Path | None = None
    plan: Plan = Plan()
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()
    settings: dict[str, Any] = Field(default_factory=dict)
    history: History | None = None
    before: Evidence | None = None
    after: Evidence | None = None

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
