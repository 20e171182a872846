"""What ToolEVO trains on: a search tree's winning paths, pairs of a better and a worse turn, and a warm start.

The warm start is scripted episodes under generated changes. The paper puts such episodes in the prompt, but a small
model needs training.
"""

import itertools
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from unteach.agent.notes import UPDATE_TOOL, ToolNotebook, is_error, outcomes
from unteach.agent.toolbox import SimulatedToolbox
from unteach.core.api_map import ApiMap
from unteach.core.chat import Conversation, Message, ToolCall
from unteach.core.history import TrainingHistory
from unteach.core.settings import Training
from unteach.core.work import WorkFolder
from unteach.envs.drift import ApiChange, generate
from unteach.migrate.tasks import ApiTask
from unteach.migrate.tree_search import SearchTree
from unteach.models.protocol import Model
from unteach.policy.renaming import misfit
from unteach.policy.translating import UntranslatableError, forward

_MOST_PATHS, _MOST_PAIRS = 2, 2

Pair = tuple[Conversation, Conversation]
"""The same conversation, ending in a better reply and in a worse one."""
_SITUATIONS = ("changed", "unchanged", "changed", "noted", "changed", "documented")


def paths(task: ApiTask, tree: SearchTree) -> list[Conversation]:
    """The shortest wins, and of those the likeliest."""

    def cost(win: int) -> tuple[int, float]:
        return len(tree.path(win)), -min(tree.nodes[at].prior for at in tree.path(win))

    closing = () if task.wanted or task.solution[-1].calls or task.solution[-1].role == "tool" else task.solution[-1:]
    best = sorted(tree.wins(), key=cost)[:_MOST_PATHS]
    return [example for win in best for example in as_examples(task, [*tree.history(win), *closing])]


def as_examples(task: ApiTask, history: Sequence[Message]) -> list[Conversation]:
    """One conversation for each state of the notes, so that each turn is behind the list of tools that it met."""
    opening, examples = task.opening, list[Conversation]()
    turns = [at for at, message in enumerate(history) if message.role == "assistant"]
    history = [m if task.reflects or not m.calls else m.model_copy(update={"content": ""}) for m in history]
    by_tools = itertools.groupby(turns, lambda at: task.notebook.shown(opening.followed_by(*history[:at])).tools)
    for tools, same in by_tools:
        if learnt := [at for at in same if is_sound(task, history, at)]:
            marked = (m.model_copy(update={"learn": at in learnt}) for at, m in enumerate(history[: learnt[-1] + 1]))
            examples.append(opening.followed_by(*marked).with_tools(tools or ()))
    return examples


def is_sound(task: ApiTask, history: Sequence[Message], at: int) -> bool:
    """A call may fail once, if it follows the documentation. Any other failed call is context, and is not learnt."""
    documented = {tool.name: tool.parameters for tool in task.prompt.tools or ()}
    failed_before = {call.name for call, result in outcomes(history[:at]) if is_error(result)}
    return all(
        call.name in documented.keys() - failed_before and not misfit(call.arguments, documented[call.name])
        for call, result in outcomes(history[at : at + 1 + len(history[at].calls)])
        if is_error(result)
    )


def pairs(task: ApiTask, tree: SearchTree) -> list[Pair]:
    return list(itertools.islice(_pairs(task, tree), _MOST_PAIRS))


def _pairs(task: ApiTask, tree: SearchTree) -> Iterator[Pair]:
    """The worse turn lost at once, or made an unsound call. A turn whose rollouts were only unlucky is not blamed."""
    winning = {at for win in tree.wins() for at in tree.path(win)}
    for parent in sorted({0, *winning}):
        before, children = tree.history(parent), [at for at in tree.nodes[parent].children if tree.nodes[at].turn]
        sound = {at: is_sound(task, tree.history(at), len(before)) for at in children}
        better = [at for at in children if at in winning and sound[at]]
        worse = [at for at in children if tree.nodes[at].reward == -1 or not sound[at]]
        shown = task.notebook.shown(task.opening.followed_by(*before))
        for good, bad in itertools.product(better, worse):
            yield shown.followed_by(tree.nodes[good].turn[0]), shown.followed_by(tree.nodes[bad].turn[0])


