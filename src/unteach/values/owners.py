"""Where a user's id may stand, other than in an owner field, and how else it may be written there."""

import re
import uuid
from collections.abc import Sequence
from contextlib import suppress

_MOST_DIGITS_IN_A_COUNT = 8  # a date too
_USERS = re.compile(r"users?|user[_-]?ids?|owners?|people|memory|memories|profiles?", re.I)
_USER_PREFIX = re.compile(r"users?[:/|_-]", re.I)
_ZEROS = re.compile(r"(?<=\d)[.,]0+$|(?<!\d)0+(?=\d)")
_NOT_THE_NAME = re.compile(
    r"(?:\.(?:chat|history|memory|memories|notes|profile|session))*(?:\.\w{1,8})(?:\.(?:bak|gz))?$"
)


def same_ids(user_id: str) -> set[str]:
    """A UUID is the same in either case, without its hyphens, and as bytes. Any other id is only itself."""
    with suppress(ValueError):
        parsed = uuid.UUID(user_id)
        return {
            user_id,
            str(parsed.bytes),
            *(case(text) for text in (str(parsed), parsed.hex) for case in (str.lower, str.upper)),
        }
    return {user_id}


def ids_in_key(key: object) -> list[str]:
    """`u-17`, `u-17:chat2` and `user:17:profile` each begin with their owner. A small number could be anything's."""
    if not isinstance(key, str):
        return []
    prefix = _USER_PREFIX.match(key)
    return [*_starts(key), *_starts(key[prefix.end() :])] if prefix else [s for s in _starts(key) if not is_count(s)]


def ids_in_path(parts: Sequence[str]) -> list[str]:
    """Of a namespace or a file. `users/17` is a user's, while `tickets/17` and `2025/03/17` are not."""
    under = ("users", *parts)
    return [part for part, parent in zip(parts, under, strict=False) if not is_count(part) or _USERS.fullmatch(parent)]


def without_suffixes(file_name: str) -> str:
    return _NOT_THE_NAME.sub("", file_name)


def loosely(user_id: str) -> set[str]:
    """Without letter case and punctuation; and also without the zeros that a spreadsheet drops or adds."""
    return {re.sub(r"[\W_]", "", each).casefold() for each in (user_id, _ZEROS.sub("", user_id))}


def _starts(key: str) -> list[str]:
    return [key[: found.start()] for found in re.finditer(r"[:/|]|$", key)]


def is_count(text: str) -> bool:
    return text.isdigit() and len(text) <= _MOST_DIGITS_IN_A_COUNT
