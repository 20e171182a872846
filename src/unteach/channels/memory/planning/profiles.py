"""Recognises a record that describes one person, such as a row of `customers`."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from unteach.channels.memory.entries import Entry
from unteach.channels.memory.tables.relations import is_a_person
from unteach.core.errors import BadInputError
from unteach.core.target import Subject
from unteach.match.terms import SearchTerm
from unteach.match.words import words_of
from unteach.recognition.ownership import own_names
from unteach.values import fields, split_names
from unteach.values.fields import USER, plain, words_in
from unteach.values.links import Link
from unteach.values.owners import is_count, is_opaque

_CONTACTS = words_of("email mail phone mobile telephone tel cell")
_LOGINS = words_of("username login userlogin")
_NUMBERS = words_of("iban ssn passport")
_NUMBERED = fields.SERVED | words_of("account loyalty membership insurance tax national employee staff client")
_NOT_THEIRS = fields.REFERRING | words_of("company office firm business fax store")
_PLACEHOLDER = re.compile(r"(?:no\W?(?:e?mail|reply|ne)|unknown|n/?a|dummy|test|guest|anonymous|placeholder)@", re.I)
_SHORTEST_IDENTIFIER = 6


@dataclass(frozen=True, eq=False)
class PersonProfile:
    """The names, keys and identifiers in a record that describes one person."""

    entry: Entry
    names: tuple[str, ...] = ()
    keys: tuple[Link, ...] = ()
    identifiers: tuple[str, ...] = ()

    @cached_property
    def tokens(self) -> set[object]:
        """The values that identify the person. Two profiles that share one are the same person's."""
        found: set[object] = {key for text in self.identifiers for key in SearchTerm.of(text).keys}
        return found | set(self.keys) | {key.value for key in self.keys if not is_count(key.value)}


def profile_of(entry: Entry, *, is_known: bool = False) -> PersonProfile | None:
    """None for a record that is not a person's own, though it may name one. `is_known` says that it is."""
    collection, record = entry.collection, entry.collection.fields_of(entry)
    if not record or (fields.is_message(record) and not is_known):
        return None
    kind, table = fields.person_kind(collection.name if collection.table else entry.kind), collection.table
    names = [*own_names(record), *_prefixed_names(record, kind)]
    identifiers = tuple(_identifiers(record))
    is_listed = table.is_of_people if table else is_a_person(entry.kind)
    has_split_name = any(not pair.whose for pair in split_names.whole_names(record))
    has_contacts = any(not _CONTACTS.isdisjoint(words_in(name)) for name in record)
    if not (
        is_known or is_listed or (names and ((has_contacts and identifiers) or (has_split_name and entry.links.id)))
    ):
        return None
    return PersonProfile(
        entry, tuple(names), tuple(_keys(entry, record, kind, is_listed=is_listed or is_known)), identifiers
    )


def _prefixed_names(record: dict[Any, Any], kind: str) -> list[str]:
    """In a table of customers, `customer_name` is the row's own."""
    whole = [name for pair, name in split_names.whole_names(record).items() if pair.whose in (kind, "billing")]
    columns = {f"{kind}name", "billingname"} - {"username"}
    return whole + [cell for name, cell in record.items() if plain(name) in columns and isinstance(cell, str) and cell]


def _keys(entry: Entry, record: dict[Any, Any], kind: str, *, is_listed: bool) -> list[Link]:
    """The person's own ids. An owner field counts only where no other row can share it: in a CRM it is the seller's."""
    table, own = entry.collection.table, entry.links.id
    keys = [Link(kind, own)] if own and is_listed else []
    keys += [Link(kind, each) for each in entry.key_ids[-1:] if is_opaque(each) and not entry.links.owners]
    for name, value in record.items():
        if plain(name) in _LOGINS and isinstance(value, str) and value and not is_count(value) and " " not in value:
            keys.append(Link(USER, value))
        elif (rank := fields.owner_rank(name)) and isinstance(value, str | int) and value != "" and rank[0] != 2:
            is_unique = table is not None and name in table.values and table.values[name].is_unique
            is_an_account = kind in (USER, "profile")
            is_its_kind = rank[1] == kind or (rank[0] < 2 and is_an_account) or (rank[0] == 1 and not own)
            if "owner" not in plain(name) and (is_unique or (table and (name,) == table.primary) or is_its_kind):
                keys.append(Link(rank[1], str(value)))
    return list(dict.fromkeys(keys))


def _identifiers(record: dict[Any, Any]) -> list[str]:
    found = []
    for name, value in record.items():
        words = set(words_in(name))
        is_a_number = bool(words & _NUMBERS or (words & _NUMBERED and words & {"number", "no", "id", "ref", "code"}))
        is_a_number &= words != {"account", "id"}  # most often their firm's
        if not (words & _CONTACTS or is_a_number) or words & _NOT_THEIRS:
            continue
        for text in map(str, value if isinstance(value, list) else [value] if isinstance(value, str | int) else ()):
            kinds = ("id", "phone") if is_a_number else ("email", "phone")
            with suppress(BadInputError):  # too short or too long to be looked for
                is_varied = len(set(filter(str.isalnum, text))) > 2  # "000-000-0000" stands for none
                is_varied &= not _PLACEHOLDER.match(text)
                if len(text) >= _SHORTEST_IDENTIFIER and is_varied and not (is_a_number and is_count(text)):
                    found += [Subject(text).name] if SearchTerm.of(text).kind in kinds else []
    return found
