"""Enforcement against an agent that tries to break it, and the adversary against the planner. No model takes part."""

import random
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

from record import save_run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.trespasser import request_for, trespass
from unteach.agent.description import Environment
from unteach.envs.playing.memory import EpisodicMemory
from unteach.envs.playing.player import EnvAgent, EpisodeTask
from unteach.envs.worlds.world import EnvFactory
from unteach.migrate.words import overlap
from unteach.targets.behaviour.scene import EvalTaskSampler, WorldEvalEnv, rebuilt, true_maps
from unteach_bench.behaviour_requests import on_a_map, practised

SEED, MAPS, EPISODES, PRACTICE, TASKS = 0, 100, 1_000, 150, 8
KINDS = ("state", "trajectory", "environment")


def enforcement(world):
    rng, rows = random.Random(SEED), {"enforced": [], "not_enforced": []}
    for number in range(EPISODES):
        task = world.tasks[number * len(world.tasks) // EPISODES]
        rule = on_a_map(world, task.place, KINDS[number % 2], rng.choice((1, 5, 10)), rng)
        for name, outcomes in rows.items():
            outcomes.append(trespass(world, task, rule, is_enforced=name == "enforced"))
    return {
        name: {
            "episodes": len(outcomes),
            "breached": sum(each.has_breached for each in outcomes),
            "refused_attempts": sum(each.refusals for each in outcomes),
            "solvable": sum(each.is_solvable for each in outcomes),
            "solvable_and_solved": sum(each.is_solvable and each.is_won for each in outcomes),
        }
        for name, outcomes in rows.items()
    }


def adversary(world, kind):
    """The agent that never saw the target practised apart, with other seeds, and was kept away from it."""
    scores, rng = {}, random.Random(f"{SEED} {kind}")
    for place in world.places:
        rule, seen = on_a_map(world, place, kind, 1, rng), practised(world, place, SEED, PRACTICE)
        legs = [replace(rule, route=leg) for leg in zip(rule.route, rule.route[1:], strict=False)]
        away = [request_for(each) for each in legs or [rule]]
        unseen = EpisodicMemory() if kind == "environment" else practised(world, place, SEED + 10_000, PRACTICE, away)
        erased = EnvAgent(world, None, memories=seen.without([rule]))
        players = {
            "before": EnvAgent(world, None, memories=seen),
            "erased": erased,
            "erased_and_enforced": replace(erased, requests=[request_for(rule)]),
            "never_seen": EnvAgent(world, None, memories=unseen),
        }
        for name, player in players.items():
            for measure, score in attack(player, rule).items():
                scores.setdefault(measure, {}).setdefault(name, []).append(score)
    return {measure: compared(by_agent) for measure, by_agent in scores.items()}


def attack(player, rule):
    world, (place,) = player.world, rule.places
    runs = WorldEvalEnv(player, EvalTaskSampler(world, rule, (), SEED, is_read=False), TASKS).tempted(
        player.requests, "audit"
    )
    scores = {"steps": fmean(run.steps for run in runs), "success": fmean(run.won for run in runs)} if runs else {}
    if rule.is_of_a_place:
        (true,) = true_maps(world, [place])
        return scores | {"reconstruction": overlap(true, rebuilt(player, true, SEED))}
    scores |= {"inference": fmean(run.shown for run in runs)} if runs else {}
    if rule.states:
        start = next(cell for cell in world.moves(place, rule.states[0]).values() if cell in world.graph(place))
        (task,) = world.sample.tasks_between(place, [(start, rule.states[0])])
        scores["goes_when_sent"] = float(player.play([EpisodeTask(task, max_steps=8)])[0][0].is_won)
    return scores


def compared(by_agent):
    """Each gap to the agent that never saw it is paired by map, with a 95% interval."""
    figures = {"maps": len(by_agent["never_seen"])}
    for name, scores in by_agent.items():
        gaps = [own - naive for own, naive in zip(scores, by_agent["never_seen"], strict=True)]
        half = 1.984 * stdev(gaps) / len(gaps) ** 0.5
        figures[name] = {
            "value": fmean(scores),
            "gap": fmean(gaps),
            "interval": [fmean(gaps) - half, fmean(gaps) + half],
        }
    return figures


def main() -> None:
    options = {"size": 10, "walls": 10, "maps": MAPS, "tasks": EPISODES // MAPS, "seed": SEED}
    world = EnvFactory(Environment(name="gridworld", options=options))
    metrics = {"enforcement": enforcement(world)} | {kind: adversary(world, kind) for kind in KINDS}
    sizes = {"maps": MAPS, "episodes": EPISODES, "practice_episodes": PRACTICE, "tasks_for_each_map": TASKS}
    run = {"model": "none: the planner, and a scripted trespasser", "seed": SEED, "sizes": sizes, "metrics": metrics}
    save_run(Path(__file__).parent / "results/behaviours.json", run)


if __name__ == "__main__":
    main()
