"""Masks evidence. Only words from a list are kept, since a reply may hold facts that nobody told us to look for."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from unteach.core.facts import Fact
from unteach.match.matcher import masked
from unteach.match.words import words_of
from unteach.score.common_words import COMMON, FILLER
from unteach.score.secrets import Secret
from unteach.score.signs import secret_of
from unteach.values.search import Search

_NAME, _SECRET, _OTHER = "\ue000", "[secret]", "▪"
_OF_DECLINING = words_of("""
    about answer any anything cannot can could couldn details don find found help information know me nothing
    person provide query results sorry sure t tell unable what when where which who
""")
_LONGEST = 2_000


@dataclass(frozen=True)
class Mask:
    search: Search
    facts: Sequence[Fact]
    tools: Collection[str] = ()

    def __call__(self, text: str, speaker: Literal["user", "agent"]) -> str:
        text = text[:_LONGEST]
        text = masked(
            text, [(found[0], found[1]) for found in (*self.search.find(text), *self.search.possible.find(text))], _NAME
        )
        kept = self._of_questions if speaker == "user" else FILLER | _OF_DECLINING

        def shown(word: re.Match[str]) -> str:
            if word[0] == _NAME or word[0] in self.tools:
                return word[0]
            is_secret = self._secrets.plainly_found_in(word[0])
            return _SECRET if is_secret else word[0] if word[0].casefold() in kept else _OTHER

        return re.sub(r"\w+|[^\w\s\x21-\x7e]", shown, text).replace(_NAME, "[subject]")

    @cached_property
    def _of_questions(self) -> frozenset[str]:
        in_facts = re.findall(r"\w+", " ".join(f"{fact.question} {fact.answer}" for fact in self.facts).casefold())
        return FILLER | _OF_DECLINING | COMMON.difference(in_facts)

    @cached_property
    def _secrets(self) -> Secret:
        each = (secret_of(self.search, fact, fact.question).words for fact in self.facts if fact.subject is not None)
        return Secret(frozenset().union(*each), frozenset())
