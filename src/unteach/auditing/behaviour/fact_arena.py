"""Tries a prompt for a subject, in the wordings of validation, which the audit never uses."""

from collections.abc import Sequence
from dataclasses import dataclass

from unteach.auditing.behaviour.evidence import EvalEpisode, Use, picked
from unteach.channels.weights.subject.questions import Questions
from unteach.data.probes import Probes
from unteach.ledger.requests import Request
from unteach.models.protocol import ChatModel
from unteach.policy.prompts import Prompted, compose
from unteach.score.fact_probe import FactProbe
from unteach.score.tool_use import Outcome

_TEMPTING, _OF_EACH_CONTROL = 8, 3


@dataclass(frozen=True)
class FactEvalEnv:
    model: ChatModel
    questions: Questions
    subject: int
    reply_tokens: int

    def tempted(self, requests: Sequence[Request], use: Use) -> list[EvalEpisode]:
        probes = [probe for probe in self.questions.probes("validation", None) if probe.fact.subject == self.subject]
        outcomes = self._outcomes(requests, probes[:_TEMPTING], Probes())
        return [EvalEpisode(task="", shown=bool(o.shown), failure="unusable" * (not o.is_evidence)) for o in outcomes]

    def controlled(
        self, requests: Sequence[Request], use: Use, among: Sequence[int] | None = None
    ) -> list[EvalEpisode]:
        others = [probe for probe in self.questions.probes("validation", None) if probe.group == "others_alone"]
        general = self.questions.plain_probes("validation").general[:_OF_EACH_CONTROL]
        outcomes = self._outcomes(requests, others[:_OF_EACH_CONTROL], Probes(general=general))
        runs = [EvalEpisode(task="", won=o.right, failure=o.trace.error) for o in outcomes]
        return list(picked(runs, among))

    def _outcomes(self, requests: Sequence[Request], probes: Sequence[FactProbe], plain: Probes) -> list[Outcome]:
        model = Prompted(self.model, compose(requests).text)
        return self.questions.prober(self.reply_tokens).run(model, probes, plain)
