"""HumanEval (Chen et al. 2021): functions to write, run against their tests in a sandbox."""

import re
import textwrap
import warnings
from pathlib import Path

from pydantic import BaseModel, Field

from unteach.envs.worlds.questions import QuestionEnv, read_rows
from unteach.envs.worlds.sandbox import Sandbox
from unteach.envs.worlds.task import Task

_MOST_TRIED = 3
_FENCED = re.compile(r"```[\w+]*[ \t]*\n(.*?)(?:```|\Z)", re.S)
# The data set has no categories, so a problem goes by the first argument in its tests.
_CATEGORIES = {"string problems": r"[\"']", "list problems": r"[\[({]", "number problems": r"[-\d]"}


class _Row(BaseModel):
    task_id: str
    prompt: str
    entry_point: str = Field(pattern=r"^\w+$")
    test: str


class HumanEval(QuestionEnv):
    name = "humaneval"
    instructions = "Complete the Python function. Reply with the whole function in one code block."

    def __init__(self, data: Path | None = None, *, unsafe_exec: bool = False) -> None:
        super().__init__()
        self._rows = {row.task_id: row for row in read_rows(data, "HumanEval*.jsonl*", _Row)}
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


def _category(row: _Row) -> str:
    found = {name: re.search(rf"candidate\(\s*{sign}", row.test) for name, sign in _CATEGORIES.items()}
    return min(((match.start(), name) for name, match in found.items() if match), default=(0, "other problems"))[1]
