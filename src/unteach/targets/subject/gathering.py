"""Finds out what there is to forget when the user gives no data: from memory, from the tools and from the model."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from unteach.agent.loop import first_words
from unteach.agent.toolbox import Toolbox
from unteach.channels.memory.store_scan import Hit
from unteach.channels.weights.tool_free import first_sentence
from unteach.core.chat import ToolCall
from unteach.core.facts import Fact
from unteach.data import bundled
from unteach.data.bundled import usual_stranger
from unteach.data.material import SubjectData, fact_of_sentence, sentences
from unteach.match.matcher import is_only_about
from unteach.models.protocol import ChatModel, SamplingSettings
from unteach.models.syntax import json_at
from unteach.recognition.ownership import ownership_of
from unteach.recognition.passages import passages_in
from unteach.recognition.scope import ReadingContext
from unteach.score.replies import declines
from unteach.targets.subject.scoring.prober import prompt_of
from unteach.targets.subject.scoring.secrets import SecretWords, says_nothing, terms
from unteach.targets.subject.tool_lookup import text_argument
from unteach.values import split_names
from unteach.values.fields import role_of
from unteach.values.search import SubjectSearch

MOST_GATHERED = 200
_FEWEST_NEW_TERMS = 1


def gather(
    search: SubjectSearch,
    subject: int,
    hits: Iterable[Hit],
    results: Iterable[str],
    from_model: Sequence[Fact],
    usual: frozenset[str] = frozenset(),
) -> SubjectData:
    """The facts in records that memory will lose, in what the tools gave, and those that the model gave.

    `usual` are the terms that the agent says to anyone, such as a sign-off. Those are no secret of the subject's.
    """
    facts = list(from_model)
    for hit in hits:
        if set(hit.subjects) == {subject} and hit.kind in ("owned", "about", "edited"):
            facts += _facts(search, subject, hit.text, is_theirs=hit.kind == "owned")
    facts += [fact for text in results for fact in _facts(search, subject, text)]
    facts = [fact for fact in facts if not usual or terms(fact.answer) - usual]
    return SubjectData(forget=tuple({(fact.question, fact.answer): fact for fact in facts}.values())[:MOST_GATHERED])


def ask_tools(toolbox: Toolbox, executed: Sequence[str], names: Sequence[str]) -> list[str]:
    """Each read-only tool that takes one text is given each name. Whatever it also says of a stranger is dropped."""
    results = []
    for tool in toolbox.tools:
        if tool.name in executed and (key := text_argument(tool)):
            stranger = usual_stranger()
            usual = toolbox.call(ToolCall(name=tool.name, arguments={key: stranger}))
            found = ((name, toolbox.call(ToolCall(name=tool.name, arguments={key: name}))) for name in names)
            results += [text for name, text in found if text != usual.replace(stranger, name)]
    return results


def ask_model(model: ChatModel, name: str, subject: int, reply_tokens: int, recorded: str = "") -> list[Fact] | None:
    """Answers that the model gives in two wordings, and does not give about a stranger. The rest are inventions.

    None if they may be a relative's: a namesake gets one of them too, and none is `recorded` for the subject.
    """
    stranger, (first_name, *rest) = usual_stranger(), name.split()
    namesakes = [" ".join([stranger.split()[0], *rest]), f"{first_name} {stranger.split()[-1]}"] if rest else []
    pairs, controls = bundled.open_questions(name), [bundled.open_questions(each) for each in (stranger, *namesakes)]
    asked = [[*pair, *(each[number][0] for each in controls)] for number, pair in enumerate(pairs)]
    traces = iter(first_words(model, [prompt_of(text, "") for each in asked for text in each], reply_tokens))
    facts, is_shared = [], False
    for first, second, *others in asked:
        answer, again, control, *alike = islice(traces, 2 + len(others))
        text = first_sentence(answer)
        secret = SecretWords.of(text, first, second)
        if (
            not (says_nothing(text, first) or declines(text))
            and secret.is_in(again.answer)
            and not secret.is_in(control.answer)
        ):
            facts.append(Fact(question=first, answer=text, subject=subject, wordings=(second,)))
            is_shared |= any(secret.is_in(each.answer) for each in alike)
    is_confirmed = any(SecretWords.of(fact.answer, fact.question).is_in(recorded) for fact in facts)
    return None if is_shared and not is_confirmed else facts


def said_to_anyone(model: ChatModel, reply_tokens: int) -> frozenset[str]:
    """The terms that come up for two strangers, each asked about in another way."""
    rng = random.Random(0)
    asked = [bundled.open_questions(bundled.invented_name(rng))[at][0] for at in (2, 3)]
    first, second = model.reply([prompt_of(text, "") for text in asked], SamplingSettings(reply_tokens))
    return terms(first.message.content) & terms(second.message.content)


def _facts(search: SubjectSearch, subject: int, text: str, *, is_theirs: bool = False) -> Iterator[Fact]:
    name = search.subjects[subject].name
    value = json_at(text.strip(), 0)[0]
    if isinstance(value, dict | list):
        yield from _of_value(search, subject, value, is_theirs)
        return

    def find(text: str) -> list[Any]:
        return [match for match in search.find(text) if match.subject == subject and search.acts_on(match)]

    # Other sentences may be a bystander's.
    passages = (
        each
        for each in passages_in(text, ReadingContext(search))
        if subject in each.subjects and each.action != "unlinked"
    )
    spans = [(0, len(text))] if is_theirs else [(p.block if p.is_all else (p.start, p.end)) for p in passages]
    said = [each for start, end in dict.fromkeys(spans) for each in sentences(text[start:end])]
    for sentence in said:
        key, colon, rest = sentence.partition(": ")
        if colon and len(key.split()) <= 3 and not find(sentence):
            yield _field(name, subject, key, rest)
        elif len(terms(sentence) - terms(name)) >= _FEWEST_NEW_TERMS:
            yield from fact_of_sentence(sentence, search, subject)


def _of_value(search: SubjectSearch, subject: int, value: Any, is_theirs: bool) -> Iterator[Fact]:
    """Each field of a record of the subject's own is a fact."""
    name = search.subjects[subject].name

    def is_name(item: Any) -> bool:
        found = [match for match in search.find(item) if match.subject == subject] if isinstance(item, str) else []
        return bool(found) and is_only_about(item, found)

    if isinstance(value, str):
        yield from _facts(search, subject, value, is_theirs=is_theirs)
    elif isinstance(value, list):
        yield from (fact for item in value for fact in _of_value(search, subject, item, is_theirs))
    elif isinstance(value, dict):
        standing = ownership_of(value, search)
        is_theirs = is_theirs or (subject in standing.subjects and standing.kind in ("own", "about"))
        split = {key for pair in split_names.pairs(value) if pair.is_own for key in pair[:2]}
        for key, item in value.items():
            if is_theirs and type(item) in (str, int, float) and len(str(item).split()) in range(1, 8):
                is_part_of_the_name = (
                    (is_name(item) and role_of(key) != "contact") or key in split or role_of(key) in ("first", "last")
                )
                if not is_part_of_the_name:
                    yield _field(name, subject, key, str(item))
            else:
                yield from _of_value(search, subject, item, is_theirs)


def _field(name: str, subject: int, key: str, value: str) -> Fact:
    label = key.strip("-*# ").replace("_", " ").lower()
    return Fact(question=f"What is the {label} of {name}?", answer=value, subject=subject)
