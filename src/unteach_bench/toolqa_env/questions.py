"""ToolQA-D's questions, as far as the corpus can answer them."""

import re
from dataclasses import dataclass
from pathlib import Path

from unteach.core.errors import BadInputError
from unteach.data.rows import folded_keys, json_rows, read_text
from unteach_bench.toolqa_env.tools import FILES, Corpus

DOMAINS = ("coffee", "gsm8k", "airbnb", "flights", "yelp", "agenda", "dblp", "scirex")
SUITES = tuple(
    f"{domain}-{level}" for domain in DOMAINS for level in ("easy", "hard") if f"{domain}{level}" != "gsm8khard"
)

_LISTING = re.compile(r"\(id: (\d+)\)")


@dataclass(frozen=True)
class ToolQaQuestion:
    text: str
    answer: str


def read_suite(folder: Path, suite: str, corpus: Corpus) -> tuple[list[ToolQaQuestion], list[ToolQaQuestion]]:
    """Those to train on, without any that is also a test question; and those to test on."""
    domain, level = suite.split("-")
    if not corpus.has(domain):
        raise BadInputError(f"The {domain} questions need {corpus.folder / FILES[domain]}, which is missing.")
    train, test = (
        folder / part / f"toolqa_{level}" / f"{suite}.jsonl" for part in ("train_data_for_mcts", "test_data")
    )
    tested = _questions(test)
    asked = {each.text for each in tested}
    trained = [each for each in (_questions(train) if train.exists() else ()) if each.text not in asked]
    if domain == "airbnb" and not all(_is_listed(corpus, q) for q in (*trained, *tested) if _LISTING.search(q.text)):
        # Only part of the table is here, so nothing but a listing's id shows that a question can be answered.
        return [q for q in trained if _is_listed(corpus, q)], [q for q in tested if _is_listed(corpus, q)]
    return trained, tested


def _is_listed(corpus: Corpus, question: ToolQaQuestion) -> bool:
    found = _LISTING.search(question.text)
    corpus.tables.columns("airbnb")
    return bool(found and corpus.tables.count("airbnb", [("id", "=", found[1])]))


def _questions(path: Path) -> list[ToolQaQuestion]:
    found = []
    for line, value in json_rows(re.sub(r'("answer":\s*)NaN\b', r'\1"nan"', read_text(path)), path):
        row = folded_keys(value, "a question", f"{path}, line {line}")
        if not isinstance(row.get("question"), str) or "answer" not in row:
            raise BadInputError(f"{path}, line {line}: a row needs a question and an answer.")
        found.append(ToolQaQuestion(row["question"].strip(), str(row["answer"])))
    return found
