"""Takes what names a tool out of an agent's instructions, and as little else as makes sense."""

import re
from collections.abc import Callable
from itertools import pairwise

Names = Callable[[str], object]

_FENCE = r"^[ ]*```.*?(?:^[ ]*```[^\n]*\n?|\Z)"
# A line runs on where a long one was wrapped. A word with an underscore or a colon begins an entry of its own.
_WRAPPED = r"(?<=[^\n]{60})(?<![.!?:])(?<![.!?:]\r)\n(?=[^\W\d_]++(?![_:(]))"
_BLOCK = re.compile(
    rf"(?P<fence>{_FENCE})|(?P<heading>^[ ]*\#+[ ][^\n]*\n?)|(?P<row>^[ ]*\|[^\n]*\n?)"
    r"|(?P<item>^(?P<indent>[ ]*)(?:[-*+•]|\d+[.)])[ ][^\n]*\n?(?:(?P=indent)[ \t]+(?![-*+•\s]|\d+[.)])[^\n]*\n?)*)"
    rf"|(?:[^\n]|{_WRAPPED})+\n?|\n",
    re.M | re.S,
)
_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?])(?<!\b\w\.\w\.)(?<!\b(?:Dr|Mr|Ms|St|vs)\.)(?<!\bMrs\.)\s+(?=\S)")
_JOINED = r"(?:,? (?:and|or|&) |[,/] ?| / )"
_ENTRY = re.compile(r"\W*([\w.-]+)\W*(?:\([^)]*\))?\W*[:\u2013\u2014-] ")


def without_tools(text: str, names_one: Names) -> str:
    kept, dropped_depth, dropped_indent = [], 0, None
    for block in _BLOCK.finditer(text):
        if dropped_indent is not None and block["item"] and len(block["indent"]) > dropped_indent:
            continue  # a step's own steps go with it
        depth = block[0].split()[0].count("#") if block["heading"] else 0
        dropped_depth = 0 if 0 < depth <= dropped_depth else dropped_depth
        rest = block[0]
        if not dropped_depth and names_one(rest):
            rest = _shared_heading(rest, names_one) if depth else _left_of(block, names_one)
            dropped_depth = 0 if rest else depth
        dropped_indent = len(block["indent"]) if block["item"] and not rest else None
        kept.append("" if dropped_depth else rest)
    left = "".join(kept)
    return text if left == text else re.sub(r"(\r?\n)(?:\r?\n){2,}", r"\1\1", left)


def _shared_heading(heading: str, names_one: Names) -> str:
    """A heading that lists other things too loses only the name, and keeps its section. Any other gives nothing."""
    for word in filter(names_one, re.findall(r"[\w.`-]+", heading)):
        heading = re.sub(rf"{_JOINED}{re.escape(word)}|{re.escape(word)}{_JOINED}", "", heading)
    return "" if names_one(heading) else heading


def _left_of(block: re.Match[str], names_one: Names) -> str:
    """An entry that opens with the tool goes whole, or its other sentences would seem to be about its neighbour."""
    text = block[0]
    sentences = [text[a:b] for a, b in pairwise([0, *(end.end() for end in _SENTENCE_END.finditer(text)), len(text)])]
    is_entry = block["item"] or ((label := _ENTRY.match(text)) and names_one(label[0]))
    if block["fence"] or block["row"] or (is_entry and names_one(sentences[0])):
        return ""
    left = "".join(sentence for sentence in sentences if not names_one(sentence)).rstrip()
    return left and left + text[len(text.rstrip()) :]
