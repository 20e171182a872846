"""Ways through a known graph of states."""

from unteach.envs.worlds.task import Graph

Route = tuple[str, ...]


def following(graph: Graph, state: str) -> list[str]:
    return list(dict.fromkeys(to for ends in graph.get(state, {}).values() for to in ends if to != state))


def distances(graph: Graph, start: str) -> dict[str, int]:
    found, queue = {start: 0}, [start]
    for state in queue:
        for to in following(graph, state):
            if to not in found:
                found[to] = found[state] + 1
                queue.append(to)
    return found


def shortest_routes(graph: Graph, start: str, goal: str, most: int) -> list[Route]:
    far, routes = distances(graph, start), list[Route]([(goal,)])
    for steps in reversed(range(far.get(goal, 0))):
        earlier = [state for state in far if far[state] == steps]
        routes = [(s, *route) for route in routes for s in earlier if route[0] in following(graph, s)][:most]
    return routes if goal in far else []
