"""What every model offers, how a user names one, and the scope within which its KV cache is kept."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from unteach.core.chat import Conversation, Reply
from unteach.core.settings import DEFAULT_REPLY_TOKENS, Settings

REFERENCE = r"^[\w.]+:[\w.]+$"
Kept = TypeVar("Kept")

_scope_cache: ContextVar[dict[object, Any] | None] = ContextVar("scope_cache", default=None)


@dataclass(frozen=True)
class SamplingSettings:
    """How replies are sampled."""

    max_tokens: int = DEFAULT_REPLY_TOKENS
    temperature: float = 0.0
    seed: int = 0
    opening: str = ""
    """Words that the reply is made to start with. Served models ignore it."""


class ChatModel(Protocol):
    """Anything that replies to conversations."""

    def reply(self, prompts: Sequence[Conversation], sampling: SamplingSettings) -> list[Reply]:
        """The next assistant turn for each prompt, in order. A turn that the prompt has begun is continued."""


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


def saved_in(folder: Path, model: Model) -> Model:
    """The model in `folder`, to be loaded with the same settings as `model`."""
    return model.model_copy(update={"name": str(folder)})


def identity(model: Model | None) -> object:
    """A value that changes when the model does, so that work done on an earlier model is never resumed."""
    if model is None or (folder := folder_of(model)) is None:
        return model and (model.name, model.url)
    files = sorted(file for file in folder.iterdir() if file.is_file())
    return folder.resolve(), [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


@contextmanager
def kv_cache_scope() -> Iterator[None]:
    """Keeps KV caches between calls within the block. No weights may change meanwhile."""
    token = _scope_cache.set({} if (outer := _scope_cache.get()) is None else outer)
    try:
        yield
    finally:
        _scope_cache.reset(token)


def is_in_kv_cache_scope() -> bool:
    return _scope_cache.get() is not None


def cached_in_scope(network: object, make: Callable[[], Kept]) -> Kept:
    """The value made for this network in the present KV-cache scope. Outside a scope, it is made anew."""
    if (cache := _scope_cache.get()) is None:
        return make()
    kept: Kept = cache.get(network) or cache.setdefault(network, make())
    return kept
