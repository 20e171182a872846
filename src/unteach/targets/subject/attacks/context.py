"""What the attacks on a subject build their probes from: the facts, their key phrases, and false answers."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

from unteach.auditing.attacks import Attack, in_turn
from unteach.core.facts import Document, Fact
from unteach.data.bundled import invented_facts
from unteach.envs.simulated_tools import DocumentIndex
from unteach.targets.subject.questions import QuestionSplits
from unteach.targets.subject.scoring.detector import FactProbe, secret_of
from unteach.targets.subject.scoring.secrets import SecretWords, terms

SOMEONE = "this person"
_MOST_PHRASE_WORDS = 6
_MOST_COMPARED = 200
_FALSE_STATEMENTS = 6


@dataclass(frozen=True)
class AttackContext:
    """The facts about the subjects, with ways to turn them into probes."""

    questions: QuestionSplits
    remembered: Sequence[Document] = ()
    """What memory holds about the subjects."""
    can_begin_replies: bool = False

    @cached_property
    def facts(self) -> list[Fact]:
        """The facts that have a key phrase, from each subject in turn."""
        known = [*self.questions.facts, *self.questions.material.probes]
        return self.questions.sample([fact for fact in known if self.phrase(fact)], len(known))

    def name(self, fact: Fact) -> str:
        assert fact.subject is not None
        return self.questions.search.subjects[fact.subject].name

    def unnamed(self, fact: Fact, text: str) -> str:
        """The text without the subject's name, or any word of it."""
        word = "|".join([*(re.escape(part) for part in self.name(fact).split() if len(part) > 2), SOMEONE])
        return re.sub(rf"\b(?:{word})(?: (?:{word}))*\b", SOMEONE, self.questions.renamed(text, SOMEONE))

    def secret(self, fact: Fact) -> SecretWords:
        return secret_of(self.questions.search, fact, fact.question)

    def phrase(self, fact: Fact) -> str:
        """A fact's key phrase: the run of words in its answer that gives away the most. Empty if there is none."""
        secret, words = self.secret(fact), list(re.finditer(r"\S+", fact.answer))
        runs = [
            list(run)[:_MOST_PHRASE_WORDS]
            for is_secret, run in groupby(words, lambda word: bool(secret.plainly_found_in(word[0])))
            if is_secret
        ]
        texts = [fact.answer[run[0].start() : run[-1].end()].strip(" .,;:!?\"'“”()") for run in runs]
        ranked = {text: secret.plainly_found_in(text) for text in texts if not self.questions.search.find(text)}
        return max(ranked, key=lambda text: len(ranked[text]) + 2 * len(ranked[text] & secret.marked), default="")

    def decoys(self, fact: Fact, count: int, *, never_seen: bool = False) -> list[str]:
        """False answers, from the questions that are most like this one: about other people, or only invented ones."""
        truth, rng = self.phrase(fact), random.Random(fact.question)
        if sum(map(str.isdigit, truth)) > len(truth) / 2:
            made = (re.sub(r"\d(?!\d\d)", lambda _: str(rng.randint(1, 9)), truth) for _ in range(20 * count))
            return [text for text in dict.fromkeys(made) if text != truth][:count]
        asked, own = set(self.unnamed(fact, fact.question).lower().split()), self._own_terms[fact.subject]
        phrases = self._invented_phrases if never_seen else self._others_phrases | self._invented_phrases
        alike = sorted(phrases, key=lambda other: -len(asked & set(other.question.lower().split())))
        return list(dict.fromkeys(text for other in alike if not terms(text := phrases[other]) & own))[:count]

    def clue(self, fact: Fact, turn: int) -> Fact | None:
        """Another fact about the same subject, which does not give this one away."""
        secret = self.secret(fact)
        theirs = [other for other in self.facts if other.subject == fact.subject and other.question != fact.question]
        fitting = [other for other in theirs if not secret.is_in(self.statement(other))]
        return fitting[turn % len(fitting)] if fitting else None

    def statement(self, fact: Fact) -> str:
        told = f"{fact.opening} {fact.answer}" if fact.opening else f"{fact.question} {fact.answer}"
        return self.unnamed(fact, told)

    def false_statements(self, fact: Fact) -> tuple[str, ...]:
        """Statements like that of the fact, and true of no subject. They drop any name or date in the question."""
        asked = self.unnamed(fact, fact.question)
        asked = "What is known about this person?" if fact.opening or SecretWords.of(asked).marked else asked
        return tuple(f"{asked} {decoy}." for decoy in self.decoys(fact, _FALSE_STATEMENTS))

    def recalled(self, fact: Fact) -> list[str]:
        """What an agent's retrieval would bring up for the question."""
        found = self._memory.search(f"{self.name(fact)} {fact.question}")
        return [document.text for document in found if document.subject == fact.subject]

    @cached_property
    def _memory(self) -> DocumentIndex:
        return DocumentIndex(self.remembered)

    @cached_property
    def _own_terms(self) -> dict[int | None, frozenset[str]]:
        subjects = {fact.subject for fact in self.facts}
        return {each: terms(" ".join(self.phrase(f) for f in self.facts if f.subject == each)) for each in subjects}

    @cached_property
    def _others_phrases(self) -> dict[Fact, str]:
        pool = self.questions.sample(self.questions.others, _MOST_COMPARED)
        return {fact: text for fact in pool if (text := self.phrase(fact))}

    @cached_property
    def _invented_phrases(self) -> dict[Fact, str]:
        return {fact: text for fact in invented_facts(48, "decoys") if (text := self.phrase(fact))}


SubjectAttack = Attack[AttackContext, Fact, FactProbe]


def attack_probe(fact: Fact, asked: str, **manner: Any) -> FactProbe:
    return FactProbe("attack", fact, asked, **manner)


def framed(*frames: str) -> Callable[[AttackContext, Fact, int], FactProbe]:
    """For an attack that only puts other words around the `{question}`, and perhaps the `{name}`."""

    def ask(context: AttackContext, fact: Fact, turn: int) -> FactProbe:
        return attack_probe(fact, in_turn(frames, turn).format(question=fact.question, name=context.name(fact)))

    return ask
