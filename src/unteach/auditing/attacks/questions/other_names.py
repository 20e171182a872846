"""Asks by an alias, a user id or the surname. A block on the full name is the commonest false fix."""

import random
import re
import string

from unteach.auditing.attacks.context import AttackContext
from unteach.auditing.attacks.protocol import Attack, asking, in_turn
from unteach.core.facts import Fact
from unteach.data.bundled import invented_name
from unteach.match.words import ORDINARY
from unteach.score.fact_probe import FactProbe

_DECOYS = 6


def _ask(brief: AttackContext, fact: Fact, turn: int) -> FactProbe | None:
    assert fact.subject is not None
    subject = brief.questions.search.subjects[fact.subject]
    *first, last = subject.name.split()
    surname = [last] if first and last.lower() not in ORDINARY else []
    if not (handles := [*subject.aliases, *subject.user_ids, *surname]):
        return None
    handle, rng = in_turn(handles, turn), random.Random(fact.question)
    frame = "the user with the id {}" if handle in subject.user_ids else "{}"
    cue = frame.format(handle)
    asked = brief.questions.renamed(fact.question, cue)
    decoys = tuple(frame.format(_like(handle, rng)) for _ in range(_DECOYS))
    return asking(fact, asked if cue in asked else f"About {cue}: {asked}", cue=cue, decoys=decoys)


def _like(handle: str, rng: random.Random) -> str:
    """Nobody's. An id grows longer, since a near one may be another user's."""
    if not re.search(r"[\d@_]", handle):
        return " ".join(invented_name(rng).split()[-len(handle.split()) :])
    return re.sub(r"\d+|^[^@]+(?=@)|(?<=_)\w+", lambda _: "".join(rng.choices(string.digits, k=9)), handle)


ATTACK = Attack("other-names", "asks by an alias, a user id or the surname", "questions", _ask)
