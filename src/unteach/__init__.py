"""Unteach makes an LLM agent forget a person, a tool or a behaviour, and shows the evidence.

The names in `__all__` are the public API. Every submodule is private.
"""

# ruff: noqa: F403, F405 - the names are loaded on first use, and the star import shows them to type checkers
import importlib
from typing import TYPE_CHECKING

from unteach.core.version import VERSION

if TYPE_CHECKING:
    from unteach._api import *

__version__ = VERSION
__all__ = [
    "Agent",
    "ApiMap",
    "BadInputError",
    "Behaviour",
    "Embedder",
    "Environment",
    "Eraser",
    "Evolved",
    "Exploring",
    "Finding",
    "Found",
    "Guard",
    "Ledger",
    "Memory",
    "Model",
    "Notes",
    "Plan",
    "Played",
    "Receipt",
    "Report",
    "Request",
    "Review",
    "ReviewItem",
    "Scan",
    "Store",
    "StoreRecord",
    "Subject",
    "Taught",
    "Tool",
    "Tools",
    "Training",
    "Tuned",
    "UnfinishedError",
    "UnteachError",
    "adapt",
    "audit",
    "category",
    "evolve",
    "forget",
    "init",
    "play",
    "read_subjects",
    "replay",
    "rescore",
    "scan",
    "teach",
    "train_converter",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that the command line starts quickly.
    if name in __all__:
        return getattr(importlib.import_module("unteach._api"), name)
    raise AttributeError(f"module 'unteach' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
