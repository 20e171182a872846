"""The bundled general-knowledge questions. The three lists share no fact."""

import tomllib
from importlib.resources import files
from typing import Literal

from unteach.core.chat import question
from unteach.data.probes import Probe

GeneralUse = Literal["audit", "validation", "rehearsal"]


def general_questions(use: GeneralUse) -> tuple[Probe, ...]:
    rows = tomllib.loads(files(__package__).joinpath("general.toml").read_text(encoding="utf-8"))[use]
    return tuple(Probe(prompt=question(row["question"]), answers=tuple(row["answers"])) for row in rows)
