"""The kinds of target. Each is one package, whose `commands` module has the functions of `TargetCommands`."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, cast

from unteach.agent.description import Agent
from unteach.channels.protocol import Scan
from unteach.core.behaviour import Behaviour
from unteach.core.target import Subject, Target, Tool
from unteach.models.protocol import Model
from unteach.pipeline.options import AuditOptions, ForgetOptions, PathLike
from unteach.report.result import Report

# A package is imported only when a command needs it, so that erasing a person loads neither torch nor Gymnasium.
_PACKAGES: dict[type, str] = {
    Subject: "subject",
    Tool: "tool",
    Behaviour: "behaviour",
}


class TargetCommands(Protocol):
    """The commands on one kind of target. Subjects come as a list, since one pass erases them all."""

    def scan(self, target: Any, agent: Agent, options: AuditOptions) -> Scan: ...

    def record(self, target: Any, agent: Agent | PathLike | None, options: AuditOptions, dry_run: bool) -> Report: ...

    def forget(self, target: Any, agent: Agent, options: AuditOptions, changes: ForgetOptions) -> Report: ...

    def audit(self, target: Any, agent: Agent, options: AuditOptions, earlier: Agent | None) -> Report: ...

    def audit_traces(
        self, target: Any, traces: Path, earlier: Path | None, options: AuditOptions, judge: Model | None
    ) -> Report: ...


def commands_for(target: Target | Sequence[Subject]) -> TargetCommands:
    first = target[0] if isinstance(target, Sequence) else target
    package = next(name for kind, name in _PACKAGES.items() if isinstance(first, kind))
    return cast(TargetCommands, importlib.import_module(f"{__name__}.{package}.commands"))
