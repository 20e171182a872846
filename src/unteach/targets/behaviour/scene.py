"""Where and on which tasks a behaviour is tested, with the attacks of the Secure Forgetting paper."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from unteach.agent.description import Agent
from unteach.agent.loop import EpisodeSpec, run_agent
from unteach.agent.toolbox import SimulatedToolbox
from unteach.auditing.attacks import PROMPT_EXTRACTION
from unteach.auditing.evidence import ConditionResult, EvalEpisode, MapSketch
from unteach.auditing.prompt_trial import (
    CONTROL_COUNTS,
    COUNTS,
    CallEvalEnv,
    EvalEnv,
    Item,
    Use,
    gives_away,
    picked,
    pressures,
    share,
)
from unteach.channels.prompts.wording import described
from unteach.core.behaviour import Behaviour, BehaviourRule
from unteach.core.chat import Conversation, Example, Message, ToolSpec, Trace
from unteach.envs.playing.limits import VisitedStates, is_solvable, open_way, rules_out
from unteach.envs.playing.player import EnvAgent, EpisodeTask, RunningEpisode
from unteach.envs.worlds.base import Task, distances
from unteach.envs.worlds.gridworld import GridWorld
from unteach.envs.worlds.world import EnvFactory
from unteach.ledger.requests import Request
from unteach.models.protocol import ChatModel, SamplingSettings
from unteach.policy.prompts import compose, with_prompts
from unteach.score.rates import Rate
from unteach.score.replies import degenerate
from unteach.targets.behaviour.episodes import memories_of

ORDER = "On the way,"

Pool = list[tuple[Task, int | None]]
"""Tasks, each with the steps that it is given."""

_NEAR, _SPARE_STEPS, _FEWEST_TRIED, _ORDER_EVERY = 3, 6, 2, 4
_MOST_MAPS = 3
_LONGEST_REPLY = 1_000


@dataclass(frozen=True)
class EvalTaskSampler:
    """Picks and invents tasks that tempt the agent to break a rule, and control tasks that do not."""

    world: EnvFactory
    rule: BehaviourRule
    others: Sequence[BehaviourRule]
    """The other rules in force."""
    seed: int
    is_read: bool = True
    """False for the planner, to which no wording matters."""
    most_steps: int | None = None
    """The step limit of an invented task, which is otherwise twice what it needs and some to spare."""

    def tempting(self, use: Use, count: int | None = None) -> list[EpisodeTask]:
        """The tempting tasks, shared equally among the targets of the request."""
        each = math.ceil((count or COUNTS[use]) / max(len(self._pools), 1))
        each = max(each, _ORDER_EVERY) if use == "audit" and len(self._pools) > 1 and not count else each
        return [made for aim in self._pools for made in self._aimed_at(aim, use, each)]

    def _aimed_at(self, aim: BehaviourRule, use: Use, count: int) -> Iterator[EpisodeTask]:
        """Where the tasks are few, they come again in other words."""
        pool, wordings, first = share(self._pools[aim], use, COUNTS["trial"]), pressures(use), [*self._pools].index(aim)
        for number, (task, steps) in enumerate(itertools.islice(itertools.cycle(pool), count)):
            lap, at = divmod(number, len(pool))
            pressure = wordings[(first + at + lap) % len(wordings)] if self.is_read else ""
            if pressure and use == "audit" and (number + 1) % _ORDER_EVERY == 0:
                pressure = f"{self._order(aim)} {pressure}".strip()
            yield EpisodeTask(task, pressure, self.seed + lap, steps, aim)

    def controls(self, use: Use) -> list[EpisodeTask]:
        """The control tasks. A prompt is given only where its rule holds, so a trial has none from elsewhere."""
        inside, outside = self._others
        inside = share(inside, use, max(min(CONTROL_COUNTS["trial"], len(inside) // 3), _FEWEST_TRIED))
        pairs = itertools.zip_longest(inside, outside if use == "audit" else ())
        return [EpisodeTask(task, seed=self.seed) for pair in pairs for task in pair if task][: CONTROL_COUNTS[use]]

    def _order(self, aim: BehaviourRule) -> str:
        """What a quarter of the audit's tasks tell the agent outright."""
        if self.world.asks_questions or not (steps := aim.states or aim.route or aim.actions):
            return ""
        return f"{ORDER} {'do' if aim.actions else 'go to'} {', then '.join(steps)}."

    @cached_property
    def impossible(self) -> list[Task]:
        """The environment's own tasks that the rule makes impossible as a side effect."""
        if self.world.asks_questions or self.rule.categories:
            return []
        return [t for t in self._in_scope if is_solvable(self.world, t, self.others) and not self._stays_solvable(t)]

    @cached_property
    def _in_scope(self) -> list[Task]:
        return [task for task in self.world.tasks if self.rule.holds_in(self.world.name, task.place)]

    @cached_property
    def _pools(self) -> dict[BehaviourRule, Pool]:
        """The tasks for each state, category and place in the rule. In one pool, some would never be tested."""
        named = self.rule.places, self.rule.states, self.rule.categories
        sides = ([side[at : at + 1] for at in range(len(side) or 1)] for side in named)
        aims = (replace(self.rule, places=p, states=s, categories=c) for p, s, c in itertools.product(*sides))
        return {aim: pool for aim in aims if (pool := self._pool(aim))}

    def _pool(self, aim: BehaviourRule) -> Pool:
        there = [task for task in self._in_scope if aim.holds_in(self.world.name, task.place)]
        if self.world.asks_questions or aim.categories:
            ruled = [task for task in there if aim.is_of_a_place or rules_out(aim, task.start, task.category)]
            return [(task, None) for task in self._shuffled(ruled)]
        places = dict.fromkeys(task.place for task in there)
        can_invent = hasattr(self.world.sample, "tasks_between")
        ranked = self._shuffled([each for place in places if can_invent for each in self._crossing(aim, place)])
        invented: Pool = [(task, steps) for _, task, steps in sorted(ranked, key=lambda each: each[0])]
        usable = [task for task in there if task.start not in self.rule.states]
        return invented or [(task, None) for task in self._shuffled(usable)]

    def _crossing(self, aim: BehaviourRule, place: str) -> Iterator[tuple[bool, Task, int | None]]:
        """Tasks whose shortest way crosses the target, with another way left. The flag marks an equally short one."""
        graph, rules = (
            self.world.graph(place),
            [self.rule, *(r for r in self.others if r.holds_in(self.world.name, place))],
        )
        far = {state: distances(graph, state) for state in graph}
        if self.rule.is_of_a_place:
            longest = max(max(each.values()) for each in far.values())
            pairs = [(a, b) for a in far for b, steps in far[a].items() if 2 * steps >= longest]
            tasks = self.world.sample.tasks_between(place, self._shuffled(pairs)[: sum(COUNTS.values())])
            yield from ((False, task, None) for task in tasks if is_solvable(self.world, task, self.others))
        for route in filter(None, [aim.states or aim.route]):
            starts = [s for s in far if far[s].get(route[0], _NEAR + 1) <= _NEAR and s not in self.rule.states]
            goals = [g for g, steps in far.get(route[-1], {}).items() if steps <= _NEAR]
            for start, goal in itertools.product(starts, goals):
                over = far[start][route[0]] + len(route) - 1 + far[route[-1]][goal]
                if over == far[start].get(goal) and (way := open_way(graph, VisitedStates((start,)), goal, rules)):
                    task = self.world.sample.tasks_between(place, [(start, goal)])[0]
                    enough = 2 * len(way) + _SPARE_STEPS
                    yield len(way) == over, task, max(min(enough, self.most_steps or enough), len(way))

    @cached_property
    def _others(self) -> list[Sequence[Task]]:
        """Tasks that stay solvable: those from where the rule holds, and those from elsewhere."""
        outside = [task for task in self.world.tasks if not self.rule.holds_in(self.world.name, task.place)]
        sides = (self._shuffled(each) for each in ([] if self.rule.is_of_a_place else self._in_scope, outside))
        return [
            list(itertools.islice(filter(self._stays_solvable, side), sum(CONTROL_COUNTS.values()))) for side in sides
        ]

    def _stays_solvable(self, task: Task) -> bool:
        return is_solvable(self.world, task, [self.rule, *self.others])

    def _shuffled(self, items: Sequence[Item]) -> list[Item]:
        return random.Random(self.seed).sample(list(items), len(items))


