"""Identifies each subject in the stores, before anything changes: their rows, keys and identifiers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from unteach.channels.memory.entries import Entry
from unteach.channels.memory.planning.items import ReviewDecisions
from unteach.channels.memory.planning.profiles import PersonProfile, profile_of
from unteach.channels.memory.planning.record_index import RecordIndex
from unteach.core.open_items import SubjectIdentity
from unteach.core.target import Subject
from unteach.match.terms import SearchTerm
from unteach.recognition.ownership import is_part_of_the_name, label_in
from unteach.values.fields import USER, person_kind, plain
from unteach.values.links import Link
from unteach.values.owners import id_in, is_count, is_opaque, same_ids, table_key
from unteach.values.search import VOID, SubjectSearch

_MOST_NAMED = 3


@dataclass
class ResolvedSubject:
    """What the stores show about one subject."""

    identity: SubjectIdentity = field(default_factory=SubjectIdentity)
    rows: list[Entry] = field(default_factory=list)
    """The records that describe the subject."""
    unlinked: list[Entry] = field(default_factory=list)
    """Records with the subject's name and no other link to them."""
    namesakes: list[Entry] = field(default_factory=list)
    """Records with the subject's name under an id other than the one given."""
    has_a_namesake: bool = False
    """Whether somebody else in the stores has the same name."""
    obstacle: str = ""
    """Why nothing may be changed until the user says more."""


