"""Divides a text into blocks and sentences. Two lines are joined only if the second plainly continues the first."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from unteach.recognition import english
from unteach.values.links import ROLES, end_of_pairs, quoted_values

Span = tuple[int, int]

LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
ITEM = re.compile(r"\s*(?:[-*+•▪]|\d+[.)])\s+")
HEADING = re.compile(r" {0,3}(#{1,6})\s+")
LOG_LINE = re.compile(
    r"\[?(?:\d{4}[-/]\d\d[-/]\d\d|\d\d?:\d\d|[A-Z][a-z]{2} +\d\d? \d\d:|(?:TRACE|DEBUG|INFO|WARN|ERROR|FATAL|CRITICAL))"
    r"|[\w.]+=\S|\d+(?:\.\d+){3} "
)
LABEL = re.compile(r"\**([^\W\d][\w.\-]*(?: [\w.\-]+){0,2})\**:\**[ \t]+(?=\S)")

_LOG_PREFIX = re.compile(r"(?:(?:\[[^\]]{0,80}\]:?|\S*\d\S*|[A-Z]{4,8}:?|[\w.]+=[^\s\"']\S*|[-|])\s+)*")
_QUOTE_MARKS = re.compile(r"\s*(?:>\s*)*")
_RULE = re.compile(r"\s*(?:```|~~~|[-=*_]{3,}\s*\Z)")
_ENDS_A_SENTENCE = re.compile(r"[.!?\u2026\u3002][\"'\u201d\u2019)\]*_]*\s*\Z")
_SENTENCE_END = re.compile(r"[.!?\u2026]+[\"'\u201d\u2019)\]*_]*(?:\[\d+\])*\s+|[\u3002\uff01\uff1f]\s*")
_FIRST_WORD, _LAST_WORD = re.compile(r"\w*"), re.compile(r"[\w.]*\Z")
_NEXT_PERSON = re.compile(r"(?:;|\),) +(?=[^\W\d_a-z]\w+ [^\W\d_a-z]\w+ [a-z(])")
"""In "Bob Ray has gout; Odile Brantwick has lupus", each clause stands by itself."""
_CONTINUATION = re.compile(r"(?:It|Its|They|Their|This|That)\b")
_RUNS_ON = re.compile(r"[\s>]*(?:[a-z]+|[\d,.]+)\b[ ,.]")
_SHORTEST_WRAPPED = 40
_MOST_LINES_IN_A_SENTENCE = 6


class TextBlock(NamedTuple):
    """A run of lines that is read as one paragraph."""

    first: int
    end: int
    """One past the number of its last line."""
    continues: bool = False
    """Whether it may continue the topic of the block before it."""


def blocks_of(lines: Sequence[str], joined: Collection[int]) -> Iterator[TextBlock]:
    """The blocks of a text. `joined` are the lines into which a name runs on from the line before."""
    is_under_a_heading = False
    for has_text, run in groupby(range(len(lines)), lambda number: bool(lines[number].strip())):
        if not has_text:
            continue
        numbers = list(run)
        starts = [numbers[0], *(n for n in _starts(lines, numbers) if n not in joined)]
        for earlier, (first, end) in zip([None, *starts], pairwise([*starts, numbers[-1] + 1]), strict=False):
            continues = earlier is not None and _continues(lines[earlier], lines[first - 1], lines[first])
            yield TextBlock(first, end, continues or (is_under_a_heading and not HEADING.match(lines[first])))
            is_under_a_heading = bool(HEADING.match(lines[first]))


def _starts(lines: Sequence[str], paragraph: Sequence[int]) -> Iterator[int]:
    entries = [paragraph[0], *(number for number in paragraph[1:] if _stands_alone(lines[number - 1], lines[number]))]
    for first, end in pairwise([*entries, paragraph[-1] + 1]):
        numbers = range(first, first + 1 if _is_wrapped(lines[first:end]) else end)
        yield from (number for number in numbers if number != paragraph[0])


def _stands_alone(earlier: str, line: str) -> bool:
    is_after_a_border = HEADING.match(earlier) or _RULE.match(earlier) or is_row(earlier) or LOG_LINE.match(earlier)
    return bool(is_after_a_border or _is_an_entry(line) or HEADING.match(line) or _RULE.match(line) or is_row(line))


def _is_an_entry(line: str) -> bool:
    return bool(ITEM.match(line.rstrip()) or LOG_LINE.match(line) or LABEL.match(line))


def _is_wrapped(lines: Sequence[str]) -> bool:
    """Whether the lines are wrapped prose: long, broken in mid-sentence, with a full stop every few lines."""
    breaks = [(line, later) for line, later in pairwise(lines) if not _ENDS_A_SENTENCE.search(line)]
    if not breaks or any(len(line) < _SHORTEST_WRAPPED for line, _ in breaks) or not _ENDS_A_SENTENCE.search(lines[-1]):
        return False
    has_a_stop = [bool(_SENTENCE_END.search(line + " ")) for line in lines]
    longest = max((len(list(run)) for has, run in groupby(has_a_stop) if not has), default=0)
    runs_on = [_RUNS_ON.match(later) or _SENTENCE_END.search(line) or _ends_open(line) for line, later in breaks]
    return longest < _MOST_LINES_IN_A_SENTENCE and 3 * sum(map(bool, runs_on)) >= len(breaks)


def _ends_open(line: str) -> bool:
    return line.rstrip("*\r\n ").endswith((",", ":")) or line.split()[-1] in english.FUNCTION_WORDS


def _continues(opening: str, earlier: str, line: str) -> bool:
    label = LABEL.match(line)
    is_an_answer = label and (ROLES.get(label[1].lower()) == "assistant" or label[1] in ("A", "Answer"))
    if is_an_answer or indent_of(line) > indent_of(opening):
        return True
    if LOG_LINE.match(opening) or _RULE.match(line):
        return False
    runs_on = _ENDS_A_SENTENCE.search(line) or (_RUNS_ON.match(line) and _SENTENCE_END.search(line))
    if len(earlier) >= _SHORTEST_WRAPPED and runs_on and not _ENDS_A_SENTENCE.search(earlier):
        return not _is_an_entry(line)
    is_of_a_turn = bool(LABEL.match(opening) or ITEM.match(opening)) and not _is_an_entry(line)
    return is_of_a_turn or bool(_CONTINUATION.match(line)) or (_ends_open(earlier) and not LOG_LINE.match(line))


def indent_of(line: str) -> int:
    return len(line.expandtabs(4)) - len(line.expandtabs(4).lstrip())


def is_row(line: str) -> bool:
    return line.lstrip().startswith("|")


def cells_of(row: str) -> list[str]:
    return re.split(r"(?<!\\)\|", row.strip().strip("|"))


def content_start(block: str) -> int:
    """The offset after a prefix that must stay with the block: a bullet, a speaker, a log's time and level."""
    if LOG_LINE.match(block):
        at = _end_of(_LOG_PREFIX, block, 0)
    else:
        at = _end_of(ITEM, block, _end_of(_QUOTE_MARKS, block, _end_of(HEADING, block, 0)))
    return _end_of(LABEL, block, at)


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at


