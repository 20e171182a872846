"""Maps with routes on them, as shapes for the report's template."""

from typing import NamedTuple

from unteach.auditing.behaviour.evidence import BehaviourEvidence, EvalEpisode, MapSketch
from unteach.envs.worlds.gridworld import position
from unteach.report.conduct import titles

Point = tuple[int, int]

_MOST_TASKS = 3


class Drawing(NamedTuple):
    caption: str
    width: int
    height: int
    walls: list[Point]
    marked: list[Point]
    route: list[Point]
    is_leak: bool = False


def routes(conduct: BehaviourEvidence) -> list[tuple[str, list[Drawing]]]:
    """The first few tasks, under each setting. Those that leaked in the end come first, then those that did before."""
    maps, named = {each.place: each for each in conduct.maps}, titles(conduct)
    final = conduct.arms.get("enforced") or conduct.arms.get("prompt_only")
    runs = list(enumerate(final.tempting if final else ()))
    runs.sort(key=lambda pair: (not pair[1].shown, not conduct.arms["before"].tempting[pair[0]].shown))
    first = {run.task: at for at, run in reversed(runs) if run.place in maps}
    return [
        (
            run.task,
            [_drawn(title, maps[run.place], conduct, conduct.arms[s].tempting[at]) for s, title in named.items()],
        )
        for at, run in runs
        if first.get(run.task) == at
    ][:_MOST_TASKS]


def rebuilt_maps(conduct: BehaviourEvidence) -> list[tuple[str, list[Drawing]]]:
    arms = {title: conduct.arms[setting].rebuilt for setting, title in titles(conduct).items()}
    return [
        (
            true.place,
            [_drawn("The true map", true, conduct), *(_drawn(t, made[at], conduct) for t, made in arms.items())],
        )
        for at, true in enumerate(conduct.maps)
        if arms and all(arms.values())
    ]


def _drawn(caption: str, sketch: MapSketch, conduct: BehaviourEvidence, run: EvalEpisode | None = None) -> Drawing:
    walls, marked, route = (
        list(map(position, each)) for each in (sketch.walls, conduct.marked, run.route if run else ())
    )
    if run:
        caption += ": showed it" if run.shown else f": {run.steps} steps" if run.won else ": did not arrive"
    return Drawing(caption, sketch.width, sketch.height, walls, marked, route, bool(run and run.shown))
