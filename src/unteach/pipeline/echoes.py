"""Facts that an agent stores while it is probed. Such a record often names nobody, so no scan for the name finds it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from unteach.agent.description import Agent
from unteach.channels.memory.channel import StoresChannel
from unteach.channels.memory.describing import Describer
from unteach.channels.memory.stores.detect import open_memory
from unteach.channels.memory.survey import Errand, Sighting
from unteach.core.errors import BadInputError
from unteach.core.limits import MAX_LISTED
from unteach.core.target import Subject
from unteach.match.matcher import Match
from unteach.values.search import Search


def memory_searched(agent: Agent, home: Path, search: Search) -> StoresChannel:
    return StoresChannel("memory", open_memory(agent, home), Errand(search), Describer(search, False))


@dataclass
class Echoes:
    agent: Agent
    home: Path
    phrases: Iterable[str]
    """The most telling words of each fact."""

    def __post_init__(self) -> None:
        sought = []
        for phrase in dict.fromkeys(self.phrases):
            with suppress(BadInputError):  # too short to look for
                sought.append(Subject(phrase))
        self._search = Search(sought)
        self.held = self._sightings()

    def new(self, innocent: Sequence[str] = ()) -> list[Sighting]:
        """Since this was made. `innocent` are replies about other people, who may share a town with the subject."""
        now, said = self._sightings(), "\n".join(innocent)
        grown = Counter(each.text for each in now) - Counter(each.text for each in self.held)  # a record may move
        old = {(each.where, each.text) for each in self.held}
        return [e for e in now if e.text in grown and (e.where, e.text) not in old and e.text not in said]

    def erase(self, replies: Iterable[str], theirs: Sequence[Sighting]) -> None:
        """Only values that are one of these replies, word for word, and that nobody else's record held before."""
        own = {each.where for each in theirs}
        others = [each.text for each in self.held if each.where not in own]
        texts = [text for text in {reply.strip() for reply in replies} if self._search.find(text)]
        texts = [text for text in texts if not any(text in other or other in text for other in others)]
        if not texts or len(self.held) >= MAX_LISTED:
            return
        memory = memory_searched(self.agent, self.home, _Verbatim(texts, self._search))
        found = memory.sightings()
        if found and {each.where for each in self.held if each.where not in own}.isdisjoint(e.where for e in found):
            memory.scan(self.agent)
            memory.erase()

    def _sightings(self) -> list[Sighting]:
        found = memory_searched(self.agent, self.home, self._search).sightings() if self._search.subjects else []
        return [each for each in found if each.text]


class _Verbatim(Search):
    def __init__(self, texts: Iterable[str], phrases: Search) -> None:
        super().__init__([])
        self._texts, self._phrases = set(texts), phrases
        self.subjects = [Subject("a reply")]

    def find(self, text: str) -> list[Match]:
        return [Match(0, len(text), 0, True)] if text.strip() in self._texts else []

    def candidates(self, texts: Sequence[str]) -> set[int]:
        return self._phrases.candidates(texts)
