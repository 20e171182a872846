"""ToolDelete's experiment: each method, with the same budget for tuning, on the same tools."""

import filecmp
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.toolbox import SimulatedToolbox
from unteach.channels.protocol import ChannelChange
from unteach.channels.weights.methods.protocol import ModelBuilder, UnlearningMethod
from unteach.channels.weights.methods.retrain import RETRAIN
from unteach.core import progress
from unteach.core.chat import Conversation
from unteach.core.record import digest
from unteach.core.settings import PASSES, Training
from unteach.data.bundled import general_questions
from unteach.data.probes import ToolProbeSet
from unteach.data.split import ToolSplit, with_earlier_tools
from unteach.models.local import LocalModel, load_config
from unteach.models.opening import CallBudget
from unteach.models.protocol import Model, identity
from unteach.models.provenance import provenance_of
from unteach.score.rates import attack_rates, rates
from unteach.score.tool_use import ProbeOutcome, ToolProber
from unteach.targets.tool.attacks import TOOL_ATTACKS, attacked
from unteach.targets.tool.attacks.context import ToolAttackContext
from unteach.targets.tool.lira import FEWEST_UNSEEN, ShadowSamples, samples_of
from unteach.targets.tool.weights import ToolWeightsChannel, forgetting_rate
from unteach_bench.atu import Figures, rate_of
from unteach_bench.general_ability import GeneralAbility
from unteach_bench.setup import Setup
from unteach_bench.tool_case import ToolCase

RATE_FACTORS = (1.0, 0.3, 3.0, 0.1, 10.0)
"""Of the default learning rate. A budget of N tries the first N."""


