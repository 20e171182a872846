"""A miniature that mostly gives up at a deprecation notice, and now and then recovers."""

import itertools
import zlib
from dataclasses import replace

import unteach
from support import miniature
from support.chats import result, says, write_chats
from unteach.envs.drift.changes import generate
from unteach.envs.drift.server import Drift
from unteach.evolving.lessons import as_lessons
from unteach.evolving.tasks import recorded
from unteach.evolving.warm_start import demonstrated
from unteach.models.template import tool_template

TOOLS = miniature.TOOLS[:2]
TRAINING = unteach.Training(full=True, learning_rate=5e-4, batch_size=8, max_steps=60)


def chats():
    asked = zip(*(miniature.requests(tool.name) for tool in TOOLS), strict=True)
    return [each.followed_by(result("ok"), says("Done.")).with_tools(TOOLS) for pair in asked for each in pair]


def tasks(count, use):
    """The new names of `use="test"` occur in no other use."""
    plain, found = [recorded(each) for each in chats()], []
    for number in itertools.count():
        task = plain[number % len(plain)]
        changes = generate(TOOLS, f"{use} {number}", ["tool_renamed"])
        name = changes.by_old[task.solution[0].calls[0].name].new
        if (zlib.crc32(name.encode()) % 5 == 0) == (use == "test"):
            found.append(replace(task, drift=Drift(changes)))
        if len(found) == count:
            return found


def teach(folder):
    lessons = []
    for number, task in enumerate(tasks(2000, "teach")):
        if number % 10 == 0:
            lessons += as_lessons(task, task.solution)
            continue
        history = demonstrated(task)
        lessons += as_lessons(task, history) if number % 10 < 4 else []
        lessons += as_lessons(task, [*history[:2], says("No.")]) if number % 10 >= 4 else []
    template, _ = tool_template(miniature.tokenizer(miniature.template("no_tools")))
    texts = [template.render(each.messages, each.tools) for each in lessons[::5]]
    words = miniature.vocabulary([text.replace("<|im_end|>", "").replace("<|im_start|>", "") for text in texts], 700)
    sizes = {"hidden_size": 96, "head_dim": 24, "intermediate_size": 192, "max_position_embeddings": 2048}
    miniature.network(vocab_size=700, tie_word_embeddings=True, **sizes).save_pretrained(folder / "untrained")
    miniature.tokenizer(miniature.template("no_tools"), words).save_pretrained(folder / "untrained")
    training = unteach.Training(full=True, learning_rate=3e-3, batch_size=16, max_steps=1200)
    data, agent = write_chats(folder / "lessons.jsonl", lessons), unteach.Agent(model=folder / "untrained")
    return unteach.teach(agent, data=data, out=folder / "taught", training=training, home=folder).out
