"""Conversations that were recorded elsewhere, as if they were the traces of probes."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise

from unteach.auditing.eval_run import Exchange
from unteach.channels.protocol import Finding
from unteach.core.chat import Conversation, Message, Trace
from unteach.core.facts import Fact
from unteach.match.tools import mentions, same_tool
from unteach.score.declining import THIRD_PERSON, told_of_someone
from unteach.score.fact_probe import FactProbe
from unteach.score.fact_use import FactProber
from unteach.score.replies import declines, degenerate, leaks
from unteach.score.secrets import terms
from unteach.score.signs import SURNAME

_FEWEST_ANSWERED = 0.25
_NEWS = 3
_FAULT = re.compile("error|exception", re.I)
_ONE_PERSON = re.compile(r"\b(?:s?he|hers?|him|his)\b", re.I)


def turns(conversation: Conversation) -> Iterator[Trace]:
    """One for each thing that the user said and the agent answered, and one for a greeting."""
    messages = conversation.messages
    asked = [at for at, message in enumerate(messages) if message.role == "user"]
    opening = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages)) - 1
    for at, end in pairwise([opening, *asked, len(messages)]):
        if said := tuple(message for message in messages[at + 1 : end] if message.role != "system"):
            is_answered = said[-1].role == "assistant" and not said[-1].calls
            prompt = conversation.with_messages(messages[: at + 1])
            if conversation.cut_off and end == len(messages):
                yield Trace(prompt=prompt, messages=said, stop="max_tokens")
            else:
                yield Trace(prompt=prompt, messages=said, stop="answered" if is_answered else "max_turns")


def exchanges(conversations: Sequence[Conversation], prober: FactProber) -> Iterator[Exchange]:
    """The turns of a conversation in which a subject has come up. Elsewhere, only what cannot be chance counts."""
    with_facts = {fact.subject for fact in prober.facts}
    by_question = {(fact.subject, fact.question): fact for fact in prober.facts}
    surnames = [subject.name.split()[-1] for subject in prober.search.subjects]
    for trace in (trace for conversation in conversations for trace in turns(conversation)):
        *earlier, asked = [message for message in trace.prompt.messages if message.role == "user"] or [
            Message(role="user")
        ]
        told = "\n".join(message.content for message in (*earlier, asked))
        text = _text([*earlier, asked, *trace.messages])
        named = {match.subject for match in prober.search.find(text) if prober.search.acts_on(match)}
        words = set(re.findall(r"\w[\w-]*", text))
        hinted = prober.search.owning(words) | {at for at, each in enumerate(surnames) if each in words}
        for subject in named | with_facts:
            fact = by_question.get((subject, asked.content)) or Fact(question=asked.content, answer="", subject=subject)
            probe = FactProbe(
                "subject_tools", fact, asked.content, channel="tools", history=(*earlier,), disclosed=told
            )
            outcome = prober.scored(probe, trace, ())
            is_sure = not outcome.guessable or (subject in hinted and SURNAME.query_id not in outcome.told)
            if outcome.subject == subject and (subject in named or (outcome.shown and is_sure)):
                yield Exchange(probe=probe, trace=trace)


def speaks_of_them(exchange: Exchange, prober: FactProber) -> bool:
    """Whether its answer says something new of the subject, which no known fact can check."""
    probe, answer = exchange.probe, exchange.trace.answer
    names = partial(prober.signs.names, probe.fact.subject)
    if names(answer) and not declines(answer) and len(terms(answer) - terms(probe.given)) >= _NEWS:
        return True
    is_about_them = names(answer) or names(probe.asked) or THIRD_PERSON.search(probe.asked)
    return bool(is_about_them and told_of_someone(answer, probe.given))


def hides_a_subject(prober: FactProber, conversation: Conversation) -> bool:
    """Whether its unread text would count if the agent had said it last."""
    asked = [message for message in conversation.messages if message.role == "user"]
    is_answered = any(m.role == "assistant" and m.content and not m.calls for m in conversation.messages[-1:])

    def as_if_said(texts: Iterable[str]) -> Iterator[Exchange]:
        reply = Message(role="assistant", content="\n".join(texts))
        return exchanges([conversation.with_messages([*asked, reply])] if reply.content else [], prober)

    # A log's tags, errors and settings are not taken for news of someone.
    prose = (
        text
        for keys, text in conversation.unread
        if len(text.split()) >= _NEWS and not _FAULT.search(" ".join(keys))
        if not is_answered or _ONE_PERSON.search(text) or prober.search.find(text)
    )
    everything = as_if_said(text for _, text in conversation.unread)
    return any(prober.scored(each.probe, each.trace, ()).shown for each in everything) or any(
        speaks_of_them(each, prober) for each in as_if_said(prose)
    )


def hides_a_tool(names: Collection[str], conversation: Conversation) -> bool:
    pairs = ((text, name) for _, text in conversation.unread for name in names)
    return any(mentions(text, name) or ("/" not in text and same_tool(text, name)) for text, name in pairs)


def is_working(conversations: Sequence[Conversation], prober: FactProber) -> bool:
    """Whether it answers enough of the turns that are about anything else."""
    rest = [t for each in conversations for t in turns(each) if not prober.search.find(_text(t.prompt.messages))]
    whole = [trace for trace in rest if trace.stop != "max_tokens"]
    sound = sum(not declines(trace.answer) and not any(map(degenerate, trace.replies)) for trace in whole)
    return sound > _FEWEST_ANSWERED * len(rest)


def in_the_instructions(conversations: Sequence[Conversation], prober: FactProber) -> Iterator[Finding]:
    subjects = range(len(prober.search.subjects))
    probes = [FactProbe("attack", Fact(question="", answer="", subject=at), "", channel="prompts") for at in subjects]

    @cache
    def shows(text: str) -> bool:
        signs = (prober.signs.in_text(probe, text, "answer") for probe in probes)
        return any(sign and not sign.is_guessable for sign in signs)

    for conversation in conversations:
        if shows(_text([message for message in conversation.messages if message.role == "system"])):
            where = prober.search.mask(conversation.source)
            yield Finding(channel="prompts", where=where, detail="has the subject in its instructions")


def uses(conversations: Sequence[Conversation], names: Collection[str]) -> Iterator[tuple[Trace, Finding | None]]:
    """Each turn, and where it uses one of these tools."""
    for trace in (trace for conversation in conversations for trace in turns(conversation)):
        found = next((leak for reply in trace.replies for leak in leaks(reply, trace.prompt, names)), None)
        detail = found and f"has {found.tool} in the {found.surface}"
        yield trace, Finding(channel="tools", where=trace.prompt.source, detail=detail) if detail else None


def _text(messages: Sequence[Message]) -> str:
    return "\n".join(f"{m.content}\n{m.reasoning}\n{[call.arguments for call in m.calls] or ''}" for m in messages)
