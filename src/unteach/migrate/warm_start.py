"""Scripted episodes under generated changes. The paper puts such in the prompt, but a small model needs training."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace

from unteach.agent.notes import UPDATE_TOOL, Notebook, is_error
from unteach.agent.toolbox import Schemas
from unteach.core.api_map import ApiMap
from unteach.core.chat import Conversation, Message, ToolCall
from unteach.envs.drift.changes import generate
from unteach.envs.drift.server import Drift
from unteach.migrate.tasks import ApiTask
from unteach.migrate.training_pairs import as_lessons
from unteach.policy.translating import UntranslatableError, forward

_SITUATIONS = ("changed", "unchanged", "changed", "noted", "changed", "documented")


def demonstrations(tasks: Sequence[ApiTask], count: int, seed: int, fixed: Collection[str] = ()) -> list[Conversation]:
    """Of recovering; and of a right first call where nothing changed, or a note or the documentation says how."""
    solved, lessons = [task for task in tasks if task.solution], []
    for number in range(count if solved else 0):
        task, situation = solved[number % len(solved)], _SITUATIONS[(number + number // len(solved)) % len(_SITUATIONS)]
        tools = task.prompt.tools or ()
        drift = Drift(ApiMap() if situation == "unchanged" else generate(tools, f"warm {seed} {number}", fixed=fixed))
        task = replace(task, drift=drift)
        try:
            history = demonstrated(task)
            if situation in ("noted", "documented"):
                kept = Notebook().after(task.prompt.followed_by(*history))
                task = (
                    replace(task, notebook=kept) if situation == "noted" else task.documented(drift.next_version(tools))
                )
                history = demonstrated(task, is_told=True)
        except UntranslatableError:  # a value holds the marks that this version packs with
            continue
        lessons += as_lessons(task, history)
    return lessons


def demonstrated(task: ApiTask, *, is_told: bool = False) -> list[Message]:
    """The task's solution on its changed server. Unless it `is_told`, each tool is first called as documented."""
    history: list[Message] = []
    known = set(task.drift.map.by_old) if is_told else set()

    def take(*calls: ToolCall, content: str = "") -> list[Message]:
        reply = Message(role="assistant", content=content, calls=calls)
        results = task.episode(history).results(reply, Schemas(()))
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


def in_the_new_version(call: ToolCall, drift: Drift) -> ToolCall:
    if not drift.changes(call.name):
        return call
    entry = drift.map.by_old[call.name]
    return ToolCall(name=str(entry.new), arguments=forward(entry, call.arguments), id=call.id)


def _note(old: ToolCall, new: ToolCall, drift: Drift) -> str:
    """It gives the form, and none of the caller's values: a note may be kept for other users' tasks."""
    entry = drift.map.by_old[old.name]
    forms = {entry.arguments.get(name, name): f"{prefix}..." for name, prefix in entry.prefix.items()}
    forms |= {name: pack.template or "/".join(pack.fields.values()) for name, pack in entry.pack.items()}
    forms |= {name: json.dumps(value).strip('"') for name, value in (entry.fill | entry.select).items()}
    shown = ", ".join(f"{name}={forms[name]}" if name in forms else name for name in new.arguments)
    return f"{old.name} is now {new.name}({shown})"
