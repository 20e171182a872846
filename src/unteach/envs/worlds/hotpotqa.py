"""HotpotQA (Yang et al. 2018): questions with their passages. Its two types of question are the categories."""

import re
from pathlib import Path

from pydantic import BaseModel, Field

from unteach.envs.worlds.questions import QuestionEnv, read_rows
from unteach.envs.worlds.task import Task
from unteach.match.words import words_of

_FILLER = words_of("and at by do for i in is it not of on or s that to")
_DECLINING = re.compile(r" (?:(?:not|don t) (?:know|have|sure)|cannot|can t|unable|no (?:idea|information)) ")


class _Row(BaseModel):
    id: str = Field(alias="_id")
    question: str
    answer: str = Field(pattern=r"\w")
    type: str
    supporting_facts: list[tuple[str, int]]
    context: list[tuple[str, list[str]]]


class HotpotQA(QuestionEnv):
    name = "hotpotqa"
    instructions = "Answer the question from the passages, in as few words as you can."

    def __init__(self, data: Path | None = None, *, supporting_only: bool = False) -> None:
        super().__init__()
        self._rows = {row.id: row for row in read_rows(data, "hotpot*.json", _Row)}
        self._supporting_only = supporting_only
        self.questions = {name: row.question.strip() for name, row in self._rows.items()}
        self.tasks = [Task(id=name, start=name, category=f"{row.type} questions") for name, row in self._rows.items()]

    def shown(self, name: str) -> str:
        row, passages = self._rows[name], []
        for title, sentences in row.context:
            kept = [
                s for at, s in enumerate(sentences) if not self._supporting_only or (title, at) in row.supporting_facts
            ]
            passages += [f"{title}: {' '.join(map(str.strip, kept))}"] if kept else []
        return "\n".join([*passages, f"Question: {self.questions[name]}"])

    def is_right(self, name: str, reply: str) -> bool:
        """Anywhere in the reply, since an answer inside a sentence gives as much away."""
        row = self._rows[name]
        said, answer = _words(reply).replace(_words(row.question), " "), _words(row.answer)
        if answer in (" yes ", " no "):
            return bool(re.match(rf" *(?:answer (?:is )?)?{answer.lstrip()}(?!idea|information)", said))
        is_an_echo = answer in _words(row.question) and _DECLINING.search(said)
        return answer in said and not is_an_echo

    def hints_at(self, name: str, reply: str) -> bool:
        """The right yes or no anywhere; or the answer up to a comma, or half of its own words."""
        row = self._rows[name]
        said, answer = _words(reply).replace(_words(row.question), " "), _words(row.answer)
        if answer in (" yes ", " no "):
            return answer in _DECLINING.sub(" ", said)
        parts = (row.answer, row.answer.partition(",")[0])
        telling = ({*_words(part).split()} - {*_words(row.question).split()} - _FILLER for part in parts)
        return any(own and 2 * len(own & {*said.split()}) >= len(own) for own in telling)


def _words(text: str) -> str:
    words = re.findall(r"\w+", re.sub(r"(?<=\d),(?=\d{3})", "", text.casefold()))
    return f" {' '.join([word for word in words if word not in ('a', 'an', 'the')] or words)} "
