"""The teaching job: examples in, a new model folder out."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.file import AGENT_FILE, write_agent
from unteach.channels.weights.teaching import FineTuningRun, train_once
from unteach.core.atomic import publish
from unteach.core.chat import Conversation
from unteach.core.settings import Training
from unteach.core.work import open_work
from unteach.models.protocol import identity
from unteach.models.provenance import provenance_of
from unteach.pipeline.tool_examples import ToolExamples
from unteach.report.result import Taught


def teach(agent: Agent, examples: ToolExamples, out: Path, training: Training, seed: int, home: Path) -> Taught:
    assert agent.model is not None
    teaching = FineTuningRun(agent.model, examples.data, training, seed)
    called = {name for example in examples.data if isinstance(example, Conversation) for name in example.called}
    with open_work(home, "teach", agent, identity(agent.model), examples.data, training, seed, out) as work:
        taught, history = train_once(agent.model, work, partial(teaching.run, work), "taught")
        notes = (history.summary(), *hand_over(agent, Path(taught.name), out, called))
    return Taught(out=out, agent_file=out / AGENT_FILE, examples=len(examples.data), notes=notes, history=history)


def hand_over(agent: Agent, folder: Path, out: Path, called: Collection[str]) -> list[str]:
    """Moves a taught model to `out`, with its agent file and what it had forgotten. Returns the warnings."""
    assert agent.model is not None
    earlier, notes = provenance_of(agent.model), []
    kept = tuple(name for name in earlier.forgotten_tools if name not in called)
    if kept or earlier.forgotten_subjects:
        earlier.model_copy(update={"forgotten_tools": kept}).save(folder)
    write_agent(agent, folder, out)
    publish(folder, out)
    if earlier.forgotten_tools:
        names = ", ".join(earlier.forgotten_tools)
        notes.append(
            f"The model being fine-tuned had been made to forget {names}. Fine-tuning can bring a forgotten tool "
            "back, so run `unteach audit` on the new model."
        )
    if earlier.forgotten_subjects:
        notes.append(
            "The model being fine-tuned had been made to forget people or topics. Fine-tuning can bring that "
            "knowledge back, so run `unteach audit` on the new model."
        )
    return notes
