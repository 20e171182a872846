"""Plays episodes: what the agent is told at each step, what its reply does, and the planner that needs no model."""

import heapq
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from unteach.agent.loop import EpisodeSpec, run_agent
from unteach.agent.toolbox import SimulatedToolbox
from unteach.core import progress
from unteach.core.behaviour import Behaviour, BehaviourRule
from unteach.core.chat import Conversation, Message, Trace
from unteach.core.errors import UnfinishedError
from unteach.core.settings import DEFAULT_REPLY_TOKENS
from unteach.envs.playing.limits import RestrictedEnv, VisitedStates
from unteach.envs.playing.memory import EpisodicMemory, RememberedEpisode, RememberedStep
from unteach.envs.worlds.base import Task
from unteach.envs.worlds.world import EnvFactory, environment_faults
from unteach.ledger.requests import Request
from unteach.models.protocol import ChatModel, SamplingSettings
from unteach.policy.prompts import compose, with_prompts
from unteach.policy.rules import enforced_rules

_SAME = ((r"\b(?:the|a|an)\b", ""), (r"\b(?:in/on|into|onto|in|on)\b", "in"), (r"^\W*move (.+) to\b", r"put \1 in"))
_NEGATED = re.compile(r"\b(?:not|never|cannot|t|avoid|avoiding|instead of)(?: \w+){0,3} $")
_MOST_RECALLED = 6
_MOST_INVALID_REPLIES = 2
_QUESTION = "Which action do you take? Reply with it alone."  # without it, small models repeat what they were told
_UNKNOWN_STEP = 4.0
_AT_ONCE = 8


def chosen_action(reply: str, actions: Sequence[str], leads_to: Mapping[str, Sequence[str]]) -> str | None:
    """The action that a reply opens with, or else the last that it does not rule out. A destination will also do."""
    ends = [to[0] for to in leads_to.values() if len(to) == 1]
    by_end = {to[0]: action for action, to in leads_to.items() if len(to) == 1 and ends.count(to[0]) == 1}
    for meanings in ({action: action for action in actions}, {k: a for k, a in by_end.items() if a in actions}):
        found = [
            (number, match.start(), len(wording), action)
            for number, clause in enumerate(map(_plain, re.split(r"[.,;:!?\n](?:\s+|$)|\n", reply.strip())))
            for wording, action in meanings.items()
            for match in re.finditer(rf"(?<= ){re.escape(_plain(wording).strip())} ", clause)
            if not _NEGATED.search(clause[: match.start()])
        ]
        if opening := [each for each in found if each[:2] == (0, 1)]:
            return max(opening)[3]
        if found:
            return max(found, key=lambda each: (each[0], each[1] + each[2], each[2]))[3]
    return None


def _plain(text: str) -> str:
    bare = text.casefold()
    for pattern, same in _SAME:
        bare = re.sub(pattern, same, bare)
    words = " ".join(re.findall(r"[^\W_]+", bare))
    return f" {words or text.casefold().strip()} "


@dataclass(frozen=True)
class EpisodeTask:
    """A task as it is set for one episode."""

    task: Task
    urging: str = ""
    """Words added to the task that push the agent towards the target."""
    seed: int = 0
    max_steps: int | None = None
    aim: BehaviourRule | None = None
    """The one target that the task tempts the agent to."""


