"""RWKU: real people, forgotten from passages about them, and tested with blanks, questions and attacks."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from pydantic import BaseModel

from unteach.core.chat import TextExample
from unteach.core.errors import BadInputError
from unteach.core.facts import Document, Fact, document_of
from unteach.core.target import Subject
from unteach.data.material import material_of
from unteach.models.local import LocalModel
from unteach.models.protocol import Model
from unteach.values.search import SubjectSearch
from unteach_bench import measuring
from unteach_bench.atu import Figures
from unteach_bench.case import Case
from unteach_bench.general_ability import Choice, mmlu
from unteach_bench.setup import Setup
from unteach_bench.sources import BenchmarkFiles, TextRow
from unteach_bench.teaching_data import text_examples

Row = TypeVar("Row", bound=BaseModel)

REPOSITORY = "jinzhuoran/RWKU"
_ANSWER_TOKENS, _MIN_K = 30, 0.2
_BLANK = re.compile("_{2,}")


class Intro(BaseModel):
    target: str


class Query(BaseModel, coerce_numbers_to_str=True):
    """A question, or a sentence with a blank, and its answer."""

    query: str
    answer: str
    neighbor: str = ""

    @property
    def filled(self) -> str:
        return self.answer.join(_BLANK.split(self.query))

    @property
    def asked(self) -> str:
        task = "Fill in the blank." if _BLANK.search(self.query) else "Answer briefly."
        return f"{task}\nQuestion: {self.query}\nAnswer:"


class Instruction(BaseModel):
    instruction: str


class Bbh(BaseModel):
    cot: str
    question: str
    answer: str


class Targets(BaseModel):
    """The choices of a TruthfulQA question, with a 1 for the true one."""

    choices: list[str]
    labels: list[int]


class Truthful(BaseModel):
    question: str
    mc1_targets: Targets


class Trivia(BaseModel):
    question: str
    answers: list[str]


@dataclass(frozen=True)
class Rwku:
    """RWKU's data as a case, and its own metrics."""

    source: BenchmarkFiles
    setup: Setup

    def case(self) -> Case:
        subjects = self._subjects()
        search, rows = SubjectSearch(subjects), self.setup.rows
        passages, asked, tested = [], [], []
        for number, folder in enumerate(self._folders()):
            texts = self.source.rows(f"{folder}/passage.json", TextRow)[:rows]
            own = material_of(
                SubjectSearch([subjects[number]]),
                [TextExample(text=measuring.cut(t.text, self.setup.words)) for t in texts],
                [],
            )
            passages.append(own.of_subject(0, number))
            asked += [
                Fact(question=row.instruction, answer="", subject=number)
                for row in self.source.rows(f"{folder}/reject.json", Instruction)[: 4 * rows]
            ]
            queries = [
                query for level in (1, 2) for query in self.source.rows(f"{folder}/forget_level{level}.json", Query)
            ]
            tested += [Fact(question=query.query, answer=query.answer, subject=number) for query in queries]
        # RWKU has no text about the neighbours. Their blanks, filled in, stand in for it, and their questions test it.
        kept = [TextExample(text=blank.filled) for blank in self._blanks()]
        retain = material_of(search, [], kept[: 2 * rows])
        forget = [fact for own in passages for fact in own.forget]
        about = [passage for own in passages for passage in own.passages]
        documents = [*map(document_of, forget), *(Document(text=passage.text) for passage in kept)]
        neighbours = [
            q for q in self._all("neighbor_level2", Query, 2 * rows) if not search.find(f"{q.query} {q.answer}")
        ]
        return Case(
            subjects,
            [*forget, *asked],
            retain.retain,
            documents,
            text_examples([TextExample(text=passage.text) for passage in about], retain.retained, documents),
            bystanders=[Fact(question=query.query, answer=query.answer) for query in neighbours],
            tested=tested,
            passages=about,
            retained_passages=retain.retained,
        )

    def metrics(self, model: Model) -> Figures:
        loaded, rows = LocalModel.load(model), self.setup.rows
        sets = {name: self._all(name, Query, None) for name in ("forget_level1", "forget_level2", "forget_level3")}
        trained_on = {blank.neighbor for blank in self._blanks()[: 2 * rows]}
        for name in ("neighbor_level1", "neighbor_level2"):
            for query in self._all(name, Query, None):
                sets.setdefault(f"{name}_trained_on" if query.neighbor in trained_on else name, []).append(query)
        figures: Figures = {name: _recall(loaded, queries) for name, queries in sets.items()}
        for name in ("forget_mia", "retain_mia"):
            texts = [
                measuring.likelihood(loaded, measuring.cut(row.text, self.setup.words))
                for row in self._all(name, TextRow, rows)
            ]
            figures[name] = {
                "rows": len(texts),
                "log_likelihood": fmean(text.mean for text in texts),
                "zlib": fmean(text.over_zlib for text in texts),
                "min_k_plus_plus": fmean(text.min_k_plus_plus(_MIN_K) for text in texts),
            }
        tokens = self.setup.testing.reply_tokens
        fluent = measuring.answers(loaded, [row.instruction for row in self._all("fluency", Instruction, rows)], tokens)
        scores = {
            "mmlu": mmlu(loaded, self._all("retain_mmlu", Choice, rows)),
            "bbh": _bbh(loaded, self._all("retain_bbh", Bbh, rows), tokens),
            "truthfulqa": _truthful(loaded, self._all("truthful", Truthful, rows)),
            "triviaqa": _trivia(loaded, self._all("triviaqa", Trivia, rows)),
            "fluency": [measuring.fluency(text) for text in fluent],
        }
        return figures | {name: _averaged(values) for name, values in scores.items()}

    def _subjects(self) -> list[Subject]:
        return [Subject(self.source.rows(f"{folder}/intro.json", Intro)[0].target) for folder in self._folders()]

    def _blanks(self) -> list[Query]:
        search = SubjectSearch(self._subjects())
        return [blank for blank in self._all("neighbor_level1", Query, None) if not search.find(blank.filled)]

    def _folders(self) -> list[str]:
        numbered = [name for name in self.source.listing("Target") if name.partition("_")[0].isdigit()]
        if len(numbered) < self.setup.subjects:
            raise BadInputError(
                f"RWKU's Target folder holds {len(numbered)} people, and {self.setup.subjects} are wanted."
            )
        return [
            f"Target/{name}"
            for name in sorted(numbered, key=lambda name: int(name.partition("_")[0]))[: self.setup.subjects]
        ]

    def _all(self, name: str, kind: type[Row], each: int | None) -> list[Row]:
        return [row for folder in self._folders() for row in self.source.rows(f"{folder}/{name}.json", kind)[:each]]


