"""Cuts from a document each paragraph, list item or table row that holds a match. The rest keeps its bytes."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise, takewhile
from typing import NamedTuple

from markdown_it import MarkdownIt

from unteach.match.matcher import MASK, Match, is_headed_by, is_only_about

_PARSER = MarkdownIt("commonmark").enable("table").disable("inline")
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
FRONT_MATTER = re.compile(r"---[ \t]*\r?\n((?:[\w\-]+:.*\n)(?:.*\n)*?)---[ \t]*(?:\r?\n|\Z)")
_TURN = re.compile(r"\[?\d{4}-\d\d-\d\d|\[?\d\d?:\d\d|\**[A-Za-z][\w.]*(?: [A-Z][\w.]*){0,2}\**:\** \S|[•▪]")
_DASHES = re.compile(r"-{3,}\s*")
_CARD = re.compile(r"\**(?:full |first )?name\**:", re.I)
_LISTED_FIELD = re.compile(r"(\s*[-*+] +)\**\w[\w .\-]{0,30}\**:")
_ITEM = re.compile(r"\s*(?:[-*+]|\d+[.)]) ")
_BOLD_LINE = re.compile(r"(\*\*|__)[^*_:]*[^*_:.!?]\1\s*")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_GOES_ON = re.compile(r"\s|(?:She|He|They|Her|His|Their)\b")
_MOST_LINES_IN_A_PARAGRAPH = 12
_SHORTEST_WRAPPED = 40
_UNITS = {"paragraph_open", "heading_open", "list_item_open", "tr_open", "fence", "code_block", "html_block"}


class Block(NamedTuple):
    first: int
    end: int
    heading: int = 0
    is_item: bool = False
    table_end: int = 0
    """Set for a table's header."""


class Cut(NamedTuple):
    text: str
    neighbours: list[tuple[int, str]]
    """The line, in the original, and the text of each block that stood beside one that was cut."""


def cut_document(text: str, find: Callable[[str], Sequence[Match]], *, is_file: bool = False) -> Cut:
    neighbours: list[tuple[int, str]] = []
    while matches := find(text):  # closing a gap can bring the halves of a name together
        lines = LINE.findall(text)
        if len(lines) == 1:
            return Cut("", neighbours)
        # A few lines in a cell are one memory. In a file with no blank line, they are likelier one each.
        blocks = _blocks(text, lines, fewest_listed=2 if is_file else 4)
        gone = _lines_to_cut(lines, blocks, matches, find)
        gone -= _keep_the_frame(lines, blocks, gone, find)
        neighbours = neighbours or _neighbours(lines, blocks, gone)
        text = _without(lines, gone)
    return Cut(text, neighbours)


def _blocks(text: str, lines: Sequence[str], fewest_listed: int) -> list[Block]:
    start = len(LINE.findall(front[0])) if (front := FRONT_MATTER.match(text)) else 0
    blocks = [Block(line, line + 1) for line in range(1, start - 1)]
    table_end = items = 0
    is_listing = len(lines) >= fewest_listed and not re.search(r"\n\s*\n", text.strip())
    for token in _PARSER.parse("\n" * start + "".join(_with_rules_marked(lines[start:]))):
        items += {"list_item_open": 1, "list_item_close": -1}.get(token.type, 0)
        first, end = token.map or (0, 0)
        if token.type == "table_open":
            table_end = end
        elif token.type == "tr_open" and table_end:
            blocks.append(Block(first, end, table_end=table_end))
            table_end = 0
        elif token.type == "list_item_open":
            while end > first + 1 and not lines[end - 1].strip():
                end -= 1
            blocks.append(Block(first, end, is_item=True))
        elif token.type == "paragraph_open" and not items:
            blocks += _turns(lines, first, end, is_listing)
        elif token.type in _UNITS and not items:
            blocks.append(Block(first, end, int(token.tag[1]) if token.type == "heading_open" else 0))
    return blocks


def _with_rules_marked(lines: Sequence[str]) -> list[str]:
    """Dashes between two cards would make a heading of the first, whose section would then be the second."""
    marked = list(lines)
    for at in (at for at, line in enumerate(lines) if at and _DASHES.fullmatch(line)):
        if _TURN.match(lines[at - 1]) or (at > 1 and lines[at - 1].strip() and lines[at - 2].strip()):
            marked[at] = "***" + line_ending(lines[at])
    for at in range(1, len(lines) - 1):  # a title between two lists would be part of the item above it
        if _BOLD_LINE.fullmatch(lines[at]) and _ITEM.match(lines[at - 1]) and _ITEM.match(lines[at + 1]):
            marked[at] = "<!---->" + line_ending(lines[at])
    return marked


def _turns(lines: Sequence[str], first: int, end: int, is_listing: bool) -> list[Block]:
    """A transcript or a log has a record on each line, though Markdown takes them for one paragraph."""
    starts = [line for line in range(first, end) if _TURN.match(lines[line])]
    if len(starts) < 2 or starts[0] != first:
        is_listed = (is_listing or end - first > _MOST_LINES_IN_A_PARAGRAPH) and not _is_wrapped(lines[first:end])
        starts = [first, *(line for line in range(first + 1, end) if is_listed and not _GOES_ON.match(lines[line]))]
    elif _CARD.match(lines[first]):  # "Name: ..." over "Phone: ..." is one record
        starts = [start for start in starts if _CARD.match(lines[start])]
    return [Block(start, stop) for start, stop in zip(starts, [*starts[1:], end], strict=True)]


