"""The state of a LangGraph graph, and who owns a thread or an item of its store."""

from collections.abc import Sequence
from typing import Any

from unteach.recognition.eraser import RecordEraser
from unteach.values.owners import ids_in_key, ids_in_path


def cut_channels(state: dict[str, Any], eraser: RecordEraser) -> dict[str, Any]:
    """Erases from each channel of a graph's state or of a run's input. The state itself is never removed."""
    nested = {name: state[name] for name in ("channel_values", "__start__") if isinstance(state.get(name), dict)}
    others = {name: value for name, value in state.items() if name not in nested}
    new = eraser.fields(others) | {name: cut_channels(value, eraser) for name, value in nested.items()}
    is_same = len(new) == len(state) and all(new[name] is value for name, value in state.items())
    return state if is_same else {name: new[name] for name in state if name in new}


def ids_in_thread(thread: object) -> list[str]:
    """Possible owner ids in a thread's id. The thread "17" is not user 17's; it matches the user id "#17"."""
    return ids_in_key(thread) or [f"#{thread}"]


def ids_in_item(namespace: Sequence[str], key: object) -> list[str]:
    is_keyed_by_user = len(namespace) == 1 and namespace[0].lower() in ("users", "profiles")
    return [*ids_in_path(namespace), *([str(key)] if is_keyed_by_user else ids_in_key(key))]