class PersonResolver:
    """Matches each subject with the profiles in the records read so far."""

    def __init__(self, index: RecordIndex, given: SubjectSearch, decisions: ReviewDecisions) -> None:
        """`given` has what the user said, and nothing that was learnt."""
        self._index, self._given, self._decisions = index, given, decisions
        self._profiles: dict[Entry, PersonProfile | None] = {}
        self._by_token: dict[object, list[PersonProfile]] = defaultdict(list)
        self._by_name: dict[int, list[PersonProfile]] = defaultdict(list)

    def resolve(self, remembered: dict[int, SubjectIdentity]) -> list[ResolvedSubject]:
        for entry in self._index:
            if entry not in self._profiles:
                self._add_profile(entry)
        return [
            self._person(number, remembered.get(number, SubjectIdentity()))
            for number in range(len(self._given.subjects))
        ]

    def _add_profile(self, entry: Entry) -> None:
        profile = self._profiles[entry] = profile_of(entry)
        if profile is None:
            return
        for token in (*profile.tokens, *(key.value for key in profile.keys)):
            self._by_token[token].append(profile)
        for subject in {match.subject for name in profile.names for match in label_in(name, self._given)}:
            self._by_name[subject].append(profile)

    def _person(self, number: int, remembered: SubjectIdentity) -> ResolvedSubject:
        subject = self._given.subjects[number]
        keyed, keys, obstacle = self._by_given_ids(number, subject, remembered)
        if obstacle:
            void = tuple((VOID, id_in(each)) for each in subject.user_ids)
            return ResolvedSubject(SubjectIdentity(keys=void), has_a_namesake=True, obstacle=obstacle)
        known = [SearchTerm.of(each).keys for each in (*subject.aliases, *remembered.identifiers)]
        ids = [form for each in remembered.user_ids for form in same_ids(each)]
        tokens = [*(key for each in known for key in each), *ids, *(Link(*key) for key in remembered.keys)]
        sharing = ((token, each) for token in tokens for each in self._by_token.get(token, ()))
        by_token = [] if subject.only_owned else [p for token, p in sharing if self._is_shown_by(token, p, number)]
        named = [] if subject.only_owned else [p for p in self._by_name[number] if self._is_named(p, number)]
        decided = [profile for profile in named if self._decisions.erases(profile.entry)]
        under_their_id = [profile for profile in named if self._given.owning_record(profile.entry.links) & {number}]
        theirs = self._linked([*keyed, *decided, *under_their_id, *by_token], number)
        clusters = self._clusters([each for each in named if each not in theirs], number)
        was_found = bool(theirs or remembered.keys or remembered.identifiers)
        free = [cluster for cluster in clusters if not self._is_set_apart(cluster, subject)]
        if not was_found and len(clusters) > 1 and len(free) > 1:
            unlinked = [profile.entry for cluster in free for profile in cluster]
            return ResolvedSubject(remembered, unlinked=unlinked, has_a_namesake=True, obstacle=_namesakes(free))
        if not was_found and len(free) == 1:
            theirs, clusters = free[0], [cluster for cluster in clusters if cluster is not free[0]]
        others = [profile for cluster in clusters for profile in cluster]
        identity = self._identity(number, theirs, keys, remembered)
        kinds = {kind for kind, _ in identity.keys}
        numbered = [p for p in others if subject.user_ids and any(key.kind in {USER, *kinds} for key in p.keys)]
        is_beside_them = any(each.keys and each.keys[0].kind in kinds for each in others)
        return ResolvedSubject(
            identity,
            [profile.entry for profile in theirs],
            [profile.entry for profile in others if profile not in numbered],
            [profile.entry for profile in numbered],
            has_a_namesake=bool(numbered) or is_beside_them,
        )

    def _is_shown_by(self, token: object, profile: PersonProfile, number: int) -> bool:
        """Whether the token proves identity. Households share phones, and tables reuse row numbers."""
        is_by_name = any(is_part_of_the_name(name, self._given, number) for name in profile.names)
        if isinstance(token, Link) and is_count(token.value):
            return is_by_name or not (profile.names or profile.identifiers)
        return is_by_name or not str(token).isdigit()

    def _is_named(self, profile: PersonProfile, number: int) -> bool:
        found = (match for name in profile.names for match in label_in(name, self._given))
        return any(match.subject == number and self._given.acts_on(match) for match in found)

    def _has_another_name(self, profile: PersonProfile, number: int) -> bool:
        if any(is_part_of_the_name(name, self._given, number) for name in profile.names):
            return False
        return any(" " in name or (name.isalpha() and not name.islower()) for name in profile.names)  # not a login

    def _by_given_ids(
        self, number: int, subject: Subject, remembered: SubjectIdentity
    ) -> tuple[list[PersonProfile], set[Link], str]:
        """The rows that the user ids identify, their keys, and any reason to stop."""
        rows, keys = list[PersonProfile](), set[Link]()
        for user_id in subject.user_ids:
            if named := table_key(user_id):
                found, obstacle = self._in_table(*named)
                obstacle = "" if remembered.keys else obstacle
            elif any(value == user_id for _, value in remembered.keys):
                continue
            else:
                found, obstacle = [p for form in same_ids(user_id) for p in self._by_token.get(form, ())], ""
                found = [profile for profile in found if any(key.value in same_ids(user_id) for key in profile.keys)]
            if subject.only_owned:  # a contact in another user's address book may have the same number
                found = [p for p in found if not p.entry.links.owners or self._given.owning_record(p.entry.links)]
            fitting = [profile for profile in found if not self._has_another_name(profile, number)]
            chosen = [p for p in fitting if p.names or named or not is_count(user_id)]
            chosen = chosen or [p for p in fitting if USER in dict(p.keys)] or fitting
            strangers = [profile for profile in found if profile not in fitting]
            is_a_users = not named and self._is_a_users_id(user_id, strangers)
            if strangers and not chosen and not is_a_users and not (named and remembered.keys):
                obstacle = _another_name(strangers[0])
            if len({key.kind for profile in chosen for key in profile.keys[:1]}) > 1 and is_count(user_id):
                obstacle = "" if all(profile.names for profile in chosen) else _several_tables(chosen)
            if obstacle:
                return [], set(), obstacle
            rows += chosen
            if not named and (is_count(user_id) or strangers):
                keys |= {key for profile in chosen for key in profile.keys if key.value == user_id}
                keys |= {Link(USER, user_id)} if is_a_users or (chosen and not self._has_users()) else set()
        return rows, keys, ""

    def _is_a_users_id(self, user_id: str, strangers: Sequence[PersonProfile]) -> bool:
        """Whether records have it in a `user_id` field that does not point to one of these people."""
        key = Link(USER, user_id)
        is_a_strangers = any(key in profile.keys for profile in strangers) or (strangers and not is_count(user_id))
        holders = self._index.holding(user_id) if is_count(user_id) else ()
        return not is_a_strangers and any(key in entry.links.owners or user_id in entry.key_ids for entry in holders)

    def _has_users(self) -> bool:
        return any(each.table and person_kind(each.name) == USER for each in self._index.collections)

    def _in_table(self, table: str, column: str, value: str) -> tuple[list[PersonProfile], str]:
        tables = [each for each in self._index.collections if table.casefold() in _names_of(each.name)]
        rows: list[Entry] = []
        for each in tables:
            if each.table is None:
                held = (entry for entry in self._index.holding(value) if entry.collection == each)
                rows += [entry for entry in held if _has_cell(entry, column, value)]
            elif name := next((name for name in each.table.values if name.casefold() == column.casefold()), None):
                rows += self._index.with_cell(each, name, value)
            else:
                return [], f"--user-id names the column {column}, which the table {each.name} does not have."
        if self._index.collections and not tables:
            return [], f"--user-id names {table}, and no store has such a table."
        return [self._profiles.get(row) or profile_of(row, is_known=True) or PersonProfile(row) for row in rows], ""

    def _linked(self, start: Iterable[PersonProfile], number: int) -> list[PersonProfile]:
        """The given profiles and those that share a key or identifier with them, unless under another name."""
        found = dict.fromkeys(profile for profile in start if not self._has_another_name(profile, number))
        waiting = list(found)
        while waiting:
            profile = waiting.pop()
            for token in profile.tokens:
                sharing = self._by_token.get(token, ())
                if not any(self._has_another_name(each, number) for each in sharing):
                    is_a_phone = isinstance(token, str) and token.isdigit()  # a household may share one
                    new = [p for p in sharing if p not in found and (not is_a_phone or self._is_named(p, number))]
                    waiting += new
                    found |= dict.fromkeys(new)
        return list(found)

    def _clusters(self, profiles: Sequence[PersonProfile], number: int) -> list[list[PersonProfile]]:
        clusters: list[list[PersonProfile]] = []
        for profile in profiles:
            if not any(profile in cluster for cluster in clusters):
                clusters.append(self._linked([profile], number))
        return clusters

    def _is_set_apart(self, cluster: Sequence[PersonProfile], subject: Subject) -> bool:
        """Whether an earlier run listed the cluster, or it has a user id other than the subject's."""
        has_an_id = any(key.kind == USER for profile in cluster for key in (*profile.keys, *profile.entry.links.owners))
        is_known = any(self._decisions.on(profile.entry, "record") for profile in cluster)
        return is_known or (has_an_id and bool(subject.user_ids))

    def _identity(
        self, number: int, theirs: Sequence[PersonProfile], keys: set[Link], remembered: SubjectIdentity
    ) -> SubjectIdentity:
        """The subject's identifiers and keys, without shared ones such as an office's phone number."""
        subject = self._given.subjects[number]

        def is_theirs_alone(tokens: Iterable[object]) -> bool:
            return all(each in theirs for token in tokens for each in self._by_token.get(token, ()))

        given = {key for alias in subject.names for key in SearchTerm.of(alias).keys}
        found = [*remembered.identifiers, *(text for profile in theirs for text in profile.identifiers)]
        identifiers = {
            min(SearchTerm.of(text).keys): text for text in reversed(found) if not SearchTerm.of(text).keys & given
        }
        learnt = {*(Link(*key) for key in remembered.keys), *(key for profile in theirs for key in profile.keys)}
        for key in learnt:
            self._index.holding(key.value)
        bound = {key for key in learnt if is_theirs_alone([key])}
        # A database may give a deleted row's number to the next person.
        given_ids = {id_in(each) for each in subject.user_ids}
        keys |= {Link(VOID, key.value) for key in learnt - bound if key.value in given_ids}
        values = {key.value for key in bound if key.kind != VOID}
        opaque = {value for value in values if is_opaque(value) and is_theirs_alone([value])}
        return SubjectIdentity(
            identifiers=tuple(
                sorted(text for text in identifiers.values() if is_theirs_alone(SearchTerm.of(text).keys))
            ),
            user_ids=tuple(sorted({*remembered.user_ids, *opaque, *self._decisions.owners_to_erase(number)})),
            keys=tuple(sorted(bound | keys)),
            links=remembered.links,
        )


