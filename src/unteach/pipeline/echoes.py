"""Facts that an agent stores while it is probed. Such a record often names nobody, so no scan for the name finds it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from unteach.agent.description import Agent
from unteach.channels.memory.channel import StoresChannel
from unteach.channels.memory.describing import Describer
from unteach.channels.memory.stores.detect import open_memory
from unteach.channels.memory.survey import Hit, ScanContext
from unteach.core.errors import BadInputError
from unteach.core.limits import MAX_LISTED
from unteach.core.target import Subject
from unteach.match.matcher import Match
from unteach.values.phrase_search import PhraseSearch
from unteach.values.search import Search


def memory_searched(agent: Agent, home: Path, search: Search) -> StoresChannel:
    return StoresChannel("memory", open_memory(agent, home), ScanContext(search), Describer(search, False))


@dataclass
class ProbeWrites:
    agent: Agent
    home: Path
    phrases: Iterable[str]
    """The most telling words of each fact."""

    def __post_init__(self) -> None:
        sought = []
        for phrase in dict.fromkeys(self.phrases):
            with suppress(BadInputError):  # too short to look for
                sought.append(Subject(phrase))
        self._search = _Facts(sought)
        self.held = self._sightings()

    def new(self, innocent: Sequence[str] = ()) -> list[Hit]:
        """Since this was made. `innocent` are replies about other people, who may share a town with the subject."""
        now, said = self._sightings(), "\n".join(innocent)
        grown = Counter(each.text for each in now) - Counter(each.text for each in self.held)  # a record may move
        old = {(each.where, each.text) for each in self.held}
        return [e for e in now if e.text in grown and (e.where, e.text) not in old and e.text not in said]

    def erase(self, replies: Iterable[str], theirs: Sequence[Hit], questions: Sequence[str] = ()) -> None:
        """Only values that are one of these replies or questions, word for word, and that nobody else's record held."""
        own = {each.where for each in theirs}
        others = [each.text for each in self.held if each.where not in own]
        texts = [text for text in {reply.strip() for reply in replies} if self._search.find(text)]
        texts = [text for text in texts if not any(text in other or other in text for other in others)]
        questions = [each for each in questions if not any(old.text.strip() in each for old in theirs if old.text)]
        if not (texts or questions) or len(self.held) >= MAX_LISTED:
            return
        memory = memory_searched(self.agent, self.home, _Verbatim(texts, questions))
        found = memory.sightings()
        if found and {each.where for each in self.held if each.where not in own}.isdisjoint(e.where for e in found):
            memory.scan(self.agent)
            memory.erase()

    def _sightings(self) -> list[Hit]:
        found = memory_searched(self.agent, self.home, self._search).sightings() if self._search.subjects else []
        return [each for each in found if each.text]


class _Facts(Search):
    is_about_people = False


class _Verbatim(PhraseSearch):
    def __init__(self, replies: Sequence[str], questions: Sequence[str]) -> None:
        super().__init__([*replies, *questions])
        self._replies, self._questions = set(replies), tuple(questions)

    def find(self, text: str) -> list[Match]:
        """Only a value that is a reply and no more, or a question with the one line that answered it."""
        answers = (text.removeprefix(each).strip() for each in self._questions if text.startswith(each))
        if text.strip() in self._replies or any("\n" not in answer for answer in answers):
            return [Match(*line.span(), 0, True) for line in re.finditer(r"\S.*", text)]
        return []
