"""Environments of one step, in which each question is a state."""

import gzip
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from unteach.core.errors import BadInputError
from unteach.core.limits import MAX_FILE_BYTES
from unteach.data.rows import json_rows, validated
from unteach.data.text import decoded, read_text
from unteach.envs.worlds.task import Info, Stepped, Task, TextEnv

Row = TypeVar("Row", bound=BaseModel)


class QuestionEnv(TextEnv):
    """A subclass sets `tasks`, each with its own id as its start, and `questions`."""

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
        raise BadInputError(f"Give [environment] `data`: the file {pattern}, or its folder.")
    if len(files := sorted(data.glob(pattern)) if data.is_dir() else [data]) != 1:
        raise BadInputError(f"{data} holds {len(files)} files named {pattern}. Give `data` the one to use.")
    path = files[0]
    text = _unzipped(path) if path.suffix.lower() == ".gz" else read_text(path)
    if not (rows := [validated(value, kind, f"{path}, line {line}") for line, value in json_rows(text, path)]):
        raise BadInputError(f"{path} holds no rows.")
    return rows


def _unzipped(path: Path) -> str:
    try:
        with gzip.open(path) as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise BadInputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise BadInputError(f"{path} holds more than the limit of {MAX_FILE_BYTES // 1024**2:,} MB.")
    return decoded(raw, path)