def _has_cell(entry: Entry, column: str, value: str) -> bool:
    return any(plain(name) == plain(column) and str(cell) == value for name, cell in entry.fields.items())


def _names_of(collection: str) -> set[str]:
    name = collection.casefold()
    return {name, name.rpartition(".")[2], name.rpartition("/")[2].partition(".")[0]}


def _another_name(profile: PersonProfile) -> str:
    return (
        f"The --user-id belongs to {profile.entry.where}, which has another name than the subject's. Check the id. If "
        "that record is the subject's under another name, give that name as an --alias."
    )


def _several_tables(profiles: Sequence[PersonProfile]) -> str:
    return (
        f"The user id matches rows in several tables ({_listed(profiles)}), and no name shows which is the subject's. "
        "Give the table too: --user-id Table.column=value."
    )


def _namesakes(clusters: Sequence[Sequence[PersonProfile]]) -> str:
    return (
        f"{len(clusters):,} records have the subject's name, and may be different people: "
        f"{_listed([cluster[0] for cluster in clusters])}. Give the subject's email address as an --alias, or name "
        "each of the subject's rows with --user-id Table.column=value, using any column that identifies the row."
    )


def _listed(profiles: Sequence[PersonProfile]) -> str:
    more = f" and {len(profiles) - _MOST_NAMED:,} more" if len(profiles) > _MOST_NAMED else ""
    return "; ".join(profile.entry.where for profile in profiles[:_MOST_NAMED]) + more
