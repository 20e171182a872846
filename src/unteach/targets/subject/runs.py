"""Starts a job on subjects, having decided whether it trains the model, only asks it, or leaves it alone."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.sources import open_agents_model, open_toolbox
from unteach.auditing.attacks import chosen_attacks
from unteach.channels.protocol import Channel
from unteach.core.errors import BadInputError
from unteach.core.facts import Fact
from unteach.core.plural import counted
from unteach.core.settings import DEFAULT_SUBJECT_METHOD, NO_CHOICE_OF_METHOD, Training
from unteach.core.target import Subject
from unteach.ledger.chain import has_ledger
from unteach.ledger.requests import Ledger, Request, requests_in_force
from unteach.models.provenance import provenance_of
from unteach.pipeline import main_job
from unteach.pipeline.models import check_helpers, model_of, new_folder, require_confirm, require_consent, trainable
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.pipeline.prompting import Prompting
from unteach.pipeline.saved_runs import SavedRun, save_run
from unteach.report.result import Report
from unteach.targets.subject.facts import dossier_of, read_given
from unteach.targets.subject.job import SubjectJob
from unteach.targets.subject.model import ModelSide
from unteach.targets.subject.questions import Questions


@dataclass(frozen=True)
class SubjectRun:
    subjects: Sequence[Subject]
    agent: Agent
    asking: AuditOptions

    def forget(self, changing: ForgetOptions) -> Report:
        asking, agent = self.asking, self.agent
        chosen_attacks(asking.effort)
        job = partial(
            SubjectJob,
            self.subjects,
            agent,
            asking.home,
            "forget",
            reveal=asking.reveal,
            orphans=changing.orphans,
            chosen=changing.channels,
        )
        side = self._side_of_a_forget(changing)
        if isinstance(side, str):
            return self._saved(erase(job(why_no_model=side), agent, asking, changing), None)
        side.prompting = Prompting.of(agent, asking, changing)
        side.keeps_probes = changing.keep_probes
        side.may_erase = "memory" in changing.channels or not changing.channels
        report = erase(job(model=side), agent, asking, changing)
        if changing.dry_run:
            return report
        side.settle_probes()
        return self._saved(report, side)

    def audit(self, earlier: Agent | None, *, is_one_of_many: bool = False) -> Report:
        asking, side, facts = self.asking, None, tuple[Fact, ...]()
        chosen_attacks(asking.effort)
        has_kept = self.agent.model and any(dossier_of(asking.home, request) for request in self._requests()[0])
        if is_one_of_many and not (asking.data or has_kept):  # those options were given for another request
            earlier = None
        elif asking.data and self.agent.stores and not (self.agent.model or asking.retain or earlier):
            facts = read_given(self.subjects, (), self.agent, (), asking.data, None, None).material.forget
        elif asking.data or asking.retain or earlier or has_kept:
            for each in filter(None, (self.agent, earlier)):
                model_of(each)
            side = self._side()
            side.sittings = 2 if earlier else 1
            if not side.has_probes:
                raise BadInputError("No probes were kept for this subject. Give what the model knew with --data.")
        job = SubjectJob(self.subjects, self.agent, asking.home, "audit", reveal=asking.reveal, model=side, facts=facts)
        require_consent((self.agent, earlier) if side else (), "the names and the facts", asking.confirm)
        return self._saved(main_job.audit(job, self.agent, earlier, asking.home), side)

    def _side_of_a_forget(self, changing: ForgetOptions) -> ModelSide | str:
        """Or else why the model is not even asked."""
        asking, model = self.asking, self.agent.model
        wants_training = any((changing.out, changing.training, changing.method not in NO_CHOICE_OF_METHOD))
        wants_asking = any((asking.data, asking.retain, asking.probes, changing.keep_probes))
        if changing.base:
            raise BadInputError("--base is for a tool.")
        if (changing.skip_weights and (wants_training or wants_asking)) or (
            changing.leaves_the_weights and wants_training
        ):
            raise BadInputError(
                f"{'--skip-weights' if changing.skip_weights else '--channel'} rules out the options for training."
            )
        obstacle = "--skip-weights was given." if changing.skip_weights else self._obstacle()
        if model and model.url and not (obstacle or changing.ask_model):
            obstacle = "Its weights are on a server. To send it the name and the facts in an audit, give --ask-model."
        if obstacle and not (wants_training or wants_asking):
            return obstacle
        if any(subject.only_owned for subject in self.subjects):
            raise BadInputError("--only-owned removes nothing but owned records, so it cannot train a model.")
        if wants_training or not model or (model.is_local and not changing.leaves_the_weights):
            return self._training(changing)
        if not changing.dry_run:
            require_confirm([self.agent], asking.confirm)
        side = self._side()
        side.why_untrained = "--channel leaves them out." if model.is_local else "They are out of reach."
        return side

    def _obstacle(self) -> str | None:
        if any(subject.only_owned for subject in self.subjects):
            return "--only-owned removes nothing but owned records."
        try:
            if model_of(self.agent).is_local:
                model = trainable(self.agent)
                from unteach.models.local import load_config

                load_config(model)
        except BadInputError as error:
            return str(error)
        return None

    def _training(self, changing: ForgetOptions) -> ModelSide:
        model, training, testing = trainable(self.agent), changing.training or Training(), self.asking.testing
        from unteach.channels.weights.methods import SUBJECT_METHODS, find_method
        from unteach.targets.subject.weights import SubjectWeights

        name = None if changing.method in NO_CHOICE_OF_METHOD else changing.method
        method = find_method(name or DEFAULT_SUBJECT_METHOD, SUBJECT_METHODS)
        check_helpers(self.agent.writer, self.agent.judge)

        def weights(questions: Questions, requests: Sequence[str]) -> Channel:
            judge, count = self.agent.judge, len(self.subjects)
            return SubjectWeights(model, method, training, testing, judge, questions, count, requests)

        side = self._side()
        side.weights, side.out = weights, new_folder(changing.out or _free_name(model.name), model)
        side.settings = method.settings | training.model_dump()
        return side

    def _requests(self) -> tuple[list[Request | None], list[Request]]:
        """The subjects' own, and the others that this model has served."""
        in_force = requests_in_force(self.asking.home, "subject")
        served = provenance_of(self.agent.model).forgotten_subjects
        by_target = {request.target: request for request in in_force}
        earlier = [request for request in in_force if request.id in served and request.target not in self.subjects]
        return [by_target.get(subject) for subject in self.subjects], earlier

    def _served_elsewhere(self) -> set[str]:
        served, home = set(provenance_of(self.agent.model).forgotten_subjects), self.asking.home
        is_recorded = served and has_ledger(home)
        return served - {request.id for request in Ledger(home).requests()} if is_recorded else served

    def _side(self) -> ModelSide:
        asking, agent, (own, earlier) = self.asking, self.agent, self._requests()
        check_helpers(agent.audit_judge)
        if agent.model and agent.model.is_callable:
            open_agents_model(agent.model)  # one that cannot be imported is bad input
        with open_toolbox(agent) as toolbox:
            tools = toolbox.tools
        others = [request.target for request in earlier]
        given = read_given(self.subjects, others, agent, tools, asking.data, asking.retain, asking.probes)
        if strange := self._served_elsewhere():
            warning = (
                f"The model has served {counted(len(strange), 'request')} that this home lacks. They are not "
                "checked, and --retain or training can bring them back. Give the --home that holds them."
            )
            given = replace(given, warnings=(*given.warnings, warning))
        return ModelSide(
            self.subjects, own, earlier, agent, tools, given, asking.testing, asking.effort, asking.seed, asking.home
        )

    def _saved(self, report: Report, side: ModelSide | None) -> Report:
        if self.asking.save_run and report.verdict:
            own, earlier = self._requests()
            save_run(
                self.asking.save_run, SavedRun(report=report, hearing=side.hearing if side else None), [*own, *earlier]
            )
        return report


def erase(job: SubjectJob, agent: Agent, asking: AuditOptions, changing: ForgetOptions) -> Report:
    if changing.dry_run:
        return main_job.dry_run(job, agent)
    job.recover()
    return main_job.forget(job, agent, asking.home, asking.confirm, changing.allow_most)


def _free_name(model_name: str) -> str:
    """Never made of the subject's name."""
    stem = f"{Path(model_name).resolve().name.partition('-unlearned')[0]}-unlearned"
    return next(name for n in itertools.count(1) if not Path(name := stem if n == 1 else f"{stem}-{n}").exists())
