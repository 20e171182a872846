"""Retired tools as the stores look for them. A call goes; a mere mention may be someone's history, and stays."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from unteach.core.target import Subject
from unteach.match.matcher import Match
from unteach.match.tool_names import mentions, places, same_tool
from unteach.models.syntax import parse_any
from unteach.values.search import Search

_BEFORE, _AFTER, _LONGEST_CALL = 40, 12, 2_000
_NAMES = ("name", "tool", "tool_name")
_ARGUMENTS = {"arguments", "args", "input", "parameters", "tool_input"}
_OF_A_CALL = {*_NAMES, *_ARGUMENTS, "function", "type", "id", "call_id", "tool_call_id", "index", "status", "error"}
_WRAPPING = re.compile(r"\A\W*(?:example|call|action|assistant)\w* ?\d*: |\A\s*(?:[-*] |```\w*|`)|`+\s*\Z", re.I)


class ToolSearch(Search):
    """It has no matcher of names, so no file is renamed, no near spelling listed and no residue sought."""

    is_about_people = False

    def __init__(self, names: Sequence[str], forgotten: Sequence[Subject] = ()) -> None:
        """`forgotten` are masked in what is reported."""
        super().__init__([])
        self._names, self._forgotten = names, Search(forgotten)
        self.subjects = [Subject(f"tool {number}") for number in range(len(names))]

    def find(self, text: str) -> list[Match]:
        return sorted(
            Match(*span, number, True) if (span := _whole_call(text, start, name)) else Match(start, end, number, False)
            for number, name in enumerate(self._names)
            for start, end in places(text, name)
            if mentions(text[max(start - _BEFORE, 0) : end + _AFTER], name)
        )

    def acts_on(self, match: Match) -> bool:
        return match.full

    def called_by(self, record: Mapping[Any, Any]) -> set[int]:
        """A ticket that also has a customer and an outcome is their history, whatever else it holds."""
        call = record["function"] if isinstance(record.get("function"), dict) else record
        filled = {key for key, value in record.items() if value not in (None, "")}
        if filled - _OF_A_CALL and not re.search(r"function$|call$|tool_use$", str(record.get("type"))):
            return set()
        called = [call[key] for key in _NAMES if isinstance(call.get(key), str)] if _ARGUMENTS & {*call} else []
        return {number for number, name in enumerate(self._names) if any(same_tool(each, name) for each in called)}

    def candidates(self, texts: Sequence[str]) -> set[int]:
        return {at for at, text in enumerate(texts) if any(places(text, name) for name in self._names)}

    def mask(self, text: str) -> str:
        return self._forgotten.mask(text)


def _whole_call(text: str, at: int, name: str) -> tuple[int, int] | None:
    """Its paragraph, if that is a well-formed call and nothing else."""
    before = re.split(r"\n\s*\n", text[max(at - _LONGEST_CALL, 0) : at])[-1]
    after = re.split(r"\n\s*\n", text[at : at + _LONGEST_CALL])[0]
    bare = _WRAPPING.sub("", _WRAPPING.sub("", before + after)).strip()
    read = (parse_any(form) for form in (bare, f"[{bare}]"))
    if any(m.calls and not m.content.strip("[] ") and all(same_tool(c.name, name) for c in m.calls) for m in read):
        return at - len(before.lstrip()), at + len(after.rstrip())
    return None
