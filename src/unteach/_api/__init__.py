"""The public names. Each function checks its arguments, and loads and starts only its own job."""

# ruff: noqa: F401 - `unteach.__getattr__` takes the names from here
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
