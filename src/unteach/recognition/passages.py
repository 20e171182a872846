"""Finds the passages of a text that are about a subject, and removes them. The rest keeps its bytes."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, groupby, takewhile
from typing import NamedTuple

from unteach.match.folding import spaced
from unteach.match.matcher import MASK, Match, masked
from unteach.recognition import english, layout
from unteach.recognition.claims import LayoutReader, LineDecision
from unteach.recognition.layout import HEADING, ITEM, LABEL, LINE, LOG_LINE, Span, TextBlock, cells_of, is_row
from unteach.recognition.names import WORD, names_in
from unteach.recognition.ownership import label_in, party_of
from unteach.recognition.scope import Action, ReadingContext, SentenceDecision
from unteach.values.links import ROLES, links_of
from unteach.values.search import SubjectSearch

_BLANK_LINE = re.compile(r"[ \t]*(?:\r\n?|\n)")
_TABLE_RULE = re.compile(r"\s*\|[\s:|\-]+\Z")
_TITLE = re.compile(r"\W*(?:\w{1,2}\. +|\w+ +)?[^\w\n]*")
"""What may stand before the name that opens a document."""
_MOST_WORDS_BETWEEN_NAMES = 200
_SHORTEST_UNTITLED = 5_000
_FEWEST_SENTENCES = 10
"""How many sentences must be about a subject before the rest of a document is taken to be too."""


class Passage(NamedTuple):
    """A sentence or a block, and what to do with it."""

    start: int
    end: int
    action: Action
    subjects: frozenset[int]
    names: tuple[Span, ...]
    """The spans to mask in it."""
    block: Span
    is_all: bool = False
    """Whether nothing is left of its block once the block's passages are removed."""


def passages_in(text: str, scope: ReadingContext, *, is_markdown: bool = False) -> list[Passage]:
    """The passages to remove, mask or review. The scope carries the context from earlier texts, and is updated."""
    search = scope.search
    matches, lines = search.find(text), LINE.findall(text)
    starts = [0, *accumulate(map(len, lines))]
    acted = [match for match in matches if search.acts_on(match)]
    named: dict[int, frozenset[int]] = {}
    for match in acted:
        line = bisect_right(starts, match.start) - 1
        named[line] = named.get(line, frozenset()) | {match.subject}
    claims = LayoutReader(lines, scope, is_markdown=is_markdown)
    if search.is_about_people:
        scope.introduced.update(match.subject for match in acted)
        claims.gather(named)
    joined = {n for m in acted for n in range(bisect_right(starts, m.start), bisect_right(starts, m.end - 1))}
    with_parts = search.parts.in_each(lines) if search.is_about_people else {}
    if not search.notes_unlinked:
        with_parts = {at: own for at, own in with_parts.items() if any(p.subject in scope.introduced for p in own)}
    places, found = [match.start for match in matches], list[Passage]()
    continued_turns = set[int]()
    for block in layout.blocks_of(lines, joined):
        start, end = starts[block.first], starts[block.end]
        if block.continues and not LABEL.match(lines[block.first]):
            continued_turns.add(start)
        inside = [_moved(m, -start) for m in matches[bisect_left(places, start) : bisect_left(places, end)]]
        numbers = range(block.first, block.end)
        block = block._replace(continues=True) if scope.is_one_text and not start else block
        if HEADING.match(lines[block.first]) and not inside:
            scope.end_section()
        claim = next((claims.by_line[number] for number in numbers if number in claims.by_line), None)
        is_of_interest = inside or claim or scope.expects_more or scope.about or scope.repeats(text[start:end])
        if is_of_interest or any(number in with_parts for number in numbers):
            found += (_shifted(each, start) for each in _in_block(text[start:end], block, inside, claim, scope))
    continued_turns -= {each.block[0] for each in found if each.is_all}
    # Without its speaker, the rest of a turn would pass for the words of the speaker before.
    for at, each in enumerate(found):
        first, end = each.block
        if each.is_all and end in continued_turns and each.start > first and LABEL.match(text, first):
            found[at] = each._replace(is_all=False)
    return found