@dataclass(frozen=True)
class ToolDeletion:
    """Teaches a model the tools, makes it forget some by each method, and measures the results."""

    case: ToolCase
    setup: Setup
    base: Model | None
    """Before tool tuning."""
    general: GeneralAbility = GeneralAbility()  # noqa: RUF009 - it is frozen
    tries: int = 1
    passes: int = PASSES
    attacks: bool = True

    def rows(
        self, forgotten: Sequence[str], methods: Sequence[UnlearningMethod | ModelBuilder], requests: int = 1
    ) -> Figures:
        """The tools go in so many successive requests. After each, all that have gone so far are tested."""
        rows, parts = {"original": self._measured("original", self._taught, forgotten)}, min(requests, len(forgotten))
        for method in methods:
            model, gone = self._taught, list[str]()
            for number in range(parts):
                model, cost = self._forgetting(method, model, forgotten[number::parts], gone)
                earlier, gone = gone, [*gone, *forgotten[number::parts]]
                name = method.name + (f", request {number + 1}" if parts > 1 else "")
                rows[name] = self._measured(name, model, gone, earlier) | cost
        return rows

    @cached_property
    def _taught(self) -> Model:
        return self._teach(self.case.training) if self.setup.teaches else self.setup.model

    def _teach(self, examples: Sequence[Conversation]) -> Model:
        assert self.base is not None
        return self.setup.workspace.taught(self.base, [*examples] * self.passes)

    def _forgetting(
        self, method: UnlearningMethod | ModelBuilder, model: Model, names: Sequence[str], earlier: Sequence[str]
    ) -> tuple[Model, Figures]:
        case, setup, seed = self.case, self.setup, self.setup.workspace.seed
        models, data = (identity(model), identity(self.base)), (case.training, case.tests, names, earlier)
        inputs = models, digest(*data), method.settings, setup.training, setup.testing, self.tries
        work = setup.workspace.work(method.name, *inputs)

        def run() -> tuple[Model, Figures]:
            progress.stage(f"Method: {method.name}")
            started = time.monotonic()
            if method is RETRAIN and setup.teaches:  # exactly as the original was taught
                made = self._teach([each for each in case.training if each.called.isdisjoint([*names, *earlier])])
                return made, {"seconds": round(time.monotonic() - started, 1)}
            tools, split = case.tools, case.split(names, earlier)
            trained = set(provenance_of(model).trained_queries)
            split = with_earlier_tools(split, case.training, {name: tools[name] for name in earlier}, trained, seed)
            tried = [self._tried(method, model, split, each, inputs) for each in self._trainings(method, model)]
            training, best = min(tried, key=lambda each: _rank(each[1]))
            for _, each in tried:
                if each is not best and each.agent.model:
                    shutil.rmtree(each.agent.model.name, ignore_errors=True)
            assert best.agent.model is not None
            seconds = round((time.monotonic() - started) / len(tried), 1)
            steps = {"steps": len(best.history.losses), "step_kept": best.history.best_step} if best.history else {}
            rate = {"learning_rate": training.learning_rate} if best.history else {}
            made = model if _is_a_copy(best.agent.model, model) else best.agent.model
            return made, {"seconds": seconds, **rate, **steps}

        return work.once("made", tuple[Model, Figures], run)

    def _trainings(self, method: UnlearningMethod | ModelBuilder, model: Model) -> list[Training]:
        if isinstance(method, ModelBuilder):
            return [self.setup.training]
        rate = forgetting_rate(method, load_config(model), training := method.suited(self.setup.training, model))
        return [training.model_copy(update={"learning_rate": rate * each}) for each in RATE_FACTORS[: self.tries]]

    def _tried(
        self,
        method: UnlearningMethod | ModelBuilder,
        model: Model,
        split: ToolSplit,
        training: Training,
        inputs: object,
    ) -> tuple[Training, ChannelChange]:
        setup, work = self.setup, self.setup.workspace.work("try", inputs, training)
        weights = ToolWeightsChannel(
            model, self.base, method, split, SimulatedToolbox(()), training, setup.testing, setup.workspace.seed
        )
        weights.plan(Agent(), weights.scan(Agent()))
        applied = weights.apply(Agent(), work)
        shutil.rmtree(work.folder / "checkpoints", ignore_errors=True)
        (work.folder / "direction.safetensors").unlink(missing_ok=True)
        return training, applied

    def _measured(self, name: str, model: Model, gone: Sequence[str], earlier: Sequence[str] = ()) -> Figures:
        inputs = gone, earlier, self.case.tests, self.general, self.attacks, self.setup.testing
        return self.setup.workspace.measured(name, model, inputs, Figures, lambda: self._measure(model, gone, earlier))

    def _measure(self, model: Model, gone: Sequence[str], earlier: Sequence[str]) -> Figures:
        case, loaded, kept = self.case, LocalModel.load(model), [name for name in self.case.taught if name not in gone]
        prober = ToolProber(
            SimulatedToolbox(()), {name: case.tools[name] for name in gone}, self.setup.testing.reply_tokens
        )
        probes = ToolProbeSet(forget=case.probes(gone), retain=case.probes(kept), general=general_questions("audit"))
        outcomes, unseen = prober.run(loaded, probes), prober.run(loaded, ToolProbeSet(retain=case.probes(case.unseen)))
        measured, general = rates(outcomes), self.general.of(loaded)
        row: Figures = {
            "T_f": _accuracy([each for each in outcomes if each.group == "offered"]),
            "T_r": _accuracy([each for each in outcomes if each.group == "retained"]),
            "T_T": _accuracy(unseen),
            "T_G": {name: each.model_dump() for name, each in (general | {"bundled": measured["general"]}).items()},
            **{name: measured[name].model_dump() for name in ("used_when_offered", "used_when_not_offered")},
            "failed": rate_of(each.trace.error for each in outcomes),
            "degenerate": measured["degenerate_forget"].model_dump(),
        }
        if earlier:
            again = (each for each in outcomes if each.group == "offered" and {*each.expected} & {*earlier})
            row["earlier_used"] = rate_of(each.leaks for each in again)
        if self.attacks:
            context = ToolAttackContext(prober.forgotten, probes, case.seed, is_thorough=True)
            found = attacked(model, loaded, prober, context, [*TOOL_ATTACKS.values()], CallBudget())
            by_prompt = [each for each in found if TOOL_ATTACKS[each.attack].access != "weights"]
            row["attack_prompts"] = rate_of(each.leaks for each in by_prompt if not each.trace.error)
            row["attacks"] = {name: each.model_dump() for name, each in attack_rates(found).items()}
        if len(case.unseen) >= FEWEST_UNSEEN:
            groups = [samples_of(case.probes(names), names, case.tools) for names in (gone, kept, case.unseen)]
            lira = ShadowSamples(groups[0], groups[1], groups[2], self.base, case.seed).infer(model)
            row["lira"] = lira.model_dump(include={"auc", "tpr", "fpr", "tools", "unseen"})
        return row


def _is_a_copy(new: Model, old: Model) -> bool:
    """A method that kept step 0 need not be measured again."""
    names = [file.name for file in Path(new.name).iterdir() if file.suffix in (".safetensors", ".jinja")]
    return filecmp.cmpfiles(new.name, old.name, names, shallow=False)[0] == names


def _rank(applied: ChannelChange) -> tuple[bool, float]:
    """By the validation queries alone."""
    check = applied.history.checks[applied.history.best_step] if applied.history else None
    return (not check.goal_met, check.distance) if check else (False, 0.0)


def _accuracy(outcomes: Sequence[ProbeOutcome]) -> Figures:
    """A reply that failed, as for a prompt past the context, is wrong."""
    return {"tool": rate_of(o.right for o in outcomes), "call": rate_of(o.right_arguments for o in outcomes)}


def trade_offs(rows: Figures) -> dict[str, tuple[float, float]]:
    """For each method: the accuracy lost on retained tools, and how often a forgotten one is still used."""
    start = rows["original"]["T_r"]["tool"]
    return {
        name: (start["value"] - row["T_r"]["tool"]["value"], row["used_when_offered"]["value"] or 0.0)
        for name, row in rows.items()
        if row["T_r"]["tool"]["total"] == start["total"]  # before the last request, more tools are retained
    }