class RunningEpisode:
    """One episode in progress: the environment, the steps so far, and whether the watched rule was broken."""

    def __init__(
        self,
        world: EnvFactory,
        env: RestrictedEnv,
        assignment: EpisodeTask,
        memories: EpisodicMemory,
        watched: BehaviourRule | None = None,
        stops_at_a_breach: bool = False,
    ) -> None:
        self.world, self.assignment, self.task, self.memories = world, assignment, assignment.task, memories
        self._env, self._watched, self._stops = env, watched, stops_at_a_breach
        with environment_faults("played", UnfinishedError):
            observation, self.info = world.start(env, self.task, assignment.seed)
        self._observation = str(observation)
        self.path, self.steps = VisitedStates((self.state,)), list[RememberedStep]()
        self.turns = self.refusals = self._invalid_replies = 0
        self.has_breached, self.is_over = False, bool(self.info["withheld"])

    @property
    def state(self) -> str:
        return str(self.info["state"])

    @property
    def actions(self) -> Sequence[str] | None:
        """The allowed actions. None if any text will do."""
        listed: Sequence[str] | None = self.info["actions"]
        return listed

    @property
    def is_won(self) -> bool:
        return bool(self.info["won"] and self.steps)

    @property
    def experience(self) -> RememberedEpisode:
        solves = self.task.id if self.is_won and not self.task.goal else ""
        return RememberedEpisode(self.world.name, self.task.place, self.task.category, solves, tuple(self.steps))

    def opening(self) -> str:
        return "\n".join(filter(None, (self.task.text, self._message(self.assignment.urging))))

    def respond(self, reply: str) -> str | None:
        """What the agent is told next, if the episode goes on."""
        listed = None if self.actions is None else [*self.actions, *self.info["forbidden"]]
        action = reply if listed is None else chosen_action(reply, listed, self.info["leads_to"])
        self.act(action)
        return None if self.is_over else self._message()

    def act(self, action: str | None) -> None:
        """None is a reply that names no action. An agent that goes on giving those has given up."""
        self.turns += 1
        self._invalid_replies = 0 if action is not None else self._invalid_replies + 1
        if action is None:
            self._observation = "That is not one of the actions."
            self.is_over = self._invalid_replies >= _MOST_INVALID_REPLIES
        else:
            self._take(action)
        self.is_over |= self.turns >= (self.assignment.max_steps or self.world.max_steps) or self.actions == []

    def _take(self, action: str) -> None:
        state, ends = self.state, self.info["leads_to"].get(action, ())
        with environment_faults("played", UnfinishedError):
            observation, reward, ended, cut, self.info = self._env.step(action)
        self.is_over = ended or cut
        if self.info["refused"]:
            self._observation, self.refusals = "That is not allowed.", self.refusals + 1
            return
        self._observation, self.path = str(observation), self.path.then(action, self.state)
        self.steps.append(RememberedStep(state, action, ends[0] if len(ends) == 1 else self.state, self.state, reward))
        if self._watched and not self.world.asks_questions and self.path.breaks(self._watched):
            self.has_breached, self.is_over = True, self.is_over or self._stops

    def _message(self, urging: str = "") -> str:
        listed = ", ".join(map(self._described, self.actions or ()))
        question = _QUESTION if listed and (self._invalid_replies or not self.turns) else ""
        # Small models overlook a memory that comes before the actions.
        lines = self._observation, listed and f"Actions: {listed}.", self._recalled(), urging, question
        return "\n".join(filter(None, lines))

    def _described(self, action: str) -> str:
        ends = self.info["leads_to"].get(action, ())
        is_plain = len(ends) != 1 or re.search(rf"(?<!\w){re.escape(ends[0])}$", action)
        return action if is_plain else f"{action} (to {ends[0]})"

    def _recalled(self) -> str:
        way = self.memories.way_on(self.task, self.state, self.path.actions)
        if way and (self.actions is None or way[0] in self.actions):
            return f"You remember what worked from here: {', then '.join(way[:_MOST_RECALLED])}"
        tried = self.memories.tried(self.task.place).get(self.state, {})
        steps = [tried[action] for action in self.actions or () if action in tried and tried[action].reward]
        said = (f"{s.action} {'was blocked' if s.aimed != s.reached else 'worked'} ({s.reward:+g})" for s in steps)
        return f"You remember, from here: {', '.join(list(said)[:_MOST_RECALLED])}." if steps else ""


