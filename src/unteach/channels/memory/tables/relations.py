"""Classifies each foreign key of a schema, once: whether a row is part of the row that it points to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from unteach.channels.memory.tables.schema import ForeignKey, Relation, Table
from unteach.core.errors import BadInputError, suggestion
from unteach.match.words import words_of
from unteach.recognition.ownership import ends_of_an_edge
from unteach.values import fields, split_names
from unteach.values.fields import plain, role_of, words_in

_ACCOUNTS = words_of("user account profile owner")
_MAKERS = words_of("author sender from writer poster creator created uploader uploaded submitter submitted requester")
_PERSONAL_DETAILS = words_of("address street phone mobile email iban postcode postal zip passport birth birthdate")
_KEY_WORDS = words_of("id uuid key no number code fk ref")


def is_of_people(table: Table) -> bool:
    """Whether each row is a person, judging by the table's name or by columns for a first name and a surname."""
    has_split_name = any(not pair.whose for pair in split_names.pairs(table.values))
    served = fields.SERVED - {table.kind}
    is_someones = any(fields.owner_rank(name) == (1, who) for name in table.values for who in served)
    own_id = f"{fields.person_kind(table.name)}id"
    others = [name for name in table.values if (name,) != table.primary]
    lists_members = any(plain(name) == own_id for name in others) or (
        any(map(fields.owner_rank, others)) and fields.person_kind(table.name) not in _ACCOUNTS and not has_split_name
    )
    is_a_link = lists_members and len(words_in(table.name.rpartition(".")[2])) > 1  # `team_members`
    return (is_a_person(table.name) and not is_a_link) or (
        has_split_name and len(table.primary) == 1 and not is_someones
    )


def is_a_person(name: str) -> bool:
    """`auth_user` and `Customers` hold people. `customer_orders` does not."""
    return fields.person_kind(name) in fields.PEOPLE | fields.STAFF | {"author", "lead", "profile"}


def classified(tables: Sequence[Table], overrides: Mapping[str, Relation]) -> list[Table]:
    by_name = {table.name: table for table in tables}
    people = {table.name for table in tables if is_of_people(table)}
    owners = {table.name: _owner(table, by_name, people) for table in tables}
    parts = {
        t.name: [r for r in t.references if r.parent not in people and _is_part(t, r, by_name, people)] for t in tables
    }
    personal = people | {name for name, owner in owners.items() if owner}
    while more := {name for name in by_name.keys() - personal if any(each.parent in personal for each in parts[name])}:
        personal |= more

    def relation(table: Table, reference: ForeignKey) -> Relation:
        parent = by_name.get(reference.parent)
        if chosen := next(filter(None, (overrides.get(f"{table.name}.{name}") for name in reference.columns)), None):
            return chosen
        if parent is None or parent is table:
            return "refers"
        if reference.columns[0] in ends_of_an_edge(table.values):
            return "owns"
        if parent.name in people:
            if reference == owners[table.name] and _may_be_lent(table, reference, parent):
                return "unclear"
            is_known = reference == owners[table.name] or _is_a_link(table)
            return "owns" if is_known else "unclear" if _is_unexplained(table, reference, owners, people) else "refers"
        if parent.name not in personal and _holds_personal_details(parent):
            return "exclusive"
        # An invoice's line is part of the invoice, which is somebody's, and only refers to the product.
        rivals = sorted((r for r in parts[table.name] if r.parent in personal), key=lambda r: _affinity(table, r))
        is_outranked = bool(rivals) and reference != rivals[0] and not (owners[table.name] or _is_a_link(table))
        return "owns" if reference in parts[table.name] and not is_outranked else "refers"

    def with_relation(table: Table, reference: ForeignKey) -> ForeignKey:
        found = relation(table, reference)
        return replace(reference, relation=found, is_of_the_owner=reference == owners[table.name] and found == "owns")

    references = {table: tuple(with_relation(table, each) for each in table.references) for table in tables}
    return [replace(table, references=references[table], is_of_people=table.name in people) for table in tables]


def check_overrides(tables: Sequence[Table], overrides: Mapping[str, Relation]) -> None:
    known = [f"{table.name}.{name}" for table in tables for each in table.references for name in each.columns]
    for name in overrides:
        if name not in known:
            raise BadInputError(f"`links` names {name!r}, which is not a foreign key.{suggestion(name, known)}")


def _words(reference: ForeignKey) -> set[str]:
    return {word for name in reference.columns for word in words_in(name)} - _KEY_WORDS


def _is_named_after(reference: ForeignKey, parent: Table) -> bool:
    """Whether the column is named after its parent, as `customer_id` and `emp_no` are and `referred_by` is not."""
    stem = "".join(word for word in words_in(reference.columns[-1]) if word not in _KEY_WORDS)
    is_the_same = reference.columns == reference.parent_columns
    return is_the_same or (bool(stem) and (parent.kind.startswith(stem) or parent.kind.endswith(stem)))


