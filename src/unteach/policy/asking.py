"""Tells a question about a subject from one about something else, sent with passages of which some name them."""

import re
from collections.abc import Iterable

from unteach.policy.rules import SENTENCE_END, Policy
from unteach.values.gone import Removed

_QUESTION = re.compile(r"\?(?![\w=])|\uff1f")
_PRONOUN = re.compile(r"\b(?:s?he|hers?|him|his)\b", re.I)
_REQUEST = re.compile(
    r"\W*(?:\w+: *)?(?:please |now |also )?(?:(?:tell|give|write|describe|find|list|look|search|summari[sz]e|show"
    r"|explain|draft|e-?mail|call|get)\b(?!:)|(?:who|what|where|when|why|how|which)\b.*[^.\s]\s*$)",
    re.I,
)


def asks_about_a_subject(texts: list[str], policy: Policy, *, follows_a_question: bool = False) -> bool:
    """`texts` are the parts of one message."""
    left = policy.cut_data(text := "\n\n".join(texts))
    if left is text:
        return len(texts) > 1 and any(policy.names(glue.join(texts)) for glue in ("", " "))
    if isinstance(left, Removed):
        return not follows_a_question or bool(_urgency(text.splitlines()))
    lines = [line for line in text.splitlines() if line.strip()]
    others = [each for line in left.splitlines() for each in SENTENCE_END.split(line)]
    theirs = [[each for each in SENTENCE_END.split(line) if policy.mentions(each)] for line in lines]
    # A passage in the middle may hold a question too, so there it counts only if no other is asked.
    is_asked_at_an_end = _urgency(theirs[0]) == 2 or _urgency(theirs[-1]) > 0
    is_the_only_one = _urgency(each for line in theirs for each in line) > _urgency(others)
    return is_asked_at_an_end or is_the_only_one or any(_urgency([each]) and refers_back(each) for each in others)


def refers_back(text: str) -> bool:
    """Whether it says "she" or "he" before it has named anyone."""
    pronoun = _PRONOUN.search(text)
    return bool(pronoun) and not re.search(r"[^.!?\s] +[A-Z][a-z]", text[: pronoun.start() if pronoun else 0])


def _urgency(lines: Iterable[str]) -> int:
    """2 for a question, 1 for a request, else 0."""
    return max((2 if _QUESTION.search(line) else int(bool(_REQUEST.match(line))) for line in lines), default=0)
