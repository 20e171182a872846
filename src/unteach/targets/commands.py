"""What the `commands` module of each kind of target provides, and how it is found."""

import importlib
from pathlib import Path
from typing import Any, Protocol, cast

from unteach.agent.description import Agent
from unteach.channels.protocol import Scan
from unteach.core.kinds import Target, package_of
from unteach.models.protocol import Model
from unteach.pipeline.options import AuditOptions, ForgetOptions, PathLike, Targets
from unteach.report.result import Report


class TargetCommands(Protocol):
    """The commands on one kind of target. Subjects come as a list, since one pass erases them all."""

    def scan(self, target: Any, agent: Agent, options: AuditOptions) -> Scan: ...

    def record(self, target: Any, agent: Agent | PathLike | None, options: AuditOptions, dry_run: bool) -> Report: ...

    def forget(self, target: Any, agent: Agent, options: AuditOptions, changes: ForgetOptions) -> Report: ...

    def audit(self, target: Any, agent: Agent, options: AuditOptions, earlier: Agent | None) -> Report: ...

    def audit_traces(
        self, target: Any, traces: Path, earlier: Path | None, options: AuditOptions, judge: Model | None
    ) -> Report:
        """Needed only by a kind that reads the option `traces`."""


def package_for(target: Targets) -> str:
    return package_of(target.kind if isinstance(target, Target) else target[0].kind)


def commands_for(target: Targets) -> TargetCommands:
    """A package is imported only when a command needs it, so that erasing a person loads no torch or Gymnasium."""
    return cast(TargetCommands, importlib.import_module(f"{__package__}.{package_for(target)}.commands"))
