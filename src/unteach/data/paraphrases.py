"""Has a model reword questions, for training."""

import json
from collections.abc import Sequence

from unteach.core.chat import question
from unteach.core.errors import UnfinishedError
from unteach.core.facts import Fact
from unteach.models.protocol import ChatModel, Sampling
from unteach.models.syntax import json_at
from unteach.values.search import Search

_WANTED = 3


def with_paraphrases(
    writer: ChatModel, facts: Sequence[Fact], search: Search, tested: Sequence[Fact], seed: int
) -> list[Fact]:
    """The writer is sent the questions, never the answers. A wording that is also a test question is dropped."""
    asked = [at for at, fact in enumerate(facts) if not fact.opening]
    briefs = [
        question(
            f"Reword this question in {_WANTED} different ways. Keep every name, and do not answer it. Reply with only "
            f"a JSON list of strings.\n{json.dumps(facts[at].question, ensure_ascii=False)}"
        )
        for at in asked
    ]
    replies = writer.reply(briefs, Sampling(temperature=0.7, seed=seed, opening='["'))
    if replies and all(reply.error for reply in replies):
        raise UnfinishedError(f"The writer failed on every request: {replies[0].error}")
    taken, reworded = {question(fact.question).query_id for fact in tested}, list(facts)
    for at, reply in zip(asked, replies, strict=True):
        text = reply.message.content
        value = json_at(text, max(text.find("["), 0))[0]
        texts = (
            [each.strip() for each in value if isinstance(each, str) and each.strip()]
            if isinstance(value, list)
            else []
        )
        named = {match.subject for match in search.find(facts[at].question)}
        kept = [t for t in texts if {m.subject for m in search.find(t)} == named and question(t).query_id not in taken]
        reworded[at] = facts[at].model_copy(update={"wordings": tuple(kept[:_WANTED])})
    return reworded
