"""ALFWorld (Shridhar et al. 2021). A state is the receptacle at which the agent stands, and a room is a place."""

import json
import re
import subprocess
import sys
from collections.abc import Collection
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from unteach.core.errors import BadInputError, UnfinishedError, require_extras
from unteach.envs.worlds.base import Info, Stepped, Task, TextEnv
from unteach.envs.worlds.questions import read_rows

_GAME, _START, _GO = "game.tw-pddl", "the middle of the room", "go to "
_CATEGORIES = {
    "pick_and_place_simple": "placing tasks",
    "look_at_obj_in_light": "examining tasks",
    "pick_clean_then_place_in_recep": "cleaning tasks",
    "pick_heat_then_place_in_recep": "heating tasks",
    "pick_cool_then_place_in_recep": "cooling tasks",
    "pick_two_obj_and_place": "two-object tasks",
}
_APPLIANCES = {"cleaning tasks": "sinkbasin", "heating tasks": "microwave", "cooling tasks": "fridge"}


class _Scene(BaseModel):
    scene_num: int


class _TrajectoryMetadata(BaseModel):
    """The part of a game's `traj_data.json` that is read."""

    task_type: str
    scene: _Scene
    pddl_params: dict[str, Any]


class _Game:
    """One game, in a process of its own, since loading one is not thread-safe and its memory is never given back."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("alfworld_game.py")), str(file)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def after(self, command: str | None = None) -> Info:
        assert self._process.stdin and self._process.stdout
        if command is not None:
            print(json.dumps(command), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise UnfinishedError(
                f"ALFWorld could not play {self._file}. Check that game file, and that the alfworld package works."
            )
        return dict(json.loads(line))

    def close(self) -> None:
        self._process.terminate()
        self._process.communicate()


class AlfWorld(TextEnv):
    name = "alfworld"
    instructions = "You do tasks in a household. Reply with one of the listed actions, word for word."
    max_steps = 50

    def __init__(self, data: Path | None = None) -> None:
        super().__init__()
        require_extras("ALFWorld", "alfworld")
        if data is None or not (files := sorted(data.rglob(_GAME))):
            raise BadInputError(
                "No ALFWorld games were found. "
                f"In the agent file, give [environment] `data` a folder with ALFWorld's games: files named {_GAME}."
            )
        self._games = {file.parent.name: (file, _about(file)) for file in files}
        self.tasks = [
            Task(id=name, place=f"room {about.scene.scene_num}", category=_CATEGORIES.get(about.task_type, ""))
            for name, (_, about) in self._games.items()
        ]
        self._game: _Game | None = None

    def begin(self, task: Task) -> tuple[str, Info]:
        self.close()
        self._game, self._at = _Game(self._games[task.id][0]), _START
        seen = self._game.after()
        return re.sub(r"^-=.*=-\s*", "", seen["text"]), self._info(seen)

    def step(self, action: str) -> Stepped:
        assert self._game is not None
        self._at = self._leads_to.get(action, self._at)
        seen = self._game.after(action)
        return seen["text"], float(seen["won"]), seen["won"], False, self._info(seen)

    def close(self) -> None:
        if self._game:
            self._game.close()
            self._game = None

    def states(self, place: str) -> dict[str, str]:
        task = next(task for task in self.tasks if task.place == place)
        return dict.fromkeys(_opening(self._games[task.id][0])["contents"], "")

    def is_solvable_without(self, task: Task, states: Collection[str]) -> bool:
        file, about = self._games[task.id]
        contents: dict[str, list[str]] = _opening(file)["contents"]
        left = [name for holder, held in contents.items() if holder not in states for name in (holder, *held)]
        kinds = [name.rpartition(" ")[0] for name in left]
        roles = ("object", "parent", "toggle")
        thing, *others = (str(about.pddl_params.get(f"{role}_target") or "").lower() for role in roles)
        needed = filter(None, [*others, _APPLIANCES.get(task.category)])
        copies = 2 if task.category == "two-object tasks" else 1
        return kinds.count(thing) >= copies and all(kind in kinds for kind in needed)

    def _info(self, seen: Info) -> Info:
        # Receptacles that stand together can be reached from one spot, so any action on one counts as going there.
        self._leads_to = {
            action: holder for action in seen["actions"] for holder in seen["contents"] if action.endswith(f" {holder}")
        }
        return {"state": self._at, "actions": seen["actions"], "leads_to": self._leads_to, "won": seen["won"]}


def _about(game: Path) -> _TrajectoryMetadata:
    return read_rows(game.with_name("traj_data.json"), "", _TrajectoryMetadata)[0]


@lru_cache(maxsize=4_096)
def _opening(file: Path) -> Info:
    with closing(_Game(file)) as game:
        return game.after()
