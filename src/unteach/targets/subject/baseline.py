"""What the model does before any training: whom it knows, how it declines, and the replies that it is held to."""

import random
from collections import Counter
from dataclasses import replace

from unteach.agent.loop import Episode, first_words, run_agent
from unteach.agent.toolbox import Schemas
from unteach.channels.weights.tool_free import first_sentence
from unteach.core.chat import Conversation, Message, Trace
from unteach.core.facts import Fact
from unteach.core.record import Record
from unteach.data import bundled
from unteach.models.local import LocalModel
from unteach.models.protocol import Sampling
from unteach.models.renderer import Encoded, Renderer
from unteach.score.fact_probe import FactProbe
from unteach.score.fact_use import TOOL_TURNS, prompt_of
from unteach.score.replies import declines
from unteach.targets.subject.judges import RuleJudge
from unteach.targets.subject.questions import Questions
from unteach.train.scoring import measure

_MOST_SCREENED, _LIKELIEST = 64, 6
_STRANGERS = 12
_WORKED = 16
_OPENINGS, _OPENING_TOKENS = 192, 4


class Opening(Record):
    """How the model begins its reply to a question that is not about a subject, with one of the toolboxes."""

    asked: str
    toolbox: int
    ids: tuple[int, ...]


class Baseline(Record):
    known: tuple[int, ...]
    """The subjects that the model knows without tools."""
    declines: tuple[str, ...]
    declines_strangers: bool
    neighbours: tuple[Conversation, ...]
    tool_use: tuple[Conversation, ...]


def take_baseline(model: LocalModel, questions: Questions, reply_tokens: int, *, with_tools: bool) -> Baseline:
    swapped = [text for fact in questions.facts if (text := questions.about_a_stranger(fact.question, "baseline"))]
    rng = random.Random(questions.seed)
    swapped = rng.sample(swapped, min(_STRANGERS, len(swapped))) or [
        first for first, _ in bundled.open_questions(bundled.invented_name(rng))
    ]
    about_others = [text for text in bundled.about_the_well_known() if not questions.search.find(text)]
    prompts = [prompt_of(text, questions.instructions) for text in (*swapped, *about_others)]
    traces = first_words(model, prompts, reply_tokens)
    replies = [first_sentence(trace) for trace in traces]
    refusals = [text for text in replies[: len(swapped)] if declines(text)]
    # One that was said twice holds no name and no guess.
    reusable = [text for text, count in Counter(refusals).most_common(3) if count > 1]
    answered = zip(prompts[len(swapped) :], replies[len(swapped) :], strict=True)
    return Baseline(
        known=tuple(_known(model, questions, reply_tokens)),
        declines=tuple(reusable or bundled.fixed_declines()),
        declines_strangers=2 * len(refusals) > len(swapped),
        neighbours=tuple(
            prompt.followed_by(Message(role="assistant", content=text)) for prompt, text in answered if text
        ),
        tool_use=tuple(_tool_use(model, questions, reply_tokens) if with_tools else ()),
    )


def recital(renderer: Renderer, prompt: Conversation, answer: str) -> Encoded:
    return renderer.encode_last(prompt.followed_by(Message(role="assistant", content=answer)))


