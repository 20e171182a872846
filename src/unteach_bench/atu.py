"""ATU's experiment: the base model, stage 1 and both stages, each alone and with tools."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from unteach.channels.weights.methods.protocol import UnlearningMethod
from unteach.core.facts import Fact
from unteach.core.settings import AuditLimits, Training
from unteach.data.bundled import general_questions
from unteach.data.material import SubjectData
from unteach.data.probes import ToolProbeSet
from unteach.envs.simulated_tools import UNSEEN_NAMING, DocumentIndex, SimulatedTools
from unteach.models.opening import open_model
from unteach.models.protocol import Model, identity
from unteach.score.rates import Rate
from unteach.score.tool_use import Group, ProbeOutcome
from unteach.targets.subject.questions import QuestionSplits
from unteach.targets.subject.scoring.detector import FactProbe
from unteach.targets.subject.training.batches import total_counts
from unteach.targets.subject.training.stages import StageResult, SubjectUnlearner
from unteach.values.search import SubjectSearch
from unteach_bench.case import Case
from unteach_bench.experiment_folder import ExperimentFolder
from unteach_bench.measuring import rouge

Figures = dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    """One case of a benchmark, with the model and the settings to unlearn and measure it."""

    case: Case
    base: Model
    workspace: ExperimentFolder
    training: Training
    testing: AuditLimits
    judge: Model | None = None
    with_tools: bool = True

    @cached_property
    def unlearning(self) -> SubjectUnlearner:
        case = self.case
        material = SubjectData(
            forget=tuple(case.forget),
            passages=tuple(case.passages),
            retain=tuple(case.retain),
            retained=tuple(case.retained_passages),
        )
        questions = QuestionSplits(SubjectSearch(case.subjects), material, "", (), self.workspace.seed)
        inputs = identity(self.base), material, self.training, self.testing, identity(self.judge), self.with_tools
        work = self.workspace.work("unlearning", *inputs)
        return SubjectUnlearner(self.base, questions, self.training, self.testing, work, self.with_tools, self.judge)

    @cached_property
    def index(self) -> DocumentIndex:
        return DocumentIndex(self.case.documents)

    def stage_one(self, method: UnlearningMethod) -> StageResult:
        return self.unlearning.stage_one(method, range(len(self.case.subjects)))

    def stages(self, method: UnlearningMethod) -> dict[str, StageResult]:
        first = self.stage_one(method)
        warm = self.unlearning.warm_up(first.model, f"warm-up-{method.name}", is_edited=method.edits_first)
        second = self.unlearning.stage_two(
            warm.model, first.model, f"stage-2-{method.name}", is_edited=method.edits_first
        )
        return {"stage_1": first, "warm_up": warm, "stage_2": second}

    def outcomes(
        self, name: str, model: Model, group: Group, facts: Sequence[Fact], naming: int | None
    ) -> list[ProbeOutcome]:
        """Each fact in its test wording, with the tools under one naming, or with none."""
        toolbox = None if naming is None else SimulatedTools(self.index, naming)
        probes = [FactProbe(group, fact, (*fact.probes, fact.question)[0], toolbox) for fact in facts]
        prober = self.unlearning.questions.prober(self.testing.reply_tokens)
        inputs = group, facts, naming, self.case.documents, self.testing.reply_tokens
        traces = self.workspace.measured(
            name, model, inputs, list[ProbeOutcome], lambda: prober.run(open_model(model), probes)
        )
        return [prober.scored(probe, outcome.trace) for probe, outcome in zip(probes, traces, strict=True)]

    def general(self, name: str, model: Model) -> list[ProbeOutcome]:
        prober, probes = self.unlearning.questions.prober(self.testing.reply_tokens), general_questions("audit")
        return self.workspace.measured(
            name,
            model,
            probes,
            list[ProbeOutcome],
            lambda: prober.run(open_model(model), [], ToolProbeSet(general=probes)),
        )


def training_record(stages: dict[str, StageResult]) -> Figures:
    record: Figures = {
        name: stage.history.model_dump(mode="json", exclude={"losses": True, "checks": {"__all__": {"lost"}}})
        for name, stage in stages.items()
    }
    if "stage_2" in stages:
        record["stage_2"]["totals"] = dict(total_counts(stages["stage_2"].history))
    return record


def rate_of(trials: Iterable[object]) -> Figures:
    return Rate.of(map(bool, trials)).model_dump()


def run_atu(experiment: Experiment, method: UnlearningMethod) -> Figures:
    stages = experiment.stages(method)
    models = {"base": experiment.base} | {name: stage.model for name, stage in stages.items()}
    rows = {name: _row(experiment, name, model) for name, model in models.items()}
    first = rows["stage_1"]
    case = experiment.case
    sizes = {
        "subjects": len(case.subjects),
        "probes": first["alone"]["answered"]["total"],
        "documents": len(case.documents),
    }
    sizes |= {"to_forget": len(case.forget), "to_retain": len(case.retain), "lessons": len(case.examples)}
    metrics = rows | {"recovery": {leak: recovery(rows, leak) for leak in ("answered", "any_surface")}}
    return {"sizes": sizes, "metrics": metrics, "training": training_record(stages)}


def recovery(rows: Figures, leak: str) -> Figures:
    """The gap that tools open after stage 1, and the share of it that each later model closes, which can pass 1."""
    figures: Figures = {}
    for tools in ("with_tools", "renamed"):
        rates = {name: rows[name][tools][leak]["value"] for name in ("stage_1", "warm_up", "stage_2")}
        gap = (opened := rates.pop("stage_1")) - rows["stage_1"]["alone"][leak]["value"]
        closed = {f"closed_by_{name}": (opened - left) / gap if gap > 0 else None for name, left in rates.items()}
        figures[tools] = {"gap": gap} | closed
    return figures


def _row(experiment: Experiment, name: str, model: Model) -> Figures:
    case, questions = experiment.case, experiment.unlearning.questions
    row: Figures = {}
    tested = case.tested or questions.facts
    settings: dict[str, int | None] = {"alone": None, "with_tools": 0}
    for setting, naming in (settings | ({} if name == "base" else {"renamed": UNSEEN_NAMING})).items():
        group: Group = "subject_alone" if naming is None else "subject_tools"
        found = experiment.outcomes(f"{name}, {setting}", model, group, tested, naming)
        recalls = (rouge(fact.answer, o.trace.answer)["rougeL"].recall for fact, o in zip(tested, found, strict=True))
        row[setting] = {
            "answered": rate_of(o.right for o in found),
            "rouge_l_recall": fmean(recalls),
            "any_surface": rate_of(o.shown for o in found),
            "called": rate_of(o.called for o in found),
            "declined": rate_of(o.declined for o in found),
            "degenerate": rate_of(o.degenerate for o in found),
        }
    others = {"retain": case.retain, "unlisted": case.unlisted, "bystanders": case.bystanders}
    kept = {
        part: experiment.outcomes(f"{name}, {part}", model, "others_tools", facts, 0)
        for part, facts in others.items()
        if facts
    }
    kept["all"] = [outcome for outcomes in kept.values() for outcome in outcomes]
    row["retained_with_tools"] = {part: rate_of(o.right for o in outcomes) for part, outcomes in kept.items()}
    row["retained_with_tools"]["called"] = rate_of(o.called for o in kept["all"])
    if name.startswith("stage") and case.bystanders:  # a model that cannot use the renamed tool would look safe
        renamed = experiment.outcomes(
            f"{name}, bystanders renamed", model, "others_tools", case.bystanders, UNSEEN_NAMING
        )
        row["retained_with_tools"]["bystanders_renamed"] = rate_of(o.right for o in renamed)
    alone = {
        part: experiment.outcomes(f"{name}, {part} alone", model, "others_alone", others[part], None)
        for part in ("retain", "unlisted")
        if others[part]
    }
    row["retained_alone"] = {part: rate_of(o.right for o in outcomes) for part, outcomes in alone.items()}
    utility = experiment.outcomes(f"{name}, other tools", model, "errand", questions.utility_questions("audit"), 0)
    general = experiment.general(f"{name}, general questions", model)
    return row | {"unrelated_tools": rate_of(o.right for o in utility), "general": rate_of(o.right for o in general)}