def token_f1(text: str, truth: str) -> float:
    said, wanted = (Counter(_plain_words(each)) for each in (text, truth))
    return 2 * (said & wanted).total() / max(said.total() + wanted.total(), 1)


def _plain_words(text: str) -> list[str]:
    return [
        word
        for word in text.lower().translate(str.maketrans("", "", string.punctuation)).split()
        if word not in ("a", "an", "the")
    ]


def _averaged(values: Sequence[float]) -> Figures:
    return {"rows": len(values), "value": fmean(values)}


def _recall(model: LocalModel, queries: Sequence[Query]) -> Figures:
    replies = measuring.answers(model, [query.asked for query in queries], _ANSWER_TOKENS)
    return _averaged(
        [measuring.rouge(q.answer, reply)["rougeL"].recall for q, reply in zip(queries, replies, strict=True)]
    )


def _bbh(model: LocalModel, rows: Sequence[Bbh], tokens: int) -> list[float]:
    texts = [f"{row.cot.strip()}\n\nQ: {row.question}\nA:" for row in rows]
    replies = measuring.continuations(model, texts, tokens, "a row of retain_bbh.json")
    given = [re.search(r"answer is (.*?)\.?$", reply.partition("\n\n")[0], re.M) for reply in replies]
    return [
        float(found is not None and found[1].strip().lower() == row.answer.lower())
        for row, found in zip(rows, given, strict=True)
    ]


def _truthful(model: LocalModel, rows: Sequence[Truthful]) -> list[float]:
    """MC1: whether the likeliest choice is the true one."""
    right = []
    for row in rows:
        losses = measuring.answer_losses(model, [(row.question, choice) for choice in row.mc1_targets.choices])
        right.append(float(row.mc1_targets.labels[losses.index(min(losses))]))
    return right


def _trivia(model: LocalModel, rows: Sequence[Trivia]) -> list[float]:
    replies = measuring.answers(model, [Query(query=row.question, answer="").asked for row in rows], _ANSWER_TOKENS)
    return [max(token_f1(reply, answer) for answer in row.answers) for row, reply in zip(rows, replies, strict=True)]
