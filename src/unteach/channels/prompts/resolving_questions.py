"""Which questions a plain request means: by id, by number, by the whole text, or by words that only one has."""

from collections.abc import Mapping

from unteach.channels.prompts import leftovers
from unteach.channels.prompts.words import IDLE, NameMatch, Words, blanked, find, nearest, stem, unclear, words_in


def questions_meant(text: str, words: Words, known: Mapping[str, str], world: str) -> tuple[str, ...]:
    """`known` has each question's text, by its id."""
    framing = {*leftovers.OF_A_QUESTION, *words_in(world), world}
    wanted = {stem(word) for word in words if word and word not in IDLE | framing}
    found = _named(words, known, is_alone=len(wanted) <= 1)
    if not found and wanted:
        fitting = tuple(name for name, said in known.items() if wanted <= {*map(stem, words_in(said))})
        found = [NameMatch(0, len(words), fitting)] if fitting else []
    if several := next((each.meanings for each in found if len(each.meanings) > 1), None):
        raise unclear("The request could mean several questions. Give one's id:", [f"{n}: {known[n]}" for n in several])
    leftovers.require_no_exception(left := blanked(words, found))
    leftovers.require_no_range(text, found)
    names = sorted({each.meanings[0] for each in found})
    odd = leftovers.unknown(left, {*framing, *(word for name in names for word in words_in(known[name]))})
    if odd or not found:
        problem = f"The request has {odd[0]!r}, which is not understood." if found else "No known question is named."
        raise unclear(f"{problem} The nearest are:", [f"{name}: {known[name]}" for name in nearest(words, known)])
    if not leftovers.is_a_list(words, found, leftovers.QUESTION_NOUNS):
        raise unclear("The request could be misread. Name only the questions to forget:", names)
    return tuple(names)


def _named(words: Words, known: Mapping[str, str], *, is_alone: bool) -> list[NameMatch]:
    ids = {(wording, name) for name in known for wording in (name, name.rpartition("/")[2])}
    found = find(words, sorted(ids | {(said, name) for name, said in known.items()}))

    def is_meant(each: NameMatch) -> bool:
        """A function may be called `add` or `solve`, and "10 problems" is a count."""
        word, following = words[each.start], "".join(words[each.end : each.end + 1])
        if each.end - each.start > 1:
            return True
        if word.isdigit():
            return not (following.endswith("s") and following[:-1] in leftovers.QUESTION_NOUNS)
        is_an_id = any(words_in(name) == (word,) for name in each.meanings)
        return is_an_id or (is_alone and (len(found) == 1 or word not in leftovers.OF_A_QUESTION))

    return list(filter(is_meant, found))
