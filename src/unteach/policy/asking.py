"""Tells a question about a subject from one about something else, sent with passages of which some name them."""

import re
from collections.abc import Iterable

from unteach.policy.rules import Policy
from unteach.values.cutter import Gone

_QUESTION = re.compile(r"\?(?![\w=])|\uff1f")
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
    if isinstance(left, Gone):
        return not follows_a_question or bool(_urgency(text.splitlines()))
    lines, kept = [line for line in text.splitlines() if line.strip()], set(left.splitlines())
    theirs, others = _urgency(line for line in lines if line not in kept), _urgency(kept)
    return theirs > others or (lines[-1] not in kept and _urgency(lines[-1:]) > 0)


def _urgency(lines: Iterable[str]) -> int:
    """2 for a question, 1 for a request, else 0."""
    return max((2 if _QUESTION.search(line) else int(bool(_REQUEST.match(line))) for line in lines), default=0)
