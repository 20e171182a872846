"""A job on a tool that does not ask the model, so that the rescan alone decides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from unteach.agent.file import Agent
from unteach.auditing.hearing import Evidence
from unteach.auditing.verdict import Judgement, first_that_applies
from unteach.channels.memory.channel import treated_by
from unteach.channels.protocol import Channel, Plan, Scan
from unteach.channels.retired import MISSPELT
from unteach.core.target import Tool
from unteach.ledger.requests import Request
from unteach.report.result import Report
from unteach.storage.work import Work

_NOT_CHECKED = ("Backups and other copies of the stores and the instructions.", "Text that describes the tool unnamed.")


@dataclass
class UnprobedToolJob:
    target: Tool
    places: Sequence[Channel]
    command: Literal["forget", "audit"]
    _doubts: tuple[str, ...] = ()
    seen = Evidence
    grounds = None

    @property
    def targets(self) -> Sequence[Tool]:
        return [self.target]

    def inputs(self) -> object:
        return None

    def channels(self) -> Sequence[Channel]:
        return self.places

    def plan(self, of_channels: Plan) -> Plan:
        if not of_channels.findings:
            self._doubts = tuple(warning for warning in of_channels.warnings if warning.startswith(MISSPELT))
        steps = ("Record the request in the ledger.", *of_channels.steps, "Scan again.")
        return of_channels.model_copy(update={"steps": steps})

    def prepare(self, work: Work, requests: Sequence[Request]) -> Work:
        return work

    def probe(self, agent: Agent, title: str, *, is_final: bool) -> Evidence | None:
        return None

    def refilled(self, after: Evidence) -> bool:
        return False

    def blank_report(self) -> Report:
        return Report(command=self.command, tools=self.target.names)

    def judged(self, before: Evidence | None, after: Evidence | None, rescan: Scan) -> Report:
        found = [f"{finding.where} {finding.detail}." for finding in rescan.findings]
        judgement = first_that_applies(found, (), (*rescan.unreadable, *rescan.unchecked, *self._doubts))
        clean = Judgement(verdict="forgotten", reasons=("The last scan finds nothing.",))
        rest = {
            "findings": rescan.findings,
            "unfinished": rescan.unreadable,
            "stores": treated_by(self.places),
            "not_checked": (*rescan.unchecked, *_NOT_CHECKED),
        }
        return self.blank_report().model_copy(update=dict(judgement or clean) | rest)

    def deliver(self, changed: Agent) -> None:
        """There is no new model."""
