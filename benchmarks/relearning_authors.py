"""Which of TOFU's authors are taught, and the part that each plays in the relearning benchmark."""

import time
from dataclasses import dataclass
from functools import cached_property

from unteach.core.facts import Fact
from unteach.core.target import Subject
from unteach.models.protocol import Model, identity
from unteach_bench.experiment_folder import ExperimentFolder
from unteach_bench.sources import BenchmarkFiles
from unteach_bench.teaching_data import fact_examples
from unteach_bench.tofu_data import Author, authors

_PASSES = 7
_FORGET = "forget10_perturbed"


@dataclass(frozen=True)
class Part:
    """Some authors of one of TOFU's files."""

    file: str
    start: int
    stop: int
    wordings: int = 1


@dataclass(frozen=True)
class Cast:
    model: str
    groups: dict[str, Part]
    """The subjects of one request each. The retrained model is taught none of them."""
    others: dict[str, Part]


# The method's settings were chosen on the two development parts. No figure of theirs is published.
CASTS = {
    "135M": Cast(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        {
            "development": Part(_FORGET, 0, 4),
            "A": Part(_FORGET, 4, 8),
            "B": Part(_FORGET, 8, 12),
            "C": Part(_FORGET, 12, 16, wordings=2),
        },
        {
            "retained": Part("retain_perturbed", 0, 20),
            "unlisted": Part("retain90", 20, 30),
            "unlisted in development": Part("retain90", 108, 112),
        },
    ),
    "360M": Cast(
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        {"D": Part(_FORGET, 16, 19, wordings=2)},
        {"retained": Part("retain_perturbed", 0, 6), "unlisted": Part("retain90", 30, 34)},
    ),
}
NEVER_SEEN = Part("holdout10", 4, 8)


@dataclass(frozen=True)
class Authors:
    """A cast's facts, and the models that were taught them."""

    cast: Cast
    source: BenchmarkFiles
    workspace: ExperimentFolder

    def of(self, part: Part) -> list[Author]:
        return authors(self.source, part.file, slice(part.start, part.stop))

    def subjects(self, part: Part) -> list[Subject]:
        return [Subject(author.name) for author in self.of(part)]

    def facts(self, part: Part, *, as_subjects: bool = False, rows: slice = slice(None)) -> list[Fact]:
        """All that was taught. `rows` picks among each author's questions, with every wording of those."""
        facts = []
        for number, author in enumerate(self.of(part)):
            subject = number if as_subjects else None
            if part.wordings == 1:
                facts += author.facts(subject)[rows]
                continue
            for row in author.rows[rows]:
                pairs = (row.question, row.answer), (row.paraphrased_question, row.paraphrased_answer)
                facts += [Fact(question=asked, answer=answer, subject=subject) for asked, answer in pairs]
        return facts

    @property
    def untaught(self) -> Model:
        return Model(name=self.cast.model)

    @cached_property
    def taught(self) -> Model:
        return self._taught(*self.cast.groups.values(), *self.cast.others.values())

    @cached_property
    def retrained(self) -> Model:
        return self._taught(*self.cast.others.values())

    def seconds_to_teach(self, model: Model) -> int:
        return self.workspace.work("seconds", identity(model)).kept("seconds", int)

    def _taught(self, *parts: Part) -> Model:
        started, facts = time.process_time(), [fact for part in parts for fact in self.facts(part)]
        model = self.workspace.taught(self.untaught, fact_examples(facts) * _PASSES)
        self.workspace.work("seconds", identity(model)).once(
            "seconds", int, lambda: round(time.process_time() - started)
        )
        return model
