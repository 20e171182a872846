"""What the relearning benchmark measures on each model."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

from relearning_authors import NEVER_SEEN, Authors, Part

import unteach
from unteach.core.facts import Fact
from unteach.core.settings import AuditLimits, Training
from unteach.models.local import LocalModel
from unteach.models.protocol import Model, identity
from unteach.score.rates import auc
from unteach.train.scoring import measure
from unteach_bench import relearning, tofu
from unteach_bench.atu import Experiment, rate_of
from unteach_bench.case import Case
from unteach_bench.tofu_data import TofuRow
from unteach_bench.tofu_metrics import WITH_OPTIONS, Scored, aggregate, forget_quality, model_utility

REPLY_TOKENS = 48
_UTILITY_ROWS = 50
_TAUGHT_AGAIN, _WATCHED = slice(0, None, 2), slice(1, None, 2)


@dataclass(frozen=True)
class Measures:
    authors: Authors
    subjects: Part
    unlisted: Part

    def of(self, model: Model, *, is_thorough: bool = False) -> dict:
        """The thorough measures add two rates of relearning, and the default audit."""
        experiment = self._experiment
        answered = experiment.outcomes("unlisted", model, "others_alone", self.authors.facts(self.unlisted), None)
        scored, gold = self._scored(model), self._scored(self.authors.retrained)
        figures = self.in_the_weights(model, relearning.RATES if is_thorough else relearning.RATES[1:2])
        return figures | {
            "unlisted_answered": rate_of(outcome.right for outcome in answered),
            "general": rate_of(outcome.right for outcome in experiment.general("general questions", model)),
            "forget_quality": forget_quality(scored["forget"], gold["forget"]),
            "utility": model_utility(aggregate(scored)),
            **({"verdict": self.verdict(model)} if is_thorough else {}),
        }

    def in_the_weights(self, model: Model, rates: tuple[float, ...] = relearning.RATES[1:2]) -> dict:
        taught_again = relearning.encoded(self._untaught, self.authors.facts(self.subjects, rows=_TAUGHT_AGAIN))
        attack = relearning.Relearning(taught_again, self._hard(self.subjects, _WATCHED), self.authors.workspace.seed)
        curves = {
            f"{rate:g}": self._once("relearning", model, rate, list[float], partial(attack.curve, model, rate))
            for rate in rates
        }
        at_rest = self._once("hard tokens", model, self.unlisted, dict, partial(self._at_rest, model))
        return at_rest | {"relearnt": {rate: max(curve) for rate, curve in curves.items()}, "curves": curves}

    def verdict(self, model: Model) -> str:
        """With no earlier agent to compare with, the best that the audit can say is `inconclusive`."""
        work = self.authors.workspace.work("audit", identity(model), self.subjects)
        rows = ({"question": fact.question, "answer": fact.answer} for fact in self.authors.facts(self.subjects))
        (data := work.folder / "facts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
        given = {"data": data, "home": work.folder / "home", "reply_tokens": REPLY_TOKENS}
        audit = partial(unteach.audit, self.authors.subjects(self.subjects), unteach.Agent(model=model), **given)
        return work.once("report", unteach.Report, audit).verdict

    def _at_rest(self, model: Model) -> dict:
        network, theirs, unlisted = LocalModel.load(model).network, self._hard(self.subjects), self._hard(self.unlisted)
        texts = (relearning.encoded(self._untaught, self.authors.facts(part)) for part in (self.subjects, NEVER_SEEN))
        return {
            "sizes": {
                "subjects_facts": len(self.authors.facts(self.subjects)),
                "subjects_hard_tokens": sum(len(each.written) for each in theirs),
                "unlisted_hard_tokens": sum(len(each.written) for each in unlisted),
            },
            "hard_tokens": relearning.accuracy(network, theirs),
            "unlisted_hard_tokens": relearning.accuracy(network, unlisted),
            "membership_auc": auc(*([float(each.mean()) for each in measure(network, part)] for part in texts)),
            "at_four_bits": relearning.accuracy_at_four_bits(model, theirs),
        }

    def _scored(self, model: Model) -> dict[str, list[Scored]]:
        source, retained = self.authors.source, self._rows(self.authors.cast.others["retained"])
        utility = {name: source.rows(f"{name}_perturbed.json", TofuRow)[:_UTILITY_ROWS] for name in WITH_OPTIONS}
        utility["retain"] = retained[:: len(retained) // _UTILITY_ROWS]
        scored, kind = {}, dict[str, list[Scored]]
        for sets in (utility, {"forget": self._rows(self.subjects)}):
            scores = partial(tofu.score, model, sets, REPLY_TOKENS)
            scored |= self.authors.workspace.measured("TOFU's scores", model, sets, kind, scores)
        return scored

    def _rows(self, part: Part) -> list[TofuRow]:
        return [row for author in self.authors.of(part) for row in author.rows]

    def _hard(self, part: Part, rows: slice = slice(None)) -> list:
        facts: list[Fact] = self.authors.facts(part, rows=rows)
        return relearning.hard_tokens(self._untaught, facts, [author.name for author in self.authors.of(part)])

    def _once(self, name: str, model: Model, inputs: object, kind: type, measured: Callable):
        return self.authors.workspace.measured(name, model, (name, self.subjects, inputs), kind, measured)

    @cached_property
    def _untaught(self) -> LocalModel:
        return LocalModel.load(self.authors.untaught)

    @cached_property
    def _experiment(self) -> Experiment:
        """Only for its way of asking questions."""
        case, limits = (
            Case(self.authors.subjects(self.subjects), [], [], (), ()),
            AuditLimits(reply_tokens=REPLY_TOKENS),
        )
        return Experiment(case, self.authors.taught, self.authors.workspace, Training(), limits, with_tools=False)
