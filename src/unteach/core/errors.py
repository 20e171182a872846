"""The errors that users see, each with its exit code; and the check for an optional part of the installation."""

import difflib
import importlib.util
import shlex
import sys
from collections.abc import Iterable, Sequence

from pydantic import ValidationError

_MODULES = {
    "train": ("torch", "transformers", "peft", "accelerate"),
    "bench": ("rouge_score", "pyarrow"),
    "postgres": ("psycopg",),
    "alfworld": ("alfworld",),
}


class UnteachError(Exception):
    """Base of every error that Unteach raises on purpose."""

    exit_code = 4


class BadInputError(UnteachError):
    """A file, name or option cannot be used. Nothing was changed."""

    exit_code = 2


class UnfinishedError(UnteachError):
    """The job could not finish. Running it again resumes it."""


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence to append that names the nearest known word, or nothing if none is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(wrong.casefold(), by_folded, n=1, cutoff=0.5)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def all_known(names: Sequence[str], known: Sequence[str], what: str) -> list[str]:
    """The names without repeats. Raises for one that is not known."""
    if wrong := next((name for name in names if name not in known), None):
        raise BadInputError(
            f"There is no {what} {wrong!r}.{suggestion(wrong, known) or ' Choose from: ' + ', '.join(known)}"
        )
    return list(dict.fromkeys(names))


def error_summary(error: BaseException) -> str:
    """One line about a library's exception."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        place = ".".join(str(part) for part in first["loc"])
        cause = first["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list, in square brackets")
        return f"{place}: {cause}" if place else cause
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "out of memory" in str(error) or "allocate memory" in str(error)


def explained(error: BaseException) -> str:
    """What went wrong, and what to do about it."""
    if isinstance(error, UnteachError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. Run the same command again to resume."
    if is_out_of_memory(error):
        return (
            "Out of memory. In training, give --recompute, and the run resumes; then try without --full, or with fewer "
            "--layers. For any command, give --precision bfloat16, or shard the model over several GPUs."
        )
    if isinstance(error, OSError) or "os error" in str(error):
        return f"System error: {error_summary(error)}. Fix that, then run the same command again to resume."
    return f"Unexpected {type(error).__name__}: {error_summary(error)}. Set UNTEACH_DEBUG=1 for a traceback."


class UnreadableError(Exception):
    """A value cannot be decoded or rewritten. The message completes "it ...", and never quotes the value."""


class TooLargeError(UnreadableError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"is larger than the limit of {limit // 1024**2} MB")


def require_extras(purpose: str, *extras: str) -> None:
    missing = [extra for extra in extras if not all(map(importlib.util.find_spec, _MODULES[extra]))]
    if missing:
        # pip keeps the Unteach that this interpreter has, whether it came from a clone, a wheel or a URL.
        command = f'{shlex.quote(sys.executable)} -m pip install "unteach[{",".join(missing)}]"'
        raise BadInputError(f"{purpose} needs the {' and the '.join(missing)} extra. Run: {command}")


def require_train_extra() -> None:
    require_extras("Running or training a local model", "train")
