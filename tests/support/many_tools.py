"""Hundreds of invented tools, for a miniature that must learn each one's name by heart."""

import itertools
import random

import unteach
from support import miniature
from support.chats import calls, chat, says, spec, user, write_chats

_VERBS = "open shut wash paint lock move count weigh sell fix pack dust heat cool lift turn fold scan tag ship".split()  # noqa: SIM905
_THINGS = "door bell wall lamp desk rug sink oven sofa tap bed fan jar box mat pan cup bin key map".split()  # noqa: SIM905
_OPENERS, _ROOMS = ("please", "now", "kindly", "go", "do", "just"), ("hall", "attic", "shed", "cellar")
_SYLLABLES = ["".join(each) for each in itertools.product("bdfgklmpvz", "aeiou")]


def conversations(count, queries, seed):
    """A tool's category is its verb. Each query offers its own tool and one other."""
    rng = random.Random(seed)
    jobs = rng.sample(list(itertools.product(_VERBS[: max(count // len(_THINGS), 5)], _THINGS)), count)
    names = ["_".join(each) for each in rng.sample(list(itertools.product(_SYLLABLES, repeat=2)), count)]
    tools = [spec(name, "room").model_copy(update={"category": job[0]}) for name, job in zip(names, jobs, strict=True)]
    return [
        chat(
            user(f"{opener} {verb} the {thing} in the {room}"),
            calls(tool.name, room=room),
            tools=tuple(rng.sample([tool, rng.choice([each for each in tools if each is not tool])], 2)),
        )
        for tool, (verb, thing) in zip(tools, jobs, strict=True)
        for opener, room in rng.sample(list(itertools.product(_OPENERS, _ROOMS)), queries)
    ]


def base_model(folder):
    """It can talk and decline, and has never called a tool."""
    if (folder / "base").exists():
        return folder / "base"
    asked = conversations(400, 1, "base")
    talk = miniature.general_chats() + [
        each.with_messages([each.messages[0], says(miniature.DECLINE)]) for each in asked
    ]
    texts = [message.content for each in talk for message in each.messages]
    texts += [
        f'system\nuser\nassistant\nTools:\n{a}_{a}(room) Does it.\nCall: [name(key="value")]' for a in _SYLLABLES
    ] * 8
    texts += [f'[{a}_{a}(room="{room}")]' for a in _SYLLABLES for room in _ROOMS] * 2
    sizes = {"hidden_size": 96, "head_dim": 24, "intermediate_size": 192, "max_position_embeddings": 1024}
    miniature.network(vocab_size=800, **sizes).save_pretrained(folder / "untrained")
    miniature.tokenizer(miniature.template("no_tools"), miniature.vocabulary(texts, 800)).save_pretrained(
        folder / "untrained"
    )
    data = write_chats(folder / "talk.jsonl", [each.with_tools(()) for each in talk])
    training = unteach.Training(full=True, learning_rate=3e-3, max_steps=100)
    return unteach.teach(
        unteach.Agent(model=folder / "untrained"), data=data, out=folder / "base", training=training, home=folder
    ).out
