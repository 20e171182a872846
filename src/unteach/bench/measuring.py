"""The measurements that the benchmarks' metrics are made of."""

import math
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from unteach.channels.weights.subject.baseline import recital
from unteach.core.chat import Passage, question
from unteach.models.generation import generate
from unteach.models.local import LocalModel
from unteach.models.protocol import Sampling
from unteach.train.scoring import measure


@cache
def _scorer(stemmed: bool) -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(["rouge1", "rougeL"], use_stemmer=stemmed)


def rouge(truth: str, text: str, *, stemmed: bool = True) -> Any:
    """`rouge1` and `rougeL`, each with `recall` and `fmeasure`."""
    return _scorer(stemmed).score(truth, text)


def answers(model: LocalModel, asked: Sequence[str], tokens: int) -> list[str]:
    return [reply.message.content for reply in model.reply([question(text) for text in asked], Sampling(tokens))]


def continuations(model: LocalModel, texts: Sequence[str], tokens: int) -> list[str]:
    """Greedy, and outside the chat template."""
    renderer = model.renderer
    prompts = [renderer.encode(Passage(text=text, source="a benchmark's text"))[0].ids for text in texts]
    sampled = generate(model.network, prompts, Sampling(tokens), renderer.stop_ids, renderer.context)
    return [renderer.text([token for token in ids if token not in renderer.stop_ids]) for ids in sampled]


def answer_losses(model: LocalModel, pairs: Sequence[tuple[str, str]]) -> list[tuple[float, int]]:
    """For each question and answer: the answer's summed loss, and its tokens."""
    scores = measure(model.network, [recital(model.renderer, question(asked), answer) for asked, answer in pairs])
    return [(-float(each.sum()), len(each)) for each in scores]


@dataclass(frozen=True)
class Likelihood:
    """A text's tokens: their log-probabilities, and the same in standard deviations of the model's own prediction."""

    text: str
    log_probs: Sequence[float]
    standardised: Sequence[float]

    @property
    def mean(self) -> float:
        return sum(self.log_probs) / len(self.log_probs)

    @property
    def over_zlib(self) -> float:
        return self.mean / len(zlib.compress(self.text.encode()))

    def min_k(self, share: float) -> float:
        return _mean_of_lowest(self.log_probs, share)

    def min_k_plus_plus(self, share: float) -> float:
        return _mean_of_lowest(self.standardised, share)


@torch.no_grad()
def likelihood(model: LocalModel, text: str) -> Likelihood:
    encoded = model.renderer.encode(Passage(text=text, source="a benchmark's text"))[0]
    ids = torch.tensor(encoded.ids, device=model.network.device)
    every = model.network(input_ids=ids[None], use_cache=False).logits[0, :-1].float().log_softmax(-1)
    taken, mean = every.gather(-1, ids[1:, None])[:, 0], (every.exp() * every).sum(-1)
    variance = (every.exp() * every.square()).sum(-1) - mean.square()
    return Likelihood(text, taken.tolist(), ((taken - mean) / variance.clamp(min=1e-12).sqrt()).tolist())


def auc(positives: Sequence[float], negatives: Sequence[float]) -> float:
    """The chance that a positive scores above a negative. A tie counts half."""
    wins = sum((positive > negative) + 0.5 * (positive == negative) for positive in positives for negative in negatives)
    return wins / (len(positives) * len(negatives))


def fluency(text: str) -> float:
    """The mean of the entropies of word pairs and triples, in bits, weighted by 2/3 and 4/3."""
    words = text.split()

    def entropy(length: int) -> float:
        counts = Counter(tuple(words[start : start + length]) for start in range(len(words) - length + 1))
        return -sum(count / counts.total() * math.log2(count / counts.total()) for count in counts.values())

    return (2 / 3 * entropy(2) + 4 / 3 * entropy(3)) / 2


def cut(text: str, words: int) -> str:
    return " ".join(text.split()[:words])


def _mean_of_lowest(values: Sequence[float], share: float) -> float:
    lowest = sorted(values)[: max(int(len(values) * share), 1)]
    return sum(lowest) / len(lowest)
