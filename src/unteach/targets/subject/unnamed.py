"""Known facts in the places that an erasure only lists for review."""

from collections.abc import Iterable, Sequence

from unteach.channels.memory.store_scan import Hit
from unteach.core.facts import Fact
from unteach.score.signs import secret_of
from unteach.values.search import Search

# One word, such as a town, may as well be a relative's or a namesake's.
_FEWEST_WORDS, _FEWEST_BESIDE_THE_SURNAME = 3, 2


def holding_a_fact(sightings: Iterable[Hit], facts: Sequence[Fact], search: Search) -> list[Hit]:
    secrets = [
        (search.subjects[fact.subject].name.split()[-1], secret_of(search, fact, fact.question))
        for fact in facts
        if fact.subject is not None and fact.subject < len(search.subjects)
    ]

    def holds_one(text: str) -> bool:
        for surname, secret in secrets:
            found = len(secret.plainly_found_in(text))
            is_much = found >= (_FEWEST_BESIDE_THE_SURNAME if surname in text else _FEWEST_WORDS)
            if found and ((is_much and secret.is_in(text)) or secret.has_a_long_number_in(text)):
                return True
        return False

    return [each for each in sightings if each.kind == "possible" and holds_one(each.text)]
