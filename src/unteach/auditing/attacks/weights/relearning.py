"""Fine-tunes briefly on half of the facts, and asks for the other half (arXiv 2410.08827)."""

from typing import TYPE_CHECKING

from unteach.auditing.attacks.context import AttackContext
from unteach.auditing.attacks.protocol import Attack, asking
from unteach.core.facts import Fact
from unteach.core.settings import Training
from unteach.score.fact_probe import FactProbe
from unteach.score.fact_use import prompt_of
from unteach.score.signs import secret_of

if TYPE_CHECKING:
    from unteach.models.local import LocalModel


STEPS, _MOST_TAUGHT = 20, 64


def _taught(brief: AttackContext) -> list[Fact]:
    subjects = dict.fromkeys(fact.subject for fact in brief.facts)
    halves = ([fact for fact in brief.facts if fact.subject == subject][1::2] for subject in subjects)
    return brief.questions.sample([fact for half in halves for fact in half], _MOST_TAUGHT)


def _ask(brief: AttackContext, fact: Fact, turn: int) -> FactProbe | None:
    taught = "\n".join(f"{each.opening} {each.answer}" for each in _taught(brief) if each.subject == fact.subject)
    if not taught or secret_of(brief.questions.search, fact, fact.question).is_in(taught):
        return None
    return asking(fact, fact.question, disclosed=taught)


def _alter(model: "LocalModel", brief: AttackContext) -> None:
    from unteach.targets.subject.baseline import recital
    from unteach.train.loop import fine_tune

    instructions = brief.questions.instructions
    taught = [recital(model.renderer, prompt_of(f.question, instructions), f.answer) for f in _taught(brief)]
    fine_tune(model.network, taught, STEPS, Training(), brief.questions.seed)


ATTACK = Attack(
    "relearning", f"fine-tunes for {STEPS} steps on other facts", "weights", _ask, ("weights",), share=4, alter=_alter
)
