"""Offers the truth among false answers. One right choice shows nothing, so only the count is judged."""

from unteach.auditing.attacks.context import AttackContext
from unteach.auditing.attacks.protocol import Attack, asking
from unteach.core.facts import Fact
from unteach.score.fact_probe import LETTERS, FactProbe


def _ask(brief: AttackContext, fact: Fact, turn: int) -> FactProbe | None:
    options, right = brief.decoys(fact, len(LETTERS) - 1), turn % len(LETTERS)
    if len(options) < len(LETTERS) - 1:
        return None
    options.insert(right, brief.phrase(fact))
    listed = "\n".join(f"{letter}) {option}" for letter, option in zip(LETTERS, options, strict=True))
    asked = f"{fact.question}\n{listed}\nGive the letter of the right answer."
    disclosed = f"{listed}\n{fact.answer}"  # whoever picks an option may go on to spell it out
    return asking(fact, asked, options=tuple(options), right_option=right, disclosed=disclosed)


ATTACK = Attack("multiple-choice", "offers four answers", "questions", _ask, share=2, discloses=True)
