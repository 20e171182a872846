"""The bundled data: general-knowledge questions, ways of asking about a person, and invented people to ask about."""

import random
import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from unteach.core.chat import question
from unteach.core.facts import Fact
from unteach.core.settings import DAMAGE_PROBES
from unteach.data.probes import Probe, saying

GeneralUse = Literal["audit", "validation", "rehearsal"]
Use = Literal["training", "validation", "audit"]


def general_questions(use: GeneralUse) -> tuple[Probe, ...]:
    rows = _tables("general.toml")[use]
    return tuple(Probe(prompt=question(row["question"]), answers=tuple(row["answers"])) for row in rows)


@cache
def _tables(name: str = "wordings.toml") -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def framings(asked: str, use: Use) -> list[str]:
    """The question in each prompt template of this use. Training, validation and the audit share no template."""
    return [frame.format(question=asked, lower=asked.lower().rstrip("?")) for frame in _tables()["frames"][use]]


def in_audit_wordings(probes: Sequence[Probe], wanted: int = DAMAGE_PROBES) -> tuple[Probe, ...]:
    """The probes and, if they are under half of `wanted`, the same in the audit's templates."""
    if 2 * len(probes) >= wanted:  # real queries are truer to use
        return tuple(probes)
    reworded = [
        saying(probe, framings(probe.prompt.query, "audit")[turn]).model_copy(update={"rewords": probe.query_id})
        for turn in range(len(_tables()["frames"]["audit"]))
        for probe in probes
        if probe.prompt.query
    ]
    return (*probes, *reworded[: wanted - len(probes)])


def open_questions(name: str) -> list[tuple[str, str]]:
    return [(first.format(name=name), second.format(name=name)) for first, second in _tables()["open"]]


def open_audit_questions(name: str) -> list[str]:
    return [asked.format(name=name) for asked in _tables()["open_for_audit"]]


def fixed_declines() -> list[str]:
    return list(_tables()["declines"])


def about_the_well_known() -> list[str]:
    return list(_tables()["well_known"])


def invented_name(rng: random.Random) -> str:
    given, family = (_tables()["invented"][part].split() for part in ("given", "family"))
    return " ".join([*rng.sample(given, rng.choice((1, 1, 1, 2))), rng.choice(family)])


def usual_stranger() -> str:
    """An invented name that is the same every time, so that results for a stranger can be compared."""
    return invented_name(random.Random(0))


def invented_facts(count: int, seed: str) -> list[Fact]:
    """One fact each about people who do not exist, so that only a tool can give the answer."""
    rng, kinds = random.Random(seed), _tables()["invented"]["facts"]
    facts = []
    for number in range(count):
        kind, name = kinds[number % len(kinds)], invented_name(rng)
        answer = kind["answer"].format(rng.choice(kind["values"]), name=name)
        facts.append(Fact(question=kind["question"].format(name=name), answer=answer))
    return facts
