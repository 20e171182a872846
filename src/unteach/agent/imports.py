"""Imports an object of the user's, named as `module:name`, from the folder that names it."""

import importlib
import sys
from contextlib import redirect_stdout
from importlib.machinery import PathFinder
from operator import attrgetter
from pathlib import Path
from typing import Any

from unteach.core.errors import BadInputError, brief

_folders: set[Path] = set()


def import_object(reference: str, folder: Path, what: str) -> Any:
    module, _, name = reference.partition(":")
    folder = folder.resolve()
    importlib.invalidate_caches()
    _unload_same_named_modules(folder)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    try:
        with redirect_stdout(sys.stderr):  # stdout is kept for --json
            return attrgetter(name)(importlib.import_module(module))
    except SystemExit:
        raise BadInputError(f"The {what} {reference!r} cannot be imported: the module exits the program.") from None
    except Exception as error:  # noqa: BLE001 - the user's module may raise anything
        raise BadInputError(f"The {what} {reference!r} cannot be imported: {brief(error)}.") from None


def _unload_same_named_modules(folder: Path) -> None:
    """Python caches modules by name, and two agents' folders may each hold a `tools.py`."""
    others = _folders - {folder}
    _folders.add(folder)
    for name, module in list(sys.modules.items()) if others else ():
        top, file = name.partition(".")[0], Path(vars(module).get("__file__") or "") if module else Path()
        is_from_another = any(file.is_relative_to(other / top) or file == other / f"{top}.py" for other in others)
        if is_from_another and PathFinder.find_spec(top, [str(folder)]):
            del sys.modules[name]
