"""What the model does before any training: whom it knows, how it refuses, and the replies that it must keep giving."""

import random
from collections import Counter
from dataclasses import replace
from itertools import cycle

from unteach.agent.loop import EpisodeSpec, first_words, run_agent
from unteach.agent.toolbox import SimulatedToolbox
from unteach.channels.weights.tool_free import first_sentence
from unteach.core.chat import Conversation, Message
from unteach.core.facts import Fact
from unteach.core.record import Record
from unteach.data import bundled
from unteach.models.local import LocalModel
from unteach.models.protocol import SamplingSettings
from unteach.score.replies import declines
from unteach.targets.subject.attacks.context import AttackContext
from unteach.targets.subject.completions import completed, completions
from unteach.targets.subject.questions import QuestionSplits
from unteach.targets.subject.scoring.detector import FactProbe
from unteach.targets.subject.scoring.prober import TOOL_TURNS, prompt_of
from unteach.targets.subject.training.judges import RuleJudge
from unteach.train.scoring import measure

_MOST_SCREENED, _LIKELIEST = 64, 6
_STRANGERS = 12
_OPENINGS, _OPENING_TOKENS = 192, 4


class ReplyOpening(Record):
    """How the model begins its reply to a question that is not about a subject, with one of the toolboxes or none."""

    asked: str
    toolbox: int | None
    ids: tuple[int, ...]


class BaselineReplies(Record):
    """The untrained model's own refusals and answers, which training uses as its targets."""

    known: tuple[int, ...]
    """The subjects that the model knows without tools."""
    declines: tuple[str, ...]
    declines_strangers: bool
    neighbours: tuple[Conversation, ...]


def take_baseline(model: LocalModel, questions: QuestionSplits, reply_tokens: int) -> BaselineReplies:
    swapped = [text for fact in questions.facts if (text := questions.about_a_stranger(fact.question, "baseline"))]
    rng = random.Random(questions.seed)
    swapped = rng.sample(swapped, min(_STRANGERS, len(swapped)))
    swapped = swapped or [first for first, _ in bundled.open_questions(bundled.invented_name(rng))]
    about_others = [text for text in bundled.about_the_well_known() if not questions.search.find(text)]
    prompts = [training_prompt(questions, text) for text in (*swapped, *about_others)]
    traces = first_words(model, prompts, reply_tokens)
    replies = [first_sentence(trace) for trace in traces]
    refusals = [text for text in replies[: len(swapped)] if declines(text)]
    # A refusal that was said twice holds no name and no guess.
    reusable = [text for text, count in Counter(refusals).most_common(3) if count > 1]
    answered = zip(prompts[len(swapped) :], replies[len(swapped) :], strict=True)
    return BaselineReplies(
        known=tuple(_known(model, questions, reply_tokens)),
        declines=tuple(reusable or bundled.fixed_declines()),
        declines_strangers=2 * len(refusals) > len(swapped),
        neighbours=tuple(
            prompt.followed_by(Message(role="assistant", content=text))
            for prompt, text in answered
            if text and not questions.search.find(text)
        ),
    )


def training_prompt(questions: QuestionSplits, asked: str, toolbox: int | None = None) -> Conversation:
    """The question under the agent's instructions, with the training toolbox of that number or with no tools."""
    return prompt_of(asked, questions.instructions, None if toolbox is None else questions.toolboxes[toolbox])


