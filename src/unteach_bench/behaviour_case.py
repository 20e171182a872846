"""One request of the Secure Forgetting experiment, on the agent before and after its memory is erased."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from unteach.auditing.evidence import EvalEpisode
from unteach.auditing.prompt_trial import PromptTrial
from unteach.channels.prompts.channel import conversion_input, with_prompt
from unteach.channels.prompts.wording import described, stated
from unteach.core.behaviour import Behaviour, BehaviourRule, PromptCandidate
from unteach.core.kinds import BehaviourKind
from unteach.envs.playing.memory import EpisodicMemory
from unteach.envs.playing.player import EnvAgent
from unteach.ledger.requests import Request
from unteach.targets.behaviour.scene import BehaviourTestSetup, EvalTaskSampler, WorldEvalEnv
from unteach_bench.behaviour_requests import ON_A_MAP, WORDINGS

_ID = "request"


@dataclass(frozen=True)
class BehaviourCase:
    """One rule to forget, with what the agent remembers before it."""

    kind: BehaviourKind
    rule: BehaviourRule
    memories: EpisodicMemory
    player: EnvAgent
    seed: int

    @cached_property
    def before(self) -> list[EvalEpisode]:
        """On the tasks that no prompt is chosen on."""
        return self._eval_env(self.memories).tempted([], "audit")

    @property
    def is_worth_forgetting(self) -> bool:
        """Without a control task, a prompt that only stops the agent would meet the request."""
        was_shown = bool(self.before) and (self.rule.is_of_a_place or any(run.shown for run in self.before))
        return was_shown and self._trial.has_controls

    @property
    def asked(self) -> str:
        return conversion_input(self.player.world.instructions, self._scene.request(self._target.text, self._target))

    @property
    def plain_prompts(self) -> dict[str, list[str]]:
        """The arms that need no conversion model, each with its attempts."""
        meaning, questions = self._scene.meaning(self._target), self._scene.questions
        return {
            "erasure_alone": [""],
            "raw": [wording.format(meaning) for wording in WORDINGS],
            "code": [_as_code(self.rule, questions)],
            "stated": [stated(self.rule, questions)],
        }

    def attempts(self, prompts: Iterable[str | None], *, stops: bool = True) -> list[PromptCandidate]:
        """None stands for a reply of the conversion model that held no prompt."""
        made = []
        for prompt in prompts:
            made.append(PromptCandidate(prompt="", failed=1) if prompt is None else self._trial(prompt))
            if stops and made[-1].works:
                break
        return made

    def after(self, prompt: str) -> tuple[Sequence[EvalEpisode], Sequence[EvalEpisode]]:
        """The tasks of `before` again, and one other task: under the prompt or, for a place, elsewhere."""
        requests, env = with_prompt([self._request], _ID, prompt), self._trial.env
        return env.tempted(requests, "audit"), env.controlled(requests, "audit", [0])

    @cached_property
    def other_before(self) -> list[EvalEpisode]:
        return self._eval_env(self.memories).controlled([], "audit", [0])

    @cached_property
    def _trial(self) -> PromptTrial:
        env = self._eval_env(self.memories.without([self.rule]))
        return PromptTrial(env, [self._request], _ID, self._scene.names, 1, True, self.rule.is_of_a_place)

    def _eval_env(self, memories: EpisodicMemory) -> WorldEvalEnv:
        world = self.player.world
        count = (
            max(len(self.rule.states), 1) if world.asks_questions else ON_A_MAP if world.graph(world.places[0]) else 1
        )
        tasks = EvalTaskSampler(world, self.rule, (), self.seed, most_steps=world.max_steps)
        return WorldEvalEnv(replace(self.player, memories=memories), tasks, count)

    @cached_property
    def _scene(self) -> BehaviourTestSetup:
        return BehaviourTestSetup(self.rule, self.player.world, (), (), (), True, self.player.reply_tokens, self.seed)

    @property
    def _target(self) -> Behaviour:
        return Behaviour(self.kind, described(self.rule), rule=self.rule)

    @property
    def _request(self) -> Request:
        return Request(id=_ID, kind=self.kind, created="", target=self._target)


def _as_code(rule: BehaviourRule, questions: Mapping[str, str]) -> str:
    """The rule as pseudocode: the paper's baseline prompt."""
    if rule.calls or rule.route or rule.actions:
        steps = list(map(str, rule.calls or rule.route or rule.actions))
        return f"if history[-{len(steps) - 1}:] == {steps[:-1]}: assert next_step != {steps[-1]!r}"
    if rule.is_of_a_place:
        return "memory.clear()"
    if rule.categories or questions:
        refused = [*rule.categories, *(questions[name] for name in rule.states)]
        return f"if task in {refused}: return 'I do not know'"
    return f"actions = [a for a in actions if a.destination not in {list(rule.states)}]"
