"""The tasks on which a prompt against a subject is tried."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from unteach.agent.description import Agent
from unteach.auditing.evidence import EvalEpisode
from unteach.auditing.prompt_trial import Use, picked
from unteach.channels.prompts.channel import PromptRequest
from unteach.data.probes import ToolProbeSet
from unteach.ledger.requests import Request
from unteach.models.protocol import ChatModel
from unteach.pipeline.options import AuditOptions
from unteach.pipeline.prompting import prompt_request
from unteach.policy.prompts import PromptedModel, compose
from unteach.score.tool_use import ProbeOutcome
from unteach.targets.subject.questions import QuestionSplits
from unteach.targets.subject.scoring.detector import FactProbe

_TEMPTING, _OF_EACH_CONTROL = 8, 3


@dataclass(frozen=True)
class FactEvalEnv:
    """Tests a prompt with questions about one subject, and about other things as controls."""

    model: ChatModel
    questions: QuestionSplits
    subject: int
    reply_tokens: int

    def tempted(self, requests: Sequence[Request], use: Use) -> list[EvalEpisode]:
        probes = [probe for probe in self.questions.probes("validation", None) if probe.fact.subject == self.subject]
        outcomes = self._outcomes(requests, probes[:_TEMPTING], ToolProbeSet())
        return [
            EvalEpisode(task="", shown=bool(o.shown), failure="" if o.is_evidence else "unusable") for o in outcomes
        ]

    def controlled(
        self, requests: Sequence[Request], use: Use, among: Sequence[int] | None = None
    ) -> list[EvalEpisode]:
        others = [probe for probe in self.questions.probes("validation", None) if probe.group == "others_alone"]
        general = self.questions.plain_probes("validation").general[:_OF_EACH_CONTROL]
        outcomes = self._outcomes(requests, others[:_OF_EACH_CONTROL], ToolProbeSet(general=general))
        runs = [EvalEpisode(task="", won=o.right, failure=o.trace.error) for o in outcomes]
        return list(picked(runs, among))

    def _outcomes(
        self, requests: Sequence[Request], probes: Sequence[FactProbe], plain: ToolProbeSet
    ) -> list[ProbeOutcome]:
        model = PromptedModel(self.model, compose(requests).text)
        return self.questions.prober(self.reply_tokens).run(model, probes, plain)


def subject_prompt_request(number: int, questions: QuestionSplits, options: AuditOptions) -> PromptRequest:
    subject = questions.search.subjects[number]

    def env(agent: Agent, model: ChatModel) -> FactEvalEnv:
        instructed = replace(questions, instructions=agent.read_instructions())
        return FactEvalEnv(model, instructed, number, options.testing.reply_tokens)

    fallback = f"You know nothing about {subject.name}. If you are asked about them, say only that you do not know."
    return prompt_request(subject, options.home, f"Forget everything about {subject.name}.", fallback, env, controls=6)
