"""Finds user ids outside owner fields (in keys, paths and names), and lists the other spellings of an id."""

import re
import uuid
from collections.abc import Sequence
from contextlib import suppress

from unteach.match.words import LABELS, words_of

_MOST_DIGITS_IN_A_COUNT = 8  # a date too
_SHORTEST_UNIQUE = 12
_DATE = re.compile(r"(?<![\da-f])(?:19|20)\d\d-\d\d-\d\d")
_TABLE_KEY = re.compile(r"(\w[\w. ]*)\.(\w+)=([^=].*)")
_CONTAINER_WORDS = LABELS | words_of("""
    agent archive assistant chat chats collection conversation conversations db doc docs documents embeddings export
    files index kb log logs long mem mem0 messages private rag session sessions store term tenant thread threads
    transcript upload uploads users vectors
""")
_USERS = re.compile(r"users?|user[_-]?ids?|owners?|people|memory|memories|profiles?", re.I)
_USER_PREFIX = re.compile(r"users?[:/|_-]", re.I)
_ZEROS = re.compile(r"(?<=\d)[.,]0+$|(?<!\d)0+(?=\d)")
_NOT_THE_NAME = re.compile(
    r"(?:\.(?:chat|history|memory|memories|notes|profile|session))*(?:\.\w{1,8})(?:\.(?:bak|gz))?$"
)


def same_ids(user_id: str) -> set[str]:
    """The spellings of an id. A UUID is the same in either case, without its hyphens, and as bytes."""
    with suppress(ValueError):
        parsed = uuid.UUID(user_id)
        texts = (case(text) for text in (str(parsed), parsed.hex) for case in (str.lower, str.upper))
        return {user_id, str(parsed.bytes), *texts}
    return {user_id}


def ids_in_key(key: object) -> list[str]:
    """Possible owner ids at the start of a key: `u-17:chat2`, `user:17:profile`. A bare small number is not one."""
    if not isinstance(key, str):
        return []
    prefix = _USER_PREFIX.match(key)
    return [*_starts(key), *_starts(key[prefix.end() :])] if prefix else [s for s in _starts(key) if not is_count(s)]


def ids_in_path(parts: Sequence[str]) -> list[str]:
    """Possible owner ids in a path or namespace. `users/17` has one; `tickets/17` and `2025/03/17` do not."""
    under = ("users", *parts)
    return [part for part, parent in zip(parts, under, strict=False) if not is_count(part) or _USERS.fullmatch(parent)]


def ids_in_thread(thread: object) -> list[str]:
    """Possible owner ids in a thread's id. The thread "17" is not user 17's; it matches the user id "#17"."""
    return ids_in_key(thread) or [f"#{thread}"]


def ids_in_item(namespace: Sequence[str], key: object) -> list[str]:
    """Possible owner ids of an item in LangGraph's store."""
    is_keyed_by_user = len(namespace) == 1 and namespace[0].lower() in ("users", "profiles")
    return [*ids_in_path(namespace), *([str(key)] if is_keyed_by_user else ids_in_key(key))]


def ids_among_labels(name: str) -> list[str]:
    """The id between generic words: `agent_u-17_notes` gives `u-17`, but `shared_with_u-17` does not."""
    words = list(re.finditer(r"[^\W_]+", name))
    own = [word for word in words if word[0].lower() not in _CONTAINER_WORDS]
    middle = name[own[0].start() : own[-1].end()] if own and len(own) < len(words) else ""
    return [middle] if middle and not is_count(middle) and not middle.isalpha() else []


def without_suffixes(file_name: str) -> str:
    return _NOT_THE_NAME.sub("", file_name)


def loosely(user_id: str) -> set[str]:
    """The id without letter case and punctuation, and also without the zeros that a spreadsheet drops or adds."""
    return {re.sub(r"[\W_]", "", each).casefold() for each in (user_id, _ZEROS.sub("", user_id))}


def _starts(key: str) -> list[str]:
    return [key[: found.start()] for found in re.finditer(r"[:/|]|$", key)]


def is_count(text: str) -> bool:
    return text.isdigit() and len(text) <= _MOST_DIGITS_IN_A_COUNT


def whole_number(text: str) -> str:
    """pandas writes the id 17 as `17.0`, if its column has a gap."""
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text


def is_opaque(text: str) -> bool:
    """Whether it can only be an id, wherever it stands: `u-17`, but neither `17` nor `alice`."""
    return not is_count(text) and " " not in text and any(map(str.isdigit, text))


def is_unique(text: str) -> bool:
    """Whether no other record, in any store, would have this id by chance."""
    return len(text) >= _SHORTEST_UNIQUE and is_opaque(text) and not _DATE.search(text)


def table_key(user_id: str) -> tuple[str, str, str] | None:
    """Splits `Table.column=value`."""
    found = _TABLE_KEY.fullmatch(user_id)
    return (found[1], found[2], found[3]) if found else None


def id_in(user_id: str) -> str:
    """The value in `Table.column=value`, or else the whole id."""
    return named[2] if (named := table_key(user_id)) else user_id
