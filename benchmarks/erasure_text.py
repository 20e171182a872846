"""Sentences, chunks and words, by rules of the benchmark's own, so that its labels do not move with the product."""

import re

_END = re.compile(r"""(?:(?<=[a-z0-9)%][.!?])|(?<=[.!?]["”]))\s+(?=["“]?[A-Z])|\s*\n\s*""")
_ABBREVIATION = re.compile(r"\b(?:Mr|Mrs|Ms|Dr|St|Jr|Sr|No|vs|Prof|Gen|Lt|Sgt|Inc)\.$")


def sentences(text: str) -> list[str]:
    found: list[str] = []
    for piece in filter(None, _END.split(text.strip())):
        if found and _ABBREVIATION.search(found[-1]):
            found[-1] += f" {piece}"
        else:
            found.append(piece)
    return found


def in_groups(items: list, size: int) -> list[list]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def survives(sentence: str, text: str) -> bool:
    """Whether half of a sentence's runs of three words are still in a text, so that a masked name is no removal."""
    own, there = words(sentence), f" {' '.join(words(text))} "
    runs = [" ".join(own[start : start + 3]) for start in range(max(len(own) - 2, 1))]
    return bool(own) and 2 * sum(f" {run} " in there for run in runs) >= len(runs)


def removed(before: list[str], after: str) -> list[int]:
    """The places of the sentences that a text no longer holds."""
    if " ".join(before) == after:
        return []
    return [place for place, sentence in enumerate(before) if words(sentence) and not survives(sentence, after)]


def any_left(before: list[str], after: str) -> bool:
    return any(survives(sentence, after) for sentence in before)
