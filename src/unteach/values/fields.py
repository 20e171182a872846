"""What the name of a column or a key says about its value."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, Literal

from unteach.values.packed import unwrapped

Role = Literal["name", "first", "last", "contact", "speaker", "title", "body", "summary", "wrapper", "bookkeeping", ""]

# A record's owner is in the first of these groups that it has, so that one id is not taken for another.
_OWNERS = (
    {"userid", "user", "owner", "ownerid", "langgraphauthuserid"},
    {"username", "uid", "createdby", "customerid", "authorid", "senderid", "personid", "memberid", "patientid"},
)
USER_FIELDS = _OWNERS[0]
OWNER_FIELDS = frozenset().union(*_OWNERS)
THREAD_FIELDS = ("threadid", "sessionid", "conversationid", "chatid", "sessionscope", "thread", "session")

PEOPLE = (
    *("user", "owner", "person", "customer", "client", "contact", "patient"),
    *("employee", "member", "student", "guest", "candidate", "applicant", "tenant"),
)
_BY_NAME: dict[Role, str] = {
    "name": "name fullname displayname " + " ".join(f"{who} {who}name" for who in PEOPLE),
    "first": "firstname givenname first given",
    "last": "lastname familyname surname last family",
    "contact": "email emailaddress mail phone phonenumber mobile telephone",
    "speaker": "role speaker sender author from actorid attributedto",
    "title": "title subject about topic entity key id slug",
    "wrapper": "metadata cmetadata meta payload kwargs properties",
}
_BY_LAST_WORD: dict[Role, str] = {
    "body": "text content body message memory fact note data value document doc chunk passage observation comment "
    "question answer prompt response output utterance",
    "summary": "summary",
    "bookkeeping": "id uuid key at on ts time timestamp date created updated type kind category source version status "
    "hash namespace prefix scope ns lang language model score importance idx index position seq field",
}
_MESSAGE_TYPES = re.compile(
    r"human|ai|system|tool|message|reasoning|\w+_call(?:_output)?|mcp_approval_\w+|\w+MessageChunk"
)
_VECTOR = re.compile(r"(?:embedding|vector|vec|emb)s?$|^embedding(?:json|blob)$")


@lru_cache(maxsize=4_096)
def plain(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name)).lower()


@lru_cache(maxsize=4_096)
def role_of(name: object) -> Role:
    last = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", str(name))[-1].lower()
    for names, word in ((_BY_NAME, plain(name)), (_BY_LAST_WORD, last)):
        if role := next((role for role, listed in names.items() if word in listed.split()), None):
            return role
    return ""


def is_vector_name(name: str) -> bool:
    return bool(_VECTOR.search(plain(name)))


def owner_fields(names: Iterable[Any]) -> list[Any]:
    listed = [name for name in names if plain(name) in OWNER_FIELDS]
    return [name for name in listed if plain(name) in _OWNERS[0]] or listed


def owners_of(record: Mapping[Any, Any]) -> list[str]:
    listed = (unwrapped(record[name]) for name in owner_fields(record))
    values = (unwrapped(value.get("id")) if isinstance(value, dict) else value for value in listed)
    return [
        str(value) for value in values if isinstance(value, str | int) and not isinstance(value, bool) and value != ""
    ]


def is_message(record: Mapping[Any, Any]) -> bool:
    """A turn of a conversation, or one of mem0's memories. Neither is ever cut into paragraphs."""
    roles = {role_of(name) for name in record}
    names = set(map(plain, record))
    is_turn = ("speaker" in roles and "title" not in names) or not names.isdisjoint(THREAD_FIELDS)
    if ("body" in roles or "tool_calls" in record) and (is_turn or {"data", "hash"} <= set(record)):
        return not any(map(is_conversation, record.values()))
    kind = record.get("type")
    has_text = "body" in roles or not record.keys().isdisjoint(("call_id", "summary", "server_label", "approve"))
    return has_text and isinstance(kind, str) and bool(_MESSAGE_TYPES.fullmatch(kind))


def is_conversation(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and is_message(item) for item in value[:3])


def holds_records(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def says_something(name: object, value: object) -> bool:
    """Whether the field holds more than an id, a date or a label."""
    is_label = role_of(name) in ("bookkeeping", "speaker", "wrapper") or plain(name) in {"id", "key", *OWNER_FIELDS}
    return not is_label and value not in (None, "", [], {}, b"")


def body_of(record: Mapping[Any, Any]) -> str:
    """The text that a reader, or an embedding model, would take for the record."""
    texts = {name: value for name, value in record.items() if isinstance(value, str) and says_something(name, value)}
    bodies = [value for name, value in texts.items() if role_of(name) == "body"]
    return max(bodies or texts.values(), key=len, default="")
