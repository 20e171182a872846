"""What every model offers, and how a user names one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from unteach.core.chat import Conversation, Reply
from unteach.core.errors import require_train_extra
from unteach.core.settings import DEFAULT_REPLY_TOKENS, Settings

REFERENCE = r"^[\w.]+:[\w.]+$"
Kept = TypeVar("Kept")

_held: ContextVar[dict[object, Any] | None] = ContextVar("held", default=None)


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = DEFAULT_REPLY_TOKENS
    temperature: float = 0.0
    seed: int = 0
    opening: str = ""
    """Words that the reply is made to start with. Served models ignore it."""


class ChatModel(Protocol):
    def reply(self, prompts: Sequence[Conversation], sampling: Sampling) -> list[Reply]:
        """The next assistant turn for each prompt, in order. One that the prompt has begun is continued."""


class Model(Settings):
    """A hub name or a folder; with `url`, the name that an OpenAI-compatible server knows; or a whole agent of the
    user's, as a callable, by name (`python`) or itself (`function`)."""

    name: str = Field(default="", min_length=1, validate_default=True)
    url: str | None = None
    api_key_env: str | None = None
    timeout: float = Field(default=120.0, gt=0)
    retries: int = Field(default=3, ge=0)
    concurrency: int = Field(default=4, ge=1, le=256)
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    python: str | None = Field(default=None, pattern=REFERENCE)
    function: Any = Field(default=None, exclude=True)
    folder: Path = Path()
    """Where `python` is imported from."""

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_callable(cls, values: Any) -> Any:
        if isinstance(values, dict) and (given := values.get("python") or values.get("function")):
            return {"name": given if isinstance(given, str) else getattr(given, "__name__", "a callable")} | values
        return values

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(source is not None for source in (self.url, self.python, self.function)) > 1:
            raise ValueError("give url or python, not both")
        return self

    @property
    def is_callable(self) -> bool:
        return self.python is not None or self.function is not None

    @property
    def is_local(self) -> bool:
        return not (self.url or self.is_callable)

    @field_validator("url")
    @classmethod
    def _is_plain_http(cls, url: str | None) -> str | None:
        if url is not None and not url.startswith(("http://", "https://")):
            raise ValueError("must start with http:// or https://")
        if url is not None and "@" in url.split("/")[2]:
            raise ValueError("must not hold a password, because reports show it; use api_key_env")
        return url


def describe(model: Model) -> str:
    return f"{model.name} at {model.url}" if model.url else model.name


def folder_of(model: Model) -> Path | None:
    return Path(model.name) if model.is_local and Path(model.name).is_dir() else None


def identity(model: Model | None) -> object:
    """Changes when the model does, so that work done on an earlier one is never resumed."""
    if model is None or (folder := folder_of(model)) is None:
        return model and (model.name, model.url)
    files = sorted(file for file in folder.iterdir() if file.is_file())
    return folder.resolve(), [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def open_model(model: Model) -> ChatModel:
    if model.url:
        from unteach.models.served import ServedModel

        return ServedModel(model)
    require_train_extra()
    from unteach.models.local import LocalModel

    return LocalModel.load(model)


@contextmanager
def still_weights() -> Iterator[None]:
    token = _held.set({} if (outer := _held.get()) is None else outer)
    try:
        yield
    finally:
        _held.reset(token)


def kept_for(network: object, make: Callable[[], Kept]) -> Kept:
    """Outside such a stretch, it is made anew."""
    if (held := _held.get()) is None:
        return make()
    kept: Kept = held.get(network) or held.setdefault(network, make())
    return kept
