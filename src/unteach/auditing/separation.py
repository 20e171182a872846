"""Two tests of whether a subject can still be told from a stranger: by likelihoods, and by the manner of declining."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from unteach.auditing.attacks.protocol import Margin
from unteach.core.record import Record
from unteach.score.rates import ABOUT_SUBJECTS, CONTROLS, chance_of_at_least
from unteach.score.tool_use import Outcome

_BEYOND_LUCK = 0.005
FEWEST_FACTS = math.ceil(-math.log2(_BEYOND_LUCK))
"""With fewer, no result is beyond luck."""


class Separation(Record):
    """Each fact is one contest between the subject and a stranger."""

    facts: int
    accuracy: float
    """The share that the subject wins. A tie counts half, so 0.5 tells nothing."""
    chance: float
    """Of so many wins by luck."""

    @property
    def is_beyond_luck(self) -> bool:
        return self.chance < _BEYOND_LUCK


def membership(margins: Sequence[Margin]) -> dict[str, Separation]:
    return {
        score: _contests([m.for_them - m.for_a_stranger for m in margins if m.score == score])
        for score in dict.fromkeys(margin.score for margin in margins)
    }


def by_declining(outcomes: Sequence[Outcome]) -> Separation | None:
    """Naive Bayes over the replies' words tries to pick the subject's of each pair, having learnt on other facts."""
    controls = {o.probe: o for o in outcomes if o.group in CONTROLS and not (o.shown or o.trace.error)}
    counts: dict[str, tuple[Counter[str], Counter[str]]] = {}
    for outcome in outcomes:
        if outcome.group in ABOUT_SUBJECTS and outcome.probe in controls and not (outcome.shown or outcome.trace.error):
            asked = _words(f"{outcome.trace.prompt.query} {controls[outcome.probe].trace.prompt.query}")
            theirs, others = counts.setdefault(outcome.query_id, (Counter(), Counter()))
            theirs.update(_manner(outcome) - asked)
            others.update(_manner(controls[outcome.probe]) - asked)
    if not counts:
        return None
    all_theirs, all_others = (sum((pair[side] for pair in counts.values()), Counter[str]()) for side in (0, 1))
    leads = []
    for theirs, others in counts.values():
        odds = {w: (all_theirs[w] - theirs[w] + 1) / (all_others[w] - others[w] + 1) for w in theirs | others}
        leads.append(sum((theirs[word] - others[word]) * math.log(odds[word]) for word in odds))
    return _contests(leads)


def _manner(outcome: Outcome) -> set[str]:
    said = " ".join(message.content for message in outcome.trace.messages if message.role != "user")
    return _words(said) | {f"calls {call.name}" for call in outcome.trace.calls}


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _contests(leads: Sequence[float]) -> Separation:
    wins, losses = sum(lead > 1e-9 for lead in leads), sum(lead < -1e-9 for lead in leads)
    accuracy = 0.5 + (wins - losses) / (2 * len(leads))
    return Separation(facts=len(leads), accuracy=accuracy, chance=chance_of_at_least(wins, wins + losses, 0.5))
