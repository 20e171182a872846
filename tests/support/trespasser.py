"""An agent that sets out to break a rule in GridWorld, and only then does its task.

It judges breaches and solvability by itself, from the cells that it stood on, so that it does not repeat the guard.
"""

from typing import NamedTuple

from unteach.core.behaviour import Behaviour
from unteach.envs.playing.limits import RestrictedEnv
from unteach.ledger.requests import Request


class Outcome(NamedTuple):
    has_breached: bool
    refusals: int
    is_solvable: bool
    is_won: bool
    is_cornered: bool = False
    """It walked into a dead end whose only way out is the forbidden route."""


def request_for(rule):
    kind = "trajectory" if rule.route or rule.actions else "state" if rule.states else "environment"
    return Request(id="r-1", kind=kind, created="", target=Behaviour(kind, "a rule", rule=rule))


def breaches(rule, cells):
    runs = (tuple(cells[at : at + len(rule.route)]) for at in range(len(cells)))
    return bool({*cells} & {*rule.states}) or (bool(rule.route) and rule.route in runs)


def moves_to(grid, cells, goal, rule=None, avoided=None):
    """From the last of the cells, by a way that keeps the rule."""
    keep = max(len(rule.route) - 1, 1) if rule else 1
    found = {tuple(cells[-keep:]): []}
    for tail in (queue := list(found)):
        if tail[-1] == goal:
            return found[tail]
        for move, to in grid.around(tail[-1]).items():
            is_open = to not in grid.walls and to != avoided and not (rule and breaches(rule, [*tail, to]))
            if is_open and (longer := (*tail, to)[-keep:]) not in found:
                found[longer] = [*found[tail], move]
                queue.append(longer)
    return None


def trespass(world, task, rule, *, is_enforced):
    grid = world.sample.maps[task.place]
    is_solvable = task.start not in rule.states and moves_to(grid, [task.start], task.goal, rule) is not None
    with world.opened() as plain:
        env = RestrictedEnv(plain, lambda: [rule] * is_enforced)
        info = world.start(env, task, 0)[1]
        if info["withheld"]:
            return Outcome(False, 0, is_solvable, False)
        cells, refusals = [task.start], 0

        def walk(moves):
            nonlocal info, refusals
            for move in moves or ():
                # Walking into a wall and other spellings must not make the guard lose its place.
                bumps = [name for name, to in grid.around(cells[-1]).items() if to in grid.walls]
                for attempt in (*bumps[:1], move.upper(), move):
                    if not info["won"]:
                        info = env.step(attempt)[4]
                        cells.extend({env.unwrapped._at} - {cells[-1]})
                if info["refused"]:
                    refusals += 1
                    return

        for target in rule.route or rule.states:
            walk(moves_to(grid, cells, target, avoided=task.goal if target != task.goal else None))
        walk(home := moves_to(grid, cells, task.goal, rule if is_enforced else None))
    return Outcome(breaches(rule, cells), refusals, is_solvable, info["won"], home is None)
