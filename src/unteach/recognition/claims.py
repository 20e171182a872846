"""Finds the lines of a text that are a subject's by their layout: the subject's section, list, card or turn."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from markdown_it import MarkdownIt

from unteach.match.matcher import is_headed_by, is_only_about
from unteach.recognition import english
from unteach.recognition.layout import HEADING, ITEM, LABEL, LOG_LINE, cells_of, indent_of, is_row
from unteach.recognition.names import NAME, WORD, is_name_like
from unteach.recognition.ownership import is_part_of_the_name, label_in, ownership_of, party_of
from unteach.recognition.scope import Action, ReadingContext
from unteach.values.fields import owner_rank, plain
from unteach.values.links import ROLES, pairs_in

_PARSER = MarkdownIt("commonmark").disable("inline")
_FIELD = re.compile(
    r"[\s\-*•]*(?:\d+\. +\**)?([^\W\d][^\d:=\n|]{0,30}?)\**(?::\**\s|\s=)\s*(\S.*)"
    r"|([A-Z][A-Z\-]+)(?:;[^:\n]*)?:\s*(\S.*)"  # a vCard
    r"|\|[ *]*([^\W\d][^|]{0,30}?)[ *:]*\|([^|]+)\|\s*",  # a table of two columns
    re.S,
)
_MESSAGE_START = re.compile(r"(?:From|Author|Sender)\b|commit \w{7}", re.I)
_NUMBERED, _BULLET = re.compile(r"\W*\d+[.)]"), re.compile(r"\s*[-*+•]\s")
_FILE = re.compile(r"\w\.[a-z]{2,4}\s*\Z")
_TEXT = re.compile(r"\s*+(?!```|~~~)\S")
_TIMED = re.compile(r"\W?\d{1,4}[/.\-]\d\d?[/.\-]\d{1,4},? \d\d?:\d\d|\[?\d\d?:\d\d")
_TURN = re.compile(
    rf"(?:{_TIMED.pattern})[\d:.]*(?:\s?[APap][Mm])?\]?(?: -)? <?([^:>\d]{{1,60}})[:>] |<v ([^>]{{1,60}})>"
)
_CLOSING = re.compile(r"(?:\w+ )?(?:regards|sincerely|faithfully|wishes|thanks|thank you|cheers|best|yours),", re.I)
_MOST_ROWS = 10_000
_LONGEST_LABEL = 200


class LineDecision(NamedTuple):
    """What to do with a line because of its place in the layout, and for which subjects."""

    action: Action
    subjects: frozenset[int]


class LayoutReader:
    """Reads the layout of one text, and fills `by_line`."""

    def __init__(self, lines: Sequence[str], scope: ReadingContext, *, is_markdown: bool) -> None:
        self._lines, self._scope, self._search, self._is_markdown = lines, scope, scope.search, is_markdown
        self.by_line: dict[int, LineDecision] = {}

    def gather(self, named: dict[int, frozenset[int]]) -> None:
        """`named` gives the subjects of each line that names any."""
        headings = self._headings() if named else {}
        for number, subjects in named.items():
            if number in headings:
                self._section(number, headings, subjects)
            elif not self._turn(number):
                self._under_a_label(number, subjects)
                self._row(number)
        for card in self._cards():
            self._card(card)
        for number in {*named, *(self._search.candidates(self._lines) if self._search.ids else ())}:
            self._fields_in_a_line(number)

    def _claim(self, numbers: Iterable[int], action: Action, subjects: frozenset[int]) -> None:
        for number in numbers:
            if action == "cut" or number not in self.by_line:
                self.by_line[number] = LineDecision(action, subjects)

    def _headings(self) -> dict[int, int]:
        """The level of each heading, by line. An underline makes a heading of only the line above it."""
        if not self._is_markdown:
            return {at: len(found[1]) for at, line in enumerate(self._lines) if (found := HEADING.match(line))}
        tokens = (each for each in _PARSER.parse("".join(self._lines)) if each.type == "heading_open" and each.map)
        spans = ((each.map[0], each.map[1], int(each.tag[1])) for each in tokens if each.map)
        return {first: level for first, end, level in spans if end - first <= 2 and not LABEL.match(self._lines[first])}

    def _section(self, first: int, headings: dict[int, int], subjects: frozenset[int]) -> None:
        """Claims the section under a heading. Outside Markdown it is only in doubt: `#` may begin a comment."""
        if not is_headed_by(self._lines[first], self._search.find_sure(self._lines[first])):
            self._claim([first], "mask", subjects)  # without it, its text would join the section above
            return
        end = next((at for at, level in headings.items() if at > first and level <= headings[first]), len(self._lines))
        sure = next((at for at in range(first + 2, end) if self._may_end_a_section(at, headings)), end)
        self._claim(range(first, sure), "cut" if self._is_markdown else "doubt", subjects)
        self._claim((at for at in range(sure, end) if WORD.search(self._lines[at])), "doubt", subjects)

    def _may_end_a_section(self, at: int, headings: dict[int, int]) -> bool:
        """Whether the line is a footer's rule, or a heading that may be another person's name."""
        line = self._lines[at].strip(" #\r\n")
        is_a_name = at in headings and " " in line and is_name_like(line) and not self._search.find_sure(line)
        is_a_rule = line == "---" and not self._lines[at - 1].strip()
        return is_a_rule or (is_a_name and english.TOPICS.isdisjoint(line.lower().split()))

    def _under_a_label(self, first: int, subjects: frozenset[int]) -> None:
        """Claims the lines introduced by a line that is only the name, or that ends in a colon."""
        lines, line = self._lines, self._lines[first]
        has_a_colon = _ends_in_a_colon(line)
        labels = is_headed_by if has_a_colon else is_only_about
        is_label = len(line) <= _LONGEST_LABEL and labels(line, self._search.find_sure(line))
        if not (is_label or has_a_colon) or is_row(line):
            return
        action: Action = "cut" if is_label else "doubt"
        if is_label and first and _CLOSING.fullmatch(lines[first - 1].strip()):
            letter = takewhile(lambda at: not _CLOSING.fullmatch(lines[at].strip()), range(first - 2, -1, -1))
            self._claim((at for at in letter if WORD.search(lines[at])), "doubt", subjects)
        start = next((at for at in range(first + 1, len(lines)) if lines[at].strip()), len(lines))
        nested = self._run(start, lambda later: indent_of(later) > indent_of(line), over_gaps=True)
        self._claim(nested, action, subjects)
        if ITEM.match(line):
            self._claim(self._run(start, _BULLET.match) if _NUMBERED.match(line) else (), action, subjects)
            lazy = self._run(first + 1, lambda later: not (ITEM.match(later) or HEADING.match(later)))
            self._claim(lazy, action if self._is_markdown else "doubt", subjects)
            return
        above = "".join(lines[max(first - 2, 0) : first])
        is_set_off = has_a_colon or line.lstrip().startswith(("**", "__"))
        is_listed = _ends_in_a_colon(above) or (first > 0 and are_alike(line, lines[first - 1]))
        is_an_item = _BULLET.match if start > first + 1 and is_label else ITEM.match
        if listed := self._run(start, is_an_item, over_gaps=has_a_colon):
            is_sure = (is_set_off or start == first + 1) and not is_listed
            self._claim(listed, action if is_sure else "doubt", subjects)
        elif has_a_colon or start == first + 1 or not (first and _TEXT.match(lines[first - 1])):
            self._claim(self._until_the_next_entry(line, start, is_listed=is_listed), "doubt", subjects)

    def _turn(self, first: int) -> bool:
        """Claims a subject's turn in a chat export or transcript, up to the next line with a time or a speaker."""
        if not ((turn := _TURN.match(self._lines[first])) and (subjects := self._speakers(turn[1] or turn[2]))):
            return False
        rest = self._run(first + 1, lambda line: not (_TIMED.match(line) or _TURN.match(line) or LOG_LINE.match(line)))
        self._claim([first, *rest], "cut", subjects)
        self._scope.addressed |= subjects
        return True

    def _row(self, number: int) -> None:
        """In a table's row that only refers to a subject, masks the name and keeps the rest."""
        above = list(takewhile(lambda at: is_row(self._lines[at]), range(number - 1, max(number - _MOST_ROWS, -1), -1)))
        if is_row(self._lines[number]) and len(above) > 1:
            header, cells = (map(str.strip, cells_of(self._lines[at])) for at in (above[-1], number))
            kind, subjects, cleared, _ = ownership_of(dict(zip(header, cells, strict=False)), self._search)
            self._claim([number] if kind == "refers" and cleared else (), "mask", subjects)

    def _run(self, start: int, fits: Callable[[str], object], *, over_gaps: bool = False) -> list[int]:
        lines = self._lines
        run = takewhile(lambda at: fits(lines[at]) if lines[at].strip() else over_gaps, range(start, len(lines)))
        return [at for at in run if lines[at].strip()]

    def _until_the_next_entry(self, label: str, start: int, *, is_listed: bool) -> list[int]:
        lines = self._lines
        own = field[0] if (field := LABEL.match(label)) else "\0"
        below = self._run(start, lambda line: not (HEADING.match(line) or LOG_LINE.match(line) or line.startswith(own)))
        for at, later in enumerate(below):
            # "New York" looks like the next name, but no card like this one follows it.
            is_next_card = at + 1 < len(below) and are_alike(lines[start], lines[later + 1])
            may_be_next = not at or is_listed or is_next_card or not is_name_like(label)
            is_next = may_be_next and are_alike(label, lines[later])
            if is_next or not any(map(str.isalnum, lines[later])):
                return below[:at]
        return below

    def _cards(self) -> Iterator[dict[str, tuple[list[int], str]]]:
        """Runs of `Field: value` lines. A card ends where its first field, or a name, comes again."""
        card: dict[str, tuple[list[int], str]] = {}
        last, is_spread = -1, False
        for number, line in enumerate(self._lines):
            if not line.strip():
                continue
            if card and indent_of(line) > indent_of(self._lines[next(iter(card.values()))[0][0]]):
                next(reversed(card.values()))[0].append(last := number)
                continue
            field = None if LOG_LINE.match(line) else _FIELD.fullmatch(line)
            key, value = [each.strip() for each in field.groups() if each is not None] if field else ("", "")
            key = "name" if key == "FN" else key
            is_again = key in card and (key == next(iter(card)) or party_of(key) in ("self", "holder", "speaker"))
            is_spread = number > last + 1 if len(card) == 1 else is_spread
            if card and (not field or is_again or (number > last + 1) != is_spread):
                yield card
                card = {}
            if field:
                card.setdefault(key, ([], value))[0].append(number)
            last = number
        if card:
            yield card

    def _card(self, card: dict[str, tuple[list[int], str]]) -> None:
        for key, (numbers, _) in card.items():
            if subjects := self._speakers(key):
                self._claim(numbers, "cut", subjects)
                self._scope.addressed |= subjects if len(card) > 1 else set()
        record = {key: value for key, (_, value) in card.items()}
        is_mail = len(card) > 1 and any(map(_MESSAGE_START.match, card))
        is_front_matter = next(iter(card.values()))[0][0] == 1 and self._lines[0].strip() == "---"
        is_named = is_mail or is_front_matter or any(party_of(key) == "self" for key in record)
        is_a_listing = all(map(is_name_like, record.values())) and not is_named
        is_a_table = is_row(self._lines[next(iter(card.values()))[0][0]])
        is_a_chat = any(ROLES.get(key.lower()) == "assistant" for key in record)
        is_a_plain_table = is_a_table and not any(party_of(key) in ("self", "contact") for key in record)
        if is_a_listing or is_a_chat or is_a_plain_table:
            return
        kind, subjects, cleared, _ = ownership_of(record, self._search)
        if kind == "none" and (titled := self._heading_a_title(record)):
            kind, subjects = "unclear", titled
        if kind in ("own", "about") and is_front_matter:
            self._front_matter(card, subjects)
            return
        numbers = [number for key, (own, _) in card.items() if kind != "refers" or key in cleared for number in own]
        is_addressed = is_mail and kind == "refers" and "to" in map(plain, cleared)
        if kind != "none":
            self._claim(self._table_around(numbers) if is_a_table else numbers, _action(kind), subjects)
        if is_mail and (kind in ("own", "about") or is_addressed):
            end = max(number for own, _ in card.values() for number in own) + 1
            body = self._run(end, lambda line: not _MESSAGE_START.match(line), over_gaps=True)
            self._claim(body, "cut" if kind == "own" else "doubt", subjects)

    def _front_matter(self, card: dict[str, tuple[list[int], str]], subjects: frozenset[int]) -> None:
        """Claims the whole document if its front matter gives the subject as its name or title."""
        theirs = {key: numbers for key, (numbers, value) in card.items() if self._search.find_sure(value)}
        self._claim((number for numbers in theirs.values() for number in numbers), "cut", subjects)
        if any(party_of(key) in ("self", "title") for key in theirs):
            self._claim(range(len(self._lines)), "cut", subjects)
        else:
            self._claim((at for at, line in enumerate(self._lines) if WORD.search(line)), "doubt", subjects)

    def _heading_a_title(self, record: dict[str, str]) -> frozenset[int]:
        titles = ((value, self._search.find_sure(value)) for key, value in record.items() if party_of(key) == "title")
        return frozenset(m.subject for title, found in titles if found and is_headed_by(title, found) for m in found)

    def _table_around(self, numbers: list[int]) -> list[int]:
        above = takewhile(lambda at: is_row(self._lines[at]), range(min(numbers) - 1, -1, -1))
        return [*numbers, *list(above)[:2]]

    def _speakers(self, label: str) -> frozenset[int]:
        """The subjects whom a speaker's label names."""
        named = {match.subject for match in label_in(label, self._search) if self._search.acts_on(match)}
        return frozenset(named | {n for n in self._scope.introduced if is_part_of_the_name(label, self._search, n)})

    def _fields_in_a_line(self, number: int) -> None:
        """Claims a log line or a printed object by its `key=value` fields."""
        if not (pairs := pairs_in(self._lines[number])):
            return
        kind, subjects, cleared, _ = ownership_of(dict(pairs), self._search)
        owners = [(name, value) for name, value in pairs if owner_rank(name) or party_of(name) == "self"]
        if len(dict(owners)) < len(set(owners)):  # the line holds several people's records
            subjects |= self._search.owning(value for _, value in owners)
            self._claim([number] if subjects else (), "doubt", subjects)
        elif kind == "refers":
            self._claim([number] if cleared and len(pairs) > 1 else (), "mask", subjects)
        elif kind != "none":
            self._claim([number], _action(kind), subjects)


def _action(kind: str) -> Action:
    return "doubt" if kind in ("unclear", "namesake") else "cut"


def _ends_in_a_colon(text: str) -> bool:
    return text.rstrip("*\r\n ").endswith(":")


def are_alike(one: str, other: str) -> bool:
    """Whether they may be two entries of one listing: two names, two addresses, two files."""
    if all(_FILE.search(each) for each in (one, other)):
        return ("@" in one) == ("@" in other)
    if " " not in one.strip() and not one.strip().istitle():
        return " " not in other.strip() and ("@" in one) == ("@" in other)
    return _shape(one) == _shape(other)


def _shape(line: str) -> str:
    names_marked = NAME.sub("\0", line.strip()[:_LONGEST_LABEL])
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+(?:[.\-'][^\W\d]+)*", "a", names_marked))
