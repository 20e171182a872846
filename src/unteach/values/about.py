"""Whether a record is about the subject, or is somebody else's and only mentions them. Its fields' names decide."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from unteach.match.matcher import is_only_about
from unteach.values import fields, halves
from unteach.values.fields import plain, role_of, says_something
from unteach.values.owners import without_suffixes
from unteach.values.search import Search

Record = Mapping[Any, Any]
IsLabel = Callable[[object], bool]
"""Whether a value is no more than the subject's name or identifier."""

_OWN_NAMES = ("name", "fullname", "displayname", "firstname", "givenname")
_KEYS = {"id", "key", "about"}
_SOURCES = ("source", "file", "filename", "filepath", "path")
_REMARK = re.compile(
    r"note|comment|(?:delivery|shipping|pickup|gift|card|order|booking|reservation|payment|invoice|billing)"
    r"(?:note|comment|message|text)"
)


def is_the_subject(record: Record, is_label: IsLabel, search: Search, *, is_row: bool) -> bool:
    if _has_their_halves(record, is_label, search):
        return True
    labels = [name for name, value in record.items() if is_label(value)]
    if any(plain(name) in _OWN_NAMES for name in labels):
        return True
    # Whoever made or keeps a list of other people is not what the list is about.
    is_list = any(map(fields.holds_records, record.values())) and not fields.is_message(record)
    makers = [name for name in labels if role_of(name) == "speaker" or plain(name) in fields.USER_FIELDS]
    if makers and not is_list:
        return True
    first = next((name for name, value in record.items() if says_something(name, value)), None)
    leads = is_row and first in labels and not role_of(first) and not fields.owner_fields(record)
    keys = [n for n in labels if n not in makers and (plain(n) in _KEYS or role_of(n) in ("name", "contact"))]
    paths = (value for name, value in record.items() if plain(name) in _SOURCES and isinstance(value, str))
    is_from_their_file = any(is_label(without_suffixes(re.split(r"[/\\]", path)[-1])) for path in paths)
    return bool(leads or keys or is_from_their_file) and not _names_another(record, search)


def _has_their_halves(record: Record, is_label: IsLabel, search: Search) -> bool:
    """A student's record is not their guest's, so a prefixed name counts only if it is the one name."""
    own = {pair: name for pair, name in halves.whole_names(record).items() if pair.is_own}
    if not (theirs := [pair for pair, name in own.items() if is_label(name)]):
        return False
    names = [*own.values(), *(value for key, value in record.items() if role_of(key) == "name" and value)]
    is_the_one = all(search.find(name) for name in names if isinstance(name, str))
    return is_the_one or any(not pair.whose for pair in theirs)


def by_id_and_name(record: Record, search: Search) -> set[int]:
    """An `id` may be an order's, and a name a namesake's. Both together are enough to hide, but not to delete."""
    if not (owning := search.owning([record.get("id")])) or fields.owners_of(record):
        return set()
    names = (str(value) for name, value in record.items() if plain(name) in _OWN_NAMES)
    labels = (found for name in names if is_only_about(name, found := search.find(name)))
    return owning & {match.subject for found in labels for match in found if match.full}


def speaks_for(name: object, record: Record, search: Search) -> bool:
    """Whether the record is the subject's if this field's value is."""
    if role_of(name) == "name":
        return not _names_another(record, search) and not any(map(fields.holds_records, record.values()))
    return role_of(name) in ("wrapper", "body")


def was_the_point(record: Record, kept: Record, gone: Collection[Any], is_label: IsLabel, search: Search) -> bool:
    """Whether the fields that went were the memory itself."""
    if _names_another(record, search):
        return False
    if any(plain(name) in _KEYS or (role_of(name) == "title" and is_label(record[name])) for name in gone):
        return True
    rest = {role_of(name) for name, value in kept.items() if says_something(name, value)}
    # A note is the record itself under a title, but only a remark beside an address and hobbies, or on an order.
    if any(role_of(name) == "body" and not (rest - {"title"} and _REMARK.fullmatch(plain(name))) for name in gone):
        return True
    return not rest and any(role_of(name) == "wrapper" or says_something(name, record[name]) for name in gone)


def _names_another(record: Record, search: Search) -> bool:
    names = (value for name, value in record.items() if plain(name) in _OWN_NAMES and isinstance(value, str) and value)
    return any(not (search.find(name) or search.possible.find(name)) for name in names)
