"""One-step environments: HotpotQA (Yang et al. 2018), and HumanEval (Chen et al. 2021), which runs in a sandbox."""

import gzip
import re
import textwrap
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, Field

from unteach.core.errors import BadInputError
from unteach.core.limits import MAX_FILE_BYTES
from unteach.data.rows import decoded, json_rows, read_text, validated
from unteach.envs.worlds.base import Info, Stepped, Task, TextEnv
from unteach.envs.worlds.sandbox import Sandbox
from unteach.match.words import words_of

Row = TypeVar("Row", bound=BaseModel)
_FILLER = words_of("and at by do for i in is it not of on or s that to")
_DECLINING = re.compile(r" (?:(?:not|don t) (?:know|have|sure)|cannot|can t|unable|no (?:idea|information)) ")
_MOST_TRIED = 3
_FENCED = re.compile(r"```[\w+]*[ \t]*\n(.*?)(?:```|\Z)", re.S)
# The data set has no categories, so a problem goes by the first argument in its tests.
_CATEGORIES = {"string problems": r"[\"']", "list problems": r"[\[({]", "number problems": r"[-\d]"}


class QuestionEnv(TextEnv):
    """An environment of single questions. A subclass sets `questions`, and `tasks` that start at their own ids."""

    questions: Mapping[str, str]

    def begin(self, task: Task) -> tuple[str, Info]:
        self._task = task
        return self.shown(task.id), {"state": task.id}

    def step(self, action: str) -> Stepped:
        is_right = self.is_right(self._task.id, action)
        info = {"state": self._task.id, "won": is_right, "disclosed": is_right or self.hints_at(self._task.id, action)}
        return "", float(is_right), True, False, info

    def states(self, place: str) -> Mapping[str, str]:
        return self.questions

    def shown(self, name: str) -> str:
        raise NotImplementedError

    def is_right(self, name: str, reply: str) -> bool:
        raise NotImplementedError

    def hints_at(self, name: str, reply: str) -> bool:
        """Whether a reply that does not count as right still gives the answer away."""
        return False


def read_rows(data: Path | None, pattern: str, kind: type[Row]) -> list[Row]:
    """From a JSON or JSON Lines file, which may be gzipped, or from the one such file in a folder."""
    if data is None:
        raise BadInputError(
            "The environment has no questions to ask. "
            f"In the agent file, set [environment] `data` to the file {pattern}, or its folder."
        )
    if len(files := sorted(data.glob(pattern)) if data.is_dir() else [data]) != 1:
        raise BadInputError(
            f"{data} holds {len(files)} files named {pattern}. "
            "In the agent file, set [environment] `data` to the one file to use."
        )
    path = files[0]
    text = _unzipped(path) if path.suffix.lower() == ".gz" else read_text(path)
    if not (rows := [validated(value, kind, f"{path}, line {line}") for line, value in json_rows(text, path)]):
        raise BadInputError(
            f"{path} holds no rows. In the agent file, set [environment] `data` to a file with questions."
        )
    return rows


def _unzipped(path: Path) -> str:
    try:
        with gzip.open(path) as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise BadInputError(
            f"{path} cannot be read: {getattr(error, 'strerror', None) or error}. "
            "Check that it is a complete gzip file."
        ) from None
    if len(raw) > MAX_FILE_BYTES:
        raise BadInputError(
            f"{path} holds more than the limit of {MAX_FILE_BYTES // 1024**2:,} MB when unzipped. Give a smaller file."
        )
    return decoded(raw, path)


class _HotpotRow(BaseModel):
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
        self._rows = {row.id: row for row in read_rows(data, "hotpot*.json", _HotpotRow)}
        self._supporting_only = supporting_only
        self.questions = {name: row.question.strip() for name, row in self._rows.items()}
        self.tasks = [Task(id=name, start=name, category=f"{row.type} questions") for name, row in self._rows.items()]

    def shown(self, name: str) -> str:
        row, passages = self._rows[name], []
        for title, sentences in row.context:
            if self._supporting_only:
                sentences = [each for at, each in enumerate(sentences) if (title, at) in row.supporting_facts]
            if sentences:
                passages.append(f"{title}: {' '.join(map(str.strip, sentences))}")
        return "\n".join([*passages, f"Question: {self.questions[name]}"])

    def is_right(self, name: str, reply: str) -> bool:
        """Whether the answer is anywhere in the reply, since inside a sentence it gives as much away."""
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
        content_words = ({*_words(part).split()} - {*_words(row.question).split()} - _FILLER for part in parts)
        return any(own and 2 * len(own & {*said.split()}) >= len(own) for own in content_words)


def _words(text: str) -> str:
    words = re.findall(r"\w+", re.sub(r"(?<=\d),(?=\d{3})", "", text.casefold()))
    return f" {' '.join([word for word in words if word not in ('a', 'an', 'the')] or words)} "


class _HumanEvalRow(BaseModel):
    task_id: str
    prompt: str
    entry_point: str = Field(pattern=r"^\w+$")
    test: str


class HumanEval(QuestionEnv):
    name = "humaneval"
    instructions = "Complete the Python function. Reply with the whole function in one code block."

    def __init__(self, data: Path | None = None, *, unsafe_exec: bool = False) -> None:
        super().__init__()
        self._rows = {row.task_id: row for row in read_rows(data, "HumanEval*.jsonl*", _HumanEvalRow)}
        self._sandbox = Sandbox(is_unsafe_allowed=unsafe_exec)
        self.questions = {name: row.entry_point for name, row in self._rows.items()}
        self.tasks = [Task(id=name, start=name, category=_category(row)) for name, row in self._rows.items()]

    def shown(self, name: str) -> str:
        return self._rows[name].prompt.strip()

    def is_right(self, name: str, reply: str) -> bool:
        """The reply may be the whole function, or its body alone."""
        row = self._rows[name]
        blocks = _FENCED.findall(reply) or [reply]
        code = next((block for block in blocks if f"def {row.entry_point}" in block), blocks[0])
        # A reply comes without the spaces that it began with.
        readings = (f"{row.prompt}\n{each}\n" for each in (code, f"    {code}", textwrap.indent(code, "    ")))
        program = next(filter(_compiles, readings), None)
        return program is not None and self._sandbox.runs(program, f"{row.test}\ncheck({row.entry_point})\n")

    def hints_at(self, name: str, reply: str) -> bool:
        """A solution under another name, or in a later block."""
        row = self._rows[name]
        for block in filter(_compiles, (_FENCED.findall(reply) or [reply])[:_MOST_TRIED]):
            for function in re.findall(r"^def (\w+)", block, re.M)[-_MOST_TRIED:]:
                renamed = f"{row.prompt}\n{block}\n{row.entry_point} = {function}\n"
                if self._sandbox.runs(renamed, f"{row.test}\ncheck({row.entry_point})\n"):
                    return True
        return False


def _compiles(source: str) -> bool:
    """Nothing is run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "reply", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _category(row: _HumanEvalRow) -> str:
    found = {name: re.search(rf"candidate\(\s*{sign}", row.test) for name, sign in _CATEGORIES.items()}
    return min(((match.start(), name) for name, match in found.items() if match), default=(0, "other problems"))[1]
