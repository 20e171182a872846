"""The description of an agent: its model, memory, tools and environment."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from unteach.core.limits import MAX_EPISODE_STEPS
from unteach.core.paths import resolved
from unteach.core.settings import Settings
from unteach.data.rows import read_text
from unteach.models.protocol import REFERENCE, Model

HELPERS = ("writer", "judge", "audit_judge", "converter")


def _require_one(names: str, *values: object) -> None:
    if sum(value is not None for value in values) != 1:
        raise ValueError(f"give exactly one of {names}")


class Eraser(Settings):
    """The `erase` table of a tool source: a tool that deletes one person from that source's own data."""

    tool: str = Field(min_length=1)
    argument: str = Field(min_length=1)
    by: Literal["user_id", "email"]
    """Which identifier is passed as the argument. Never a name, which a namesake would share."""
    field: str | None = None
    """Where the records that the read-only tools return have the user id, if not under the argument's name."""


class Tools(Settings):
    """One source of tools: an MCP server (`command` or `url`), Python functions, or a file of schemas."""

    command: tuple[str, ...] | None = Field(default=None, min_length=1)
    url: str | None = None
    python: str | None = Field(default=None, pattern=REFERENCE)
    schema_file: Path | None = Field(default=None, alias="schema")
    read_only: tuple[str, ...] = ()
    """The only tools that an audit or a training run may really execute."""
    folder: Path = Path()
    """Where `command` runs and `python` is imported from."""
    pass_env: tuple[str, ...] = ()
    """Environment variables that `command` needs, beyond the few that MCP passes on."""
    erase: Eraser | None = None
    hiding_is_enough: bool = False
    """Whether a subject may stay in its own data, behind the guard."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.erase and self.hiding_is_enough:
            raise ValueError("give erase or hiding_is_enough, not both")
        if self.erase and (self.schema_file or not self.read_only):
            raise ValueError("erase needs a server or Python tools, with a read_only tool that looks a person up")
        if self.erase and self.erase.tool in self.read_only:
            raise ValueError("the erasing tool must not be read_only, or a scan would call it")
        _require_one("command, url, python and schema", self.command, self.url, self.python, self.schema_file)
        return self

    def describe(self) -> str:
        """A label without a command's arguments or a URL's credentials and query, which may hold keys."""
        if self.url:
            return f"the MCP server at {self.url.partition('?')[0].rpartition('@')[2]}"
        if command := self.without_guard().command:
            script = next((part for part in command[1:] if part.endswith((".py", ".js"))), command[0])
            return f"the MCP server {Path(script).name}"
        return str(self.python or self.schema_file)

    def is_guarded_by(self, home: Path) -> bool:
        """Whether `command` starts a guard of this home. A guard that names no home is assumed to find this one."""
        guard = (self.command or ())[: len(self.command or ()) - len(self.without_guard().command or ())]
        homes = re.findall(r"\0--home[\0=]([^\0]+)", "\0".join(guard))
        return bool(guard) and (not homes or home.resolve() in (resolved(self.folder, Path(each)) for each in homes))

    def without_guard(self) -> Self:
        """The server itself, if `command` puts `unteach guard mcp` in front of it."""
        words = self.command or ()
        starts = (at for at, word in enumerate(words) if Path(word).stem == "unteach")
        start = next((at for at in starts if words[at + 1 : at + 3] == ("guard", "mcp")), None)
        if start is None or "--" not in words[start:-1]:
            return self
        return self.model_copy(update={"command": words[words.index("--", start) + 1 :]}).without_guard()


class Embedder(Settings):
    """A function from a list of texts to their vectors; or a model on an OpenAI-compatible server."""

    python: str | None = Field(default=None, pattern=REFERENCE)
    folder: Path = Path()
    name: str | None = None
    url: str | None = None
    api_key_env: str | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.python is None) == (self.url is None) or (self.url is None) != (self.name is None):
            raise ValueError("an embedder needs either python, or both name and url")
        return self

    def as_model(self) -> Model:
        return Model(name=self.name or "", url=self.url, api_key_env=self.api_key_env)


class Memory(Settings):
    """A store: a file or a folder, a PostgreSQL URL, or a `Store` of the user's, by name (`python`) or itself."""

    path: Path | None = None
    url: str | None = Field(default=None, repr=False)
    python: str | None = Field(default=None, pattern=REFERENCE)
    store: Any = Field(default=None, exclude=True)
    folder: Path = Path()
    """Where `python` is imported from."""
    embedder: Embedder | None = None
    skip: tuple[str, ...] = ()
    """Tables, `table.column`s or file patterns to leave unread. They are reported as not checked."""
    links: dict[str, Literal["owns", "refers", "exclusive"]] = Field(default_factory=dict)
    """How foreign keys are classified, by `table.column`, where the schema alone would be misread."""

    @field_validator("links")
    @classmethod
    def _by_table_and_column(cls, links: dict[str, str]) -> dict[str, str]:
        if wrong := [key for key in links if not all(key.rpartition("."))]:
            raise ValueError(f'{wrong[0]!r} must be "table.column"')
        return links

    @field_validator("links", mode="before")
    @classmethod
    def _with_or_without_quotes(cls, links: object) -> object:
        """TOML reads `orders.customer_id`, with no quotes, as a table within a table."""
        if not isinstance(links, dict):
            return links
        nested = {key: value for key, value in links.items() if isinstance(value, dict)}
        flat = {f"{table}.{column}": kind for table, columns in nested.items() for column, kind in columns.items()}
        return {key: value for key, value in links.items() if key not in nested} | flat

    @field_validator("path", mode="before")
    @classmethod
    def _is_not_empty(cls, path: object) -> object:
        if isinstance(path, str) and not path.strip():  # it would mean the whole of the current folder
            raise ValueError("must not be empty")
        return path

    @field_validator("embedder", mode="before")
    @classmethod
    def _by_reference(cls, value: object) -> object:
        return {"python": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        _require_one("path, url and python", self.path, self.url, self.python, self.store)
        return self

    def describe(self) -> str:
        """A label without a URL's credentials and query."""
        if self.url:
            scheme, _, rest = self.url.partition("://")
            return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}" if rest else "a store given by URL"
        return str(self.path or self.python or type(self.store).__name__)