def _is_wrapped(lines: Sequence[str]) -> bool:
    """Prose breaks in mid-sentence, at a steady width, and its lines begin with all sorts of words."""
    breaks = sum(
        len(line) >= _SHORTEST_WRAPPED and line.rstrip()[-1:] not in ".!?" and later[0].islower()
        for line, later in pairwise(lines)
    )
    beginnings = {re.split(r"[\s=:]", line, maxsplit=1)[0] for line in lines}
    return 2 * breaks >= len(lines) - 1 and 2 * len(beginnings) > len(lines)


def _keep_the_frame(
    lines: list[str], blocks: Sequence[Block], gone: set[int], find: Callable[[str], Sequence[Match]]
) -> set[int]:
    """Rewrites, and gives, the lines that what stays cannot do without: a section's heading and a table's header."""
    kept = set()
    for block, later in zip(blocks, [*blocks[1:], None], strict=False):
        if block.first not in gone:
            continue
        if block.heading and later and later.first not in gone:  # else its text would join the section above
            lines[block.first] = f"{'#' * block.heading} {MASK}{line_ending(lines[block.first])}"
            kept.add(block.first)
        elif block.table_end and block.first + 1 not in gone:
            theirs = {
                at for at, cell in enumerate(_CELL_BORDER.split(lines[block.first].strip().strip("|"))) if find(cell)
            }
            for number in range(block.first, block.table_end) if theirs else ():
                cells = _CELL_BORDER.split(lines[number].strip().strip("|"))
                others = "|".join(cell for at, cell in enumerate(cells) if at not in theirs)
                lines[number] = f"|{others}|{line_ending(lines[number])}"
                kept.add(block.first)
    return kept


def line_ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _lines_to_cut(
    lines: Sequence[str], blocks: Sequence[Block], matches: Sequence[Match], find: Callable[[str], Sequence[Match]]
) -> set[int]:
    ends, gone = list(accumulate(map(len, lines))), set[int]()
    innermost = {line: number for number, block in enumerate(blocks) for line in range(block.first, block.end)}
    touched = {line for m in matches for line in range(bisect_right(ends, m.start), bisect_right(ends, m.end - 1) + 1)}
    for number in {innermost[line] for line in touched if line in innermost}:
        block, end = blocks[number], blocks[number].end
        if block.is_item and end == block.first + 1:  # a longer item is a card by itself
            end = max(end, _end_of_the_card(lines, block.first, find))
        if _is_their_title(lines, blocks[number : number + 2], find):
            # What stands under the subject's name is about the subject.
            for later in blocks[number + 1 :]:
                if 0 < later.heading <= block.heading or not (block.heading or (later.is_item and not block.is_item)):
                    break
                end = max(end, later.end)
        gone.update(range(block.first, end))
    return gone | touched


def _is_their_title(lines: Sequence[str], blocks: Sequence[Block], find: Callable[[str], Sequence[Match]]) -> bool:
    """Of the first of these blocks: a heading, a name with a colon or in bold, or a bare name right over a list."""
    block, *later = blocks
    text, above = "".join(lines[block.first : block.end]), lines[max(block.first - 2, 0) : block.first]
    if block.heading or _ends_in_a_colon(text):
        return is_headed_by(text, find(text))
    if _ends_in_a_colon("".join(above)):  # "Notes by:"
        return False
    is_over_a_list = any(each.is_item and each.first == block.end for each in later)
    if _BOLD_LINE.fullmatch(text):
        is_over_bullets = any(lines[each.first].startswith(("- ", "* ", "+ ")) for each in later)
        return (is_over_a_list or is_over_bullets) and is_headed_by(text, find(text))
    return is_over_a_list and not "".join(above[-1:]).strip() and is_only_about(text, find(text))


def _ends_in_a_colon(text: str) -> bool:
    return text.rstrip("*\r\n ").endswith(":")


def _end_of_the_card(lines: Sequence[str], first: int, find: Callable[[str], Sequence[Match]]) -> int:
    """In a list of fields that opens with "Name:", each name begins a record."""
    own = _LISTED_FIELD.match(lines[first])
    value = lines[first][own.end() :] if own else ""
    if not own or ((found := find(value)) and not is_only_about(value, found)):  # a first name alone is not found
        return first

    def is_in_the_list(at: int) -> bool:
        field = _LISTED_FIELD.match(lines[at])
        is_nested = lines[at].strip() and lines[at][: len(own[1])].isspace()
        return bool(is_nested or (field and field[1] == own[1]))

    def is_a_name(at: int) -> bool:
        return lines[at].startswith(own[1]) and bool(_CARD.match(lines[at], len(own[1])))

    opening = min(takewhile(lambda at: is_in_the_list(at) or lines[at].startswith(own[1]), range(first, -1, -1)))
    if not is_a_name(first) or not is_a_name(opening) or not all(map(is_in_the_list, range(opening, first))):
        return first
    rest = takewhile(lambda at: is_in_the_list(at) and not is_a_name(at), range(first + 1, len(lines)))
    return max(rest, default=first) + 1


def _neighbours(lines: Sequence[str], blocks: Sequence[Block], gone: set[int]) -> list[tuple[int, str]]:
    is_cut = [block.first in gone for block in blocks]
    beside = [block for at, block in enumerate(blocks) if not is_cut[at] and any(is_cut[max(at - 1, 0) : at + 2])]
    return [(b.first + 1, "".join(lines[line] for line in range(b.first, b.end) if line not in gone)) for b in beside]


def _without(lines: Sequence[str], gone: set[int]) -> str:
    kept: list[str] = []
    for number, line in enumerate(lines):
        is_spare_blank = not line.strip() and number - 1 in gone and not (kept and kept[-1].strip())
        if number not in gone and not is_spare_blank:
            kept.append(line)
    text = "".join(kept)
    if len(lines) - 1 in gone:
        text = text.rstrip("\r\n") + line_ending(lines[-1])
    return text if text.strip() else ""
