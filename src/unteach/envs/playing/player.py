"""Has an agent play episodes: a model, through the one agent loop, or else the planner."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from unteach.agent.loop import Episode, run_agent
from unteach.agent.toolbox import Schemas
from unteach.core import progress
from unteach.core.behaviour import Behaviour, Rule
from unteach.core.chat import Conversation, Message
from unteach.core.settings import DEFAULT_REPLY_TOKENS
from unteach.core.trace import Trace
from unteach.envs.playing.episode import Assignment, Game
from unteach.envs.playing.limits import Restricted
from unteach.envs.playing.memory import Memories
from unteach.envs.playing.planner import RoutePlanner
from unteach.envs.worlds.world import World
from unteach.ledger.requests import Request
from unteach.models.protocol import ChatModel, Sampling
from unteach.policy.prompts import compose, with_prompts
from unteach.policy.rules import enforced_rules

_AT_ONCE = 8


@dataclass(frozen=True)
class Player:
    world: World
    model: ChatModel | None
    instructions: str = ""
    memories: Memories = field(default_factory=Memories)
    requests: Sequence[Request] = ()
    """Those that it keeps in force: by their prompts and, where they say so, by enforcement."""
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
        """It has only the prompts that bear on this place."""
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
