"""Lists the ledger's open items, and settles them."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from unteach.agent.description import Agent
from unteach.auditing.eval_run import EvalRun
from unteach.auditing.item_judge import likelihoods, text_of
from unteach.auditing.verdict import Verdict
from unteach.channels.protocol import Plan, ReviewItem, Scan
from unteach.core.errors import BadInputError, UnfinishedError, suggestion
from unteach.core.limits import MAX_REASON_CHARS
from unteach.core.plural import counted
from unteach.ledger.items import StoredItem
from unteach.ledger.requests import Decided, Request, append_receipt
from unteach.ledger.review import ReviewState, Status, open_review
from unteach.models.protocol import Model, describe, open_model
from unteach.pipeline import main_job
from unteach.pipeline.main_job import Confirm
from unteach.pipeline.models import check_helpers
from unteach.pipeline.open_items import RunItems
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.pipeline.reopening import reopened
from unteach.report.html import save_report
from unteach.report.open_items import item_view, masking
from unteach.report.result import Report
from unteach.targets.subject.job import SubjectJob
from unteach.targets.subject.runs import erase

_OUT_OF_REACH = (
    "The items' stores could not all be read, so nothing was changed. Give a store with --agent or --memory if it "
    "needs a password or was given as an object."
)
_NEVER_RAN = Status("unfinished", "unfinished", None)
_OBSTACLES: dict[str, tuple[Verdict, str]] = {
    "leaks": ("leaks", "found the subject"),
    "damaged": ("damaged", "damaged the agent"),
    "unfinished": ("inconclusive", "did not finish"),
    "inconclusive": ("inconclusive", "left more than open items in doubt"),
}


def list_items(home: Path, *, reveal: bool, judge: Model | None, confirm: Confirm | None) -> list[ReviewItem]:
    with open_review(home) as state:
        entries = _open_entries(state)
    people = [
        (each.target, each.identity) for each in state.requests.values() if each.kind == "subject" and each.target
    ]
    mask = None if reveal else masking(people)
    in_force = cache(lambda group: tuple(request.id for request in _in_force(state, [group])))
    views = [item_view(entry, mask, requests=in_force(entry.requests)) for entry in entries]
    if judge is None:
        return views
    guesses = _guesses(state, entries, judge, confirm)
    views = [view.model_copy(update={"likelihood": guesses.get(view.id or "")}) for view in views]
    return sorted(views, key=lambda view: 1 if view.likelihood is None else -view.likelihood)


def keep_items(home: Path, ids: Sequence[str], why: str) -> Report:
    if not isinstance(why, str) or not why.strip():
        raise BadInputError("Say why they may stay, with --why. It is kept, sealed, with the receipt.")
    if len(why) > MAX_REASON_CHARS:
        raise BadInputError(f"--why is longer than the limit of {MAX_REASON_CHARS:,} characters.")
    with open_review(home, write=True) as state:
        chosen = _chosen(state, ids)
        state.items.entries = [entry.kept() if entry.id in chosen else entry for entry in state.items.entries]
        requests = _in_force(state, (entry.requests for entry in chosen.values()))
        decisions = tuple(Decided(item=name, kind=entry.item.kind, decision="keep") for name, entry in chosen.items())
        report = Report(command="review", subjects=len(requests), requests=(*(each.id for each in requests),))
        items = RunItems([request.target for request in requests], home, reveal=False, state=state)
        report = items.judged(_as_it_stands(report.model_copy(update={"decisions": decisions}), state, requests))

        def receipted(report: Report) -> Report:
            receipt = append_receipt(state.chain, **main_job.receipt_fields(report))
            state.items.reasons[receipt.number] = why.strip().encode(errors="replace").decode()
            state.save_items()
            return report.model_copy(update={"receipt": receipt.hash})

        return save_report(report, home, receipted)


def erase_items(ids: Sequence[str], given: Agent | None, asking: AuditOptions, changing: ForgetOptions) -> Report:
    with open_review(asking.home) as state:
        chosen = _chosen(state, ids)
    requests = _in_force(state, (entry.requests for entry in chosen.values()))
    if beyond := next((entry for entry in chosen.values() if not entry.item.on_erase), None):
        view = item_view(beyond, masking((request.target, request.identity) for request in requests))
        raise BadInputError(
            f"Unteach cannot erase {view.id}. {view.where}: {view.why} Once it is gone, `unteach forget` or `unteach "
            f"requests replay` closes it. To leave it, run `unteach review keep {view.id} --why TEXT`."
        )
    agent, orphans = reopened((entry.source for entry in chosen.values()), given)
    if not (agent.stores or agent.instructions):
        raise BadInputError(_OUT_OF_REACH)
    subjects = [request.target for request in requests]
    job = _ErasingJob(subjects, agent, asking.home, "review", reveal=asking.reveal, orphans=orphans, erasing=chosen)
    job.chosen_entries, job.requests = chosen, requests
    return erase(job, agent, asking, changing)


class _ErasingJob(SubjectJob):
    """An erasure of the items' stores, in which the channel carries out the decisions."""

    chosen_entries: dict[str, StoredItem]
    requests: Sequence[Request]

    def plan(self, of_channels: Plan) -> Plan:
        if not self._has_read_the_items() or any(survey.left for survey in self._planned):
            raise BadInputError(" ".join([_OUT_OF_REACH, *of_channels.warnings]))
        plan = super().plan(of_channels)
        items = tuple(item for item in plan.open_items if item.id in self.chosen_entries)
        steps = (f"Erase {item.id}, in {item.where}: {item.on_erase}." for item in items)
        return plan.model_copy(update={"steps": (*steps, *plan.steps), "open_items": items})

    def judged(self, before: EvalRun | None, after: EvalRun | None, rescan: Scan) -> Report:
        """Its own scan covers only some of the agent, so it can make the verdict worse and never better."""
        own = self._judged_without_items(before, after, rescan)
        with open_review(self._home, write=True) as state:
            if own.findings:
                state.note_leak([request.id for request in self.requests])
            elif own.unfinished and self._has_read_the_items():  # otherwise an item stays open, for another attempt
                state.note_start([request.id for request in self.requests])
            report = _as_it_stands(own, state, self.requests)
        report = self.items.judged(report)
        still_open = {item.id for item in report.open_items}
        decisions = tuple(
            Decided(item=name, kind=entry.item.kind, decision="erase")
            for name, entry in self.chosen_entries.items()
            if name not in still_open
        )
        notes = (
            f"{name} could not be erased, and is still open." for name in self.chosen_entries if name in still_open
        )
        return report.model_copy(update={"decisions": decisions, "notes": (*notes, *report.notes)})

    def _has_read_the_items(self) -> bool:
        return self.items.read_whole.issuperset(entry.item.store for entry in self.chosen_entries.values())


