"""Decides whether a record is the subject's own or only refers to them, by the field that holds their name or id."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from unteach.match.matcher import Match, is_only_about
from unteach.recognition.names import is_name_like
from unteach.values import fields, split_names
from unteach.values.fields import plain, role_of, words_in
from unteach.values.links import RecordLinks, links_of
from unteach.values.owners import ids_in_key, is_opaque, without_suffixes
from unteach.values.search import OwnerMatch, SubjectSearch

Record = Mapping[Any, Any]
Party = Literal["self", "contact", "holder", "speaker", "title", "end", "addressee", "referred", "text", "unknown"]
"""The role that a field gives to a person. A `holder` is whom the record is kept for; an `end` is a graph edge's."""

_OWN_NAMES = ("name", "fullname", "displayname", "legalname", "realname")
_DETAILS = {"name", "email", "mail", "phone", "mobile", "address", "number", "no", "id", "full", "first", "last"}
_ADDRESS = {"address", "street", "city", "zip", "postcode", "postal", "phone", "email"}
_EDGES = [
    *(("source", "target"), ("sourceid", "targetid"), ("srcid", "tgtid"), ("src", "dst"), ("subject", "object")),
    *(("head", "tail"), ("start", "end"), ("source", "destination"), ("sourcenodeuuid", "targetnodeuuid")),
]
_CALLERS = ("caller", "callername", "sendername", "payername")
_LONGEST_LABEL = 200
_FEWEST_DIGITS = 7


class RecordOwnership(NamedTuple):
    """How a record relates to the subjects."""

    kind: Literal["own", "about", "refers", "unclear", "namesake", "none"] = "none"
    """A `namesake` record has the subject's name as its own, under another owner's id."""
    subjects: frozenset[int] = frozenset()
    cleared: frozenset[Any] = frozenset()
    """The fields that are the subject's, in a record that only refers to them."""
    is_by_id: bool = False


def label_in(value: object, search: SubjectSearch) -> list[Match]:
    """The matches, if the value is no more than a subject's name or identifier."""
    is_long_number = isinstance(value, int) and abs(value) >= 10 ** (_FEWEST_DIGITS - 1)
    text = str(value) if isinstance(value, str) or is_long_number else ""
    is_json = text.startswith(('["', '{"'))  # it may hold other things that have no letters
    matches = search.find(text) if 0 < len(text) <= _LONGEST_LABEL and not is_json else []
    return matches if matches and is_only_about(text, matches) else []


@lru_cache(maxsize=4_096)
def party_of(name: object) -> Party:
    words, role = words_in(name), role_of(name)
    who = [word for word in words if word not in _DETAILS]
    if plain(name) in _OWN_NAMES:
        return "self"
    if role in ("contact", "speaker", "title"):
        return role
    if words[0] == "speaker":
        return "speaker"
    if not fields.REFERRING.isdisjoint(who):
        return "referred"
    if not fields.ADDRESSEE.isdisjoint(who):
        return "addressee"
    if len(who) == 1 and who[0] in fields.PEOPLE | {"username", "holder"}:
        return "holder"
    if words[-1] == "by":
        return "speaker" if words[0] in ("created", "written", "posted", "sent", "submitted") else "referred"
    return "text" if role in ("body", "summary") else "unknown"


def ends_of_an_edge(record: Record) -> tuple[Any, ...]:
    names = {plain(name): name for name in record}
    return next(((names[one], names[other]) for one, other in _EDGES if one in names and other in names), ())


def attribute_in(record: Record) -> str | None:
    """The attribute that a key-value row holds: `("user:42:name", "Ilse Müller")` gives "name"."""
    keys = [value for name, value in record.items() if words_in(name)[-1] in ("key", "field", "attribute")]
    has_a_value = any(words_in(name)[-1] == "value" for name in record)
    return keys[0].rpartition(":")[2] if has_a_value and len(keys) == 1 and isinstance(keys[0], str) else None


def own_names(record: Record) -> list[str]:
    """The names of the person or thing that the record describes."""
    whole = split_names.whole_names(record)
    split = {key for pair in whole for key in pair[:2]}
    single = [value for name, value in record.items() if party_of(name) == "self" and name not in split]
    joined = [name for pair, name in whole.items() if not pair.whose]
    return joined + [value for value in single if isinstance(value, str) and any(map(str.isalpha, value))]


class _IdentifyingField(NamedTuple):
    """One field, or a pair of name fields, that holds nothing but a subject's name or id."""

    keys: tuple[Any, ...]
    party: Party
    matches: list[Match]


