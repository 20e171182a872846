"""What the name of a column or a key says about its value."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

from unteach.match.words import words_of

Role = Literal["name", "first", "last", "contact", "speaker", "title", "body", "summary", "wrapper", "bookkeeping", ""]

USER = "user"
SERVED = words_of("customer patient member person student guest candidate applicant subscriber buyer passenger visitor")
"""Roles of people about whom records are kept."""
STAFF = words_of("""
    advisor agent clerk coach consultant dentist doctor driver employee engineer instructor lawyer manager mechanic
    nurse officer physician rep salesperson staff teacher technician therapist trainer tutor vet worker
""")
"""Roles of people who appear in other people's records because they served them."""
PEOPLE = frozenset({USER, "owner", "client", "contact", "tenant", "employee", *SERVED})
REFERRING = STAFF - {"employee", "staff", "worker"} | words_of("""
    accountant advisor approved approver assigned assignee assistant attendee attendees attorney boss brother cc bcc
    child coach colleague composer contact daughter director editor emergency father followee follower friend friends
    guardian guests handled handler host husband invited inviter kin lawyer lead manager members mentor modified
    mother neighbor neighbour officer operator organiser organizer parent participants partner reference referred
    referrer reports representative reviewed reviewer sales sister son sponsor spouse supervisor support technician
    call duty updated watcher watchers wife witness
""")
"""A field with one of these words refers to a person without making the record that person's."""
ADDRESSEE = words_of("to recipient receiver addressee ship shipping bill billing delivery")

BODIES = words_of("app application company group organisation organization org project team workspace")
"""Kinds of organisation, which may own a record too."""
SERVICE_ADDRESS = re.compile(r"(?:reply|\b(?:support|info|service|notif\w*))@", re.I)

_USER_FIELDS = words_of("userid user useruuid owner ownerid langgraphauthuserid enduserid enduser")
_WRITER_FIELDS = words_of("username uid createdby authorid senderid speakerid requesterid submitterid postauthor")
_THREADS = {
    **dict.fromkeys(("thread", "threadid", "conversationid", "chatid"), "thread"),
    **dict.fromkeys(("session", "sessionid", "sessionscope"), "session"),
    **dict.fromkeys(("traceid", "requestid", "correlationid"), "trace"),
}
_BY_NAME: dict[Role, str] = {
    "name": "name fullname displayname " + " ".join(f"{who} {who}name" for who in PEOPLE),
    "first": "firstname givenname first given",
    "last": "lastname familyname surname last family",
    "contact": "email emailaddress mail phone phonenumber mobile telephone",
    "speaker": "role speaker sender author from actorid attributedto speakername sendername authorname",
    "title": "title subject about topic entity entityname key id slug",
    "wrapper": "metadata cmetadata meta metadatajson payload kwargs properties extra attributes context config "
    "configurable additionalkwargs resource",
}
_BY_LAST_WORD: dict[Role, str] = {
    "body": "text content body message msg memory fact note notes data value document doc chunk passage observation "
    "comment question answer prompt response reply output utterance description",
    "summary": "summary",
    "bookkeeping": "id ids uuid key at on ts time timestamp date created updated type kind category source version "
    "status hash namespace prefix scope ns lang language model score importance idx index position seq field tags "
    "topics keywords embedding vector",
}
_MESSAGE_TYPES = re.compile(
    r"human|ai|system|tool|message|reasoning|\w+_call(?:_output)?|mcp_approval_\w+|\w+MessageChunk"
)
_VECTOR = re.compile(r"(?:embedding|vector|vec|emb)s?(?:dict)?$|^embedding(?:json|blob)$|^matrix$")
_KEY_NAME = re.compile(r"(?!row|uu|gu|doc)\w{3,}(?:id|no|nr|number|nummer)|mrn")
_WORD_BORDER = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


@lru_cache(maxsize=4_096)
def plain(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name)).lower()


@lru_cache(maxsize=4_096)
def words_in(name: object) -> tuple[str, ...]:
    """`SupportRepId` gives `("support", "rep", "id")`."""
    return tuple(word.lower() for word in _WORD_BORDER.split(str(name)) if word) or ("",)


