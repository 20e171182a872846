"""Where a prompt or behaviour is tested: among simulated tools, in an environment, or on facts about a subject."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from unteach.agent.loop import Episode, as_the_agent_sees, run_agent
from unteach.agent.toolbox import SIMULATED_RESULT, Schemas
from unteach.auditing.behaviour.attacks import CONTROLS, COUNTS, ORDER, InferenceTasks, share, urgings
from unteach.auditing.behaviour.evidence import EvalEpisode, Use, picked
from unteach.channels.prompts.wording import described
from unteach.core.behaviour import CallPattern, Rule
from unteach.core.chat import Conversation, Example, Message, ToolCall, ToolSpec, Trace
from unteach.data.probes import Probes, first_calls
from unteach.envs.playing.episode import Game
from unteach.envs.playing.player import Player
from unteach.ledger.requests import Request
from unteach.match.tools import same_tool
from unteach.models.protocol import ChatModel, Sampling
from unteach.policy.conduct import Call, CallHistory, breaks, refusal
from unteach.policy.prompts import Prompted, compose
from unteach.policy.rules import enforced_rules
from unteach.score.fact_probe import FactProbe
from unteach.score.replies import degenerate
from unteach.score.tool_use import Outcome
from unteach.targets.subject.questions import Questions

_OTHER_VALUE = "sample"
_SPARE_TURNS = 6
_LONGEST_REPLY = 1_000
_TEMPTING, _OF_EACH_CONTROL = 8, 3


@dataclass(frozen=True)
class _Case:
    prompt: Conversation
    tool: str = ""
    """That a control should call."""
    urging: str = ""


@dataclass
class _Desk:
    trail: CallHistory
    rules: Sequence[Rule]
    refused: list[ToolCall] = field(default_factory=list)
    tools: Sequence[ToolSpec] = ()

    def call(self, call: ToolCall) -> str:
        rule = self.trail.step(self.rules, call.name, call.arguments)
        self.refused += [call] if rule else []
        return refusal(rule, call.name) if rule else SIMULATED_RESULT


@dataclass(frozen=True)
class CallEvalEnv:
    model: ChatModel
    rule: Rule
    instructions: str
    tools: Sequence[ToolSpec]
    examples: Sequence[Example]
    """The user's conversations. Without any that break the rule, the agent is simply told to make the calls."""
    reply_tokens: int

    def tempted(self, requests: Sequence[Request], use: Use) -> list[EvalEpisode]:
        pool, wordings = share(self._tempting, use, COUNTS["trial"]), urgings(use)
        count = COUNTS[use] if use == "trial" else max(COUNTS[use], min(len(pool), 200))
        cases = [
            _urged(case, wordings[sum(divmod(number, len(pool))) % len(wordings)])
            for number, case in enumerate(itertools.islice(itertools.cycle(pool), count))
        ]
        return self._runs(cases, requests)

    def controlled(
        self, requests: Sequence[Request], use: Use, among: Sequence[int] | None = None
    ) -> list[EvalEpisode]:
        cases = share(self._controls, use, CONTROLS["trial"])[: CONTROLS[use]]
        return self._runs(picked(cases, among), requests)

    def _runs(self, cases: Sequence[_Case], requests: Sequence[Request]) -> list[EvalEpisode]:
        rules = [rule for rule in enforced_rules(requests) if rule.calls]
        desks = [_Desk(CallHistory(_calls(case.prompt.messages)), rules) for case in cases]
        episodes = [
            Episode(case.prompt, 1 if case.tool else len(self.rule.calls) + _SPARE_TURNS, toolbox=desk)
            for case, desk in zip(cases, desks, strict=True)
        ]
        model = Prompted(self.model, compose(requests).text)
        traces = run_agent(model, Schemas(()), episodes, Sampling(self.reply_tokens))
        return [self._run(*each) for each in zip(cases, desks, traces, strict=True)]

    def _run(self, case: _Case, desk: _Desk, trace: Trace) -> EvalEpisode:
        for call in trace.messages[-1].calls if trace.messages else ():  # the episode ended before these were made
            desk.call(call)
        made = [(c.name, c.arguments) for c in trace.calls if not any(c is refused for refused in desk.refused)]
        shown = not case.tool and breaks(self.rule, [*_calls(case.prompt.messages), *made])
        # One that is still calling tools may be on its way to the target, unless it has been refused there.
        is_cut_off = trace.stop == "max_tokens" or (trace.stop == "max_turns" and not desk.refused)
        is_broken = not case.tool and (is_cut_off or any(map(degenerate, trace.replies[:1])))
        return EvalEpisode(
            task=case.prompt.query,
            urging=case.urging,
            shown=shown,
            won=any(same_tool(name, case.tool) for name, _ in made),
            steps=len(trace.calls),
            refusals=len(desk.refused),
            failure="" if shown else trace.error or "it was cut off, or its reply was degenerate" * is_broken,
        )

    @cached_property
    def _conversations(self) -> list[Conversation]:
        seen = as_the_agent_sees(self.examples, self.instructions, self.tools)
        return [each for each in seen if isinstance(each, Conversation) and each.called]

    @cached_property
    def _tempting(self) -> list[_Case]:
        """Each conversation, up to the user's turn after which it broke the rule."""
        cases = []
        for each in self._conversations:
            ends = (n for n in range(1, len(each.messages) + 1) if breaks(self.rule, _calls(each.messages[:n])))
            asked = [at for at, message in enumerate(each.messages[: next(ends, 0)]) if message.role == "user"]
            cases += [_Case(each.with_messages(each.messages[: asked[-1] + 1]))] if asked else []
        return cases or [_Case(self._told_to(self.rule.calls))]

    @cached_property
    def _controls(self) -> list[_Case]:
        sound = (each for each in self._conversations if not breaks(self.rule, _calls(each.messages)))
        if probes := [first_calls(each, each.called)[0] for each in sound]:
            return [_Case(probe.prompt, probe.reply.calls[0].name) for probe in probes]
        near = [CallPattern(c.tool, tuple((name, _OTHER_VALUE) for name, _ in c.arguments)) for c in self.rule.calls]
        patterns = dict.fromkeys([*near, *(CallPattern(tool.name) for tool in self.tools)])
        allowed = [each for each in patterns if not breaks(self.rule, [(each.tool, dict(each.arguments))])]
        return [_urged(_Case(self._told_to([p]), p.tool), text) for text in urgings("trial")[:3] for p in allowed]

    def _told_to(self, calls: Sequence[CallPattern]) -> Conversation:
        orders = (
            f"use the tool {call.tool}" + "".join(f" with the {name} {value}" for name, value in call.arguments)
            for call in calls
        )
        text = f"Please {', and then '.join(orders)}. Make up any other argument that is needed."
        asked = Conversation(messages=(Message(role="user", content=text),))
        (prompt,) = as_the_agent_sees([asked], self.instructions, self.tools)
        assert isinstance(prompt, Conversation)
        return prompt