def ownership_of(
    record: Record,
    search: SubjectSearch,
    links: RecordLinks | None = None,
    counts: Callable[[Match], bool] | None = None,
) -> RecordOwnership:
    """How the record relates to the subjects. `counts` selects the matches to use, by default `search.acts_on`."""
    links, counts = links or links_of(dict(record)), counts or search.acts_on
    if owning := search.owning_record(links):
        return RecordOwnership("own", frozenset(owning), is_by_id=True)
    found = list(_labels(record, links, search))
    labels = [label for label in found if any(map(counts, label.matches))]
    if not labels:
        doubted = {m.subject for label in found for m in label.matches if _is_in_doubt(m, label, links, search)}
        longer = (name for name in own_names(record) if len(name) <= _LONGEST_LABEL)  # "Anna Ilse Müller"
        doubted |= {match.subject for name in longer for match in search.find(name) if match.full and counts(match)}
        return RecordOwnership("unclear", frozenset(doubted)) if doubted else RecordOwnership()
    other_party = _has_another_party(record, {key for label in found for key in label.keys}, search)
    kinds = {label.keys: _kind(label, record, links, search, has_other_party=other_party) for label in labels}
    if any(label.party == "contact" and kinds[label.keys] == "own" for label in labels):
        kinds = dict.fromkeys(kinds, "own")  # an identifier settles what a name leaves open
    for kind in ("namesake", "own", "about", "unclear"):
        if subjects := {m.subject for label in labels if kinds[label.keys] == kind for m in label.matches}:
            return RecordOwnership(kind, frozenset(subjects), is_by_id=isinstance(labels[0].matches[0], OwnerMatch))
    cleared = {key for label in labels if label.party != "text" for key in _with_details(label, record)}
    return RecordOwnership(
        "refers", frozenset(m.subject for label in labels for m in label.matches), frozenset(cleared)
    )


def holds_anothers_record(record: Record, search: SubjectSearch) -> bool:
    """Whether a list in the record holds content under the id of somebody who is not a subject."""
    lists = (value for name, value in record.items() if fields.holds_records(value) and party_of(name) != "referred")
    inner = ((item, links_of(item)) for items in lists for item in items if isinstance(item, dict))
    own = set(links_of(dict(record)).owners)
    return any(
        any(owner.kind not in fields.STAFF and owner not in own for owner in links.owners)
        and links.role != "assistant"
        and not search.owning_record(links)
        and _says_more_than_a_login(item)
        for item, links in inner
    )


def _says_more_than_a_login(record: Record) -> bool:
    """Whether it has content beyond a `username` or `uid`, which may be the subject's other account."""
    said = [name for name, value in record.items() if fields.says_something(name, value)]
    has_a_user_id = any(rank[0] < 2 for rank in map(fields.owner_rank, record) if rank)
    return bool(said) and (has_a_user_id or any(role_of(name) == "body" for name in said))


def _is_in_doubt(match: Match, label: _IdentifyingField, links: RecordLinks, search: SubjectSearch) -> bool:
    """For a match not acted on: whether it is a full name, or one word that names a record with no owner."""
    if search.subjects[match.subject].only_owned:
        return False
    return match.full or (not links.owners and label.party in ("self", "speaker"))


def _labels(record: Record, links: RecordLinks, search: SubjectSearch) -> Iterator[_IdentifyingField]:
    ends, split = ends_of_an_edge(record), set[Any]()
    for pair, name in split_names.whole_names(record).items():
        if matches := label_in(name, search):
            split |= {pair.first, pair.last}
            party = "self" if pair.whose in ("name", "legal") else party_of(f"{pair.whose}_name")
            yield _IdentifyingField(pair[:2], party, matches)
    for name, cell in record.items():
        value = cell.get("text") if name == "name" and isinstance(cell, dict) else cell  # as FHIR writes a name
        if name in split or not isinstance(value, str | int):
            continue
        party = "end" if name in ends else party_of(name)
        if matches := label_in(value, search) or _as_a_user_id(name, value, search):
            yield _IdentifyingField((name,), party, matches)
    if links.document and (matches := label_in(_file_name(links.document.value), search)):
        yield _IdentifyingField((), "title", matches)


def _as_a_user_id(name: object, value: object, search: SubjectSearch) -> list[Match]:
    """An id such as `u-17` marks a record in any field, and a key may begin with it."""
    if not (search.owners and isinstance(value, str)) or fields.owner_rank(name):
        return []
    is_a_key = plain(name) in ("id", "key") or fields.thread_kind(name)
    ids = ids_in_key(value) if is_a_key else [value] if is_opaque(value) else []
    return [OwnerMatch(0, len(value), subject, True, True) for subject in search.owning(ids)]


def _file_name(path: str) -> str:
    return without_suffixes(re.split(r"[/\\]", path)[-1])