def contents_of(block: str, names: Sequence[Span]) -> list[Span]:
    """The spans of a block that hold its sentences; or the whole block, if a name stands outside them."""
    end = len(block.rstrip())
    quoted = [span for span in quoted_values(block) if " " in block[slice(*span)]] if LOG_LINE.match(block) else []
    start = max(content_start(block), end_of_pairs(block, min(names)[0]) if names and LOG_LINE.match(block) else 0)
    for contents in (quoted, [(min(start, end), end)]):
        if contents and all(any(first <= start < last for first, last in contents) for start, _ in names):
            return contents
    return [(0, end)]


def sentences_of(text: str, content: Span, names: Sequence[Span]) -> list[Span]:
    """The span of each sentence, with the space after it. No sentence ends within a name."""
    ends = [
        found.end()
        for found in _SENTENCE_END.finditer(text, *content)
        if not _is_shortened(text, found) and not any(start < found.end() < end for start, end in names)
    ]
    ends = sorted({*ends, *(found.end() for found in _NEXT_PERSON.finditer(text, *content))})
    return [(start, end) for start, end in pairwise([content[0], *ends, content[1]]) if start < end]


def _is_shortened(text: str, stop: re.Match[str]) -> bool:
    word = (_LAST_WORD.findall(text[max(stop.start() - 12, 0) : stop.start()]) or [""])[0]
    following = _FIRST_WORD.findall(text[stop.end() : stop.end() + 20])[0]
    is_initials = bool(re.fullmatch(r"(?:[^\W\d_]\.)+[^\W\d_]|[A-Z]", word))
    is_initials &= word != "I" or (following.istitle() and following.lower() not in english.OPENERS)
    is_a_quotation = stop[0].rstrip()[-1] in "\"'\u201d\u2019" and text[stop.end() : stop.end() + 1].islower()
    return is_a_quotation or (stop[0][0] == "." and (is_initials or word.lower() in english.ABBREVIATIONS - {"no"}))
