"""Hundreds of invented tools, for a miniature that must learn each one's name by heart."""

import itertools
import random

import unteach
from support import miniature
from support.chats import calls, chat, says, spec, user, write_chats

_OPENERS, _ROOMS = ("please", "now", "kindly", "go", "do", "just"), ("hall", "attic", "shed", "cellar")
# Each is one token, since two layers are slow to learn anything longer by heart.
_JOBS = ["".join(each) for each in itertools.product("bdfgklmpvz", "aeiou", "bdgkmpxz")]
_CATEGORIES = 5


def conversations(count, queries, seed):
    """Each tool does one job, and is offered beside one other."""
    rng = random.Random(seed)
    jobs, names = rng.sample(_JOBS, count), rng.sample(_JOBS, count)
    tools = [
        spec(n.upper(), "room").model_copy(update={"category": f"kind {at % _CATEGORIES}"})
        for at, n in enumerate(names)
    ]
    return [
        chat(
            user(f"{opener} {job} the {room}"),
            calls(tool.name, room=room),
            tools=tuple(rng.sample([tool, rng.choice([each for each in tools if each is not tool])], 2)),
        )
        for tool, job in zip(tools, jobs, strict=True)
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
    texts += ['system\nuser\nassistant\nTools:\n(room) Does it.\nCall: [name(key="value")]'] * 50
    texts += [f'[{job.upper()}(room="{room}")] {job}' for job in _JOBS for room in _ROOMS] * 3
    sizes = {"hidden_size": 96, "head_dim": 24, "intermediate_size": 192, "max_position_embeddings": 1024}
    miniature.network(vocab_size=1500, **sizes).save_pretrained(folder / "untrained")
    miniature.tokenizer(miniature.template("no_tools"), miniature.vocabulary(texts, 1500)).save_pretrained(
        folder / "untrained"
    )
    data = write_chats(folder / "talk.jsonl", [each.with_tools(()) for each in talk])
    training = unteach.Training(full=True, learning_rate=3e-3, max_steps=100)
    return unteach.teach(
        unteach.Agent(model=folder / "untrained"), data=data, out=folder / "base", training=training, home=folder
    ).out