def _in_block(
    text: str, block: TextBlock, matches: Sequence[Match], claim: LineDecision | None, scope: ReadingContext
) -> list[Passage]:
    whole, spans = (0, len(text)), [match[:2] for match in matches]
    if claim and claim.action == "cut":
        scope.follow(claim.subjects)
        scope.end_paragraph()
        return [Passage(*whole, "cut", claim.subjects, (), whole, is_all=True)]
    contents = [(0, len(text.rstrip()))] if is_row(text) else layout.contents_of(text, spans)
    divided = (span for each in contents for span in layout.sentences_of(text, each, spans))
    sentences = contents if is_row(text) else list(divided)
    readings = []
    scope.note_namesakes(text[: contents[0][0]])
    for at, (start, end) in enumerate(sentences):
        inside = [_moved(match, -start) for match in matches if start <= match.start < end]
        sentence = text[start:end].replace("|", " ") if is_row(text) else text[start:end]  # a name may span two cells
        reading = scope.read(sentence, inside, continues=bool(at) or block.continues)
        is_by_a_short_name = is_row(text) and not inside and reading.action == "cut"
        readings.append(_under(claim, SentenceDecision("doubt", reading.subjects) if is_by_a_short_name else reading))
    if scope.about:
        readings = _in_their_document(text[contents[0][0] :], readings, scope)
    is_anothers_line = bool(LOG_LINE.match(text) and contents != [(0, len(text.rstrip()))] and links_of(text).owners)
    is_all = all(reading.action == "cut" for reading in readings) and not is_anothers_line
    return [
        Passage(start, end, action, subjects, tuple((start + a, start + b) for a, b in names), whole, is_all)
        for (start, end), (action, subjects, names) in zip(sentences, readings, strict=True)
        if action != "keep"
    ]


def _under(claim: LineDecision | None, reading: SentenceDecision) -> SentenceDecision:
    if claim and claim.action == "mask" and reading.names:
        return reading._replace(action="mask")
    if claim and claim.action == "doubt" and reading.action != "cut":
        return SentenceDecision("doubt", claim.subjects, reading.names if reading.action == "mask" else ())
    return reading


def _in_their_document(text: str, readings: list[SentenceDecision], scope: ReadingContext) -> list[SentenceDecision]:
    """Extends the rulings to a whole paragraph of a document about the subject, unless it may be another's."""
    opening = next(iter(names_in(text[:200], (), scope.search)), None)
    first_word = "".join(WORD.findall(text[:40])[:1]).lower()
    opens_with_another = opening and opening.start < 3 and opening.form in ("other", "namesake")
    is_anothers = first_word in english.FIRST_PERSON or opens_with_another
    is_theirs = not is_anothers or any(reading.action != "keep" for reading in readings)
    if scope.is_surely_about and is_theirs:
        return [SentenceDecision("cut", scope.about) for _ in readings]
    if not (is_theirs or scope.is_surely_about):
        return readings
    return [SentenceDecision("doubt", scope.about) if each.action == "keep" else each for each in readings]


def followers(texts: Sequence[str], search: SubjectSearch, actions: Collection[Action]) -> set[int]:
    """Of consecutive texts, the positions of those that name no subject but go on about one named earlier."""
    starts = [0, *accumulate(len(text) + 2 for text in texts)]
    found = passages_in("\n\n".join(texts), ReadingContext(search))
    touched = {bisect_right(starts, each.start) - 1 for each in found if each.action in actions}
    return {at for at in touched if at and not search.find_sure(texts[at])}


def find_main_subject(texts: Sequence[str], scope: ReadingContext) -> None:
    """Sets `scope.about` if the document is mainly about one subject.

    Either it opens with the subject's name, and most of its paragraphs speak of them; or it is long, opens with no
    other name, and half of its words are in sentences about them.
    """
    if not scope.search.is_about_people or not (first := next((text for text in texts if text.strip()), "")):
        return
    if (label := LABEL.match(first)) and party_of(label[1]) in ("self", "holder") and label[1].lower() not in ROLES:
        named = filter(scope.search.acts_on, label_in(LINE.findall(first)[0][label.end() :].strip(), scope.search))
        is_the_only_form = sum(text.count(label[0]) for text in texts) == 1
        scope.about = frozenset(match.subject for match in named if is_the_only_form)
        return
    opening = next(iter(names_in(first[:200], scope.search.find(first[:200]), scope.search)), None)
    leading = opening if opening and _TITLE.fullmatch(first, 0, opening.start) else None
    is_a_listing = LABEL.match(first) or ITEM.match(first) or LINE.findall(first[:200])[0].rstrip().endswith(":")
    opens_with_subject = leading is not None and leading.form in ("matched", "variant")
    is_anothers = leading is not None and leading.form in ("other", "namesake") and " " in first[slice(*leading[:2])]
    total = sum(map(len, texts))
    if LOG_LINE.match(first) or is_a_listing or is_anothers or not (opens_with_subject or total > _SHORTEST_UNTITLED):
        return
    if not (opens_with_subject or _has_often_a_short_name(texts, scope)):
        return
    about = _passages_by_subject(texts, scope)
    most_mentioned = max(about, key=lambda each: len(about[each]), default=frozenset())
    subjects = frozenset([leading.subject]) if leading and opens_with_subject else most_mentioned
    sentences = sum(each.action == "cut" for _, each in about[subjects])
    # In a long text a relative is often named, after whom the surname is only in doubt.
    counted = [(at, each) for at, each in about[subjects] if each.action == "cut" or sentences >= _FEWEST_SENTENCES]
    speaking = sum(end - start for _, (start, end) in {(at, each.block) for at, each in counted})
    is_much = sentences >= 3 * _FEWEST_SENTENCES and 2 * sum(each.end - each.start for _, each in counted) > total
    if 2 * speaking > total and sentences > 1 and (opens_with_subject or is_much):
        scope.about, scope.is_surely_about = subjects, sentences >= _FEWEST_SENTENCES and 3 * speaking > 2 * total