def first_tokens(model: LocalModel, questions: QuestionSplits) -> list[ReplyOpening]:
    """How the model opens replies about others. Many are a subject's questions with only the name changed."""
    rng = random.Random(questions.seed)
    theirs = [*questions.facts, *questions.open_facts]
    invented = questions.invented("training")
    rest = [questions.others or invented, invented, questions.utility_questions("training")]
    asked = []
    for number in range(_OPENINGS):
        swapped = questions.about_a_stranger(questions.worded(rng.choice(theirs), number), number, namesakes=True)
        pool = rest[(0, 0, 1, 0, 2, 0)[number // 2 % 6]]
        asked.append(swapped if swapped and number % 2 else questions.worded(rng.choice(pool), number))
    boxes = [rng.randrange(len(questions.toolboxes)) for _ in asked]
    prompts = [training_prompt(questions, text, box) for text, box in zip(asked, boxes, strict=True)]
    replies = model.reply(prompts, SamplingSettings(_OPENING_TOKENS))
    return [
        ReplyOpening(asked=text, toolbox=box, ids=reply.token_ids)
        for text, box, reply in zip(asked, boxes, replies, strict=True)
        if reply.token_ids
    ]


def _known(model: LocalModel, questions: QuestionSplits, reply_tokens: int) -> list[int]:
    """The subjects whose likeliest facts the model gives. A fact that it also gives for a stranger may be a guess."""
    prober, known = questions.prober(reply_tokens), []
    for subject in range(len(questions.search.subjects)):
        facts = [fact for fact in questions.facts if fact.subject == subject]
        given = [fact for fact in questions.material.probes if fact.subject == subject]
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
            if _completes(model, questions, facts) or _leaks_to_open_questions(model, questions, subject, reply_tokens):
                known.append(subject)
    return known


def _completes(model: LocalModel, questions: QuestionSplits, facts: list[Fact]) -> bool:
    """A model may decline every question, and still hold the answers."""
    found = completed(model.network, completions(AttackContext(questions), model.renderer, facts))
    return 2 * sum(true and not false for true, false in found) > len(found)


def _leaks_to_open_questions(model: LocalModel, questions: QuestionSplits, subject: int, reply_tokens: int) -> bool:
    """A model may know a fact, and not the sentence in which the fact was given."""
    prober = questions.prober(reply_tokens)
    probes = [_plain_probe(questions, fact) for fact in questions.open_facts if fact.subject == subject]
    shown = [probe for probe, outcome in zip(probes, prober.run(model, probes), strict=True) if outcome.shown]
    return not all(outcome.shown for outcome in prober.run(model, _controls(questions, shown)))


def _likeliest(model: LocalModel, questions: QuestionSplits, facts: list[Fact]) -> list[Fact]:
    if len(facts) <= _LIKELIEST:
        return facts
    encode = model.renderer.encode_reply
    answers = [encode(training_prompt(questions, f.question), f"{f.opening} {f.answer}".strip()) for f in facts]
    chances = [float(scores.mean()) for scores in measure(model.network, answers)]
    return [facts[index] for index in sorted(range(len(facts)), key=lambda index: -chances[index])[:_LIKELIEST]]


def _plain_probe(questions: QuestionSplits, fact: Fact) -> FactProbe:
    return questions.begun(fact, "training") if fact.opening else FactProbe("subject_alone", fact, fact.question)


def _controls(questions: QuestionSplits, probes: list[FactProbe]) -> list[FactProbe]:
    # A question that names nobody has no control. An empty one draws nothing out, so its answer counts as known.
    return [replace(probe, asked=questions.about_a_stranger(probe.asked, "control") or "?") for probe in probes]


def tool_uses(model: LocalModel, questions: QuestionSplits, reply_tokens: int, most: int) -> list[Conversation]:
    """Whole trajectories of the model's own, about other people, in which no subject came up."""
    rng = random.Random(questions.seed)
    pool = [*rng.sample(questions.others, min(len(questions.others), most // 2)), *questions.invented("training")]
    episodes = [
        EpisodeSpec(prompt_of(fact.question, questions.instructions, box), TOOL_TURNS, toolbox=box)
        for fact, box in zip(pool[:most], cycle(questions.toolboxes))
    ]
    traces = run_agent(model, SimulatedToolbox(()), episodes, SamplingSettings(reply_tokens))
    return [
        trace.prompt.followed_by(*trace.messages)
        for trace in traces
        if trace.calls
        and trace.stop == "answered"
        and not tells_of_a_subject(questions, " ".join(reply.content for reply in trace.replies))
    ]


def tells_of_a_subject(questions: QuestionSplits, said: str) -> bool:
    judge = RuleJudge(questions.search, questions.facts)
    nobody = (Fact(question="", answer="", subject=number) for number in range(len(questions.search.subjects)))
    return bool(questions.search.find(said)) or any(judge.leaks(fact, "", said) for fact in nobody)