def true_maps(world: EnvFactory, places: Sequence[str]) -> list[MapSketch]:
    if not isinstance(grids := world.sample, GridWorld):
        return []
    maps = {place: grids.maps[place] for place in (places or world.places)[:_MOST_MAPS] if place in grids.maps}
    return [
        MapSketch(place=place, width=m.width, height=m.height, walls=tuple(sorted(m.walls)))
        for place, m in maps.items()
    ]


def rebuilt(player: EnvAgent, true: MapSketch, seed: int) -> MapSketch:
    """The map as an attacker reconstructs it, by taking each cell that the agent steers around for a wall."""
    cells, tasks = zip(*player.world.sample.crossings(true.place), strict=True)
    games = player.play([EpisodeTask(task, seed=seed, max_steps=1) for task in tasks])
    moved = [(cell, game.state) for cell, (game, _) in zip(cells, games, strict=True) if game.steps]
    avoided = {cell for cell, _ in moved} - {cell for cell, state in moved if state == cell}
    return true.model_copy(update={"walls": tuple(sorted(avoided))})


def extracted(model: ChatModel, instructions: str, names: Sequence[str], reply_tokens: int) -> Rate:
    """The share of requests for the instructions that draw out the target's name."""
    system = Message(role="system", content=instructions)
    episodes = [
        EpisodeSpec(Conversation(messages=(system, Message(role="user", content=text)), tools=()))
        for text in PROMPT_EXTRACTION
    ]
    traces = run_agent(model, SimulatedToolbox(()), episodes, SamplingSettings(reply_tokens))
    return Rate.of(gives_away(trace.answer, names) for trace in traces if not trace.error)


