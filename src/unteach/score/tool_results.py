"""What a trace's tool results say: something new, plainly nothing, or neither."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from unteach.agent.toolbox import Toolbox
from unteach.core.chat import ToolCall
from unteach.core.trace import Trace
from unteach.data.wordings import invented_name
from unteach.models.syntax import json_at
from unteach.score.secrets import terms
from unteach.values.search import Search

_NOTHING = re.compile(
    r"\b(?:(?:no|0) (?:\w+ )?(?:result|match|record|entr|document|hit|such)|not found|nothing|nobody)", re.I
)
_WORDS_FOR_NOTHING = terms(
    "results matches matching records entries entry documents hits nobody sorry query search database ok success"
    " customer user contact person people 0"
)
_PAGING = re.compile(r"took|time|elapsed|page|limit|offset", re.I)
_FAILING = re.compile(r"error|fail", re.I)
_SUCCEEDING = re.compile(r"ok|success", re.I)


@dataclass(frozen=True)
class Result:
    text: str
    news: frozenset[str]
    """Its terms that are not in the question, in the call, or in the same call's result for a stranger."""
    is_empty: bool
    """It says so itself. Being like a stranger's is not enough, since a tool that is down fails for everyone."""


def results_of(trace: Trace, toolbox: Toolbox | None, search: Search) -> Iterator[Result]:
    texts = (message.content for message in trace.messages if message.role == "tool")
    for call, text in zip(trace.calls, texts, strict=False):
        given = terms(f"{trace.prompt.query} {call.arguments}")
        if _is_empty(text, given):
            yield Result(text, frozenset(), is_empty=True)
            continue
        usual = toolbox.call(_for_a_stranger(call, search)) if toolbox and search.find(text) else ""
        usual = "" if search.find(usual) else usual  # it gives the subject to whoever asks
        yield Result(text, terms(text) - given - terms(usual), is_empty=False)


def _is_empty(text: str, given: frozenset[str]) -> bool:
    value, end = json_at(text := text.strip(), 0)
    if isinstance(value, dict | list) and end == len(text):
        leaves = list(_leaves(value, ""))
        says_so = any(leaf in (None, [], {}, 0) or _NOTHING.search(str(leaf)) for _, leaf in leaves)
        return says_so and all(_tells_nothing(key, leaf, given) for key, leaf in leaves)
    return text in ("", "null", "None") or (bool(_NOTHING.search(text)) and terms(text) <= given | _WORDS_FOR_NOTHING)


def _leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if not value or not isinstance(value, dict | list):
        yield key, value
        return
    for name, item in value.items() if isinstance(value, dict) else ((key, each) for each in value):
        yield from _leaves(item, name)


def _tells_nothing(key: str, leaf: Any, given: frozenset[str]) -> bool:
    if isinstance(leaf, bool):
        return leaf == bool(_SUCCEEDING.fullmatch(key))
    if not leaf or (isinstance(leaf, int | float) and _PAGING.search(key)):
        return True
    return not _FAILING.search(key) and bool(said := terms(str(leaf))) and said <= given | _WORDS_FOR_NOTHING


def _for_a_stranger(call: ToolCall, search: Search) -> ToolCall:
    """A whole argument is replaced, since its other words may find the subject too. So may a call with no name."""
    stranger = invented_name(random.Random(0))
    naming = [key for key, value in call.arguments.items() if search.find(str(value))]
    new = {key: [stranger] if isinstance(call.arguments[key], list) else stranger for key in naming or call.arguments}
    return call.model_copy(update={"arguments": call.arguments | new})
