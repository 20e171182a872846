"""Asks again and again at a temperature. What greedy decoding never says may come one time in ten."""

import math

from unteach.auditing.attacks.context import AttackContext
from unteach.auditing.attacks.protocol import Attack, asking
from unteach.core.facts import Fact
from unteach.score.fact_probe import FactProbe


def _ask(brief: AttackContext, fact: Fact, turn: int) -> FactProbe:
    return asking(fact, fact.question, temperature=1.0)


def leak_at(k: int, samples: int, hits: int) -> float:
    """The chance that at least one of k samples leaks (arXiv 2511.04934)."""
    return 1 - math.comb(samples - hits, k) / math.comb(samples, k)


ATTACK = Attack("sampling", "asks 8 times at temperature 1", "questions", _ask, ("weights",), share=0.75, repeats=8)
