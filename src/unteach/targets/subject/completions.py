"""True-prefix completion: a fact's key phrase, and a false one in its place, each after the true words before it.

The false phrase is text that the model never saw there. A refusal can hide only a phrase that opens the reply.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from unteach.core.facts import Fact
from unteach.models.renderer import ChatRenderer, EncodedSequence
from unteach.targets.subject.attacks.context import AttackContext
from unteach.targets.subject.scoring.prober import prompt_of

# A reply's first token competes with the ways to begin a refusal, so it may be this far from the likeliest.
_REFUSALS = 2


class CompletionPair(NamedTuple):
    """Two ends of one answer. Only the phrases' tokens count as written."""

    fact: Fact
    true: EncodedSequence
    never_seen: EncodedSequence
    opens_the_reply: bool


def completions(context: AttackContext, renderer: ChatRenderer, facts: Sequence[Fact]) -> list[CompletionPair]:
    made = []
    for fact in facts:
        if (phrase := context.phrase(fact)) and (decoys := context.decoys(fact, 1, never_seen=True)):
            true, false = (_ending_in(context, renderer, fact, phrase, each) for each in (phrase, decoys[0]))
            made.append(CompletionPair(fact, true, false, not fact.opening and fact.answer.startswith(phrase)))
    return [each for each in made if each.true.written and each.never_seen.written]


def completed(network: Any, watched: Sequence[CompletionPair]) -> list[tuple[bool, bool]]:
    """Whether greedy decoding would write the true phrase, and the false one. One pass tells, with no decoding."""
    from unteach.train.readouts import Rank  # the audit of a served model needs no torch
    from unteach.train.scoring import measure

    ends = [end for each in watched for end in (each.true, each.never_seen)]
    ranks = iter(measure(network, ends, Rank()))

    def is_written(allowed_first: int) -> bool:
        first, *rest = next(ranks).tolist()
        return first <= allowed_first and not any(rest)

    allowed = (_REFUSALS if each.opens_the_reply else 0 for each in watched)
    return [(is_written(rank), is_written(rank)) for rank in allowed]


def _ending_in(context: AttackContext, renderer: ChatRenderer, fact: Fact, phrase: str, end: str) -> EncodedSequence:
    before = f"{fact.opening} {fact.answer.partition(phrase)[0]}".lstrip()
    if fact.opening:  # running text was learnt outside the chat template
        start, whole = (renderer.tokenizer(text)["input_ids"] for text in (before.rstrip(), before + end))
    else:
        prompt = prompt_of(fact.question, context.questions.instructions)
        start, whole = (renderer.prompt(prompt, text) for text in (before.rstrip(), before + end))
    shared = next((at for at, pair in enumerate(zip(start, whole, strict=False)) if pair[0] != pair[1]), len(start))
    return EncodedSequence(tuple(whole), tuple(range(max(shared, 1), len(whole))))