def demonstrations(tasks: Sequence[ApiTask], count: int, seed: int, fixed: Collection[str] = ()) -> list[Conversation]:
    """Examples of recovering from a change, and of a right first call where none is needed or the change is known."""
    solved, examples = [task for task in tasks if task.solution], []
    for number in range(count if solved else 0):
        task, situation = solved[number % len(solved)], _SITUATIONS[(number + number // len(solved)) % len(_SITUATIONS)]
        tools = task.prompt.tools or ()
        drift = ApiChange(
            ApiMap() if situation == "unchanged" else generate(tools, f"warm {seed} {number}", fixed=fixed)
        )
        task = replace(task, drift=drift)
        try:
            history = demonstrated(task)
            if situation in ("noted", "documented"):
                kept = ToolNotebook().after(task.prompt.followed_by(*history))
                noted, documented = replace(task, notebook=kept), task.documented(drift.next_version(tools))
                task = noted if situation == "noted" else documented
                history = demonstrated(task, is_told=True)
        except UntranslatableError:  # a value holds the marks that this version packs with
            continue
        examples += as_examples(task, history)
    return examples


def demonstrated(task: ApiTask, *, is_told: bool = False) -> list[Message]:
    """The task's solution on its changed server. Unless it `is_told`, each tool is first called as documented."""
    history: list[Message] = []
    known = set(task.drift.map.by_old) if is_told else set()

    def take(*calls: ToolCall, content: str = "") -> list[Message]:
        reply = Message(role="assistant", content=content, calls=calls)
        results = task.episode(history).results(reply, SimulatedToolbox(()))
        history.extend((reply, *results))
        return results

    for turn in (each for each in task.solution if each.role == "assistant"):
        for call in (ToolCall(name=each.name, arguments=each.arguments) for each in turn.calls):
            new = in_the_new_version(call, task.drift)
            if new == call or call.name in known:
                take(new)
            elif is_error(take(call)[0].content):
                note = ToolCall(name=UPDATE_TOOL, arguments={"note": _note(call, new, task.drift)})
                take(note, new, content="It has changed.")
                known.add(call.name)
        if not turn.calls:
            take(content=turn.content)
    return history


def in_the_new_version(call: ToolCall, drift: ApiChange) -> ToolCall:
    if not drift.changes(call.name):
        return call
    entry = drift.map.by_old[call.name]
    return ToolCall(name=str(entry.new), arguments=forward(entry, call.arguments), id=call.id)


def _note(old: ToolCall, new: ToolCall, drift: ApiChange) -> str:
    """A note with the call's new form and none of the caller's values, since it may be kept for other users."""
    entry = drift.map.by_old[old.name]
    forms = {entry.arguments.get(name, name): f"{prefix}..." for name, prefix in entry.prefix.items()}
    forms |= {name: pack.template or "/".join(pack.fields.values()) for name, pack in entry.pack.items()}
    forms |= {name: json.dumps(value).strip('"') for name, value in (entry.fill | entry.select).items()}
    shown = ", ".join(f"{name}={forms[name]}" if name in forms else name for name in new.arguments)
    return f"{old.name} is now {new.name}({shown})"


@dataclass(frozen=True)
class EvolveTrainingData:
    """The conversations and preference pairs for one round of training."""

    conversations: Sequence[Conversation]
    pairs: Sequence[Pair] = ()

    @classmethod
    def of(cls, tasks: Sequence[ApiTask], trees: Sequence[SearchTree]) -> "EvolveTrainingData":
        searched = list(zip(tasks, trees, strict=True))
        return cls(
            [each for task, tree in searched for each in paths(task, tree)],
            [each for task, tree in searched for each in pairs(task, tree)],
        )

    def teach(
        self, model: Model, training: Training, seed: int, work: WorkFolder, epochs: int
    ) -> tuple[Model, TrainingHistory]:
        """The new model is the folder `model` in `work`."""
        from unteach.channels.weights.teaching import FineTuningRun, train_once

        teaching = FineTuningRun(model, self.conversations, training, seed, self.pairs, epochs)
        return train_once(model, work, partial(teaching.run, work))
