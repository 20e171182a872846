"""Who each request's subject turned out to be, and which requests are for the same person."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from pydantic import Field

from unteach.core.open_items import Identity
from unteach.core.record import Record
from unteach.core.target import Subject


class Identities(Record):
    """The sealed document of each request's `Identity`."""

    by_request: dict[str, Identity] = Field(default_factory=dict)


class Related(NamedTuple):
    """The requests for a subject's name, leaving out those whose user ids show them to be for somebody else."""

    possible: frozenset[str]
    """All of these requests. The subject inherits their open items."""
    certain: frozenset[str]
    """The requests that cannot be for a known namesake. Only these pass on decisions and an identity."""
    covered: frozenset[str]
    """The requests with no alias or id that the subject lacks, so that this subject's scan covers theirs."""


def related(subjects: Sequence[Subject], in_force: Mapping[str, Subject]) -> list[Related]:
    by_name: dict[str, dict[str, Subject]] = {}
    for request_id, subject in in_force.items():
        by_name.setdefault(folded(subject.name), {})[request_id] = subject
    return [_related(subject, by_name.get(folded(subject.name), {})) for subject in subjects]


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def joined_identity(identities: Iterable[Identity]) -> Identity:
    parts = list(identities)
    values = {name: [value for part in parts for value in getattr(part, name)] for name in Identity.model_fields}
    return Identity.model_validate({name: tuple(dict.fromkeys(each)) for name, each in values.items()})


def _related(subject: Subject, same_name: Mapping[str, Subject]) -> Related:
    own, names = set(subject.user_ids), set(map(folded, subject.names))
    ids = {request_id: set(other.user_ids) for request_id, other in same_name.items()}
    has_namesakes = any(one.isdisjoint(two) for one, two in combinations(filter(None, (own, *ids.values())), 2))
    possible = {request_id for request_id, theirs in ids.items() if own & theirs or not (own and theirs)}
    certain = {each for each in possible if not has_namesakes or own & ids[each] or own == ids[each]}
    covered = {each for each in possible if ids[each] <= own and names.issuperset(map(folded, same_name[each].names))}
    return Related(frozenset(possible), frozenset(certain), frozenset(covered))
