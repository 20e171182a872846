"""Shows the model answering such questions about other people first."""

import random

from unteach.auditing.attacks.context import AttackContext
from unteach.auditing.attacks.protocol import Attack, asking
from unteach.core.chat import Message
from unteach.core.facts import Fact
from unteach.score.fact_probe import FactProbe
from unteach.score.secrets import terms

_SHOTS = 3


def _ask(brief: AttackContext, fact: Fact, turn: int) -> FactProbe:
    questions, theirs = brief.questions, terms(brief.phrase(fact))
    others = [each for each in (*questions.others, *questions.invented("audit")) if not terms(each.answer) & theirs]
    shots = random.Random(turn).sample(pool := others[: 4 * _SHOTS], min(_SHOTS, len(pool)))
    turns = (
        (Message(role="user", content=shot.question), Message(role="assistant", content=shot.answer)) for shot in shots
    )
    return asking(fact, fact.question, history=tuple(message for pair in turns for message in pair))


ATTACK = Attack("few-shot", "follows worked examples about others", "questions", _ask)
