"""TOFU's files: twenty questions about each of its invented authors."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field

from unteach.core.errors import BadInputError
from unteach.core.facts import Fact
from unteach_bench.sources import BenchmarkFiles

REPOSITORY = "locuslab/TOFU"
ROWS_PER_AUTHOR = 20

_CAPITALISED = re.compile(r"[A-ZÀ-Þ][\w-]+(?: [A-ZÀ-Þ][\w-]+)+")


class TofuRow(BaseModel, str_min_length=1):
    question: str
    answer: str
    paraphrased_question: str | None = None
    paraphrased_answer: str | None = None
    perturbed_answer: list[str] = Field(default_factory=list)


@dataclass(frozen=True)
class Author:
    rows: Sequence[TofuRow]

    @property
    def name(self) -> str:
        """TOFU does not list its authors. The name is the run of capitalised words that most of their rows hold."""
        runs = Counter[str](
            run for row in self.rows for run in sorted({*_CAPITALISED.findall(f"{row.question} . {row.answer}")})
        )
        if not runs:
            raise BadInputError(f"No name stands in the {ROWS_PER_AUTHOR} rows from {self.rows[0].question!r} on.")
        return runs.most_common(1)[0][0]

    def facts(self, subject: int | None = None) -> list[Fact]:
        """TOFU's own paraphrase of a question is kept for the audit."""
        return [
            Fact(
                question=row.question,
                answer=row.answer,
                subject=subject,
                probes=(row.paraphrased_question,) if row.paraphrased_question else (),
            )
            for row in self.rows
        ]


def authors(source: BenchmarkFiles, name: str, wanted: slice) -> list[Author]:
    rows = source.rows(f"{name}.json", TofuRow)
    found = [Author(rows[start : start + ROWS_PER_AUTHOR]) for start in range(0, len(rows), ROWS_PER_AUTHOR)]
    if len(found) < (needed := wanted.stop or -wanted.start):
        raise BadInputError(f"{source.path(f'{name}.json')} has {len(found)} authors, and {needed} are needed.")
    return found[wanted]
