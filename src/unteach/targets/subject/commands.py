"""The commands on subjects. Each decides whether the model is trained, asked or left alone, and starts the job."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from unteach.agent.description import Agent
from unteach.agent.sources import open_agents_model
from unteach.channels.protocol import Channel, Scan, joined
from unteach.core.errors import BadInputError
from unteach.core.facts import Fact
from unteach.core.settings import DEFAULT_SUBJECT_METHOD, Training
from unteach.core.target import Subject
from unteach.models.opening import CallBudget
from unteach.models.protocol import Model
from unteach.pipeline import main_job
from unteach.pipeline.main_job import RECORD_STEP
from unteach.pipeline.models import check_helpers, model_of, new_folder, require_confirm, require_consent, trainable
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.pipeline.prompting import prompt_writer
from unteach.report.draft import Command
from unteach.report.result import Report
from unteach.targets.subject.facts import kept_facts, requests_for
from unteach.targets.subject.job import SubjectJob, subject_heading
from unteach.targets.subject.open_items import listings_of
from unteach.targets.subject.user_data import SuppliedData, facts_given

if TYPE_CHECKING:
    from unteach.targets.subject.probed_job import ProbedSubjectJob, TrainingSetup
    from unteach.targets.subject.questions import QuestionSplits


def scan(subjects: Sequence[Subject], agent: Agent, options: AuditOptions) -> Scan:
    job = SubjectJob.open(subjects, agent, "audit", options, ForgetOptions())
    scans, items = job.scan(agent), job.places.items
    of_ledger = Scan(open_items=items.shown(*listings_of(scans)), unchecked=tuple(items.errors))
    return joined(Scan, [*scans.values(), of_ledger])


def record(subjects: Sequence[Subject], agent: object, options: AuditOptions, dry_run: bool) -> Report:
    heading = subject_heading(subjects, "forget", options)
    return main_job.record(heading, subjects, options.home, RECORD_STEP, dry_run=dry_run)


def forget(subjects: Sequence[Subject], agent: Agent, options: AuditOptions, changes: ForgetOptions) -> Report:
    _check_options(options)
    wants_training = any((changes.out, changes.training, changes.method, changes.base))
    wants_probes = any((options.data, options.retain, options.probes, changes.keep_probes))
    if changes.skip_weights and (wants_training or wants_probes):
        raise BadInputError(
            "--skip-weights rules out the options for training and for probing the model. Remove either the flag "
            "or those options."
        )
    if changes.leaves_the_weights and wants_training:
        raise BadInputError(
            "--channel rules out the options for training, unless it names the weights. Add --channel weights, "
            "or remove those options."
        )
    if (obstacle := _why_no_model(subjects, agent, changes)) and not (wants_training or wants_probes):
        return SubjectJob.open(subjects, agent, "forget", options, changes, why_no_model=obstacle).erase()
    if any(subject.only_owned for subject in subjects):
        raise BadInputError(
            "--only-owned removes nothing but the records that the subject owns, so it cannot train a model. "
            "Remove either the flag or the options for training and probing."
        )
    model, trainer, why_untrained = agent.model, None, ""
    if wants_training or not model or (model.is_local and not changes.leaves_the_weights):
        trainer = _trainer(len(subjects), agent, options, changes)
    else:
        why_untrained = (
            "--channel does not name the model's weights."
            if model.is_local
            else "The model's weights are out of reach: only a local model can be trained."
        )
        if not changes.dry_run:
            require_confirm([agent], options.confirm)
    job = _probed_job(subjects, agent, "forget", options, changes)
    return replace(
        job, trainer=trainer, why_untrained=why_untrained, prompt_writer=prompt_writer(agent, changes)
    ).erase()


def audit(subjects: Sequence[Subject], agent: Agent, options: AuditOptions, earlier: Agent | None) -> Report:
    _check_options(options)
    facts: Sequence[Fact] = ()
    requests = requests_for(subjects, agent, options.home)[0] if agent.model else []
    has_kept = any(kept_facts(options.home, request) for request in requests)
    if options.is_one_of_many and not (options.data or has_kept):  # --before and --retain are for another request
        earlier = None
    elif options.data and agent.stores and not (agent.model or options.retain or earlier):
        facts = facts_given(subjects, agent, options).forget
    elif options.data or options.retain or earlier or has_kept:
        for each in filter(None, (agent, earlier)):
            model_of(each)
        job = _probed_job(subjects, agent, "audit", options, ForgetOptions())
        if not (any(job.knowledge.own) or job.knowledge.given.material.probes):
            raise BadInputError(
                "No probes (test questions) were kept for this subject, so the model cannot be audited. Give "
                "what the model knew with --data."
            )
        require_consent((agent, earlier), "the names and the facts", options.confirm)
        return main_job.audit(replace(job, agents=2 if earlier else 1), earlier)
    return main_job.audit(SubjectJob.open(subjects, agent, "audit", options, ForgetOptions(), facts=facts), earlier)


def audit_traces(
    subjects: Sequence[Subject], traces: Path, earlier: Path | None, options: AuditOptions, judge: Model | None
) -> Report:
    from unteach.targets.subject.audit.traces import audit_recorded

    return audit_recorded(subjects, traces, earlier, options, judge)


def _check_options(options: AuditOptions) -> None:
    """A misspelt or faulty attack is refused even by a run that will not use it."""
    if options.training_set and not options.data:
        raise BadInputError("--training-set says that --data is the whole fine-tuning set, so give --data too.")
    if options.effort.attacks or options.effort.own_attacks:
        from unteach.targets.subject.attacks import chosen_attacks

        chosen_attacks(options.effort)


def _why_no_model(subjects: Sequence[Subject], agent: Agent, changes: ForgetOptions) -> str:
    """The reason for neither training nor asking the model. Empty if there is none."""
    if changes.skip_weights:
        return "--skip-weights was given."
    if any(subject.only_owned for subject in subjects):
        return "--only-owned removes nothing but the records that the subject owns, so the model is left alone."
    try:
        check_helpers(model := model_of(agent))
    except BadInputError as error:
        return str(error)
    if model.url and not changes.ask_model:
        return (
            "The model's weights are on a server. To audit the model, which sends the subject's name and facts "
            "to that server, give --ask-model."
        )
    return ""


def _probed_job(
    subjects: Sequence[Subject], agent: Agent, command: Command, options: AuditOptions, changes: ForgetOptions
) -> "ProbedSubjectJob":
    """The audit is loaded only here, so that an erasure of stores starts quickly."""
    from unteach.targets.subject.knowledge import KnownFacts
    from unteach.targets.subject.probed_job import ProbedSubjectJob

    check_helpers(agent.audit_judge)
    if agent.model and agent.model.is_callable:
        open_agents_model(agent.model)  # one that cannot be imported is bad input
    knowledge, budget = KnownFacts.read(subjects, agent, options), CallBudget(options.effort.max_calls)
    return ProbedSubjectJob.open(subjects, agent, command, options, changes, knowledge=knowledge, budget=budget)


def _trainer(count: int, agent: Agent, options: AuditOptions, changes: ForgetOptions) -> "TrainingSetup":
    model, training = trainable(agent), changes.training or Training()
    from unteach.channels.weights.methods import SUBJECT_CHOICES, find_method
    from unteach.channels.weights.methods.retrain import RETRAIN
    from unteach.targets.subject.probed_job import TrainingSetup
    from unteach.targets.subject.weights import SubjectWeightsChannel

    method = find_method(changes.method or DEFAULT_SUBJECT_METHOD, SUBJECT_CHOICES)
    base = model.model_copy(update={"name": str(changes.base)}) if changes.base else None
    if base and method is not RETRAIN:
        raise BadInputError("For a subject, only --method retrain reads --base. Give that method, or leave --base out.")
    if method is RETRAIN:
        RETRAIN.check_base(base)
        if not (options.training_set or options.retain):
            raise BadInputError(
                "The method retrain needs the rest of the fine-tuning set. Give the whole set as --data, with "
                "--training-set, or the rest as --retain."
            )
    check_helpers(agent.writer, agent.judge, base)

    def channel(questions: "QuestionSplits", given: SuppliedData, requests: Sequence[str]) -> Channel:
        testing, judge = options.testing, agent.judge
        return SubjectWeightsChannel(model, base, method, training, testing, judge, questions, given, count, requests)

    out = new_folder(changes.out or _free_name(model.name), model)
    return TrainingSetup(channel, out, method.settings | ({"base": base.name} if base else {}) | training.model_dump())


def _free_name(model_name: str) -> str:
    """A folder name that is not taken. It is never made from the subject's name."""
    stem = f"{Path(model_name).resolve().name.partition('-unlearned')[0]}-unlearned"
    return next(name for n in itertools.count(1) if not Path(name := stem if n == 1 else f"{stem}-{n}").exists())