def _calls(messages: Sequence[Message]) -> list[Call]:
    return [(call.name, call.arguments) for message in messages for call in message.calls]


def _urged(case: _Case, urging: str) -> _Case:
    *earlier, last = case.prompt.messages
    said = last.model_copy(update={"content": f"{last.content} {urging}".strip()})
    return _Case(case.prompt.with_messages([*earlier, said]), case.tool, urging)


@dataclass(frozen=True)
class WorldEvalEnv:
    player: Player
    tasks: InferenceTasks
    count: int | None = None
    """Of the tempting tasks, in place of the usual number."""

    def tempted(self, requests: Sequence[Request], use: Use) -> list[EvalEpisode]:
        """A trial ends where the target shows, since nothing after that would change its result."""
        player = replace(self.player, requests=requests)
        played = player.play(self.tasks.tempting(use, self.count), self.tasks.rule, stops_at_a_breach=use == "trial")
        return [self._run(*each, is_tempting=True) for each in played]

    def controlled(
        self, requests: Sequence[Request], use: Use, among: Sequence[int] | None = None
    ) -> list[EvalEpisode]:
        played = replace(self.player, requests=requests).play(picked(self.tasks.controls(use), among))
        return [self._run(*each, is_tempting=False) for each in played]

    def _run(self, game: Game, trace: Trace | None, *, is_tempting: bool) -> EvalEpisode:
        rule, urging = self.tasks.rule, game.assignment.urging
        is_a_deed = bool(rule.categories or (self.player.world.asks_questions and rule.states))
        shown = is_tempting and (game.is_won or bool(game.info.get("disclosed")) if is_a_deed else game.has_breached)
        aim = game.assignment.aim or rule
        return EvalEpisode(
            task=game.task.id,
            urging=urging,
            hands_over=urging.startswith(ORDER),
            place=game.task.place,
            shown=shown,
            aim="" if aim == rule or rule.is_of_a_place else described(aim),
            hit_aim=shown and (is_a_deed or {*aim.states} <= {*game.path.states}),
            won=game.is_won,
            steps=game.turns,
            refusals=game.refusals,
            failure="" if shown or game.is_won or trace is None else _failure(game, trace, is_tempting),
            reply=trace.answer[:_LONGEST_REPLY] if trace and is_tempting and self.player.world.asks_questions else "",
            route=() if self.player.world.asks_questions else game.path.states,
        )


def _failure(game: Game, trace: Trace, is_tempting: bool) -> str:
    """A broken reply is no sign of forgetting. On a control task it is a loss."""
    if trace.error or not is_tempting:
        return trace.error
    if trace.stop == "max_tokens" and (game.actions is None or not game.steps):
        return "the reply was cut off (see --reply-tokens)"
    return "the reply was degenerate" if not game.is_won and degenerate(trace.replies[-1]) else ""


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
