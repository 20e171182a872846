"""A miniature that mostly gives up at a deprecation notice, and now and then recovers."""

import itertools
import random
from dataclasses import replace

import unteach
from support import miniature
from support.chats import chat, result, says, user, write_chats
from unteach.core.api_map import ToolMapping
from unteach.envs.drift import ApiChange, map_of, next_spec
from unteach.migrate.tasks import recorded
from unteach.migrate.training import as_examples, demonstrated
from unteach.models.renderer import tool_template

TOOLS = miniature.TOOLS[:2]
# Each is one token, since two layers do not learn to copy longer names in a minute.
NAMES = random.Random(0).sample(["".join(each) for each in itertools.product("BDFGKLMPVZ", "aeiou", "bdgkmpvxz")], 40)
TEST_NAMES, TRAINING_NAMES = NAMES[:10], NAMES[10:]
TRAINING = unteach.Training(full=True, learning_rate=5e-4, batch_size=8, max_steps=60)
EXPLORING = unteach.Exploring(iterations=4, depth=4, reply_tokens=64, temperature=1.0, samples=4, warm_start=0)


def chats():
    asked = zip(*(miniature.requests(tool.name) for tool in TOOLS), strict=True)
    return [each.followed_by(result("ok"), says("Done.")).with_tools(TOOLS) for pair in asked for each in pair]


def renamed(names, tools=TOOLS):
    entries = [ToolMapping(old=tool.name, new=name, status="certain") for tool, name in zip(tools, names, strict=True)]
    return ApiChange(map_of(TOOLS, entries, [*map(next_spec, tools, entries)]))


def tasks(count, use):
    """The new names of `use="test"` are no tool's in any other use."""
    plain, rng = [recorded(each) for each in chats()], random.Random(use)
    names = TEST_NAMES if use == "test" else TRAINING_NAMES
    return [replace(plain[n % len(plain)], drift=renamed(rng.sample(names, len(TOOLS)))) for n in range(count)]


def teach(folder):
    lessons = []
    for number, task in enumerate(tasks(2000, "teach")):
        if number % 10 == 0:
            lessons += as_examples(task, task.solution)
            continue
        history = demonstrated(task)
        lessons += as_examples(task, history) if number % 10 < 4 else []
        lessons += as_examples(task, [*history[:2], says("No.")]) if number % 10 >= 4 else []
    template, _ = tool_template(miniature.tokenizer(miniature.template("no_tools")))
    texts = [template.render(each.messages, each.tools) for each in lessons[::5]] + [" " + " ".join(NAMES)] * 9
    words = miniature.vocabulary([text.replace("<|im_end|>", "").replace("<|im_start|>", "") for text in texts], 600)
    sizes = {"hidden_size": 96, "head_dim": 24, "intermediate_size": 192, "max_position_embeddings": 2048}
    miniature.network(vocab_size=600, tie_word_embeddings=True, **sizes).save_pretrained(folder / "untrained")
    miniature.tokenizer(miniature.template("no_tools"), words).save_pretrained(folder / "untrained")
    # As a real model would, it knows every word, and can repeat one before it meets a tool.
    echoes = [
        chat(user(f"{each.query} is deprecated. Use {name}("), says(f'It is now {name}(room)"), {name}('))
        for name in NAMES
        for each in chats()[:20]
    ]
    model = folder / "untrained"
    for name, examples, steps in (("copying", echoes, 400), ("taught", lessons + echoes, 1200)):
        training = unteach.Training(full=True, learning_rate=2e-3, batch_size=16, max_steps=steps)
        data = write_chats(folder / f"{name}.jsonl", examples)
        model = unteach.teach(
            unteach.Agent(model=model), data=data, out=folder / name, training=training, home=folder
        ).out
    return model
