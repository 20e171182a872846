"""Tests an agent in its environment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from unteach.auditing.behaviour.evidence import EvalEpisode, Use, picked
from unteach.auditing.behaviour.inference import ORDER, InferenceTasks
from unteach.channels.prompts.wording import described
from unteach.core.trace import Trace
from unteach.envs.playing.episode import Game
from unteach.envs.playing.player import Player
from unteach.ledger.requests import Request
from unteach.score.replies import degenerate

_LONGEST_REPLY = 1_000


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
