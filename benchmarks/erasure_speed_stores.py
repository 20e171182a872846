"""Large chat histories for timing erasure, and checks of what it made of them."""

import csv
import json
import random
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import count, zip_longest
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

NAME, USER_ID, SECRET = "Ilse Müller", "usr_00017", "zolmitriptan"
OWN_WORDS = "My parcel is still missing."
MENTION = f"{OWN_WORDS} {NAME} takes {SECRET}."
FIRST_NAMES = (
    "Ilse Anna José Wei Omar Priya Zoë Mark Grace Tomasz Yuki Kwame Lena Hugo Fatima Søren Nina Paul Rosa Ivan"
)
SURNAMES = "Müller Smith García Chen Haddad Sharma Baker Okafor Nowak Tanaka Dubois Larsen O'Neil Rossi Kim Novák Young"
NAMES = [name for first in FIRST_NAMES.split() for last in SURNAMES.split() if (name := f"{first} {last}") != NAME]
THINGS = "invoice parcel refund booking contract password router subscription ticket report prescription café résumé"
SENTENCES = [
    "I asked about the {thing} on day {number}, and nobody has answered yet.",
    "Could you check whether {thing} no. {number} was sent to the right address?",
    "The {thing} should arrive within three working days, unless the warehouse is closed.",
    "We have updated your {thing}; the new total is {number}.50, including tax.",
    "Please keep a copy of the {thing} for your records, in case we need it again.",
    "That is not what the help page says about the {thing}, so I would like a second opinion.",
    "If the {thing} still fails, restart the app and try again in {number} seconds.",
    "I'm sorry for the delay with your {thing}, and I have passed it on to the team.",
    'The page says "error {number}: {thing} not found", whatever I do.',
    "Steps:\n1. Open the {thing}.\n2. Press Save.\n",
    "It is saved as C:\\Users\\Public\\{thing}_{number}.pdf\t(read-only).",
    "{name} said that the {thing} was ready, and she or he would call back.",
    "Thanks, {first}, that settles the {thing}.",
    "Grüße aus Köln, the {thing} cost {number} € — 谢谢 🙂.",
]
FIELDS = ["id", "thread_id", "user_id", "role", "content", "created_at"]


class Prose:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.pool = [self._sentence() for _ in range(50_000)]

    def _sentence(self) -> str:
        pick, name = self.rng.choice, self.rng.choice(NAMES)
        number = self.rng.randrange(2, 9999)
        return pick(SENTENCES).format(thing=pick(THINGS.split()), number=number, name=name, first=name.split()[0])

    def text(self) -> str:
        return " ".join(self.rng.choices(self.pool, k=self.rng.randint(1, 9)))


def messages(seed: int) -> Iterator[dict]:
    """Of each 1,000 threads, one is the subject's, and one is another user's single message about the subject."""
    prose, numbers = Prose(seed), count(1)
    for thread in count():
        user = USER_ID if thread % 1000 == 3 else f"usr_{prose.rng.randrange(100, 20_000):05}"
        texts = [MENTION] if thread % 1000 == 7 else [prose.text() for _ in range(2 * prose.rng.randint(1, 8))]
        name = f"th_{prose.rng.getrandbits(64):016x}"
        for turn, text in enumerate(texts):
            time = f"2026-{thread % 12 + 1:02}-{thread % 28 + 1:02}T09:{turn:02}:00Z"
            values = f"msg_{next(numbers)}", name, user, "assistant" if turn % 2 else "user", text, time
            yield dict(zip(FIELDS, values, strict=True))


def write_file(path: Path, size: float, seed: int) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, FIELDS)
        if path.suffix == ".csv":
            table.writeheader()
        for number, row in enumerate(messages(seed), 1):
            if path.suffix == ".csv":
                table.writerow(row)
            else:
                file.write(json.dumps(row) + "\n")
            if number % 500 == 0 and file.tell() >= size:
                return


def read_file(path: Path) -> Iterator[dict]:
    with path.open(encoding="utf-8", newline="") as file:
        yield from csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file)


def cut_rightly(before: str, after: str) -> bool:
    if before != MENTION:
        return before == after
    return OWN_WORDS in after and SECRET not in after and NAME not in after


def file_is_right(before: Path, after: Path) -> bool:
    expected = (row for row in read_file(before) if row["user_id"] != USER_ID)
    return all(
        old and new and old | {"content": ""} == new | {"content": ""} and cut_rightly(old["content"], new["content"])
        for old, new in zip_longest(expected, read_file(after))
    )


def _graph(connection: sqlite3.Connection, replies: Iterable[str] = ()):
    answers = iter(replies)
    graph = StateGraph(MessagesState).add_node("answer", lambda _state: {"messages": [("ai", next(answers))]})
    return graph.add_edge(START, "answer").compile(checkpointer=SqliteSaver(connection))


def _config(thread: str, user: str = "") -> dict:
    return {"configurable": {"thread_id": thread, "user_id": user}}


def write_checkpoints(path: Path, turns: int, own: bool, seed: int) -> None:
    """A long thread, and a bystander's short one. If it is not the subject's, every tenth turn mentions them."""
    prose = Prose(seed)
    # In a thread that names the subject, a bare "Ilse" could be them, and the right result would be in doubt.
    prose.pool = [sentence for sentence in prose.pool if not any(part in sentence for part in NAME.split())]
    said = [MENTION if turn % 10 == 1 and not own else prose.text() for turn in range(turns)]
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        graph = _graph(connection, [*("Noted." if text == MENTION else prose.text() for text in said), "Hello."])
        for text in said:
            graph.invoke({"messages": [("user", text)]}, _config("long", USER_ID if own else "usr_00101"))
        graph.invoke({"messages": [("user", prose.text())]}, _config("short", "usr_00102"))


def read_checkpoints(path: Path) -> dict[str, list[str]]:
    """The latest messages of each thread, as LangGraph gives them."""
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        states = {thread: _graph(connection).get_state(_config(thread)).values for thread in ("long", "short")}
    return {thread: [message.content for message in state.get("messages", [])] for thread, state in states.items()}


def checkpoints_are_right(before: dict[str, list[str]], path: Path, own: bool) -> bool:
    after, raw = read_checkpoints(path), b"".join(file.read_bytes() for file in path.parent.iterdir())
    if after["short"] != before["short"] or any(each.encode() in raw for each in (NAME, USER_ID, SECRET)):
        return False
    if own:
        return not after["long"]
    kept = {text for text in before["long"] if text not in (MENTION, "Noted.")}
    return kept <= set(after["long"]) and sum(OWN_WORDS in t for t in after["long"]) == before["long"].count(MENTION)
