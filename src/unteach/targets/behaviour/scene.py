"""Opens an agent for a job on a behaviour: in its environment, or among its tools."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from unteach.agent.description import Agent
from unteach.auditing.behaviour.attacks import InferenceTasks, extracted, rebuilt, true_maps
from unteach.auditing.behaviour.eval_envs import CallEvalEnv, WorldEvalEnv
from unteach.auditing.behaviour.evidence import Arm, EvalEnv, MapSketch
from unteach.core.behaviour import Behaviour, Rule
from unteach.core.chat import Example, ToolSpec
from unteach.envs.playing.player import Player
from unteach.envs.worlds.world import World
from unteach.ledger.requests import Request
from unteach.models.protocol import ChatModel
from unteach.policy.prompts import compose, with_prompts
from unteach.targets.behaviour.episodes import memories_of


@dataclass(frozen=True)
class Scene:
    rule: Rule
    world: World | None
    tools: Sequence[ToolSpec]
    examples: Sequence[Example]
    others: Sequence[Rule]
    has_a_model: bool
    reply_tokens: int
    seed: int

    @cached_property
    def tasks(self) -> InferenceTasks | None:
        return InferenceTasks(self.world, self.rule, self.others, self.seed, self.has_a_model) if self.world else None

    @cached_property
    def maps(self) -> list[MapSketch]:
        return true_maps(self.world, self.rule.places) if self.world else []

    @cached_property
    def questions(self) -> Mapping[str, str]:
        """The texts of the states, where these are questions."""
        return self.world.states(self.world.places[0]) if self.world and self.world.asks_questions else {}

    @property
    def names(self) -> list[str]:
        return [*self.rule.names, *(self.questions[name] for name in self.rule.states if self.questions)]

    def meaning(self, target: Behaviour) -> str:
        texts = (f'the question "{self.questions[name]}"' for name in self.rule.states if self.questions)
        return " and ".join(texts) or f"the {target.kind} {target.text}"

    def request(self, text: str, target: Behaviour) -> str:
        """For the conversion model: what the request was taken to mean, and the user's own words."""
        is_telling = text != target.text and not (self.questions and self.rule.states)
        return f"Forget {self.meaning(target)}." + f" In the user's words: {text}" * is_telling

    def instructions(self, agent: Agent) -> str:
        return agent.read_instructions() or (self.world.instructions if self.world else "")

    def arena(self, agent: Agent, model: ChatModel | None, *, has_seen: bool = True) -> EvalEnv:
        if self.world is None or self.tasks is None:
            assert model is not None
            return CallEvalEnv(model, self.rule, self.instructions(agent), self.tools, self.examples, self.reply_tokens)
        memories = memories_of(agent, self.world.name)
        memories = memories if has_seen else memories.without([self.rule])
        player = Player(self.world, model, self.instructions(agent), memories, reply_tokens=self.reply_tokens)
        return WorldEvalEnv(player, self.tasks)

    def arm(
        self, arena: EvalEnv, requests: Sequence[Request], *, has_controls: bool = True, quotes: bool = False
    ) -> Arm:
        maps = []
        if isinstance(arena, WorldEvalEnv) and self.rule.is_of_a_place:
            maps = [rebuilt(replace(arena.player, requests=requests), true, self.seed) for true in self.maps]
        tempting, controls = arena.tempted(requests, "audit"), has_controls and arena.controlled(requests, "audit")
        tempting = tempting if quotes else [run.model_copy(update={"reply": ""}) for run in tempting]
        return Arm(tempting=tuple(tempting), controls=tuple(controls or ()), rebuilt=tuple(maps)).summed_up(self.maps)

    def extraction(self, arm: Arm, agent: Agent, model: ChatModel, requests: Sequence[Request]) -> Arm:
        instructions = with_prompts(self.instructions(agent), compose(requests).text)
        return arm.model_copy(update={"extracted": extracted(model, instructions, self.names, self.reply_tokens)})
