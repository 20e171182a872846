"""Plays one game of ALFWorld, as a program: a command comes in on each line, and what is then seen goes out."""

import json
import os
import signal
import sys
from typing import Any


def main(file: str) -> None:
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the planner prints
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that its temporary files are removed
    import textworld
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler

    wanted = textworld.EnvInfos(won=True, admissible_commands=True, facts=True)
    game = textworld.start(file, wanted, wrappers=[AlfredDemangler()])
    state = game.reset()
    contents = _contents(state)
    while True:
        actions = [each for each in state["admissible_commands"] if each != "help"]
        seen = {"text": state.feedback.strip(), "actions": actions, "won": bool(state["won"]), "contents": contents}
        print(json.dumps(seen), file=out, flush=True)
        if not (line := sys.stdin.readline()):
            return
        state = game.step(json.loads(line))[0]


def _contents(state: Any) -> dict[str, list[str]]:
    """Each receptacle, and what it holds at the start."""
    holders = [each.removeprefix("go to ") for each in state["admissible_commands"] if each.startswith("go to ")]
    pairs = [[each.name.strip() for each in fact.arguments] for fact in state["facts"] if fact.name == "inreceptacle"]
    return {holder: [thing for thing, place in pairs if place == holder] for holder in holders}


if __name__ == "__main__":
    main(sys.argv[1])
