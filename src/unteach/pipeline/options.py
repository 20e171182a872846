"""What a caller chooses for a run of the main job, whatever the target."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast, get_args

from unteach.core.errors import BadInputError, suggestion
from unteach.core.limits import MAX_CANDIDATES
from unteach.core.settings import DEFAULT_CANDIDATES, AttackConfig, Testing, Training
from unteach.core.target import ChannelName
from unteach.pipeline.main_job import Confirm

PathLike = str | Path


@dataclass(frozen=True)
class AuditOptions:
    """For the audit, alone or within a `forget`."""

    home: Path
    data: PathLike | None = None
    retain: PathLike | None = None
    probes: PathLike | None = None
    testing: Testing = Testing()  # noqa: RUF009 - it is frozen
    effort: AttackConfig = AttackConfig()  # noqa: RUF009 - it is frozen
    seed: int = 0
    reveal: bool = False
    confirm: Confirm | None = None
    save_run: Path | None = None
    unseen: PathLike | None = None
    """For LiRA-Tool: tools that the model was never trained on."""


@dataclass(frozen=True)
class ForgetOptions:
    channels: tuple[ChannelName, ...] = ()
    """Empty for all."""
    method: str | Callable[..., Any] | None = None
    base: PathLike | None = None
    out: PathLike | None = None
    training: Training | None = None
    dry_run: bool = False
    allow_most: bool | Confirm = False
    orphans: Literal["erase", "keep"] | None = None
    keep_probes: bool = False
    skip_weights: bool = False
    ask_model: bool = False
    candidates: int = DEFAULT_CANDIDATES
    enforce: bool = True
    allow_impossible: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.candidates <= MAX_CANDIDATES:
            raise BadInputError(f"--candidates must be between 1 and {MAX_CANDIDATES}.")

    @property
    def leaves_the_weights(self) -> bool:
        return bool(self.channels) and "weights" not in self.channels


def channels_named(names: str | Collection[str]) -> tuple[ChannelName, ...]:
    known, named = get_args(ChannelName), [n.strip().casefold() for n in ([names] if isinstance(names, str) else names)]
    if wrong := next((name for name in named if name not in known), None):
        raise BadInputError(f"There is no channel {wrong!r}.{suggestion(wrong, known) or ' Give ' + ', '.join(known)}")
    return cast(tuple[ChannelName, ...], tuple(named))
