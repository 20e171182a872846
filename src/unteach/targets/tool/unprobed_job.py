"""Jobs that do not ask the model, so that the rescan alone decides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from unteach.agent.description import Agent
from unteach.auditing.audit_log import Evidence
from unteach.auditing.verdict import Judgement, first_that_applies
from unteach.channels.memory.channel import treated_by
from unteach.channels.protocol import Channel, Plan, Scan
from unteach.core.target import Tool
from unteach.core.work import Work
from unteach.ledger.requests import Request, StoreSummary
from unteach.report.result import Report
from unteach.targets.tool.stores import MISSPELT


class UnprobedJob:
    seen = Evidence
    grounds = None
    doubts: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ("Backups and other copies.",)

    def blank_report(self) -> Report:
        raise NotImplementedError

    def treated(self) -> tuple[StoreSummary, ...]:
        raise NotImplementedError

    def inputs(self) -> object:
        return None

    def plan(self, of_channels: Plan) -> Plan:
        return of_channels.model_copy(update={"steps": (*of_channels.steps, "Scan again.")})

    def prepare(self, work: Work, requests: Sequence[Request]) -> Work:
        return work

    def probe(self, agent: Agent, title: str, *, is_final: bool) -> Evidence | None:
        return None

    def refilled(self, after: Evidence) -> bool:
        return False

    def judged(self, before: Evidence | None, after: Evidence | None, rescan: Scan) -> Report:
        found = [f"{finding.where} {finding.detail}." for finding in rescan.findings]
        judgement = first_that_applies(found, (), (*rescan.unreadable, *rescan.unchecked, *self.doubts))
        clean = Judgement(verdict="forgotten", reasons=("The last scan finds nothing.",))
        rest = {
            "findings": rescan.findings,
            "unfinished": rescan.unreadable,
            "stores": self.treated(),
            "not_checked": (*rescan.unchecked, *self.not_checked),
        }
        return self.blank_report().model_copy(update=dict(judgement or clean) | rest)

    def deliver(self, changed: Agent) -> None:
        """There is no new model."""


@dataclass
class UnprobedToolJob(UnprobedJob):
    target: Tool
    places: Sequence[Channel]
    command: Literal["forget", "audit"]
    not_checked = (
        "Backups and other copies of the stores and the instructions.",
        "Text that describes the tool unnamed.",
    )

    @property
    def targets(self) -> Sequence[Tool]:
        return [self.target]

    def channels(self) -> Sequence[Channel]:
        return self.places

    def plan(self, of_channels: Plan) -> Plan:
        if not of_channels.findings:
            self.doubts = tuple(warning for warning in of_channels.warnings if warning.startswith(MISSPELT))
        return super().plan(
            of_channels.model_copy(update={"steps": ("Record the request in the ledger.", *of_channels.steps)})
        )

    def blank_report(self) -> Report:
        return Report(command=self.command, tools=self.target.names)

    def treated(self) -> tuple[StoreSummary, ...]:
        return treated_by(self.places)
