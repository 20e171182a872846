"""The optional parts of an installation."""

import importlib.util
import shlex
import sys

from unteach.core.errors import BadInputError

_MODULES = {
    "train": ("torch", "transformers", "peft", "accelerate"),
    "bench": ("rouge_score", "pyarrow"),
    "postgres": ("psycopg",),
    "alfworld": ("alfworld",),
}


def require_extras(purpose: str, *extras: str) -> None:
    missing = [extra for extra in extras if not all(map(importlib.util.find_spec, _MODULES[extra]))]
    if missing:
        # pip keeps the Unteach that this interpreter has, whether it came from a clone, a wheel or a URL.
        command = f'{shlex.quote(sys.executable)} -m pip install "unteach[{",".join(missing)}]"'
        raise BadInputError(f"{purpose} needs the {' and the '.join(missing)} extra. Run: {command}")


def require_train_extra() -> None:
    require_extras("Running or training a local model", "train")
