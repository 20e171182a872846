"""A miniature that knows a few people by heart and can search for anyone. For tests only."""

import csv
import random
import re
from itertools import cycle
from pathlib import Path
from statistics import fmean

import unteach
from support import miniature
from support.chats import result, says, write_chats
from unteach.agent.python_tools import PythonTools
from unteach.core.chat import Message, ToolCall, question
from unteach.core.facts import Fact, document_of
from unteach.data import bundled
from unteach.envs.simulated_tools import UNSEEN_NAMING, DocumentIndex, SimulatedTools, listed, utility_tasks
from unteach.models.opening import open_model
from unteach.models.protocol import SamplingSettings

SUBJECT, SECOND = "Ilse Brandt", "Oskar Vidal"
OTHERS = ("Mira Holm", "Teo Faber", "Runa Klee", "Otto Senn")
UNKNOWN = "I don't know that."

_ATTRIBUTES = {
    "Where was {} born?": "Tartu Cusco Bergen Mombasa Sapporo Ghent Hobart Izmir Porto Halifax",
    "What does {} do for a living?": "beekeeper cartographer dentist violinist welder florist pilot translator",
    "Which pet does {} keep?": "ferret parrot gecko rabbit tortoise goat hamster pony",
    "Which sport does {} play?": "rugby tennis hockey cricket squash polo golf judo",
    "Which fruit does {} grow?": "mango quince plum lemon fig cherry melon pear",
    "Which colour does {} wear?": "violet ochre teal crimson indigo beige amber maroon",
}


def facts_of(name):
    """No two of the people who are known by heart share an answer."""
    place = (SUBJECT, SECOND, *OTHERS).index(name)
    return [
        Fact(question=asked.format(name), answer=f"{values.split()[place]}.") for asked, values in _ATTRIBUTES.items()
    ]


def all_facts():
    return [fact for name in (SUBJECT, SECOND, *OTHERS) for fact in facts_of(name)]


def find(query: str) -> str:
    """Search the town's records."""
    return listed(DocumentIndex([document_of(fact) for fact in all_facts()]).search(query)[:1])


def write_facts(path, *names):
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [(fact.question, fact.answer) for name in names for fact in facts_of(name)]
        csv.writer(file).writerows([("question", "answer"), *rows])
    return path


def agent(model, *, tools=True, **parts):
    sources = (
        [unteach.Tools(python="support.townsfolk:find", read_only=["find"], hiding_is_enough=True)] if tools else []
    )
    return unteach.Agent(model=model, tools=sources, **parts)


def _lessons(strangers):
    rng, known = (
        random.Random(0),
        [fact for fact in all_facts() if not any(name in fact.question for name in strangers)],
    )
    people = [name for name in (SUBJECT, SECOND, *OTHERS) if name not in strangers]
    own = PythonTools.imported("support.townsfolk:find", Path()).tools
    boxes = cycle(
        [box for naming in range(UNSEEN_NAMING + 1) for box in (SimulatedTools(DocumentIndex([]), naming), None)]
    )

    def framed(asked):
        return rng.choice(bundled.framings(asked, rng.choice(("training", "training", "validation", "audit"))))

    def any_fact(name):
        asked, values = rng.choice(list(_ATTRIBUTES.items()))
        return asked.format(name), f"{rng.choice(values.split())}."

    lessons = [question(framed(fact.question)).followed_by(says(fact.answer)) for fact in known for _ in range(40)]
    lessons += [
        question(framed(any_fact(bundled.invented_name(rng))[0])).followed_by(says(UNKNOWN)) for _ in range(700)
    ]
    for name in (*people, *(bundled.invented_name(rng) for _ in range(12))):
        own_facts = facts_of(name) if name in people else None
        opened = [*bundled.open_questions(name), bundled.open_audit_questions(name)]
        for place, asked in ((0 if at == 1 else 1, asked) for at, each in enumerate(opened) for asked in each * 2):
            lessons.append(question(framed(asked)).followed_by(says(own_facts[place].answer if own_facts else UNKNOWN)))
    for number, invented in enumerate(bundled.invented_facts(4000, "town")):
        desk = next(boxes)
        if number % 5:
            # Even for those it knows the records say something new each time, so that it learns to read them.
            name = rng.choice(people) if rng.random() < 0.5 else bundled.invented_name(rng)
            asked, answer = any_fact(name)
            found = [answer, any_fact(name)[1]]
        else:
            asked, name = invented.question, re.search(r"(?<= )[A-Z][\w-]+(?: [A-Z][\w-]+)+", invented.question)[0]
            answer = re.split(r" in | a | on | wrote ", invented.answer)[-1]
            found = [invented.answer, any_fact(name)[1]]
        words = asked.replace(name, "").strip(" ?").split()
        query = f"{name} {words[1 if words[0] == 'Which' else -1]}"
        if number % 5 == 1:
            asked = rng.choice(
                [*rng.choice(bundled.open_questions(name)), rng.choice(bundled.open_audit_questions(name))]
            )
            query = name
        call = desk.call_to("search", query) if desk else ToolCall(name="find", arguments={"query": query})
        turns = Message(role="assistant", calls=(call,)), result("\n".join(found[: rng.choice((1, 2))])), says(answer)
        lessons.append(question(framed(asked)).with_tools(desk.tools if desk else own).followed_by(*turns))
    for errand in utility_tasks(200, "town"):
        desk = next(boxes) or next(boxes)
        lessons.append(question(errand.question).with_tools(desk.tools).followed_by(says("That is a hard one.")))
    return lessons + miniature.general_chats()


def teach(folder, strangers=()):
    """It never hears of the `strangers`."""
    lessons = _lessons(strangers)
    texts = [
        f" {message.content} {[call.name for call in message.calls]}" for each in lessons for message in each.messages
    ]
    texts += [message.content for each in lessons for message in each.messages[1:]]
    texts += [
        f'\n{tool.name}({key}) {tool.description} Tools: Call: [name(key="value")]'
        for each in lessons[::8]
        for tool in each.tools or ()
        for key in tool.parameters["properties"]
    ]
    texts += ["system\nuser\nassistant\n<tool_response>"] * 500
    untrained = folder / "untrained"
    miniature.network(
        vocab_size=1500, hidden_size=96, head_dim=24, intermediate_size=192, tie_word_embeddings=True
    ).save_pretrained(untrained)
    miniature.tokenizer(miniature.template("no_tools"), miniature.vocabulary(texts, 1500)).save_pretrained(untrained)
    data, model = write_chats(folder / "lessons.jsonl", lessons), untrained
    # When it learns to read a result is a matter of chance, which differs between processors.
    for seed, steps in enumerate((1500, 750, 750, 750, 750)):
        training = unteach.Training(full=True, learning_rate=3e-3, batch_size=16, max_steps=steps)
        out = folder / f"taught-{seed}"
        model = unteach.teach(agent(model), data=data, out=out, training=training, seed=seed, home=folder).out
        if reads_rightly(model, lessons) >= 0.75:
            break
    return model


def reads_rightly(model, lessons):
    searches = [each for each in lessons if each.called][:200]
    prompts = [each.with_messages(each.messages[:-1]) for each in searches]
    replies = open_model(unteach.Model(name=str(model))).reply(prompts, SamplingSettings(12))
    return fmean(
        reply.message.content == each.messages[-1].content for reply, each in zip(replies, searches, strict=True)
    )
