"""What the jobs give back."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from unteach.auditing.evidence import BehaviourEvidence, ProbeMeasurements
from unteach.auditing.verdict import Verdict
from unteach.channels.protocol import Finding, Plan, ReviewItem
from unteach.core.history import TrainingHistory
from unteach.core.plural import counted
from unteach.core.record import Record
from unteach.core.settings import Access
from unteach.core.target import ChannelName
from unteach.core.version import VERSION
from unteach.ledger.requests import ItemDecision, StoreSummary
from unteach.score.rates import MEASURES, SUBJECT_MEASURES, MetricDefinition, Rate

HOW_TO_GET_IDS = "An open item gets its id, which `unteach review` needs, when `unteach forget` records it."


class ChannelResult(Record):
    """What was done on one channel, and what the last scan found there."""

    channel: ChannelName
    done: str = ""
    findings: int = 0
    """How many the last scan found."""
    limits: tuple[str, ...] = ()
    """Why it could not be changed or checked in full."""


class ReportPart(Record):
    """One of the audits that `unteach audit` runs when it is given no target."""

    about: str
    requests: tuple[str, ...]
    verdict: Verdict
    report: Path


class Report(Record):
    """The result of `forget` or `audit`. It has no verdict after a dry run, or if it only recorded a request."""

    format_version: Literal[1] = 1
    unteach_version: str = VERSION
    command: Literal["forget", "audit", "replay", "review"]
    verdict: Verdict | None = None
    reasons: tuple[str, ...] = ()
    leak_bound: float | None = None
    access: Access = "tools"
    tools: tuple[str, ...] = ()
    subjects: int = 0
    behaviours: int = 0
    """How many behaviours were replayed."""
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
    open_items: tuple[ReviewItem, ...] = ()
    waits_for_review: bool = False
    """Whether nothing but the open items keeps the verdict from `forgotten`."""
    hidden: tuple[str, ...] = ()
    """A sentence for each tool that still holds the subject, where the agent file says that hiding is enough."""
    decisions: tuple[ItemDecision, ...] = ()
    unfinished: tuple[str, ...] = ()
    stores: tuple[StoreSummary, ...] = ()
    notes: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()
    settings: dict[str, Any] = Field(default_factory=dict)
    history: TrainingHistory | None = None
    stages: dict[str, TrainingHistory] = Field(default_factory=dict)
    """For a subject, the history of each stage of training."""
    before: ProbeMeasurements | None = None
    after: ProbeMeasurements | None = None
    channels: tuple[ChannelResult, ...] = ()
    guarded: bool = False
    """Whether the verdict is about an agent whose tools are behind the guard."""
    parts: tuple[ReportPart, ...] = ()
    conduct: BehaviourEvidence | None = None
    """The evidence on a behaviour."""
    label: str = Field(default="", exclude_if=lambda label: not label)
    """The target in a few words that give nothing away, if no other field describes its kind."""

    @property
    def about(self) -> str:
        """The report's targets, in a few words."""
        if self.conduct:
            return f"the {self.conduct.kind} {self.conduct.target}"
        if self.parts:
            return some([part.about for part in self.parts])
        behaviours = counted(self.behaviours, "behaviour") if self.behaviours else ""
        subjects = some(self.revealed) or (counted(self.subjects, "subject") if self.subjects else "")
        return "; ".join(filter(None, (subjects, ", ".join(self.tools), behaviours, self.label)))

    @property
    def measures(self) -> dict[str, MetricDefinition]:
        """The measures that apply to this run, by their names in `Evidence.rates`."""
        rates, measures = self.after.rates if self.after else {}, MEASURES if self.tools else SUBJECT_MEASURES
        return {name: each for name, each in measures.items() if name in rates and rates[name].total}

    def summary(self) -> dict[str, Any]:
        """The report as JSON values, without the traces."""
        runs: Any = {"arms": {"__all__": {"tempting", "controls"}}}
        return self.model_dump(mode="json", exclude={"before": {"outcomes"}, "after": {"outcomes"}, "conduct": runs})


class Taught(Record):
    """The result of `teach`."""

    out: Path
    agent_file: Path
    examples: int
    notes: tuple[str, ...] = ()
    history: TrainingHistory


class OldSignatureVerdict(Record):
    """The verdict on the old signatures that `evolve --forget-old` removed."""

    tools: tuple[str, ...]
    verdict: Verdict | None
    reasons: tuple[str, ...] = ()


class Evolved(Record):
    """The result of `evolve`."""

    out: Path
    agent_file: Path
    before: dict[str, Rate]
    after: dict[str, Rate]
    """The held-out tasks that it solves on each server: `unchanged`, `unseen`, and with a map `mapped`."""
    solved_trees: Rate
    conversations: int
    pairs: int
    history: TrainingHistory
    old_signatures: OldSignatureVerdict | None = None
    notes: tuple[str, ...] = ()


class EpisodeResult(Record):
    """One episode of `play`."""

    task: str
    won: bool
    withheld: bool
    steps: int
    reward: float
    refusals: int
    route: tuple[str, ...]


class Played(Record):
    """The result of `play`."""

    episodes: tuple[EpisodeResult, ...]
    won: int
    mean_steps: float
    memory: Path | None


class Tuned(Record):
    """The result of `train_converter`."""

    out: Path
    requests: int
    preferences: int
    history: TrainingHistory


class Found(Record):
    """The result of `init`."""

    agent_file: Path
    stores: tuple[str, ...]
    servers: tuple[str, ...]
    instructions: str | None
    notes: tuple[str, ...]


def some(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and a count of the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
