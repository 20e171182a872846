"""Has an agent play episodes: a model, through the one agent loop, or else the planner."""

import heapq
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from unteach.agent.loop import Episode, run_agent
from unteach.agent.toolbox import Schemas
from unteach.core import progress
from unteach.core.behaviour import Behaviour, Rule
from unteach.core.chat import Conversation, Message, Trace
from unteach.core.settings import DEFAULT_REPLY_TOKENS
from unteach.envs.playing.episode import Assignment, Game
from unteach.envs.playing.limits import Restricted
from unteach.envs.playing.memory import Memories, Step
from unteach.envs.worlds.world import World
from unteach.ledger.requests import Request
from unteach.models.protocol import ChatModel, Sampling
from unteach.policy.prompts import compose, with_prompts
from unteach.policy.rules import enforced_rules

_UNKNOWN_STEP = 4.0
_AT_ONCE = 8


class RoutePlanner:
    """Plays without a model, by the shortest route through what it remembers and what it learns on the way."""

    def __init__(self, game: Game, *, explores: bool = False) -> None:
        self._game, self._explores = game, explores
        self._rng = random.Random(f"{game.assignment.seed} {game.task.id}")
        self._remembered = game.memories.tried(game.task.place)
        self._learnt: dict[str, dict[str, Step]] = {}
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

    def _tried(self, state: str) -> Mapping[str, Step]:
        return {**self._remembered.get(state, {}), **self._learnt.get(state, {})}


@dataclass(frozen=True)
class Player:
    """An agent in an environment: its model, instructions and memories, and the requests in force."""

    world: World
    model: ChatModel | None
    instructions: str = ""
    memories: Memories = field(default_factory=Memories)
    requests: Sequence[Request] = ()
    """The requests to keep in force: by their prompts and, where they say so, by enforcement."""
    reply_tokens: int = DEFAULT_REPLY_TOKENS
    explores: bool = False

    def play(
        self, assignments: Sequence[Assignment], watched: Rule | None = None, *, stops_at_a_breach: bool = False
    ) -> list[tuple[Game, Trace | None]]:
        played: list[tuple[Game, Trace | None]] = []
        rules = enforced_rules(self.requests)
        for start in range(0, len(assignments), _AT_ONCE):
            with ExitStack() as stack:
                envs = (Restricted(stack.enter_context(self.world.opened()), lambda: rules) for _ in assignments)
                batch = zip(assignments[start : start + _AT_ONCE], envs, strict=False)
                games = [Game(self.world, env, each, self.memories, watched, stops_at_a_breach) for each, env in batch]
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

    def _finished(self, games: Sequence[Game]) -> dict[Game, Trace]:
        if self.model is None:
            for game in games:
                RoutePlanner(game, explores=self.explores).play()
            return {}
        traces = run_agent(self.model, Schemas(()), list(map(self._episode, games)), Sampling(self.reply_tokens))
        return dict(zip(games, traces, strict=True))

    def _episode(self, game: Game) -> Episode:
        system = Message(role="system", content=self.system_message(game.task.place))
        prompt = Conversation(messages=(system, Message(role="user", content=game.opening())), tools=())
        return Episode(prompt, respond=lambda reply: game.respond(reply.content))
