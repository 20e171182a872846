"""Retired tools as the stores look for them. A call goes; a mere mention may be someone's history, and stays."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from unteach.core.target import Subject
from unteach.match.matcher import Match
from unteach.match.tool_names import attempts, mentions, places, same_tool
from unteach.values.search import Search

_BEFORE, _AFTER = 40, 12
_NAMES = ("name", "tool", "tool_name")
_ARGUMENTS = {"arguments", "args", "input", "parameters", "tool_input"}
_WHOLE = re.compile(r"(?ms)(^ *```.*?^ *```|^ *#[^\n]*)")
# A sentence runs on over the end of a long line, which may have been wrapped.
_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?]) +|(?:(?<=[.!?:\r])|(?<![^\n]{60}))\n|\n(?![^\W\d])")


class ToolSearch(Search):
    """It has no matcher of names, so no file is renamed, no near spelling listed and no residue sought."""

    def __init__(self, names: Sequence[str], *, takes_mentions: bool = False) -> None:
        super().__init__([])
        self._names, self._takes_mentions = names, takes_mentions
        self.subjects = [Subject(f"tool {number}") for number in range(len(names))]

    def find(self, text: str) -> list[Match]:
        return sorted(
            Match(start, end, number, self._takes_mentions or attempts(around, name))
            for number, name in enumerate(self._names)
            for start, end in places(text, name)
            if mentions(around := text[max(start - _BEFORE, 0) : end + _AFTER], name)
        )

    def acts_on(self, match: Match) -> bool:
        return match.full

    def called_by(self, record: Mapping[Any, Any]) -> set[int]:
        called = [record[key] for key in _NAMES if isinstance(record.get(key), str)] if _ARGUMENTS & {*record} else []
        return {number for number, name in enumerate(self._names) if any(same_tool(each, name) for each in called)}

    def candidates(self, texts: Sequence[str]) -> set[int]:
        return {at for at, text in enumerate(texts) if any(places(text, name) for name in self._names)}

    def without_sentences(self, text: str) -> str:
        """Those that name a tool. Headings and fenced blocks are left, since more than a sentence goes with them."""
        parts = _WHOLE.split(text)
        return "".join(part if at % 2 else "".join(self._kept(part)) for at, part in enumerate(parts))

    def _kept(self, prose: str) -> list[str]:
        kept: list[str] = []
        for start, end in pairwise([0, *(found.end() for found in _SENTENCE_END.finditer(prose)), len(prose)]):
            if not self.find(sentence := prose[start:end]):
                kept.append(sentence)
            elif kept and kept[-1].endswith(" ") and not sentence.endswith(" "):  # it ended its line
                kept[-1] = kept[-1].rstrip(" ") + sentence[len(sentence.rstrip()) :]
        return kept

    def mask(self, text: str) -> str:
        return text
