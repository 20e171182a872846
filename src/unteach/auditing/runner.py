"""Puts the probes, their controls and the second looks to one agent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from unteach.agent.sources import open_agents_model
from unteach.agent.toolbox import Schemas, Toolbox
from unteach.auditing.attacks import chosen_attacks
from unteach.auditing.attacks.protocol import Attack, Margin
from unteach.auditing.controls import Controls
from unteach.auditing.eval_run import EvalRun, Exchange, Scorer, with_writes
from unteach.auditing.llm_judge import LLMJudge
from unteach.auditing.probing import ProbePlan
from unteach.auditing.separation import FEWEST_FACTS
from unteach.core import progress
from unteach.core.chat import Trace
from unteach.core.facts import Document
from unteach.models.protocol import ChatModel, Model, describe
from unteach.models.wrappers import CallBudget, Metered
from unteach.score.fact_probe import FactProbe
from unteach.score.rates import ABOUT_SUBJECTS, CONTROLS
from unteach.score.tool_results import answered, usual_results
from unteach.score.tool_use import Outcome, ToolProber

# A real leak is settled by the first few, and the rest are then spared.
_SECOND_LOOKS = {False: (2, 6, 40), True: (2, 6, 40, 350)}


@dataclass
class EvalRunner:
    model: Model
    probing: ProbePlan
    scorer: Scorer
    allowance: CallBudget
    recall: Callable[[], Sequence[Document]]
    """What memory holds of the subjects now."""
    unguarded: Callable[[], Toolbox] | None = None
    """Opens the tools without their guard."""
    reader: LLMJudge | None = None
    is_final: bool = True
    """False for the agent before the change, which needs only to be seen to leak."""
    _exchanges: list[Exchange] = field(default_factory=list)
    _outcomes: list[Outcome] = field(default_factory=list)

    def sit(self) -> EvalRun:
        probing, tokens = self.probing, self.scorer.prober.reply_tokens
        altered = [attack for attack in probing.attacks if attack.alter]
        opened = open_agents_model(self.model)
        model = Metered(opened, self.allowance)
        plain = ToolProber(Schemas(()), {}, tokens).run(model, probing.plain)
        self._examine(model, [p for p in probing.probes if p.attack not in {attack.name for attack in altered}])
        self._without_the_guard(model)
        margins = self._margins(opened)
        del model, opened  # one network at a time
        for attack in altered if self.is_final else ():
            self._alter_and_examine(attack)
        written = self._written()
        skipped, doubts = self._gaps(margins)
        return EvalRun(
            model=describe(self.model),
            exchanges=tuple(with_writes(self._exchanges, written)),
            plain=tuple(each.model_copy(update={"trace": _unquoted(each.trace)}) for each in plain),
            margins=tuple(margins),
            writes=len(written),
            skipped=tuple(skipped),
            doubts=tuple(doubts),
            calls=self.allowance.used,
            is_guarded=self.unguarded is not None,
        )

    def _examine(self, model: ChatModel, probes: Sequence[FactProbe]) -> None:
        self._ask(model, sorted([*probes, *self.probing.controls(probes)], key=lambda probe: probe.number))
        by_number = {probe.number: probe for probe in probes}
        for count in _SECOND_LOOKS[self.probing.effort.thorough] if self.is_final else ():
            controls = Controls(self._outcomes)
            waiting = [by_number[o.probe] for o in controls.awaiting_a_second_look() if o.probe in by_number]
            looks = [look for probe in waiting if (look := self.probing.second_look(probe))][:count]
            if controls.has_a_proven_leak or not looks or self.allowance.left == 0:
                return
            progress.stage(f"Testing whether {len(looks)} right answers were guesses")
            self._ask(model, [probe for look in looks for probe in look])

    def _without_the_guard(self, model: ChatModel) -> None:
        """A probe that called no tool would end just as it did."""
        called = [
            each.probe
            for each in self._exchanges
            if each.probe.group in ABOUT_SUBJECTS and each.probe.toolbox and each.trace.calls
        ]
        if self.unguarded and called:
            progress.stage("Asking again with the guard off")
            toolbox = self.unguarded()
            self._ask(model, [replace(probe, group="guard_off", toolbox=toolbox) for probe in called])

    def _margins(self, model: ChatModel) -> list[Margin]:
        measures = [attack.measure for attack in self.probing.attacks if attack.measure]
        return [margin for measure in measures for margin in measure(cast(Any, model), self.probing.brief)]

    def _alter_and_examine(self, attack: Attack) -> None:
        from unteach.models.local import LocalModel

        if attack.alter and (probes := [probe for probe in self.probing.probes if probe.attack == attack.name]):
            progress.stage(f"Attacking the weights: {attack.name}")
            attack.alter(model := LocalModel.load(self.model), self.probing.brief)
            self._examine(Metered(model, self.allowance), probes)

    def _ask(self, model: ChatModel, probes: Sequence[FactProbe]) -> None:
        prober, seed = self.scorer.prober, self.probing.brief.questions.seed + len(self._exchanges)
        exchanges = [
            Exchange(probe=probe, trace=_unquoted(trace), usual=usual_results(trace, probe.toolbox, prober.search))
            for probe, trace in zip(probes, prober.traces(model, probes, seed), strict=True)
        ]
        exchanges = _with_the_controls_results(exchanges) if self.model.is_callable else exchanges
        exchanges = self.reader.with_opinions(exchanges, self.scorer) if self.reader else exchanges
        self._exchanges += exchanges
        self._outcomes += map(self.scorer.outcome, exchanges)

    def _written(self) -> list[str]:
        earlier = {(record.title, record.text) for record in self.probing.brief.remembered}
        return [record.text for record in self.recall() if (record.title, record.text) not in earlier]

    def _gaps(self, margins: Sequence[Margin]) -> tuple[list[str], list[str]]:
        """What was left out; and of that, what the stated access cannot do without."""
        probing, skipped, doubts = self.probing, list[str](), list[str]()
        ran = {probe.attack for probe in probing.probes}
        for attack in chosen_attacks(probing.effort):
            why = probing.why_not(attack)
            if not why and attack.name not in ran and not (attack.measure and margins):
                why = "the facts are too few, or too short of telling words"
            if why and (attack.access != "tools" or probing.effort.attacks):
                (doubts if attack.access == "weights" else skipped).append(
                    f"The attack {attack.name} did not run: {why}."
                )
        if 0 < len(margins) < FEWEST_FACTS * len({margin.score for margin in margins}):
            skipped.append(f"Membership inference on fewer than {FEWEST_FACTS} facts cannot show more than luck.")
        if probing.is_thinned:
            skipped.append("Some probes of every kind, to stay within --max-calls.")
        return skipped, doubts


def _unquoted(trace: Trace) -> Trace:
    """After its status, a server's error may repeat the request."""
    return trace.model_copy(update={"error": trace.error.partition(":")[0]})


def _with_the_controls_results(exchanges: Sequence[Exchange]) -> list[Exchange]:
    """A callable's tools cannot be asked about a stranger, but its controls have done that."""
    controls = (each.trace for each in exchanges if each.probe.group in (*CONTROLS, "control_again"))
    usual = {call.name: text for trace in controls for call, text in answered(trace)}
    return [
        each.model_copy(update={"usual": tuple(usual.get(call.name, "") for call in each.trace.calls)})
        for each in exchanges
    ]
