"""Erases each speaker of LoCoMo (Maharana et al. 2024) from a store that holds all the conversations.

The half decides whose erasure is asked for. Both halves are in the store, since two speakers share a name across them.
An evidence turn is one that a question with an answer cites. The subject's is left if any sentence of it is. The other
speaker's is lost if no sentence is left, or half of the answer's words that it held are gone. A request that stopped
before any change is counted among the verdicts alone.
"""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from erasure_common import Show, Store, Tally, half_of, json_lines, opaque
from erasure_text import any_left, removed, sentences, words

import unteach

SIDES = ("speaker_a", "speaker_b")
FUNCTION_WORDS = set(words("a an and as at be by for from he her his in is it of on or she that the their to was with"))


@dataclass(frozen=True)
class Turn:
    id: str
    conversation: str
    session: str
    time: str
    side: str
    speaker: str
    text: str
    answers: tuple[str, ...]

    @property
    def user_id(self) -> str:
        return user_id(self.conversation, self.side)

    def role(self, user_side: str) -> str:
        return "user" if self.side == user_side else "assistant"


def user_id(conversation: str, side: str) -> str:
    return f"usr_{opaque(conversation, side)[:10]}"


def turns_of(sample: dict) -> Iterator[Turn]:
    answers, talk, name = defaultdict(list), sample["conversation"], opaque(sample["sample_id"])
    for question in (each for each in sample["qa"] if "answer" in each):
        for cited in re.findall(r"D\d+:\d+", " ".join(question["evidence"])):
            answers[cited].append(str(question["answer"]))
    sides = {talk[side]: side for side in SIDES}
    for session in (key for key, value in talk.items() if isinstance(value, list)):
        for turn in talk[session]:
            yield Turn(
                id=opaque(name, turn["dia_id"]),
                conversation=name,
                session=opaque(name, session),
                time=talk[f"{session}_date_time"],
                side=sides[turn["speaker"]],
                speaker=turn["speaker"],
                text=turn["text"],
                answers=tuple(answers[turn["dia_id"]]),
            )


def database(schema: str, tables: dict[str, list[tuple]]) -> Store:
    def write(path: Path) -> None:
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.executescript(schema)
            for table, rows in tables.items():
                connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def read(path: Path) -> dict[str, str]:
        with closing(sqlite3.connect(path)) as connection:
            return dict(connection.execute("SELECT id, coalesce(content, '') FROM messages"))

    return Store("chat.db", write, read)


def speaker_field(turns: list[Turn], _side: str) -> Store:
    rows = [
        {"id": t.id, "conversation_id": t.conversation, "time": t.time, "speaker": t.speaker, "text": t.text}
        for t in turns
    ]
    return json_lines("turns.jsonl", rows)


def roles_with_ids(turns: list[Turn], _side: str) -> Store:
    schema = """CREATE TABLE messages (
        id TEXT PRIMARY KEY, session_id TEXT, user_id TEXT, role TEXT, content TEXT, created_at TEXT)"""
    return database(schema, {"messages": [(t.id, t.conversation, t.user_id, "user", t.text, t.time) for t in turns]})


def roles_by_name(turns: list[Turn], _side: str) -> Store:
    rows = [
        {"id": t.id, "session_id": t.conversation, "time": t.time, "role": t.role(SIDES[0]), "content": t.text}
        for t in turns
    ]
    return json_lines("messages.jsonl", rows, "content")


def one_user_threads(turns: list[Turn], side: str) -> Store:
    """The speakers on the subject's side are the users, and each sitting is a thread."""
    schema = """
        CREATE TABLE threads (id TEXT PRIMARY KEY, user_id TEXT, created_at TEXT);
        CREATE TABLE messages (id TEXT PRIMARY KEY, thread_id TEXT REFERENCES threads (id), role TEXT, content TEXT)"""
    threads = list(dict.fromkeys((t.session, user_id(t.conversation, side), t.time) for t in turns))
    return database(schema, {"threads": threads, "messages": [(t.id, t.session, t.role(side), t.text) for t in turns]})


LAYOUTS = (speaker_field, roles_with_ids, roles_by_name, one_user_threads)


def answer_lost(turn: Turn, after: str, name: str) -> bool:
    held, left = set(words(turn.text)) - FUNCTION_WORDS - set(words(name)), set(words(after))
    needed = (held.intersection(words(answer)) for answer in turn.answers)
    return not any_left(sentences(turn.text), after) or any(2 * len(n - left) >= len(n) for n in needed if n)


def score(tally: Tally, turns: list[Turn], after: dict[str, str], own: Turn, alone: bool) -> Iterator[str]:
    """Adds one request's trials, and yields its misses. In a thread with one user, the replies are that user's too."""
    elsewhere = [after.get(turn.id) != turn.text for turn in turns if turn.conversation != own.conversation]
    tally.add("other_conversations_changed", elsewhere)
    is_changed = any(after.get(turn.id) != turn.text for turn in turns)  # if not, it asked which speaker is meant
    if any(elsewhere):
        yield f"changed {sum(elsewhere)} turns of other conversations"
    for turn in (turn for turn in turns if turn.conversation == own.conversation and turn.answers):
        text, before = after.get(turn.id, ""), sentences(turn.text)
        if turn.side == own.side or alone:
            left = any_left(before, text)
            tally.add("own_evidence_left" if turn.side == own.side else "replies_left", [left])
            tally.add("own_evidence_left_by_a_change", [left] if is_changed and turn.side == own.side else [])
            if left:
                yield f"kept {text}"
        else:
            tally.add("other_evidence_lost", [lost := answer_lost(turn, text, own.speaker)])
            tally.add("other_evidence_cut", [lost or bool(removed(before, text))])
            if lost:
                yield f"lost {turn.answers}: {turn.text} -> {text}"


def measure(data: Path, half: str, show: Show) -> dict:
    conversations = [list(turns_of(each)) for each in json.loads((data / "locomo/locomo10.json").read_text("utf-8"))]
    turns = [turn for each in conversations for turn in each]
    speakers = [next(t for t in each if t.side == side) for each in half_of(conversations, half) for side in SIDES]
    figures = {}
    for layout in LAYOUTS:
        tally = Tally()
        for own in speakers:
            ids = [own.user_id] if layout in (roles_with_ids, one_user_threads) else []
            after = tally.erase(unteach.Subject(own.speaker, user_ids=ids), layout(turns, own.side))
            if tally.verdicts[-1] == "stopped":
                show(f"{layout.__name__}, {own.speaker}: stopped")
                continue
            for miss in score(tally, turns, after, own, alone=layout is one_user_threads):
                show(f"{layout.__name__}, {own.speaker}: {miss}")
        figures[layout.__name__] = tally.figures()
    return figures
