"""A run's traces in a file of the user's, and scoring them again without asking the agent anything."""

import base64
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from unteach.auditing.audit_log import AuditLog, AuditScores
from unteach.auditing.llm_judge import LLMJudge
from unteach.auditing.verdict import judge
from unteach.channels.protocol import Scan
from unteach.core.atomic import staged
from unteach.core.errors import BadInputError, brief
from unteach.core.record import Record
from unteach.core.settings import Testing
from unteach.data.examples import read_examples
from unteach.data.material import material_of
from unteach.data.rows import json_value, read_text
from unteach.ledger.probes import seal_for_runs
from unteach.ledger.requests import Request
from unteach.models.protocol import Model, open_model
from unteach.pipeline.main_job import with_guard_said
from unteach.pipeline.options import AuditOptions
from unteach.report.html import save_report
from unteach.report.open_items import with_open_items
from unteach.report.result import Report
from unteach.values.search import Search

_OF_THE_RUN = (
    "access",
    "tools",
    "subjects",
    "findings",
    "not_checked",
    "before",
    "after",
    "channels",
    "guarded",
    "hidden",
)


class ToolGrounds(Record):
    """What a verdict on a tool rests on, beside the outcomes in its report."""

    rescan: Scan
    has_other_tools: bool


class SavedRun(Record):
    report: Report
    hearing: AuditLog | None = None
    grounds: ToolGrounds | None = None


class _File(Record):
    format_version: Literal[1] = 1
    run: SavedRun | None = None
    sealed: str = ""
    keys: tuple[str, ...] = ()


def save_run(path: Path, run: SavedRun, requests: Sequence[Request | None]) -> None:
    """A subject's is sealed, under a key for each request. Subjects with no request share a new one."""
    file = _File(run=run)
    if run.hearing and not run.report.revealed:
        unrecorded = f"u-{secrets.token_hex(6)}"
        keys = tuple(dict.fromkeys(request.id if request else unrecorded for request in requests))
        seal = seal_for_runs(keys, create=True)
        assert seal is not None
        file = _File(sealed=base64.b64encode(seal.seal(run.model_dump_json(), "run")).decode(), keys=keys)
    with staged(path) as partial:
        partial.touch(0o600)
        partial.write_text(file.model_dump_json(exclude_none=file.run is None), encoding="utf-8")


def rescore(path: Path, asking: AuditOptions, audit_judge: Model | None, budget: float | None) -> Report:
    run = _read(path)
    old, settings = run.report, dict(run.report.settings)
    settings |= {} if budget is None else {"budget": budget}
    if old.revealed and not asking.reveal:
        raise BadInputError(f"{path} was saved with --reveal, and its findings cannot be masked again. Give --reveal.")
    if run.hearing:
        changes = _rescored(run.hearing, asking, audit_judge, budget)
    elif run.grounds and old.after:
        before, grounds = old.before.outcomes if old.before else None, run.grounds
        verdict = judge(
            old.tools,
            before,
            old.after.outcomes,
            grounds.rescan,
            settings["budget"],
            has_other_tools=grounds.has_other_tools,
            lira=old.after.lira,
        )
        changes = dict(verdict)
    else:
        raise BadInputError(f"{path} holds no traces to score: its run did not ask a model.")
    note = f"This is the run of {old.created}, scored again. It says nothing of the agent as it is now."
    fresh = Report(command="audit", notes=(note,), settings=settings)
    kept = {name: getattr(old, name) for name in _OF_THE_RUN}
    report = with_open_items(fresh.model_copy(update=kept | changes), old.open_items)
    return save_report(with_guard_said(report), asking.home)


def _rescored(hearing: AuditLog, asking: AuditOptions, judge: Model | None, budget: float | None) -> dict[str, object]:
    own = hearing.subjects[: hearing.count]
    if asking.data:
        more = material_of(Search(own), read_examples(Path(asking.data)), ()).forget
        hearing = hearing.model_copy(update={"facts": (*hearing.facts, *more)})
    if budget is not None:
        hearing = hearing.model_copy(
            update={"testing": Testing(budget=budget, reply_tokens=hearing.testing.reply_tokens)}
        )
    if judge:
        read = LLMJudge(open_model(judge)).with_opinions(hearing.after.exchanges, AuditScores(hearing).scorer)
        hearing = hearing.model_copy(update={"after": hearing.after.model_copy(update={"exchanges": tuple(read)})})
    scores = AuditScores(hearing, asking.reveal)
    before, after = scores.evidence()
    names = tuple(subject.name for subject in own if asking.reveal)
    return dict(scores.judgement()) | {"before": before, "after": after, "revealed": names}


def _read(path: Path) -> SavedRun:
    value = json_value(read_text(path), str(path))
    if isinstance(value, dict) and value.get("format_version", 1) != 1:
        raise BadInputError(f"{path} has format_version {value['format_version']!r}; this Unteach reads version 1.")
    try:
        file = _File.model_validate(value)
        if file.run:
            return file.run
        if not file.keys or not all(name.replace("-", "").isalnum() for name in file.keys):
            raise ValueError("it has neither a run nor its keys")
        if (seal := seal_for_runs(file.keys)) is None:
            raise BadInputError(f"{path} cannot be opened: its key was shredded, or is on another machine.")
        return SavedRun.model_validate_json(seal.unseal(base64.b64decode(file.sealed), "run") or "")
    except (ValidationError, ValueError) as error:
        cause = "it was changed" if isinstance(value, dict) and value.get("sealed") else brief(error)
        raise BadInputError(f"{path} is not a run that --save-run wrote: {cause}.") from None