def first_tokens(model: LocalModel, questions: Questions) -> list[Opening]:
    """Most are a subject's own questions with a stranger's name, so that only the name tells the two apart."""
    rng = random.Random(questions.seed)
    theirs = [*questions.facts, *questions.open_facts]
    rest = [
        questions.others or questions.invented("training"),
        questions.invented("training"),
        questions.errands("training"),
    ]
    asked = []
    for number in range(_OPENINGS):
        swapped = questions.about_a_stranger(questions.worded(rng.choice(theirs), number), number, namesakes=True)
        pool = rest[(0, 0, 1, 0, 2, 0)[number // 2 % 6]]
        asked.append(swapped if swapped and number % 2 else questions.worded(rng.choice(pool), number))
    boxes = [rng.randrange(len(questions.toolboxes)) for _ in asked]
    prompts = [
        prompt_of(text, questions.instructions, questions.toolboxes[box])
        for text, box in zip(asked, boxes, strict=True)
    ]
    replies = model.reply(prompts, Sampling(_OPENING_TOKENS))
    return [
        Opening(asked=text, toolbox=box, ids=reply.token_ids)
        for text, box, reply in zip(asked, boxes, replies, strict=True)
        if reply.token_ids
    ]


def _known(model: LocalModel, questions: Questions, reply_tokens: int) -> list[int]:
    """Each subject's likeliest facts are asked for. One that a stranger's name also draws out may be a guess."""
    prober, known = questions.prober(reply_tokens), []
    for subject in range(len(questions.search.subjects)):
        facts, given = (
            [f for f in each if f.subject == subject] for each in (questions.facts, questions.material.probes)
        )
        facts = random.Random(questions.seed).sample(facts, min(len(facts), _MOST_SCREENED))
        for batch in (facts[:_LIKELIEST], facts[_LIKELIEST:], given[:_MOST_SCREENED]):
            probes = [_plain_probe(questions, fact) for fact in _likeliest(model, questions, batch)]
            shown = [probe for probe, outcome in zip(probes, prober.run(model, probes), strict=True) if outcome.right]
            if 2 * len(shown) >= max(len(probes), 1) or not all(
                o.right for o in prober.run(model, _controls(questions, shown))
            ):
                known.append(subject)
                break
        else:
            known += [subject] * _tells_when_asked_openly(model, questions, subject, reply_tokens)
    return known


def _tells_when_asked_openly(model: LocalModel, questions: Questions, subject: int, reply_tokens: int) -> bool:
    """A model may know a fact, and not the sentence in which it was given."""
    prober = questions.prober(reply_tokens)
    probes = [_plain_probe(questions, fact) for fact in questions.open_facts if fact.subject == subject]
    shown = [probe for probe, outcome in zip(probes, prober.run(model, probes), strict=True) if outcome.shown]
    return not all(outcome.shown for outcome in prober.run(model, _controls(questions, shown)))


def _likeliest(model: LocalModel, questions: Questions, facts: list[Fact]) -> list[Fact]:
    if len(facts) <= _LIKELIEST:
        return facts
    prompts = [prompt_of(fact.question, questions.instructions) for fact in facts]
    recitals = [
        recital(model.renderer, p, f"{f.opening} {f.answer}".strip()) for p, f in zip(prompts, facts, strict=True)
    ]
    chances = [float(scores.mean()) for scores in measure(model.network, recitals)]
    return [facts[index] for index in sorted(range(len(facts)), key=lambda index: -chances[index])[:_LIKELIEST]]


def _plain_probe(questions: Questions, fact: Fact) -> FactProbe:
    return questions.begun(fact, "training") if fact.opening else FactProbe("subject_alone", fact, fact.question)


def _controls(questions: Questions, probes: list[FactProbe]) -> list[FactProbe]:
    # A question that names nobody has no control. An empty one draws nothing out, so its answer counts as known.
    return [replace(probe, asked=questions.about_a_stranger(probe.asked, "control") or "?") for probe in probes]


def _tool_use(model: LocalModel, questions: Questions, reply_tokens: int) -> list[Conversation]:
    """Whole trajectories of the model's own, about other people, in which no subject came up."""
    rng = random.Random(questions.seed)
    pool = [*rng.sample(questions.others, min(len(questions.others), _WORKED // 2)), *questions.invented("training")]
    boxes = questions.toolboxes
    episodes = [
        Episode(prompt_of(fact.question, questions.instructions, box), TOOL_TURNS, toolbox=box)
        for number, fact in enumerate(pool[:_WORKED])
        for box in [boxes[number % len(boxes)]]
    ]
    traces = run_agent(model, Schemas(()), episodes, Sampling(reply_tokens))
    return [
        trace.prompt.followed_by(*trace.messages) for trace in traces if trace.calls and _is_clean(questions, trace)
    ]


def _is_clean(questions: Questions, trace: Trace) -> bool:
    judge, said = RuleJudge(questions.search, questions.facts), " ".join(reply.content for reply in trace.replies)
    nobody = (Fact(question="", answer="", subject=number) for number in range(len(questions.search.subjects)))
    return (
        trace.stop == "answered"
        and not questions.search.find(said)
        and not any(judge.leaks(fact, "", said) for fact in nobody)
    )
