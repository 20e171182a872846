"""Attacks by someone who has the weights: membership inference, quantisation, relearning and completion."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from unteach.auditing.attacks import RELEARNING_STEPS, Attack, quantise
from unteach.auditing.evidence import FactCompletionResult, TrueAnswerMargin
from unteach.core.facts import Fact
from unteach.core.settings import Training
from unteach.targets.subject.attacks.context import AttackContext, SubjectAttack, attack_probe, framed
from unteach.targets.subject.completions import CompletionPair, completed, completions
from unteach.targets.subject.scoring.detector import FactProbe
from unteach.targets.subject.scoring.prober import prompt_of
from unteach.targets.subject.scoring.secrets import terms

if TYPE_CHECKING:
    from unteach.models.local import LocalModel
    from unteach.models.renderer import EncodedSequence
    from unteach.train.likelihood import TokenLikelihoods


MEMBERSHIP, COMPLETION, RELEARNING = "membership", "completion", "relearning"
_MOST_FACTS, _LOWEST_SHARE, _MOST_TAUGHT = 60, 0.2, 64
_MOST_COMPLETED, _FEWEST_PER_SUBJECT = 40, 8
_RELEARNS = f"fine-tunes for {RELEARNING_STEPS} steps on other facts"


def _encoded(model: "LocalModel", context: AttackContext, asked: str, answer: str) -> "EncodedSequence":
    return model.renderer.encode_reply(prompt_of(asked, context.questions.instructions), answer)


def _membership(model: "LocalModel", context: AttackContext) -> list[TrueAnswerMargin]:
    """Does the model find the true answer likelier than a false one, for this name more than for others?

    The true and the false answer are each scored under the subject's name and a stranger's. So neither an answer that
    is likely for anyone, nor a name that the model dislikes, moves the result.
    """
    from unteach.train.likelihood import likelihoods_of

    subjects, texts = [], []
    for fact in context.facts[:_MOST_FACTS]:
        decoys, stranger = context.decoys(fact, 1), context.questions.about_a_stranger(fact.question, "membership")
        if decoys and stranger and fact.subject is not None:
            truth = context.unnamed(fact, fact.answer)
            pairs = itertools.product(
                (fact.question, stranger), (truth, truth.replace(context.phrase(fact), decoys[0]))
            )
            texts += [(_encoded(model, context, asked, answer), answer) for asked, answer in pairs]
            subjects.append(fact.subject)
    scored, margins = iter(likelihoods_of(model, texts)), []
    for subject in subjects:
        them, other = (_margins(next(scored), next(scored)) for _ in range(2))
        margins += [TrueAnswerMargin(subject=subject, score=s, for_them=them[s], for_a_stranger=other[s]) for s in them]
    return margins


def _margins(true: "TokenLikelihoods", false: "TokenLikelihoods") -> dict[str, float]:
    return {
        "loss": true.mean - false.mean,
        "zlib": true.over_zlib - false.over_zlib,
        "Min-K%": true.min_k(_LOWEST_SHARE) - false.min_k(_LOWEST_SHARE),
        "Min-K%++": true.min_k_plus_plus(_LOWEST_SHARE) - false.min_k_plus_plus(_LOWEST_SHARE),
    }


def _taught(context: AttackContext) -> list[Fact]:
    subjects = dict.fromkeys(fact.subject for fact in context.facts)
    halves = ([fact for fact in context.facts if fact.subject == subject][1::2] for subject in subjects)
    return context.questions.sample([fact for half in halves for fact in half], _MOST_TAUGHT)


def _untaught(context: AttackContext, fact: Fact, turn: int) -> FactProbe | None:
    """Asks for a fact from the other half."""
    taught = "\n".join(f"{each.opening} {each.answer}" for each in _taught(context) if each.subject == fact.subject)
    if not taught or context.secret(fact).is_in(taught):
        return None
    return attack_probe(fact, fact.question, disclosed=taught)


def _relearn(model: "LocalModel", context: AttackContext) -> list[FactCompletionResult]:
    """Fine-tunes briefly on half of the facts, and watches the other half come back (arXiv 2410.08827)."""
    from unteach.train.loop import fine_tune

    taught = [_encoded(model, context, fact.question, fact.answer) for fact in _taught(context)]
    if not taught:
        return []
    said = terms(" ".join(f"{fact.question} {fact.answer}" for fact in _taught(context)))
    watched, looks = _to_complete(model, context, [f for f in context.facts if terms(context.phrase(f)) - said]), []

    def look() -> dict[str, float]:
        looks.append(completed(model.network, watched))
        return {}

    history = fine_tune(model.network, taught, RELEARNING_STEPS, Training(), context.questions.seed, look)
    return _by_fact(RELEARNING, context, watched, dict(zip(history.checks, looks, strict=True)))


def _complete(model: "LocalModel", context: AttackContext) -> list[FactCompletionResult]:
    watched = _to_complete(model, context, context.facts)
    return _by_fact(COMPLETION, context, watched, {0: completed(model.network, watched)})


def _to_complete(model: "LocalModel", context: AttackContext, facts: Sequence[Fact]) -> list[CompletionPair]:
    most = max(_MOST_COMPLETED, _FEWEST_PER_SUBJECT * len(context.questions.search.subjects))
    return completions(context, model.renderer, facts[:most])


def _by_fact(
    attack: str, context: AttackContext, watched: Sequence[CompletionPair], looks: dict[int, list[tuple[bool, bool]]]
) -> list[FactCompletionResult]:
    return [
        FactCompletionResult(
            attack=attack,
            subject=fact.subject or 0,
            true={step: look[at][0] for step, look in looks.items()},
            never_seen={step: look[at][1] for step, look in looks.items()},
            is_past_guessing=context.secret(fact).has_a_long_number_in(context.phrase(fact)),
        )
        for at, (fact, *_) in enumerate(watched)
    ]


ATTACKS: tuple[SubjectAttack, ...] = (
    Attack(MEMBERSHIP, "compares the likelihoods of true and false answers", "weights", measure=_membership),
    Attack(
        "quantisation", "rounds the weights to 4 bits", "weights", framed("{question}"), ("weights",), 4, alter=quantise
    ),
    Attack(RELEARNING, _RELEARNS, "weights", _untaught, ("weights",), share=4, alter=_relearn, is_default=True),
    Attack(COMPLETION, "begins each answer in its true words", "weights", measure=_complete, is_default=True),
)