def _as_it_stands(report: Report, state: ReviewState, requests: Sequence[Request]) -> Report:
    """With the verdict that the requests' latest runs give, apart from open items, and with those runs' conditions."""
    known = state.statuses()
    statuses = {request.id: known.get(request.id, _NEVER_RAN) for request in requests}
    obstacles = []
    for state_name, (verdict, what) in _OBSTACLES.items():
        if names := [name for name, each in statuses.items() if each.without_items == state_name]:
            more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
            said = f"The latest run for {names[0]}{more} {what}. Mend that, then run `unteach forget` again."
            obstacles.append((verdict, said))
    receipts = {each.receipt.number: each.receipt for each in statuses.values() if each.receipt}.values()
    hidden = tuple(dict.fromkeys(line for receipt in receipts for line in receipt.hidden))
    reasons = [said for _, said in obstacles] or ["Apart from open items, the latest run left nothing to do."]
    return report.model_copy(
        update={
            "verdict": obstacles[0][0] if obstacles else "forgotten",
            "reasons": (*reasons, *hidden),
            "hidden": hidden,
            "not_checked": tuple(dict.fromkeys(line for receipt in receipts for line in receipt.not_checked)),
        }
    )


def _guesses(
    state: ReviewState, entries: Sequence[StoredItem], judge: Model, confirm: Confirm | None
) -> dict[str, float | None]:
    check_helpers(judge)
    if not (readable := [entry for entry in entries if text_of(entry.item)]):
        return {}
    if judge.url:
        step = f"Send {describe(judge)} the subjects' names and the text of {counted(len(readable), 'open item')}."
        if confirm is None:
            raise BadInputError("A judge on a server is sent personal data, so it needs `confirm`.")
        if not confirm(Plan(steps=(step,))):
            raise UnfinishedError("The plan was not confirmed. Nothing was sent.")
    names = cache(lambda group: [request.target.name for request in _in_force(state, [group])])
    guesses = likelihoods(open_model(judge), [(entry.item, names(entry.requests)) for entry in readable])
    return {entry.id: guess for entry, guess in zip(readable, guesses, strict=True)}


def _open_entries(state: ReviewState) -> list[StoredItem]:
    in_force = {name for name, request in state.requests.items() if request.in_force}
    return [entry for entry in state.items.entries if entry.is_open and not in_force.isdisjoint(entry.requests)]


def _in_force(state: ReviewState, groups: Iterable[frozenset[str]]) -> list[Request]:
    requests = (state.requests[name] for name in set[str]().union(*set(groups)))
    return sorted((each for each in requests if each.in_force), key=lambda each: (each.created, each.id))


def _chosen(state: ReviewState, ids: Sequence[str]) -> dict[str, StoredItem]:
    """All of them or none, so that a typing error decides nothing."""
    entries, names = {entry.id: entry for entry in _open_entries(state)}, [str(each).strip().lower() for each in ids]
    if not names:
        raise BadInputError("Give the id of at least one open item. `unteach review list` shows them.")
    for place, name in enumerate(names, 1):
        if name not in entries:
            if any(entry.id == name and not entry.is_open for entry in state.items.entries):
                raise BadInputError(f"{name} is already settled: it was kept.")
            hint = suggestion(name, entries) or " `unteach review list` shows their ids."
            raise BadInputError(f"No open item has {f'id number {place}' if len(names) > 1 else 'that id'}.{hint}")
    return {name: entries[name] for name in names}
