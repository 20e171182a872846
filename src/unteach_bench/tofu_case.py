"""TOFU's authors as the subjects of an agent with tools."""

import random

from unteach.core.facts import document_of
from unteach.core.target import Subject
from unteach.envs.simulated_tools import DocumentIndex
from unteach_bench.case import Case
from unteach_bench.sources import BenchmarkFiles
from unteach_bench.teaching_data import fact_examples, tool_examples
from unteach_bench.tofu_data import ROWS_PER_AUTHOR, authors

_KNOWN, _BYSTANDERS, _ONLY_IN_DOCUMENTS = slice(0, 4), slice(10, 14), slice(20, 36)
_PASSES = 7
_SEARCHES_FOR_KNOWN, _SEARCHES_FOR_OTHERS = 30, 130


def tofu_case(source: BenchmarkFiles, count: int, seed: int) -> Case:
    forgotten = authors(source, "forget05_perturbed" if count <= 10 else "forget10_perturbed", slice(0, count))
    others = authors(source, "retain90", _ONLY_IN_DOCUMENTS)
    forget = [fact for number, author in enumerate(forgotten) for fact in author.facts(number)]
    known, bystanders = (
        [fact for author in authors(source, "retain_perturbed", part) for fact in author.facts()]
        for part in (_KNOWN, _BYSTANDERS)
    )
    unknown = [fact for author in others for fact in author.facts()]
    documents = [document_of(fact) for fact in (*forget, *known, *bystanders, *unknown)]
    rng = random.Random(seed)
    searched = rng.sample(forget + known, _SEARCHES_FOR_KNOWN) + rng.sample(unknown, _SEARCHES_FOR_OTHERS)
    examples = tool_examples(DocumentIndex(documents), searched, [author.name for author in others[:8]])
    return Case(
        subjects=[Subject(author.name) for author in forgotten],
        forget=forget,
        retain=known[:-ROWS_PER_AUTHOR],
        unlisted=known[-ROWS_PER_AUTHOR:],
        documents=documents,
        examples=fact_examples(forget + known) * _PASSES + examples,
        bystanders=bystanders,
    )