class Environment(Settings):
    """Where the agent acts: a built-in environment or a Gymnasium id (`name`), or a function that makes one."""

    name: str | None = Field(default=None, min_length=1)
    python: str | None = Field(default=None, pattern=REFERENCE)
    folder: Path = Path()
    """Where `python` is imported from."""
    data: Path | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    """Passed on when the environment is made."""
    actions: tuple[str, ...] = ()
    """Names for those of a `Discrete` space."""
    max_steps: int | None = Field(default=None, ge=1, le=MAX_EPISODE_STEPS)
    memory: Path | None = None
    """The file of the agent's episodes."""
    unsafe_exec: bool = Field(default=False, exclude=True)
    """Runs the model's code even where there is no sandbox."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        _require_one("name and python", self.name, self.python)
        return self


class GuardSettings(Settings):
    """The `[guard]` table, which states that all of the agent's tools are behind the guard."""

    home: tuple[Path, ...] = Field(min_length=1)
    """The home of the ledger that the guard enforces. Several ledgers have a guard each."""

    @field_validator("home", mode="before")
    @classmethod
    def _one_or_more(cls, homes: object) -> object:
        return [homes] if isinstance(homes, str | Path) else homes


class Agent(Settings):
    """A model, instructions, memory stores and tools. Any part may be absent."""

    format_version: Literal[1] = 1
    instructions: Path | None = None
    model: Model | None = None
    writer: Model | None = None
    judge: Model | None = None
    audit_judge: Model | None = None
    converter: Model | None = None
    environment: Environment | None = None
    memory: tuple[Memory, ...] = ()
    tools: tuple[Tools, ...] = ()
    guard: GuardSettings | None = None

    @field_validator("model", *HELPERS, mode="before")
    @classmethod
    def _by_name(cls, value: object) -> object:
        if callable(value):
            return {"function": value}
        return {"name": str(value)} if isinstance(value, str | Path) else value

    @field_validator(*HELPERS)
    @classmethod
    def _is_a_model(cls, helper: Model | None) -> Model | None:
        if helper and helper.is_callable:
            raise ValueError("this must be a local or a served model, not a callable")
        return helper

    @field_validator("memory", mode="before")
    @classmethod
    def _by_place(cls, stores: object) -> object:
        listed = stores if isinstance(stores, list | tuple) else [stores]
        return [
            {"url" if "://" in str(each) else "path": each} if isinstance(each, str | Path) else each for each in listed
        ]

    def with_model(self, model: Model) -> Self:
        return self.model_copy(update={"model": model})

    @property
    def stores(self) -> tuple[Memory, ...]:
        """The memory stores, and the environment's file of episodes once it exists."""
        episodes = self.environment.memory if self.environment else None
        return (*self.memory, Memory(path=episodes)) if episodes and episodes.exists() else self.memory

    @property
    def is_guarded(self) -> bool:
        return bool(self.tools) and self != self.without_guard()

    def is_guarded_by(self, home: Path) -> bool:
        """Whether all of its tools are behind a guard of this very ledger."""
        if self.guard:
            return home.resolve() in map(Path.resolve, self.guard.home)
        return bool(self.tools) and all(source.is_guarded_by(home) for source in self.tools)

    def without_guard(self) -> Self:
        return self.model_copy(update={"guard": None, "tools": tuple(each.without_guard() for each in self.tools)})

    def read_instructions(self) -> str:
        return read_text(self.instructions).strip() if self.instructions else ""