@lru_cache(maxsize=4_096)
def role_of(name: object) -> Role:
    for names, word in ((_BY_NAME, plain(name)), (_BY_LAST_WORD, words_in(name)[-1])):
        if role := next((role for role, listed in names.items() if word in listed.split()), None):
            return role
    return ""


@lru_cache(maxsize=4_096)
def kind_of(name: str) -> str:
    """The singular of a table's or a file's name: `app.Messages` gives `message`."""
    word = plain(name.rpartition(".")[2])
    if word == "people":
        return "person"
    if word.endswith("ies"):
        return word.removesuffix("ies") + "y"
    return word.removesuffix("es") if word.endswith("sses") else re.sub(r"(?<!s)s$", "", word)


def person_kind(name: str) -> str:
    """The kind of person in a table or a file: `auth_user` gives `user`."""
    return kind_of(words_in(name.rpartition(".")[2])[-1])


def _endings(name: object) -> list[str]:
    """The name with and without a tracing library's prefix, as in `langfuse.user.id`."""
    parts = str(name).split(".")
    return [plain(name), *(plain("".join(parts[at:])) for at in range(max(len(parts) - 2, 1), len(parts)))]


@lru_cache(maxsize=4_096)
def owner_rank(name: object) -> tuple[int, str] | None:
    """For an owner field: its priority (0 is the surest), and the kind of person whose id it holds."""
    for word in _endings(name):
        who = re.sub(r"(?:id|uuid|number|no)$", "", word)
        if word in _USER_FIELDS:
            return 0, USER
        if who != word and who in SERVED:
            return 1, who
        if word in _WRITER_FIELDS:
            return 2, USER
        if who != word and who in ("employee", "staff"):
            return 3, who
    return None


@lru_cache(maxsize=4_096)
def thread_kind(name: object) -> str | None:
    """ "thread", "session" or "trace", for a field that holds the id of one."""
    return next((_THREADS[word] for word in _endings(name) if word in _THREADS), None)


def is_key_name(name: object) -> bool:
    """Whether it names one kind of id, as `subject_id` and `Kundennr` do. A bare `id` does not."""
    return bool(_KEY_NAME.fullmatch(plain(name)))


def is_vector_name(name: object) -> bool:
    return bool(_VECTOR.search(plain(name)))


def is_message(record: Mapping[Any, Any]) -> bool:
    """Whether the record is a turn of a conversation, or one of mem0's memories."""
    roles = set(map(role_of, record))
    has_text = "body" in roles or "parts" in record or "blocks" in record
    is_turn = "speaker" in roles and "title" not in map(plain, record)
    is_said = (has_text or "tool_calls" in record) and (is_turn or ("data" in record and "hash" in record))
    if is_said or (has_text and any(thread_kind(name) in ("thread", "session") for name in record)):
        return not any(map(is_conversation, record.values()))
    kind = record.get("type")
    has_text = has_text or not record.keys().isdisjoint(("call_id", "summary", "server_label", "approve"))
    return has_text and isinstance(kind, str) and bool(_MESSAGE_TYPES.fullmatch(kind))


def is_conversation(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and is_message(item) for item in value[:3])


def holds_records(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def is_a_map(record: Mapping[Any, Any]) -> bool:
    """Whether it maps keys to records of one shape."""
    if not record or not all(isinstance(value, dict) for value in record.values()):
        return False
    if all(any(map(str.isdigit, str(key))) for key in record):
        return True
    shared = set.intersection(*map(set, record.values()))
    return len(record) > 1 and 2 * len(shared) > min(map(len, record.values()))


def says_something(name: object, value: object) -> bool:
    """Whether the field holds more than an id, a date or a label."""
    is_label = role_of(name) in ("bookkeeping", "speaker", "wrapper") or plain(name) in ("id", "key")
    is_label = is_label and "birth" not in plain(name)
    return not (is_label or owner_rank(name) or thread_kind(name)) and value not in (None, "", [], {}, b"")


def body_of(record: Mapping[Any, Any]) -> str:
    """The text that a reader, or an embedding model, would take for the record."""
    texts = {name: value for name, value in record.items() if isinstance(value, str) and says_something(name, value)}
    bodies = [value for name, value in texts.items() if role_of(name) == "body"]
    return max(bodies or texts.values(), key=len, default="")