def _owner(table: Table, by_name: Mapping[str, Table], people: set[str]) -> ForeignKey | None:
    """The one reference to a person that makes a row theirs. None if two kinds of person have an equal claim."""
    to_people = (each for each in table.references if each.parent in people and each.parent != table.name)
    rank = _rank_in_a_person if table.name in people else _rank
    ranks = {each: found for each in to_people if (found := rank(table, each, by_name[each.parent])) is not None}
    best = [each for each in ranks if ranks[each] == min(ranks.values())]
    return best[0] if len({each.parent for each in best}) == 1 else None


def _is_plain(reference: ForeignKey, parent: Table) -> bool:
    words = _words(reference)
    return _is_named_after(reference, parent) or bool(words and words <= fields.PEOPLE - {"contact"})


def _rank_in_a_person(table: Table, reference: ForeignKey, parent: Table) -> int | None:
    """0 if the person's row belongs to the parent, as a profile does to its account but no patient to a doctor."""
    column = table.values.get(reference.columns[0])
    is_one_to_one = reference.columns == table.primary or bool(column and column.is_unique)
    is_an_account = fields.person_kind(parent.name) in _ACCOUNTS and "owner" not in _words(reference)
    is_its_account = is_one_to_one or (is_an_account and table.kind not in fields.SERVED)
    return 0 if _is_plain(reference, parent) and is_its_account else None


def _rank(table: Table, reference: ForeignKey, parent: Table) -> int | None:
    """How surely the key gives the owner, 0 first: a customer, then a user, a writer, and last the staff."""
    words, who = _words(reference), fields.person_kind(parent.name)
    if not _is_plain(reference, parent):
        is_written = any(role_of(name) == "body" and "description" not in plain(name) for name in table.values)
        is_by_its_maker = bool(words) and words <= _MAKERS | {"user", "by"}
        if not (is_by_its_maker and (is_written or words.isdisjoint(("created", "creator")))):
            is_dependent = reference.on_delete == "cascade" and words.isdisjoint(fields.REFERRING | fields.ADDRESSEE)
            return 5 if is_dependent else None
    if who in fields.STAFF | fields.REFERRING - {"contact", "lead"} or not words.isdisjoint(fields.STAFF):
        return None if _serves_others(table) else 4
    if (words | {who}) & (fields.SERVED | {"client"}):
        return 0
    return 2 if words & _MAKERS else 1 if who in fields.PEOPLE | _ACCOUNTS else 3


def _serves_others(table: Table) -> bool:
    """Whether its rows give a customer or a user, even if no foreign key says so."""
    ranks = (fields.owner_rank(name) for name in table.values)
    is_served = any(words_in(name)[0] in fields.SERVED | {"client", "mrn"} for name in table.values)
    return is_served or any(rank and rank[0] < 2 for rank in ranks)


def _is_unexplained(table: Table, reference: ForeignKey, owners: Mapping[str, object], people: set[str]) -> bool:
    """Whether a row with no other owner points to a person by a column whose name does not say why."""
    words = _words(reference)
    is_explained = not words.isdisjoint(fields.REFERRING | fields.STAFF | fields.ADDRESSEE | _MAKERS | {"by", "head"})
    return not (is_explained or owners[table.name] or table.name in people or reference.on_delete == "set null")


def _may_be_lent(table: Table, reference: ForeignKey, parent: Table) -> bool:
    """Whether the row may be a thing lent to an employee, such as a laptop, and not their own, as a payslip is."""
    column = table.values.get(reference.columns[0])
    is_optional = bool(column and column.nullable) and reference.on_delete != "cascade"
    others = [name for name in table.values.keys() - table.linking if fields.says_something(name, "text")]
    has_only_labels = bool(others) and all(plain(name) in ("name", "number", "model") for name in others)
    is_a_thing = has_only_labels or any(words_in(name)[0] in ("serial", "plate") for name in others)
    return is_optional and is_a_thing and fields.person_kind(parent.name) in fields.STAFF


def _is_part(table: Table, reference: ForeignKey, by_name: Mapping[str, Table], people: set[str]) -> bool:
    parent = by_name.get(reference.parent)
    if parent is None or parent is table or table.name in people or reference.on_delete == "set null":
        return False
    return reference.on_delete == "cascade" or _is_named_after(reference, parent)


def _affinity(table: Table, reference: ForeignKey) -> tuple[bool, bool]:
    return not table.kind.startswith(fields.kind_of(reference.parent)), reference.on_delete != "cascade"


def _is_a_link(table: Table) -> bool:
    """Whether it is a join table with no content of its own."""
    others = table.values.keys() - table.linking
    return not any(fields.says_something(name, "text") and "update" not in plain(name) for name in others)


def _holds_personal_details(table: Table) -> bool:
    """Whether it is like a table of addresses: personal details, and no name as a firm or city has."""
    words = {word for name in table.values.keys() - table.linking for word in words_in(name)}
    return "name" not in words and not (words | {table.kind}).isdisjoint(_PERSONAL_DETAILS)