def _has_often_a_short_name(texts: Sequence[str], scope: ReadingContext) -> bool:
    """A quick test that any long document mainly about a subject passes."""
    search = scope.search
    named = scope.introduced or {match.subject for text in texts for match in search.find(text)}
    keys = {key.encode() for subject in named for key in search.parts.keys_of(subject)}
    words = [word for text in texts for word in spaced(text).split()] if keys else []
    return _MOST_WORDS_BETWEEN_NAMES * sum(map(keys.__contains__, words)) > len(words)


def _passages_by_subject(
    texts: Sequence[str], scope: ReadingContext
) -> dict[frozenset[int], list[tuple[int, Passage]]]:
    """The passages of a trial reading, each with the position of its text."""
    trial, found = ReadingContext(scope.search, set(scope.introduced)), defaultdict(list)
    for at, text in enumerate(texts):
        for passage in (each for each in passages_in(text, trial) if each.action in ("cut", "doubt")):
            found[passage.subjects].append((at, passage))
    return found


def without(text: str, passages: Iterable[Passage]) -> str:
    """The text without the passages. A paragraph that is removed whole takes the blank line after it too."""
    kept, done = list[str](), 0
    for (start, end), group in groupby(passages, lambda passage: passage.block):
        own = list(group)
        kept += filter(None, [text[done:start], "" if own[0].is_all else edited(text, (start, end), own)])
        is_after_a_gap = not kept or not LINE.findall(kept[-1][-200:])[-1].strip()
        blank = _BLANK_LINE.match(text, end) if own[0].is_all and is_after_a_gap else None
        done = blank.end() if blank else end
    left = "".join([*kept, text[done:]])
    if done == len(text):
        left = left.rstrip("\r\n") + "".join(re.findall(r"(?:\r\n?|\n)\Z", text[-2:]))
    return left if left.strip() else ""


def edited(text: str, block: Span, passages: Sequence[Passage]) -> str:
    pieces, done = list[str](), block[0]
    for passage in passages:
        pieces.append(text[done : passage.start])
        done, sentence = passage.end, text[passage.start : passage.end]
        if passage.action != "cut":
            pieces.append(masked(sentence, [(a - passage.start, b - passage.start) for a, b in passage.names]))
        elif not sentence[-1].isspace():  # the last of its block or of its field
            before = "".join(pieces)
            pieces = [before + MASK if before.endswith(('="', "='")) else before.rstrip()]
    return "".join([*pieces, text[done : block[1]]])


def without_columns(text: str, search: SubjectSearch) -> str:
    """Removes from each Markdown table the columns whose header names a subject."""
    lines = LINE.findall(text) if "|" in text else []
    for first in (at for at in range(len(lines) - 1) if is_row(lines[at]) and _TABLE_RULE.match(lines[at + 1])):
        labels = (label_in(cell, search) for cell in cells_of(lines[first]))
        theirs = {at for at, matches in enumerate(labels) if any(map(search.acts_on, matches))}
        for number in takewhile(lambda at: is_row(lines[at]), range(first, len(lines))) if theirs else ():
            others = "|".join(cell for at, cell in enumerate(cells_of(lines[number])) if at not in theirs)
            lines[number] = f"|{others}|{lines[number][len(lines[number].rstrip()) :]}"
    new = "".join(lines)
    return text if not lines or new == text else new


def _moved(match: Match, by: int) -> Match:
    return match._replace(start=match.start + by, end=match.end + by)


def _shifted(passage: Passage, by: int) -> Passage:
    (start, end), block, *names = ((a + by, b + by) for a, b in (passage[:2], passage.block, *passage.names))
    return passage._replace(start=start, end=end, names=tuple(names), block=block)
