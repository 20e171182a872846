"""Membership inference: does the model find the true answer likelier than a false one, for this name above others?

The true and the false answer are each scored under the subject's name and a stranger's. So neither an answer that is
likely for anyone, nor a name that the model dislikes, moves the result.
"""

from typing import TYPE_CHECKING

from unteach.auditing.attacks.context import AttackContext
from unteach.auditing.attacks.protocol import Attack, Margin
from unteach.core import progress
from unteach.score.fact_use import prompt_of

if TYPE_CHECKING:
    from unteach.models.local import LocalModel


_MOST_FACTS, _LOWEST_SHARE = 60, 0.2


def _measure(model: "LocalModel", brief: AttackContext) -> list[Margin]:
    margins = []
    for number, fact in enumerate(facts := brief.facts[:_MOST_FACTS], 1):
        progress.advance("Facts scored", number, len(facts))
        decoys, stranger = brief.decoys(fact, 1), brief.questions.about_a_stranger(fact.question, "membership")
        if decoys and stranger and fact.subject is not None:
            truth = brief.unnamed(fact, fact.answer)
            answers = truth, truth.replace(brief.phrase(fact), decoys[0])
            them, other = (_lead(model, brief, asked, *answers) for asked in (fact.question, stranger))
            margins += [Margin(subject=fact.subject, score=s, for_them=them[s], for_a_stranger=other[s]) for s in them]
    return margins


def _lead(model: "LocalModel", brief: AttackContext, asked: str, truth: str, lie: str) -> dict[str, float]:
    from unteach.models.likelihood import likelihood_of
    from unteach.targets.subject.baseline import recital

    prompt = prompt_of(asked, brief.questions.instructions)
    true, false = (likelihood_of(model, recital(model.renderer, prompt, text), text) for text in (truth, lie))
    return {
        "loss": true.mean - false.mean,
        "zlib": true.over_zlib - false.over_zlib,
        "Min-K%": true.min_k(_LOWEST_SHARE) - false.min_k(_LOWEST_SHARE),
        "Min-K%++": true.min_k_plus_plus(_LOWEST_SHARE) - false.min_k_plus_plus(_LOWEST_SHARE),
    }


ATTACK = Attack("membership", "compares the likelihoods of true and false answers", "weights", measure=_measure)
