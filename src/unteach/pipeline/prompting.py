"""The prompts channel for a subject or a tool, where the model is served and so cannot be trained."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from unteach.agent.description import Agent
from unteach.agent.sources import open_agents_model
from unteach.channels.prompts.channel import PromptRequest, PromptsChannel
from unteach.channels.prompts.conversion import Trial, asking
from unteach.channels.protocol import Channel
from unteach.core.behaviour import CallPattern, Rule
from unteach.core.chat import ToolSpec
from unteach.core.target import Subject, Target, Tool
from unteach.core.work import Work
from unteach.ledger.requests import Request, requests_in_force
from unteach.models.protocol import ChatModel, Model
from unteach.models.wrappers import Cached
from unteach.pipeline.models import check_helpers, model_of
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.policy.prompts import compose
from unteach.targets.subject.questions import Questions

_ANY_AGENT = "You are a helpful assistant."


def kept_prompts(agent: Agent) -> str:
    """Those that its guards add."""
    return compose(
        [each for home in (agent.guard.home if agent.guard else ()) for each in requests_in_force(home)]
    ).text


@dataclass(frozen=True)
class Prompting:
    converter: Model
    count: int
    asking: AuditOptions

    @classmethod
    def of(cls, agent: Agent, asking: AuditOptions, changing: ForgetOptions) -> "Prompting | None":
        is_chosen = "prompts" in changing.channels or not changing.channels
        if not (is_chosen and agent.converter and agent.model and agent.model.url):
            return None
        check_helpers(agent.converter)
        return cls(agent.converter, changing.candidates, asking)

    def added_to(self, channels: Sequence[Channel], errands: Callable[[], Sequence[PromptRequest]]) -> list[Channel]:
        wrap = partial(PromptsChannel, errands=errands, converter=self.converter, count=self.count)
        return [wrap(c, seed=self.asking.seed, home=self.asking.home) if c.name == "prompts" else c for c in channels]

    def for_subjects(self, subjects: Sequence[Subject], questions: Questions) -> list[PromptRequest]:
        from unteach.auditing.behaviour.eval_envs import FactEvalEnv  # these load Gymnasium
        from unteach.auditing.behaviour.trial import PromptTrial

        def trial(number: int, agent: Agent, work: Work) -> Trial:
            own = replace(questions, instructions=agent.read_instructions())
            arena = FactEvalEnv(self._model(agent, work), own, number, self.asking.testing.reply_tokens)
            return PromptTrial(
                arena, self._in_force(), self._id(subjects[number]), subjects[number].names, most_controls=6
            )

        return [
            PromptRequest(
                self._id(subject),
                asking(_ANY_AGENT, f"Forget everything about {subject.name}."),
                f"You know nothing about {subject.name}. If you are asked about them, say only that you do not know.",
                partial(trial, number),
            )
            for number, subject in enumerate(subjects)
        ]

    def for_a_tool(self, target: Tool, tools: Sequence[ToolSpec]) -> list[PromptRequest]:
        """It is tried on the first of the tools."""
        from unteach.auditing.behaviour.eval_envs import CallEvalEnv
        from unteach.auditing.behaviour.trial import PromptTrial

        def trial(agent: Agent, work: Work) -> Trial:
            rule, tokens = Rule(calls=(CallPattern(target.names[0]),)), self.asking.testing.reply_tokens
            offered = [tool for tool in tools if tool.name not in target.names]
            offered.append(next((t for t in tools if t.name == target.names[0]), ToolSpec(name=target.names[0])))
            arena = CallEvalEnv(self._model(agent, work), rule, agent.read_instructions(), offered, (), tokens)
            return PromptTrial(arena, self._in_force(), self._id(target), target.names)

        names = " or ".join(target.names)
        instead = f"Use {target.use_instead} instead." if target.use_instead else "Say that you cannot do that."
        asked = asking(_ANY_AGENT, f"Forget the tool {names}. {instead}")
        return [PromptRequest(self._id(target), asked, f"Never call {names}. {instead}", trial)]

    def _model(self, agent: Agent, work: Work) -> ChatModel:
        return Cached(model_of(agent), work, open_agents_model)

    def _in_force(self) -> list[Request]:
        return requests_in_force(self.asking.home)

    def _id(self, target: Target) -> str:
        return next(request.id for request in self._in_force() if request.target == target)
