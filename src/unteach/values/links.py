"""Reads a record's owner, speaker, thread and document from its fields. It does not compare them with a subject."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from unteach.match.words import words_of
from unteach.values import fields
from unteach.values.fields import plain, role_of
from unteach.values.owners import is_count, is_opaque, whole_number
from unteach.values.packed import unwrapped

Speaking = Literal["user", "assistant", "tool", "system", ""]

DOCUMENT = "document"
ROLES: dict[str, Speaking] = {
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "gpt", "agent", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}

_DEEPEST_WRAPPER = 4
_NOBODY = words_of("none null nil anonymous unknown undefined default n/a - assistant system bot ai")
# The first of these that a chunk has gives its document.
_DOCUMENTS = (
    *("source", "filepath", "refdocid", "fulldocid", "docid", "documentid", "articleid", "sourceid", "fileid"),
    *("filename", "file", "path", "url"),
)
_POSITIONS = words_of("chunk chunkindex chunkid chunknumber chunkno chunkorderindex position startindex startcharidx")
_IDS = ("id", "uuid", "spanid", "runid")
_OWN_IDS = words_of("messageid eventid recordid nodeid accountid profileid roleid documentid contentid")
_WORKER = re.compile(r"Thread|(?i:exec|pool|worker|daemon|schedul|dispatch|\Amain\Z|\A0x)|\A\d{1,8}\Z|\A1[2-4]\d{13}\Z")
_WORKER_NUMBER = re.compile(r"1[2-4]\d{13}|MainThread")
_ACCESS_LOG = re.compile(r"[\da-f.:]+ \S+ (\S+) \[\d\d/\w{3}/")
_SYSTEM_LOG = re.compile(r"\b[\w\-]+\[\d+\]: ")
_PAIR = re.compile(
    r"""(?<![\w.])["']?([A-Za-z_][\w.]{0,60})(?:["'] ?: ?|=)("(?:[^"\\]|\\.)*"|'[^']*'|[^\s,;&"'()\[\]{}]+)"""
)


class Link(NamedTuple):
    """An id with the kind of thing that it identifies, such as `("customer", "17")`."""

    kind: str
    value: str


@dataclass(frozen=True)
class RecordLinks:
    """The ids that tie one record to people and to other records."""

    owners: tuple[Link, ...] = ()
    """Each id comes with its kind of person, since customer 17 is not user 17."""
    served: tuple[Link, ...] = ()
    """The customer or patient whom a user's record is about."""
    speaker: str = ""
    role: Speaking = ""
    threads: tuple[Link, ...] = ()
    """The narrowest last: a conversation before its traces."""
    document: Link | None = None
    position: int | None = None
    id: str = ""

    @property
    def scope(self) -> Link | None:
        """The thread or document within which short names and pronouns are resolved."""
        return self.threads[0] if self.threads else self.document

    @property
    def participant(self) -> tuple[object, ...]:
        """Equal for the records of one person, and empty if the record names none."""
        return tuple(sorted(self.owners)) or ((self.speaker.casefold(),) if self.speaker else ())


NO_LINKS = RecordLinks()


def links_of(value: Any) -> RecordLinks:
    value = unwrapped(value)
    if isinstance(value, str):
        value = dict(pairs_in(value)) if "\n" not in value.strip() else {}
    if not isinstance(value, dict) or not value:
        return NO_LINKS
    ranked: dict[int, list[Link]] = {}
    threads: list[Link] = []
    rest: dict[str, Any] = {}
    for name, cell in map(_as_an_owner_field, flattened(with_typed_ids(value))):
        if (rank := fields.owner_rank(name)) and (owner := as_an_id(cell)):
            ranked.setdefault(rank[0], []).append(Link(rank[1], owner))
        elif (kind := fields.thread_kind(name)) and (thread := as_an_id(cell)) and not _is_a_worker(name, thread):
            threads.append(thread_link(kind, thread))
        elif cell is not None and cell != "":
            rest.setdefault(plain(name), cell)
    if not threads and "role" in rest and is_opaque(key := as_an_id(rest.get("key"))):  # LlamaIndex's chat memory
        threads.append(thread_link("thread", key))
    first = min(ranked, default=0)
    said = [cell for name, cell in rest.items() if role_of(name) == "speaker" and isinstance(cell, str)]
    roles = (ROLES.get(str(each).lower()) for each in (*said, rest.get("type")))
    position = next((cell for name, cell in rest.items() if name in _POSITIONS and str(cell).isdecimal()), None)
    return RecordLinks(
        owners=tuple(dict.fromkeys(ranked.get(first, ()))) or (_only_owner_inside(value) if threads else ()),
        served=tuple(ranked.get(1, ())) if first == 0 else (),
        speaker=next((each for each in said if each.lower() not in ROLES), ""),
        role=next(filter(None, roles), ""),
        threads=tuple(sorted(dict.fromkeys(threads), key=lambda link: link.kind == "trace")),
        document=_document(rest, has_position=position is not None),
        position=None if position is None else int(position),
        id=next(filter(None, (as_an_id(value[name]) for name in value if plain(name) in _IDS)), ""),
    )


def _only_owner_inside(thread: Mapping[Any, Any]) -> tuple[Link, ...]:
    """A trace that holds its spans, or a chat its turns, belongs to the one person who takes part in it."""
    inner = (links_of(item) for items in thread.values() if fields.holds_records(items) for item in items)
    people = {each.participant: each.owners for each in inner if each.participant and each.role != "assistant"}
    return next(iter(people.values())) if len(people) == 1 else ()


def with_typed_ids(record: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """`owner_type = "Company"` beside `owner_id` makes that a `company_id`."""
    if not (pairs := _typed_ids(tuple(record))):
        return record
    kinds = ((name, record[by]) for name, by in pairs)
    renamed = {name: f"{fields.kind_of(kind)}_id" for name, kind in kinds if isinstance(kind, str) and kind.isalpha()}
    renamed = {name: new for name, new in renamed.items() if new not in record and _retypes_the_id(name, new)}
    return {renamed.get(name, name): cell for name, cell in record.items()}


@lru_cache(maxsize=1_024)
def _typed_ids(names: tuple[Any, ...]) -> list[tuple[Any, Any]]:
    types = {plain(name).removesuffix("type"): name for name in names if plain(name).endswith("type")}
    ids = ((name, plain(name).removesuffix("id")) for name in names if plain(name).endswith("id"))
    return [(name, types[stem]) for name, stem in ids if stem and stem in types]


def _retypes_the_id(name: Any, new: str) -> bool:
    """Whether the type field changes what the id identifies. `user_type = "premium"` does not."""
    if fields.owner_rank(name):
        return plain(name) == "ownerid" and (bool(fields.owner_rank(new)) or new.removesuffix("_id") in fields.BODIES)
    return bool(fields.owner_rank(new)) and not fields.thread_kind(name) and plain(name) not in _OWN_IDS


def _as_an_owner_field(field: tuple[Any, Any]) -> tuple[Any, Any]:
    """FHIR gives a record's patient as `"subject": {"reference": "Patient/17"}`."""
    name, cell = field
    if name in ("subject", "patient") and isinstance(cell, dict) and isinstance(cell.get("reference"), str):
        kind, _, value = cell["reference"].rpartition("/")
        return f"{kind.rpartition('/')[2] or 'patient'}_id", value.removeprefix("urn:uuid:")
    return field


def _is_a_worker(name: Any, value: str) -> bool:
    """Whether it is an operating-system thread, which serves all users, and not a conversation."""
    return bool(_WORKER.search(value) if plain(name) == "thread" else _WORKER_NUMBER.fullmatch(value))


def thread_link(kind: str, value: str) -> Link:
    """A session and a thread with the same id are one conversation, unless that id is a small number."""
    if kind == "trace":
        return Link(kind, value.lower().removeprefix("0x"))
    return Link(kind if is_count(value) else "thread", value)


def flattened(record: Mapping[Any, Any], depth: int = 0) -> Iterator[tuple[Any, Any]]:
    """The record's fields, then those of its metadata and attributes."""
    inner = []
    for name, cell in record.items():
        cell = unwrapped(cell)
        if name == "relationships" and isinstance(cell, dict) and isinstance(cell.get("1"), dict):
            yield "ref_doc_id", cell["1"].get("node_id")  # LlamaIndex's link from a node to its source
        elif depth < _DEEPEST_WRAPPER and (role_of(name) == "wrapper" or name == "__data__"):
            inner.append(_as_fields(cell))
        else:
            yield name, cell
    for each in inner:
        yield from flattened(each, depth + 1)


def pairs_in(line: str) -> list[tuple[str, str]]:
    """The `key=value` fields of a log line or of a printed object."""
    pairs = [(name, value[1:-1] if value[0] in "\"'" else value) for name, value in _PAIR.findall(line)]
    if visit := _ACCESS_LOG.match(line):
        return [*pairs, ("username", visit[1])]
    is_of_the_system = "uid=" in line and _SYSTEM_LOG.search(line)  # its `uid` numbers the machine's accounts
    return [pair for pair in pairs if pair[0] != "uid" or not pair[1].isdigit()] if is_of_the_system else pairs


def quoted_values(line: str) -> list[tuple[int, int]]:
    """The spans of the quoted values in a line of `key=value` fields."""
    return [(pair.start(2) + 1, pair.end(2) - 1) for pair in _PAIR.finditer(line) if pair[2][0] in "\"'"]


def end_of_pairs(line: str, before: int) -> int:
    """The end of the last `key=value` field that ends before the given position."""
    return max((pair.end() + 1 for pair in _PAIR.finditer(line) if pair.end() < before), default=0)


def owners_of(record: Mapping[Any, Any]) -> list[str]:
    return [owner.value for owner in links_of(dict(record)).owners]


def _as_fields(cell: Any) -> Mapping[Any, Any]:
    if isinstance(cell, str | bytes) and cell[:1] in ("{", b"{"):
        try:
            cell = json.loads(cell)
        except (ValueError, RecursionError):
            return {}
    if isinstance(cell, list):  # OpenTelemetry's attributes: [{"key": "user.id", "value": {"stringValue": "u-17"}}]
        pairs = (each for each in cell if isinstance(each, dict) and isinstance(each.get("value"), dict))
        return {str(each.get("key")): next(iter(each["value"].values()), None) for each in pairs}
    return cell if isinstance(cell, dict) else {}


def as_an_id(cell: Any) -> str:
    cell = unwrapped(cell.get("id") or cell.get("$oid") or cell.get("login") if isinstance(cell, dict) else cell)
    if isinstance(cell, bytes):
        return str(cell) if len(cell) == 16 else ""  # a UUID
    if not isinstance(cell, str | int) or isinstance(cell, bool):
        return ""
    text = str(cell).strip()
    is_nobody = text.lower() in _NOBODY or (len(text) > 8 and not text.strip("0x-"))  # as for a line outside any trace
    return "" if is_nobody else whole_number(text)


def _document(cells: Mapping[str, Any], *, has_position: bool) -> Link | None:
    """A `source` of one plain word, such as "chat", is a kind of record, unless the records are numbered chunks."""
    if "target" in cells or "targetid" in cells:  # an edge of a graph
        return None
    for name in _DOCUMENTS:
        if (value := as_an_id(cells.get(name))) and (has_position or name.endswith("id") or not value.isalpha()):
            return Link(DOCUMENT, value)
    return None
