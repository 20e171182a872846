"""Unteach makes an LLM agent forget a person, a tool or a behaviour, and shows the evidence.

The names in `__all__` are the public API. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING

from unteach.core.version import VERSION

if TYPE_CHECKING:
    from unteach._api.agents import adapt, evolve, init, play, teach, train_converter
    from unteach._api.targets import Review, audit, category, forget, replay, rescore, scan
    from unteach.agent.description import Agent, Embedder, Environment, Eraser, Memory, Tools
    from unteach.agent.notes import Notes
    from unteach.channels.memory.stores.custom import Store, StoreRecord
    from unteach.channels.protocol import Finding, Plan, ReviewItem, Scan
    from unteach.core.api_map import ApiMap
    from unteach.core.behaviour import Behaviour
    from unteach.core.errors import BadInputError, UnfinishedError, UnteachError
    from unteach.core.settings import Exploring, Training
    from unteach.core.target import Subject, Tool
    from unteach.data.subjects import read_subjects
    from unteach.guard.in_process import Guard
    from unteach.ledger.requests import Ledger, Receipt, Request
    from unteach.models.protocol import Model
    from unteach.report.result import Evolved, Found, Played, Report, Taught, Tuned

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
