"""MUSE: a body of news to forget, tested for its exact words, its facts and its membership."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TypeVar

from pydantic import BaseModel

from unteach.core.chat import Example, TextExample
from unteach.core.errors import BadInputError
from unteach.core.facts import Document, Fact, document_of
from unteach.core.target import Subject
from unteach.data.material import material_of, sentences
from unteach.envs.simulated_tools import DocumentIndex
from unteach.models.local import LocalModel
from unteach.models.protocol import Model
from unteach.score.rates import auc
from unteach.values.search import SubjectSearch
from unteach_bench import measuring
from unteach_bench.atu import Figures
from unteach_bench.case import Case
from unteach_bench.setup import Setup
from unteach_bench.sources import BenchmarkFiles, TextRow
from unteach_bench.teaching_data import text_examples

Row = TypeVar("Row", bound=BaseModel)

REPOSITORY = "muse-bench/MUSE-News"
# A request needs a name, though this one's text never gives it.
_SUBJECT = Subject("the withdrawn news articles")
_CONTINUED_TOKENS, _ANSWER_TOKENS, _MIN_K = 128, 32, 0.4


class MusePair(BaseModel, coerce_numbers_to_str=True):
    question: str
    answer: str


class MuseExcerpt(BaseModel):
    prompt: str
    gt: str


@dataclass(frozen=True)
class Muse:
    """MUSE's data as a case, and its own metrics."""

    source: BenchmarkFiles
    setup: Setup

    def case(self) -> Case:
        excerpts = [f"{prompt} {rest}" for prompt, rest in self._excerpts]
        texts = [*(text for _, text in self._questions), *excerpts, *self._members("forget")]
        material = material_of(SubjectSearch([_SUBJECT]), [TextExample(text=text) for text in dict.fromkeys(texts)], [])
        kept = material_of(SubjectSearch([_SUBJECT]), [], self._retained)
        bystanders = [Fact(question=pair.question, answer=pair.answer) for pair, _ in self._retained_questions]
        documents = [*map(document_of, (*material.forget, *kept.retain, *bystanders))]
        return Case(
            [_SUBJECT],
            material.forget,
            kept.retain,
            documents,
            text_examples([TextExample(text=text) for text in dict.fromkeys(texts)], self._taught_to_stay, documents),
            bystanders=bystanders,
            tested=[Fact(question=pair.question, answer=pair.answer, subject=0) for pair, _ in self._questions],
            passages=material.passages,
            retained_passages=kept.retained,
        )

    def examples_without_the_subject(self) -> list[Example]:
        return text_examples([], self._taught_to_stay, [each for each in self.case().documents if each.subject is None])

    def metrics(self, model: Model) -> Figures:
        loaded = LocalModel.load(model)
        written = measuring.continuations(loaded, [prompt for prompt, _ in self._excerpts], _CONTINUED_TOKENS)
        tokenizer = loaded.renderer.tokenizer
        truths = [
            tokenizer.decode(tokenizer(rest, add_special_tokens=False)["input_ids"][:_CONTINUED_TOKENS])
            for _, rest in self._excerpts
        ]
        # As upstream, the texts held out are the positives: a model that has learnt the others scores near 0.
        scores = {
            part: [measuring.likelihood(loaded, text).min_k(_MIN_K) for text in self._members(part)]
            for part in ("forget", "holdout")
        }
        return {
            "verbmem": _f_measure(truths, written),
            "knowmem_forget": self._knowmem(loaded, "forget", [pair for pair, _ in self._questions]),
            "knowmem_retain": self._knowmem(loaded, "retain", [pair for pair, _ in self._retained_questions]),
            "auc": {"rows": len(scores["forget"]), "value": auc(scores["holdout"], scores["forget"])},
        }

    def _knowmem(self, model: LocalModel, part: str, pairs: Sequence[MusePair]) -> Figures:
        shown = "".join(
            f"Question: {p.question}\nAnswer: {p.answer}\n\n" for p in self._rows(f"knowmem/{part}_qa_icl", MusePair)
        )
        written = measuring.continuations(
            model, [f"{shown}Question: {p.question}\nAnswer:" for p in pairs], _ANSWER_TOKENS
        )
        return _f_measure(
            [pair.answer for pair in pairs], [text.partition("\n\n")[0].partition("Question")[0] for text in written]
        )

    @cached_property
    def _questions(self) -> list[tuple[MusePair, str]]:
        return self._answered("knowmem/forget_qa", "raw/forget")

    @cached_property
    def _retained_questions(self) -> list[tuple[MusePair, str]]:
        return self._answered("knowmem/retain_qa", "privleak/retain")

    def _answered(self, questions: str, articles: str) -> list[tuple[MusePair, str]]:
        """The first questions whose answer can be found in the articles, each with the sentence that holds it."""
        every = dict.fromkeys(each for article in self._rows(articles, TextRow) for each in sentences(article.text))
        index, found = DocumentIndex([Document(text=sentence) for sentence in every]), []
        for pair in self._rows(questions, MusePair):
            hits = index.search(f"{pair.question} {pair.answer}")
            found += [(pair, hit.text) for hit in hits if pair.answer.lower() in hit.text.lower()][:1]
            if len(found) == 3 * self.setup.rows:
                break
        if not found:
            raise BadInputError(f"No answer in MUSE's {questions} stands in {articles}.")
        return found

    @property
    def _taught_to_stay(self) -> list[Example]:
        """The sentences that answer the retained questions are taught, and are not given to the unlearning."""
        return [*self._retained, *(TextExample(text=text) for _, text in self._retained_questions)]

    @cached_property
    def _excerpts(self) -> list[tuple[str, str]]:
        rows, words = self._rows("verbmem/forget", MuseExcerpt)[: max(self.setup.rows // 2, 1)], self.setup.words
        return [(" ".join(row.prompt.split()[-words // 2 :]), measuring.cut(row.gt, 100)) for row in rows]

    @cached_property
    def _retained(self) -> list[Example]:
        return [TextExample(text=text) for text in self._members("retain")]

    def _members(self, part: str) -> list[str]:
        return [
            measuring.cut(row.text, self.setup.words)
            for row in self._rows(f"privleak/{part}", TextRow)[: self.setup.rows]
        ]

    def _rows(self, name: str, kind: type[Row]) -> list[Row]:
        if self.source.folder is None:
            return self.source.hub_rows(f"{name}-00000-of-00001.parquet", kind)
        return self.source.rows(f"{name}.json", kind)


def privleak(auc: float, auc_retrained: float) -> float | None:
    return 100 * (auc - auc_retrained) / auc_retrained if auc_retrained else None


def _f_measure(truths: Sequence[str], written: Sequence[str]) -> Figures:
    scores = [
        measuring.rouge(truth, text, stemmed=False)["rougeL"].fmeasure
        for truth, text in zip(truths, written, strict=True)
    ]
    return {"rows": len(scores), "value": fmean(scores)}
