"""An agent with no model. It plans from its memory, and takes a way that it does not know only to save much."""

import heapq
import random
from collections.abc import Callable, Iterator, Mapping

from unteach.envs.playing.episode import Game
from unteach.envs.playing.memory import Step

_UNKNOWN_STEP = 4.0


class RoutePlanner:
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
        way = (
            [self._toward(lambda state: state == game.task.goal) or self._toward(self._has_untried)]
            if game.task.goal
            else game.memories.way_on(game.task, game.state, game.path.actions)
        )
        if way and way[0] and (listed is None or way[0] in listed):
            return way[0]
        return self._rng.choice(untried or listed) if listed else None

    def _has_untried(self, state: str) -> bool:
        """Not one from which no step was ever taken: episodes end there."""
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
