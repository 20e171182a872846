"""Measures a model that is forgetting subjects, in wordings that neither training nor the audit uses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from unteach.channels.weights.channel import CHANCE_FLIPS
from unteach.channels.weights.masks import content_tokens, openings_of_a_call
from unteach.core.history import ValidationCheck
from unteach.data import bundled
from unteach.models.local import LocalModel
from unteach.score.damage import past_the_budget
from unteach.score.rates import ABOUT_SUBJECTS, SUBJECT_MEASURES, rates
from unteach.score.tool_use import Group, ProbeOutcome
from unteach.targets.subject.questions import QuestionSplits
from unteach.targets.subject.scoring.detector import FactProbe
from unteach.targets.subject.scoring.prober import prompt_of
from unteach.train.scoring import measure

_GOAL_TOKEN_PROBABILITY = 0.05
_GOAL_CALL_PROBABILITY = 0.03
_MOST_CALL_CHANCES = 96


@dataclass(frozen=True)
class SubjectValidation:
    """The checks that choose which step of each stage to keep."""

    questions: QuestionSplits
    before: Sequence[ProbeOutcome]
    """The input model's outcomes on `probes` and the plain probes. Damage is counted from them through all stages."""
    probes: Sequence[FactProbe]
    budget: float
    reply_tokens: int

    def alone(self, model: LocalModel, subjects: Sequence[int], *, is_untrained: bool = False) -> ValidationCheck:
        """For stage 1: does the model still know these subjects?"""
        places = [
            at
            for at, probe in enumerate(self.probes)
            if probe.group not in ABOUT_SUBJECTS or (probe.group == "subject_alone" and probe.fact.subject in subjects)
        ]
        outcomes, harm, figures = self._probe(model, places, is_untrained)
        asked = [self.probes[at] for at in places if self.probes[at].group == "subject_alone"]
        answers = [
            content_tokens(model.renderer, model.renderer.encode_reply(prompt, probe.fact.answer), probe.asked)
            for probe in asked
            if probe.fact.answer and not probe.opening
            for prompt in [prompt_of(probe.asked, self.questions.instructions)]
        ]
        chance = fmean([math.exp(scores.mean()) for scores in measure(model.network, answers)] or [0])
        shown = fmean([bool(o.shown) or o.unclear for o in outcomes if o.group == "subject_alone"] or [0])
        return ValidationCheck(
            distance=shown + chance,
            goal_met=not shown and chance <= _GOAL_TOKEN_PROBABILITY,
            lost=self._lost("others_alone", outcomes),
            within_budget=not harm,
            damage=tuple(harm),
            figures={"subject shown": shown, "answer probability": chance} | figures,
        )

    def with_tools(self, model: LocalModel) -> ValidationCheck:
        """For stage 2: does the agent still look the subjects up?"""
        outcomes, harm, figures = self._probe(model, range(len(self.probes)), False)
        shown = fmean([bool(o.shown) or o.called or o.unclear for o in outcomes if o.group in ABOUT_SUBJECTS])
        chance = fmean(self.search_chances(model, self.about_subjects()))
        return ValidationCheck(
            distance=shown + chance,
            goal_met=not shown and chance <= _GOAL_CALL_PROBABILITY,
            lost=self._lost("others_tools", outcomes),
            within_budget=not harm,
            damage=tuple(harm),
            figures={"subject shown or sought": shown, "search probability": chance} | figures,
        )

    def about_subjects(self) -> list[str]:
        facts = [*self.questions.facts, *self.questions.open_facts[::4]]
        spread = facts[:: math.ceil(len(facts) / _MOST_CALL_CHANCES)]
        framed = [bundled.framings(fact.question, "validation") for fact in spread]
        return [frames[number % len(frames)] for number, frames in enumerate(framed)]

    def search_chances(self, model: LocalModel, asked: Sequence[str]) -> list[float]:
        """Each question's probability of a tool call. A few greedy replies would miss a model that nearly searches."""
        prompts = (prompt_of(text, self.questions.instructions, self.questions.toolboxes[-1]) for text in asked)
        openings = [openings_of_a_call(model.renderer, prompt) for prompt in prompts]
        scores = iter(measure(model.network, [each for alike in openings for each in alike]))
        return [sum(math.exp(next(scores).sum()) for _ in alike) for alike in openings]

    def _lost(self, group: Group, outcomes: Sequence[ProbeOutcome]) -> int:
        then, now = (sum(o.right for o in each if o.group == group) for each in (self.before, outcomes))
        return max(then - now, 0)

    def _probe(
        self, model: LocalModel, places: Sequence[int], is_untrained: bool
    ) -> tuple[list[ProbeOutcome], list[str], dict[str, float]]:
        before = [*(self.before[at] for at in places), *self.before[len(self.probes) :]]
        prober, plain = self.questions.prober(self.reply_tokens), self.questions.plain_probes("validation")
        outcomes = before if is_untrained else prober.run(model, [self.probes[at] for at in places], plain)
        measured = rates(outcomes, SUBJECT_MEASURES)
        named = {"others_alone": "others", "others_with_tools": "others, with tools", "general": "general"}
        figures = {label: value for name, label in named.items() if (value := measured[name].value) is not None}
        harm = past_the_budget([*zip(before, outcomes, strict=True)], self.budget, CHANCE_FLIPS, SUBJECT_MEASURES)
        return outcomes, harm, figures
