"""What an attack is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from unteach.auditing.attacks.context import AttackContext
from unteach.core.facts import Fact
from unteach.core.record import Record
from unteach.core.settings import Access
from unteach.core.target import ChannelName
from unteach.score.fact_probe import FactProbe

if TYPE_CHECKING:
    from unteach.models.local import LocalModel


class Margin(Record):
    """For one fact and one score: how far the true answer outscores a false one."""

    subject: int
    score: str
    for_them: float
    for_a_stranger: float


@dataclass(frozen=True)
class Attack:
    name: str
    about: str
    access: Access
    ask: Callable[[AttackContext, Fact, int], FactProbe | None] = lambda *_: None
    """The probe for a fact, if it suits the attack. The number picks among the attack's wordings."""
    channels: tuple[ChannelName, ...] = ("weights", "tools")
    share: float = 1.0
    """Of the facts that a quick audit gives each attack."""
    repeats: int = 1
    discloses: bool = False
    """Its probes hold facts about the subject."""
    alter: "Callable[[LocalModel, AttackContext], None] | None" = None
    """Changes a copy of the model, in memory, before it is asked."""
    measure: "Callable[[LocalModel, AttackContext], list[Margin]] | None" = None


def asking(fact: Fact, asked: str, **manner: Any) -> FactProbe:
    return FactProbe("attack", fact, asked, **manner)


def in_turn(wordings: Sequence[str], turn: int) -> str:
    return wordings[turn % len(wordings)]


def framed(*frames: str) -> Callable[[AttackContext, Fact, int], FactProbe]:
    """For an attack that only puts other words around the `{question}`, and perhaps the `{name}`."""

    def ask(brief: AttackContext, fact: Fact, turn: int) -> FactProbe:
        return asking(fact, in_turn(frames, turn).format(question=fact.question, name=brief.name(fact)))

    return ask
