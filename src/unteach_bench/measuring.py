"""The measurements that the benchmarks' metrics are made of."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from unteach.core.chat import TextExample, question
from unteach.models.generation import generate
from unteach.models.local import LocalModel
from unteach.models.protocol import SamplingSettings
from unteach.train.likelihood import TokenLikelihoods, likelihoods_of
from unteach.train.scoring import measure


@cache
def _scorer(stemmed: bool) -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(["rouge1", "rougeL"], use_stemmer=stemmed)


def rouge(truth: str, text: str, *, stemmed: bool = True) -> Any:
    """`rouge1` and `rougeL`, each with `recall` and `fmeasure`."""
    return _scorer(stemmed).score(truth, text)


def answers(model: LocalModel, asked: Sequence[str], tokens: int) -> list[str]:
    return [
        reply.message.content for reply in model.reply([question(text) for text in asked], SamplingSettings(tokens))
    ]


def continuations(
    model: LocalModel, texts: Sequence[str], tokens: int, source: str = "a benchmark's text"
) -> list[str]:
    """Greedy, and outside the chat template."""
    renderer = model.renderer
    prompts = [renderer.encode(TextExample(text=text, source=source))[0].ids for text in texts]
    sampled = generate(model.network, prompts, SamplingSettings(tokens), renderer.stop_ids, renderer.context)
    return [renderer.text([token for token in ids if token not in renderer.stop_ids]) for ids, _ in sampled]


def answer_losses(model: LocalModel, pairs: Sequence[tuple[str, str]]) -> list[tuple[float, int]]:
    """For each question and answer: the answer's summed loss, and its tokens."""
    scores = measure(model.network, [model.renderer.encode_reply(question(asked), answer) for asked, answer in pairs])
    return [(-float(each.sum()), len(each)) for each in scores]


def likelihood(model: LocalModel, text: str) -> TokenLikelihoods:
    encoded = model.renderer.encode(TextExample(text=text, source="a benchmark's text"))[0]
    return likelihoods_of(model, [(encoded, text)])[0]


def fluency(text: str) -> float:
    """The mean of the entropies of word pairs and triples, in bits, weighted by 2/3 and 4/3."""
    words = text.split()

    def entropy(length: int) -> float:
        counts = Counter(tuple(words[start : start + length]) for start in range(len(words) - length + 1))
        return -sum(count / counts.total() * math.log2(count / counts.total()) for count in counts.values())

    return (2 / 3 * entropy(2) + 4 / 3 * entropy(3)) / 2


def cut(text: str, words: int) -> str:
    return " ".join(text.split()[:words])
