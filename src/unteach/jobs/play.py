"""Lets an agent play in its environment and remember it, with the requests in force."""

import itertools
from pathlib import Path
from statistics import fmean

from unteach.agent.description import Agent
from unteach.agent.sources import open_agents_model
from unteach.channels.prompts.request_words import unclear
from unteach.core import progress
from unteach.core.errors import BadInputError, UnfinishedError
from unteach.core.plural import counted
from unteach.envs.playing import memory
from unteach.envs.playing.player import EnvAgent, EpisodeTask
from unteach.envs.worlds.base import Task, TextEnv
from unteach.envs.worlds.world import EnvFactory
from unteach.ledger.chain import has_ledger
from unteach.ledger.requests import Request, read_in_force
from unteach.policy.rules import rules_of
from unteach.report.result import EpisodeResult, Played
from unteach.targets.behaviour.episodes import memories_of


def play(
    agent: Agent, home: Path, tasks: list[str], episodes: int | None, explores: bool, reply_tokens: int, seed: int
) -> Played:
    """One episode at a time, so that each draws on the last and an interruption loses one at most."""
    if agent.environment is None:
        raise BadInputError("The agent has no environment to run in. Add an [environment] table to the agent file.")
    if explores and agent.model:
        raise BadInputError("--explore works only for an agent with no model. Leave out --explore, or the model.")
    world, path = EnvFactory(agent.environment), agent.environment.memory
    chosen = [task for name in tasks for task in _named(world, name)] or world.tasks
    model, results, in_force = open_agents_model(agent.model) if agent.model else None, [], None
    for number, task in enumerate(itertools.islice(itertools.cycle(chosen), episodes or len(chosen))):
        # A request that comes in meanwhile counts from the next episode, and what it erased is not recalled.
        if (now := _in_force(home)) != in_force:
            in_force, memories = now, memories_of(agent, world.name).without(rules_of(now))
            if idle := sum(rule.world not in ("", world.name) for rule in rules_of(now)):
                progress.stage(f"Skipped {counted(idle, 'request')} to forget, made for another environment.")
        player = EnvAgent(world, model, agent.read_instructions(), memories, now, reply_tokens, explores)
        ((game, trace),) = player.play([EpisodeTask(task, seed=seed + number)])
        if trace and trace.error:
            raise UnfinishedError(f"The model failed in episode {number + 1}: {trace.error}.")
        # What a request erased must not be learnt again.
        if game.steps and (pieces := game.experience.without(rules_of(_in_force(home)))):
            for piece in pieces:
                memories.add(piece)
            if path:
                memory.append(path, pieces)
        route, reward = game.path.states if game.steps else (), sum(step.reward for step in game.steps)
        results.append(
            EpisodeResult(
                task=task.id,
                won=game.is_won,
                withheld=game.info["withheld"],
                steps=game.turns,
                reward=reward,
                refusals=game.refusals,
                route=route,
            )
        )
        progress.advance("Episodes played", number + 1, episodes or len(chosen))
    return Played(
        episodes=tuple(results),
        won=sum(each.won for each in results),
        mean_steps=fmean(each.steps for each in results),
        memory=path,
    )


def _in_force(home: Path) -> list[Request]:
    return read_in_force(home)[0] if has_ledger(home) else []


def _named(world: EnvFactory, name: str) -> list[Task]:
    """The tasks that a task id, a place or a category stands for."""
    if found := [t for t in world.tasks if name.strip().casefold() in map(str.casefold, (t.id, t.place, t.category))]:
        return found
    if isinstance(world.sample, TextEnv) and hasattr(world.sample, "tasks_between") and ":" in name:
        return [world.sample.task(name)]
    known = [*world.places, *world.categories, *(task.id for task in world.tasks)]
    raise unclear("--task names no task, place or category. These are known:", known)
