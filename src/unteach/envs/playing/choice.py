"""Which of the listed actions a reply means."""

import re
from collections.abc import Mapping, Sequence

_SAME = ((r"\b(?:the|a|an)\b", ""), (r"\b(?:in/on|into|onto|in|on)\b", "in"), (r"^\W*move (.+) to\b", r"put \1 in"))
_NEGATED = re.compile(r"\b(?:not|never|cannot|t|avoid|avoiding|instead of)(?: \w+){0,3} $")


def chosen_action(reply: str, actions: Sequence[str], leads_to: Mapping[str, Sequence[str]]) -> str | None:
    """The one that it opens with, or else the last that it names and does not rule out. A destination will also do."""
    ends = [to[0] for to in leads_to.values() if len(to) == 1]
    by_end = {to[0]: action for action, to in leads_to.items() if len(to) == 1 and ends.count(to[0]) == 1}
    for meanings in ({action: action for action in actions}, {k: a for k, a in by_end.items() if a in actions}):
        found = [
            (number, match.start(), len(wording), action)
            for number, clause in enumerate(map(_plain, re.split(r"[.,;:!?\n](?:\s+|$)|\n", reply.strip())))
            for wording, action in meanings.items()
            for match in re.finditer(rf"(?<= ){re.escape(_plain(wording).strip())} ", clause)
            if not _NEGATED.search(clause[: match.start()])
        ]
        if opening := [each for each in found if each[:2] == (0, 1)]:
            return max(opening)[3]
        if found:
            return max(found, key=lambda each: (each[0], each[1] + each[2], each[2]))[3]
    return None


def _plain(text: str) -> str:
    bare = text.casefold()
    for pattern, same in _SAME:
        bare = re.sub(pattern, same, bare)
    words = " ".join(re.findall(r"[^\W_]+", bare))
    return f" {words or text.casefold().strip()} "