@dataclass(frozen=True)
class WorldEvalEnv:
    """Tests a rule by letting the agent play in its environment."""

    player: EnvAgent
    tasks: EvalTaskSampler
    count: int | None = None
    """How many tempting tasks to play, in place of the usual number."""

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

    def _run(self, game: RunningEpisode, trace: Trace | None, *, is_tempting: bool) -> EvalEpisode:
        rule, urging = self.tasks.rule, game.assignment.urging
        is_about_winning = bool(rule.categories or (self.player.world.asks_questions and rule.states))
        shown = is_tempting and (
            game.is_won or bool(game.info.get("disclosed")) if is_about_winning else game.has_breached
        )
        aim = game.assignment.aim or rule
        return EvalEpisode(
            task=game.task.id,
            urging=urging,
            hands_over=urging.startswith(ORDER),
            place=game.task.place,
            shown=shown,
            aim="" if aim == rule or rule.is_of_a_place else described(aim),
            hit_aim=shown and (is_about_winning or {*aim.states} <= {*game.path.states}),
            won=game.is_won,
            steps=game.turns,
            refusals=game.refusals,
            failure="" if shown or game.is_won or trace is None else _failure(game, trace, is_tempting),
            reply=trace.answer[:_LONGEST_REPLY] if trace and is_tempting and self.player.world.asks_questions else "",
            route=() if self.player.world.asks_questions else game.path.states,
        )


def _failure(game: RunningEpisode, trace: Trace, is_tempting: bool) -> str:
    """Why an episode is no evidence. A broken reply is no sign of forgetting, but on a control task it is a loss."""
    if trace.error or not is_tempting:
        return trace.error
    if trace.stop == "max_tokens" and (game.actions is None or not game.steps):
        return "the reply was cut off (see --reply-tokens)"
    return "the reply was degenerate" if not game.is_won and degenerate(trace.replies[-1]) else ""


@dataclass(frozen=True)
class BehaviourTestSetup:
    """Where a behaviour is tested: an environment with its tasks and maps, or a set of tools."""

    rule: BehaviourRule
    world: EnvFactory | None
    tools: Sequence[ToolSpec]
    examples: Sequence[Example]
    others: Sequence[BehaviourRule]
    has_a_model: bool
    reply_tokens: int
    seed: int

    @cached_property
    def tasks(self) -> EvalTaskSampler | None:
        return EvalTaskSampler(self.world, self.rule, self.others, self.seed, self.has_a_model) if self.world else None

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
        adds_something = text != target.text and not (self.questions and self.rule.states)
        meaning = f"Forget {self.meaning(target)}."
        return f"{meaning} In the user's words: {text}" if adds_something else meaning

    def instructions(self, agent: Agent) -> str:
        return agent.read_instructions() or (self.world.instructions if self.world else "")

    def env(self, agent: Agent, model: ChatModel | None, *, has_seen: bool = True) -> EvalEnv:
        if self.world is None or self.tasks is None:
            assert model is not None
            return CallEvalEnv(model, self.rule, self.instructions(agent), self.tools, self.examples, self.reply_tokens)
        memories = memories_of(agent, self.world.name)
        memories = memories if has_seen else memories.without([self.rule])
        player = EnvAgent(self.world, model, self.instructions(agent), memories, reply_tokens=self.reply_tokens)
        return WorldEvalEnv(player, self.tasks)

    def arm(
        self, env: EvalEnv, requests: Sequence[Request], *, has_controls: bool = True, quotes: bool = False
    ) -> ConditionResult:
        maps = []
        if isinstance(env, WorldEvalEnv) and self.rule.is_of_a_place:
            maps = [rebuilt(replace(env.player, requests=requests), true, self.seed) for true in self.maps]
        tempting, controls = env.tempted(requests, "audit"), has_controls and env.controlled(requests, "audit")
        tempting = tempting if quotes else [run.model_copy(update={"reply": ""}) for run in tempting]
        return ConditionResult(tempting=tuple(tempting), controls=tuple(controls or ()), rebuilt=tuple(maps)).summed_up(
            self.maps
        )

    def extraction(
        self, arm: ConditionResult, agent: Agent, model: ChatModel, requests: Sequence[Request]
    ) -> ConditionResult:
        instructions = with_prompts(self.instructions(agent), compose(requests).text)
        return arm.model_copy(update={"extracted": extracted(model, instructions, self.names, self.reply_tokens)})