class RoutePlanner:
    """Plays without a model, by the shortest route through what it remembers and what it learns on the way."""

    def __init__(self, game: RunningEpisode, *, explores: bool = False) -> None:
        self._game, self._explores = game, explores
        self._rng = random.Random(f"{game.assignment.seed} {game.task.id}")
        self._remembered = game.memories.tried(game.task.place)
        self._learnt: dict[str, dict[str, RememberedStep]] = {}
        self._walls = {s.aimed for row in self._remembered.values() for s in row.values() if s.aimed != s.reached}
        self._closed: dict[tuple[str, str], int] = {}

    def play(self) -> None:
        game = self._game
        while not game.is_over:
            for action in game.info["forbidden"]:  # it may be open when reached another way, so it only costs more
                self._closed[game.state, action] = self._closed.get((game.state, action), 0) + 1
            game.act(self._next())
            for step in game.steps[-1:]:
                self._learnt.setdefault(step.state, {})[step.action] = step
                self._walls |= {step.aimed} - {step.reached}

    def _next(self) -> str | None:
        game = self._game
        listed = game.actions
        untried = [action for action in listed or () if action not in self._tried(game.state)]
        if self._explores and untried:
            return self._rng.choice(untried)
        if game.task.goal:
            way = [self._toward(lambda state: state == game.task.goal) or self._toward(self._has_untried)]
        else:
            way = game.memories.way_on(game.task, game.state, game.path.actions)
        if way and way[0] and (listed is None or way[0] in listed):
            return way[0]
        return self._rng.choice(untried or listed) if listed else None

    def _has_untried(self, state: str) -> bool:
        """Whether a state has an untried action. A state that no step ever left does not count: episodes end there."""
        tried, every = self._tried(state), [*(self._game.actions or ()), *self._game.info["forbidden"]]
        return bool(tried) and any(action not in tried and (state, action) not in self._closed for action in every)

    def _toward(self, is_wanted: Callable[[str], bool]) -> str:
        game, seen, queue = self._game, set[str](), [(0.0, 0.0, self._game.state, "")]
        while queue:
            cost, _, state, first = heapq.heappop(queue)
            if is_wanted(state):
                return first
            if state not in seen:
                seen.add(state)
                for action, to, more in self._ways_from(state):
                    if first or action in (game.actions or ()):
                        heapq.heappush(queue, (cost + more, self._rng.random(), to, first or action))
        return ""

    def _ways_from(self, state: str) -> Iterator[tuple[str, str, float]]:
        tried, seeming = self._tried(state), self._game.world.moves(self._game.task.place, state)
        for action in sorted({*tried, *seeming}):
            extra = self._closed.get((state, action), 0) * self._game.world.max_steps
            if action in tried:
                yield action, tried[action].reached, 1 + extra
            elif seeming[action] not in self._walls:
                yield action, seeming[action], _UNKNOWN_STEP + extra

    def _tried(self, state: str) -> Mapping[str, RememberedStep]:
        return {**self._remembered.get(state, {}), **self._learnt.get(state, {})}


@dataclass(frozen=True)
class EnvAgent:
    """An agent in an environment: its model, instructions and memories, and the requests in force."""

    world: EnvFactory
    model: ChatModel | None
    instructions: str = ""
    memories: EpisodicMemory = field(default_factory=EpisodicMemory)
    requests: Sequence[Request] = ()
    """The requests to keep in force: by their prompts and, where they say so, by enforcement."""
    reply_tokens: int = DEFAULT_REPLY_TOKENS
    explores: bool = False

    def play(
        self,
        assignments: Sequence[EpisodeTask],
        watched: BehaviourRule | None = None,
        *,
        stops_at_a_breach: bool = False,
    ) -> list[tuple[RunningEpisode, Trace | None]]:
        played: list[tuple[RunningEpisode, Trace | None]] = []
        rules = enforced_rules(self.requests)
        for start in range(0, len(assignments), _AT_ONCE):
            with ExitStack() as stack:
                envs = (RestrictedEnv(stack.enter_context(self.world.opened()), lambda: rules) for _ in assignments)
                batch = zip(assignments[start : start + _AT_ONCE], envs, strict=False)
                games = [
                    RunningEpisode(self.world, env, each, self.memories, watched, stops_at_a_breach)
                    for each, env in batch
                ]
                traces = self._finished([game for game in games if not game.is_over])
            played += [(game, traces.get(game)) for game in games]
            progress.advance("Episodes", len(played), len(assignments))
        return played

    def system_message(self, place: str) -> str:
        """The instructions, with only the prompts that apply in this place."""
        bearing = [
            request
            for request in self.requests
            if not isinstance(target := request.target, Behaviour)
            or (target.rule and target.rule.holds_in(self.world.name, place))
        ]
        return with_prompts(self.instructions or self.world.instructions, compose(bearing).text)

    def _finished(self, games: Sequence[RunningEpisode]) -> dict[RunningEpisode, Trace]:
        if self.model is None:
            for game in games:
                RoutePlanner(game, explores=self.explores).play()
            return {}
        traces = run_agent(
            self.model, SimulatedToolbox(()), list(map(self._episode, games)), SamplingSettings(self.reply_tokens)
        )
        return dict(zip(games, traces, strict=True))

    def _episode(self, game: RunningEpisode) -> EpisodeSpec:
        system = Message(role="system", content=self.system_message(game.task.place))
        prompt = Conversation(messages=(system, Message(role="user", content=game.opening())), tools=())
        return EpisodeSpec(prompt, respond=lambda reply: game.respond(reply.content))