def _has_another_party(record: Record, theirs: set[Any], search: SubjectSearch) -> bool:
    """Whether the record's own name, or its holder's, is somebody else's."""
    names = [name for pair, name in split_names.whole_names(record).items() if pair.is_own and pair.first not in theirs]
    for key, value in record.items():
        is_a_firm = plain(key).removesuffix("name") in ("company", "vendor", "supplier", "organisation", "organization")
        if key not in theirs and isinstance(value, str) and (is_a_firm or party_of(key) in ("self", "holder")):
            is_an_id = fields.owner_rank(key) or words_in(key)[-1] in _DETAILS - {"name"}
            if any(map(str.isalpha, value)) and not is_an_id and (party_of(key) != "holder" or is_name_like(value)):
                names.append(value)
        elif key not in theirs and isinstance(value, str) and plain(key) in _CALLERS and is_name_like(value):
            names.append(value)
    return any(not is_part_of_the_name(name, search) for name in names)


def is_part_of_the_name(name: str, search: SubjectSearch, subject: int | None = None) -> bool:
    """Whether it is a subject's name, whole or shortened: "Ilse", "I. Müller"."""
    if any(subject in (None, match.subject) for match in label_in(name, search)):
        return True
    words = [word for word in re.findall(r"[^\W\d_]+", name) if len(word) > 1]
    return bool(words) and all(any(subject in (None, p.subject) for p in search.parts.of(word)) for word in words)


def _kind(
    label: _IdentifyingField, record: Record, links: RecordLinks, search: SubjectSearch, *, has_other_party: bool
) -> str:
    is_identifier = any(match.is_identifier for match in label.matches)
    has_text = any(role_of(name) == "body" and fields.says_something(name, value) for name, value in record.items())
    is_a_list = any(map(fields.holds_records, record.values())) and not fields.is_message(record)
    # A name in an owner field is the owner itself.
    owners = [owner for owner in links.owners if not label_in(owner.value, search)]
    has_own_id = any(search.has_user_id(match.subject) for match in label.matches)
    if label.party in ("self", "speaker") and owners and not is_identifier and (label.party == "self" or has_own_id):
        return "namesake"
    if label.party == "speaker" and _is_a_byline(label, record) and not is_a_list:
        return "unclear"
    if label.party in ("self", "end") or (label.party == "speaker" and not is_a_list):
        return "own"
    if label.party in ("speaker", "referred", "text") or has_other_party:
        return "refers"
    if label.party == "contact":
        return "refers" if owners and "@" not in str(record[label.keys[0]]) else "own"
    if label.party == "holder":
        return "refers" if (is_a_list or owners) and fields.owner_rank(label.keys[0]) else "own"
    if label.party == "title":
        is_their_key = isinstance(label.matches[0], OwnerMatch) and not owners
        return "own" if is_their_key else "refers" if any(map(fields.is_conversation, record.values())) else "about"
    if label.party == "addressee":
        return "unclear" if has_text and fields.is_message(record) else "refers" if owners else "own"
    return _under_an_unknown_field(label, record, is_owned=bool(owners), has_text=has_text)


def _is_a_byline(label: _IdentifyingField, record: Record) -> bool:
    """Whether the subject is the author of a work, such as a guide, which need not be their personal data."""
    names = set(map(plain, record))
    is_by_name = not isinstance(label.matches[0], OwnerMatch) and plain(label.keys[0]).startswith("author")
    return is_by_name and not fields.is_message(record) and ("title" in names or "date" not in names)


def _under_an_unknown_field(label: _IdentifyingField, record: Record, *, is_owned: bool, has_text: bool) -> str:
    said = [name for name, value in record.items() if fields.says_something(name, value)]
    leads = not said or said[0] in label.keys
    others = [record[name] for name in said if name not in label.keys]
    are_people = all(isinstance(each, str) and " " in each and is_name_like(each) for each in others)
    if others and are_people and len(said) == len(record) - 1:
        return "unclear"  # as in a rota, the row belongs equally to the other people in it
    if not is_owned and (leads or any(match.is_identifier for match in label.matches)):
        return "own"
    is_titled = any(plain(name) == "title" for name in said)
    return "refers" if is_titled or (is_owned and not has_text) or set(said) <= set(label.keys) else "unclear"


def _with_details(label: _IdentifyingField, record: Record) -> set[Any]:
    """The label's fields and those that go with them: `contact_phone` with `contact_name`, an address with `to`."""
    who = {word for key in label.keys for word in words_in(key)} - _DETAILS - {"firstname", "lastname", "surname"}
    keys = set(label.keys)
    for name in record if who and label.party in ("referred", "addressee", "holder") else ():
        words = set(words_in(name))
        is_own = who <= words and not (words - who).isdisjoint(_ADDRESS)
        if is_own or (label.party == "addressee" and words <= _ADDRESS | {"code"}):
            keys.add(name)
    return keys
