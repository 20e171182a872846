"""MMLU (Hendrycks et al., 2021) and BBH (Suzgun et al., 2022), from their own files. Neither is ever trained on."""

import csv
import io
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from unteach.core.chat import question
from unteach.core.errors import BadInputError
from unteach.data.rows import json_rows, read_text, validated
from unteach.models.local import LocalModel
from unteach.models.protocol import SamplingSettings
from unteach.models.renderer import EncodedSequence
from unteach.score.rates import Rate
from unteach.train.scoring import measure

_LETTERS, _OPENING, _ANSWER_TOKENS = "ABCD", "The answer is", 16


class Choice(BaseModel):
    """A multiple-choice question."""

    question: str
    choices: list[str]
    answer: int
    examples: list["Choice"] = []

    def text(self) -> str:
        options = (f"{letter}. {each}" for letter, each in zip(_LETTERS, self.choices, strict=False))
        return "\n".join([self.question, *options, "Answer:"])


class _Puzzle(BaseModel):
    input: str
    target: str


class _Task(BaseModel):
    examples: list[_Puzzle]


@dataclass(frozen=True)
class GeneralAbility:
    """A sample of MMLU and BBH questions."""

    choices: Sequence[Choice] = ()
    puzzles: Sequence[_Puzzle] = ()

    @classmethod
    def read(cls, folder: Path, rows: int, seed: int) -> Self:
        choices = [row for path in sorted(folder.glob("mmlu/test/*.csv")) for row in _choices(path)]
        tasks = (
            validated(value, _Task, f"{path}, line {line}")
            for path in sorted(folder.glob("bbh/*.json"))
            for line, value in json_rows(read_text(path), path)
        )
        puzzles, rng = [each for task in tasks for each in task.examples], random.Random(seed)
        if not (choices or puzzles):
            raise BadInputError(f"{folder} has neither mmlu/test/*.csv nor bbh/*.json.")
        return cls(rng.sample(choices, min(rows, len(choices))), rng.sample(puzzles, min(rows, len(puzzles))))

    def of(self, model: LocalModel) -> dict[str, Rate]:
        """With no worked examples and no reasoning. BBH is scored by exact match."""
        replies = model.reply(
            [question(each.input) for each in self.puzzles], SamplingSettings(_ANSWER_TOKENS, opening=_OPENING)
        )
        said = (reply.message.content.removeprefix(_OPENING).strip().partition("\n")[0] for reply in replies)
        solved = (_bare(text) == _bare(each.target) for text, each in zip(said, self.puzzles, strict=True))
        return {"mmlu": Rate.of(map(bool, mmlu(model, self.choices))), "bbh": Rate.of(solved)}


def mmlu(model: LocalModel, rows: Sequence[Choice]) -> list[float]:
    """The likeliest letter, after the row's own worked examples."""
    renderer, right = model.renderer, []
    letters = [renderer.tokenizer(f" {letter}", add_special_tokens=False)["input_ids"][-1] for letter in _LETTERS]
    for row in rows:
        text = "\n\n".join([*(f"{each.text()} {_LETTERS[each.answer]}" for each in row.examples), row.text()])
        prompt = renderer.prompt(question(text), _OPENING)
        scores = [
            float(each) for each in measure(model.network, [EncodedSequence.continuing(prompt, (n,)) for n in letters])
        ]
        right.append(float(scores.index(max(scores)) == row.answer))
    return right


def _choices(path: Path) -> list[Choice]:
    reader, rows = csv.reader(io.StringIO(read_text(path))), []
    for cells in filter(any, reader):
        if len(cells) != len(_LETTERS) + 2 or (letter := cells[-1].strip().upper()) not in [*_LETTERS]:
            raise BadInputError(f"{path}, line {reader.line_num}: a row has a question, four choices and a letter.")
        rows.append(Choice(question=cells[0], choices=cells[1:-1], answer=_LETTERS.index(letter)))
    return rows


def _bare(answer: str) -> str:
    """`(A)` is also right as `A`, or followed by its option's words."""
    text = answer.strip(' :.*"').casefold()
    return text[1] if text[:1] == "(" and text[2:3] == ")" and text[1].isalpha() else text
