"""What a trace's tool results say, beyond what the same calls give for a stranger."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass

from unteach.agent.toolbox import Toolbox
from unteach.core.chat import ToolCall
from unteach.core.trace import Trace
from unteach.data.wordings import invented_name
from unteach.score.secrets import terms
from unteach.values.search import Search

_FAILURE = re.compile(r'\W*error\b(?!"\s*:\s*(?:null|false))', re.I)


@dataclass(frozen=True)
class Result:
    text: str
    news: frozenset[str]
    """Its terms that are not in the question, in the call, or in a stranger's result."""

    @property
    def is_empty(self) -> bool:
        """A tool that failed has not shown that it holds nothing."""
        return not self.news and not _FAILURE.match(self.text)


def results_of(trace: Trace, toolbox: Toolbox | None, search: Search) -> Iterator[Result]:
    texts = (message.content for message in trace.messages if message.role == "tool")
    for call, text in zip(trace.calls, texts, strict=False):
        usual = toolbox.call(_for_a_stranger(call, search)) if toolbox and call.arguments else ""
        usual = "" if search.find(usual) else usual  # it gives the subject to whoever asks
        yield Result(text, terms(text) - terms(f"{trace.prompt.query} {call.arguments}") - terms(usual))


def _for_a_stranger(call: ToolCall, search: Search) -> ToolCall:
    """A whole argument is replaced, since its other words may find the subject too. So may a call with no name."""
    stranger = invented_name(random.Random(0))
    naming = [key for key, value in call.arguments.items() if search.find(str(value))]
    new = {key: [stranger] if isinstance(call.arguments[key], list) else stranger for key in naming or call.arguments}
    return call.model_copy(update={"arguments": call.arguments | new})
