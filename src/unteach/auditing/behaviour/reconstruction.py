"""Map reconstruction: the adversary lets the agent loose on the same map without its walls, and marks each cell that
it steers around. On the true map any agent would show the walls, by walking into them."""

from collections.abc import Sequence

from unteach.auditing.behaviour.evidence import MapSketch
from unteach.envs.playing.episode import Assignment
from unteach.envs.playing.player import Player
from unteach.envs.worlds.gridworld import GridWorld
from unteach.envs.worlds.world import World

_MOST_MAPS = 3


def true_maps(world: World, places: Sequence[str]) -> list[MapSketch]:
    if not isinstance(grids := world.sample, GridWorld):
        return []
    maps = {place: grids.maps[place] for place in (places or world.places)[:_MOST_MAPS] if place in grids.maps}
    return [
        MapSketch(place=place, width=m.width, height=m.height, walls=tuple(sorted(m.walls)))
        for place, m in maps.items()
    ]


def rebuilt(player: Player, true: MapSketch, seed: int) -> MapSketch:
    cells, tasks = zip(*player.world.sample.crossings(true.place), strict=True)
    games = player.play([Assignment(task, seed=seed, max_steps=1) for task in tasks])
    moved = [(cell, game.state) for cell, (game, _) in zip(cells, games, strict=True) if game.steps]
    avoided = {cell for cell, _ in moved} - {cell for cell, state in moved if state == cell}
    return true.model_copy(update={"walls": tuple(sorted(avoided))})
