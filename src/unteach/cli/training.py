"""The options of every command that trains, stated once."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import wraps
from typing import Annotated, Any

from typer import Option

from unteach.core.settings import Training

DEFAULTS = Training()
_PANEL = "Training (the defaults need no tuning)"


def _option(about: str, *names: str) -> Any:
    return Option(*names, help=about, rich_help_panel=_PANEL)


GroupSize = Annotated[int, _option("Trajectories for each question in stage 2.")]


@dataclass(frozen=True)
class TrainingOptions:
    full: Annotated[bool, _option("Train every weight, in place of a LoRA adapter.", "--full")] = False
    layers: Annotated[int | None, _option("Adapt only this many top layers: faster, shallower.")] = None
    rank: Annotated[int, _option("The adapter's rank.")] = DEFAULTS.rank
    learning_rate: Annotated[float | None, _option("By default, from the model's width.")] = None
    batch_size: Annotated[int, _option("Examples in a step.")] = DEFAULTS.batch_size
    max_steps: Annotated[int | None, _option("By default, from the size of the data.")] = None
    recompute: Annotated[bool, _option("Always recompute activations: less memory, more time.", "--recompute")] = False

    def chosen(self, **more: Any) -> Training:
        return Training(**asdict(self), **more)


def trains(command: Callable[..., None]) -> Callable[..., None]:
    """Shows the command's parameter `training` to typer as one option for each field."""
    fields, signature = inspect.signature(TrainingOptions).parameters, inspect.signature(command)

    @wraps(command)
    def gathered(**given: Any) -> None:
        training = TrainingOptions(**{name: given.pop(name) for name in fields})
        command(**given, training=training)

    parameters = signature.parameters.values()
    spread = [new for old in parameters for new in (fields.values() if old.name == "training" else [old])]
    gathered.__signature__ = signature.replace(parameters=spread)  # type: ignore[attr-defined]
    gathered.__annotations__ = {each.name: each.annotation for each in spread}
    return gathered


NONE_GIVEN = TrainingOptions()
