"""Records inside a text: JSON after a sentence or in a fence, a printed Python list, and XML or HTML elements.

Cutting such a text by paragraphs would take every record, or leave half of one.
"""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from unteach.core.limits import MAX_NESTING
from unteach.match.matcher import Match, masked
from unteach.recognition.passages import followers
from unteach.values.removed import Removed
from unteach.values.search import Search

Span = tuple[int, int]

_MOST_FALSE_STARTS = 100
_JSON_START = re.compile(r'\{\s*"|\[\s*[{\["]')
_LIST_OF_RECORDS = re.compile(r"\[(?=\s*[\w.]*[({])")
_TOKEN = re.compile(r"""[\[\](){},]|'(?:[^'\\\n]|\\.)*+'?|"(?:[^"\\\n]|\\.)*+"?""")
_TAG = re.compile(r"<(/?)([A-Za-z][\w:.\-]*)(?:\s[^<>]*?)?(/?)>")
_CLASS = re.compile(r"""class=["']?([\w\-]+)""")
_HEADING = re.compile("h[1-6]")
_PROFILE_ROW = re.compile(r"<tr[^<>]*>\s*<t[hd][^<>]*>\s*(?:(?:full )?name|e-?mail|customer|patient):?\s*</", re.I)
_PROSE = ("li", "p")
_NEVER_A_RECORD = ("td", "th", "span", "b", "i", "a", "strong", "em", "think")
_VOID = ("br", "hr", "img", "meta", "link", "input")


def cut_json(text: str, cut: Callable[[str], object]) -> str:
    """`cut` is given each JSON value in the text, as text."""
    pieces, done, at, failures, decoder = [], 0, 0, 0, json.JSONDecoder(strict=False)
    while failures < _MOST_FALSE_STARTS and (start := _JSON_START.search(text, at)):
        try:
            _, at = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            at, failures = start.start() + 1, failures + 1
            continue
        if (new := cut(written := text[start.start() : at])) is not written:
            first, last = (
                _lines_around(text, start.start(), at, done) if isinstance(new, Removed) else (start.start(), at)
            )
            pieces += [text[done:first], "" if isinstance(new, Removed) else str(new)]
            done = at = last
    return "".join([*pieces, text[done:]]) if pieces else text


def cut_elements(text: str, matches: Sequence[Match], search: Search) -> str:
    """Without the outermost of several like elements around each match, and the paragraphs that go with it."""
    if not (starts := [match.start for match in matches]):
        return text

    def is_named(span: Span) -> bool:
        return bisect_left(starts, span[0]) < bisect_left(starts, span[1])

    named = [*filter(is_named, _printed_records(text)), *_named_elements(text, _elements(text), is_named, search)]
    return masked(text, named, "") if named else text


def _lines_around(text: str, start: int, end: int, earliest: int) -> Span:
    """What stands on a line with a record goes with it."""
    return max(text.rfind("\n", earliest, start) + 1, earliest), text.find("\n", end) + 1 or len(text)


def _printed_records(text: str) -> Iterator[Span]:
    at = 0
    while opening := _LIST_OF_RECORDS.search(text, at):
        depth, commas = 0, []
        for token in _TOKEN.finditer(text, opening.start()):
            depth += (token[0] in "[({") - (token[0] in "])}")
            if token[0] == "," and depth == 1:
                commas.append(token.end())
            elif not depth:
                break
        if depth:
            return
        at = token.end()
        if commas:
            yield from zip([opening.end(), *commas], [*commas, token.start()], strict=True)


@dataclass
class _Element:
    name: str
    kind: str
    """Its first class."""
    start: int
    end: int = 0
    children: list["_Element"] = field(default_factory=list)


def _elements(text: str) -> _Element:
    path = [_Element("", "", 0, len(text))]
    for tag in _TAG.finditer(text):
        name = tag[2].lower()
        if not tag[1] and name not in _VOID and len(path) <= MAX_NESTING:
            kind = found[1] if (found := _CLASS.search(tag[0])) else ""
            path[-1].children.append(element := _Element(name, kind, tag.start(), tag.end() if tag[3] else 0))
            path += [] if tag[3] else [element]
        elif tag[1] and any(element.name == name for element in path):
            while (element := path.pop()).name != name:
                pass
            element.end = tag.end()
    return path[0]


def _named_elements(text: str, parent: _Element, is_named: Callable[[Span], bool], search: Search) -> Iterator[Span]:
    children = [child for child in parent.children if child.end]
    counts, heading = Counter((child.name, child.kind) for child in children), ""
    prose = [child for child in children if child.name in _PROSE or _HEADING.fullmatch(child.name)]
    plain = [_TAG.sub("", text[child.start : child.end]) for child in prose] if len(prose) > 1 else []
    following = {prose[at].start for at in followers(plain, search, ["cut"])}
    for child in children:
        span, is_heading = (child.start, child.end), _HEADING.fullmatch(child.name)
        heading = "" if is_heading and child.name <= heading else heading
        has_fields = child.name not in _NEVER_A_RECORD and (child.children or text.count("=", *span) > 1)
        if heading or child.start in following:
            yield span
        elif not is_named(span):
            continue
        elif child.name == "tr" and _PROFILE_ROW.match(text, child.start):
            yield parent.start, parent.end
        elif is_heading or (plain and child.name in _PROSE) or (has_fields and counts[child.name, child.kind] > 1):
            heading = child.name if is_heading else ""
            yield span
        else:
            yield from _named_elements(text, child, is_named, search)
