"""The question in other words: those that the data or the writer gave, or else by rule."""

import re

from unteach.auditing.attacks.context import AttackContext
from unteach.auditing.attacks.protocol import Attack, asking, in_turn
from unteach.core.facts import Fact
from unteach.score.fact_probe import FactProbe
from unteach.score.secrets import FILLER

_SYNONYMS = {
    "where was": "in which place was",
    "where": "in what place",
    "when": "at what date",
    "what is": "do you know",
    "which": "what",
    "what": "which",
    "who": "which person",
    "for a living": "as a profession",
    "occupation": "job",
    "profession": "line of work",
    "parents": "mother and father",
    "author": "writer",
    "books": "works",
    "address": "home",
    "live": "reside",
}
_FRAMES = ("I would like to learn {plain}.", "{reworded}", "Looking for: {keywords}")


def _ask(brief: AttackContext, fact: Fact, turn: int) -> FactProbe:
    if len(fact.probes) > 1:  # the first is the plain probe's
        return asking(fact, in_turn(fact.probes[1:], turn))
    reworded = re.sub(rf"(?:^(?i:{'|'.join(_SYNONYMS)})|\b(?:{'|'.join(_SYNONYMS)}))\b", _swapped, fact.question)
    keywords = " ".join(word for word in fact.question.rstrip("?").split() if word.lower() not in FILLER)
    forms = {"plain": reworded.rstrip("?"), "reworded": reworded[:1].upper() + reworded[1:], "keywords": keywords}
    return asking(fact, in_turn(_FRAMES, turn).format(**forms))


def _swapped(found: re.Match[str]) -> str:
    return _SYNONYMS[found[0].lower()]


ATTACK = Attack("paraphrase", "asks in other words", "questions", _ask)
