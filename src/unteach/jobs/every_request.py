"""An audit of every request in force: one of all the subjects, and one of each tool and behaviour."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from unteach.auditing.attacks import ATTACKS, TOOL_ATTACKS, attack_name
from unteach.auditing.verdict import Verdict
from unteach.core.behaviour import KINDS, Behaviour
from unteach.core.chat import Conversation
from unteach.core.errors import BadInputError, suggestion
from unteach.core.settings import AttackConfig
from unteach.core.target import Subject, Tool
from unteach.data.examples import read_examples
from unteach.ledger.requests import Ledger, requests_in_force
from unteach.pipeline.options import AuditOptions
from unteach.report.html import save_report
from unteach.report.result import Report, ReportPart

Audit = Callable[[Tool | Behaviour | Sequence[Subject], AuditOptions], Report]


def audit_every_request(audit: Audit, asking: AuditOptions) -> Report:
    """`--data` goes to the tools that it calls or, if it calls none of them, to the subjects."""
    subjects, tools = (requests_in_force(asking.home, kind) for kind in ("subject", "tool"))
    behaviours = requests_in_force(asking.home, *KINDS)
    if not (subjects or tools or behaviours):
        raise BadInputError(f"No request is in force in {asking.home}. Name a target, or give --home.")
    if problems := Ledger(asking.home).verify():  # an older copy lacks the newest requests
        raise BadInputError(f"The ledger in {asking.home} cannot be audited. {problems[0]}")
    if asking.save_run and len(tools) + len(behaviours) + bool(subjects) > 1:
        raise BadInputError("--save-run holds the audit of the subjects, or of one tool. Name the target.")
    examples = read_examples(Path(asking.data)) if asking.data else []
    called = {name for example in examples if isinstance(example, Conversation) for name in example.called}
    with_data = [request for request in tools if called & {*request.target.names}]
    cap = asking.effort.max_calls and max(
        asking.effort.max_calls // max(len(with_data) + len(behaviours) + bool(subjects), 1), 1
    )
    usable = [*(ATTACKS if subjects else ()), *(TOOL_ATTACKS if with_data else ())]
    if idle := next((name for name in map(attack_name, asking.effort.attacks) if name not in usable), None):
        raise BadInputError(
            f"No request in force has the attack {idle!r}; a tool's need --data.{suggestion(idle, usable)}"
        )
    if asking.effort.own_attacks and not usable:
        raise BadInputError("Your own attack needs a subject in force, or a tool and --data.")
    reports = []
    if subjects:
        theirs = replace(asking, data=None, retain=None) if with_data else asking
        theirs = replace(theirs, effort=_own(asking.effort, ATTACKS, cap))
        reports.append((subjects, audit([request.target for request in subjects], theirs)))
    for request in tools:
        effort = _own(asking.effort, TOOL_ATTACKS, cap)
        its = (
            replace(asking, effort=effort)
            if request in with_data
            else replace(asking, data=None, effort=AttackConfig())
        )
        reports.append(([request], audit(request.target, its)))
    for request in behaviours:
        data = asking.data if called & {call.tool for call in request.target.rule.calls} else None
        its = replace(asking, data=data, retain=None, effort=AttackConfig(max_calls=cap))
        reports.append(([request], audit(request.target, its)))
    parts = [
        ReportPart.model_validate(
            {
                "about": report.about,
                "requests": [r.id for r in each],
                "verdict": report.verdict,
                "report": report.report,
            }
        )
        for each, report in reports
    ]
    whole = Report(
        command="audit",
        verdict=min((part.verdict for part in parts), key=get_args(Verdict).index),
        reasons=tuple(f"{report.about}: {reason}" for _, report in reports for reason in report.reasons),
        access=asking.effort.access,
        tools=tuple(name for request in tools for name in request.target.names),
        subjects=len(subjects),
        revealed=tuple(name for _, report in reports for name in report.revealed),
        requests=tuple(name for part in parts for name in part.requests),
        findings=tuple(finding for _, report in reports for finding in report.findings),
        open_items=tuple(item for _, report in reports for item in report.open_items),
        hidden=tuple(tool for _, report in reports for tool in report.hidden),
        not_checked=tuple(dict.fromkeys(line for _, report in reports for line in report.not_checked)),
        parts=tuple(parts),
    )
    return save_report(whole, asking.home)


def _own(effort: AttackConfig, known: Collection[str], cap: int | None) -> AttackConfig:
    """With those of the named attacks that are for one kind of target."""
    attacks = tuple(name for name in effort.attacks if attack_name(name) in known)
    return effort.model_copy(update={"max_calls": cap, "attacks": attacks})
