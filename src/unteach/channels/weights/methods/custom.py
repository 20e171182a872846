"""A user's own method: one function, from log-probabilities to the loss on an example that is to be forgotten."""

import inspect
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from pickle import PicklingError
from typing import Any

import cloudpickle
from torch import Tensor

from unteach.channels.weights.methods.protocol import ForgetExample, UnlearningMethod
from unteach.core.errors import BadInputError, error_summary, suggestion
from unteach.core.record import digest
from unteach.models.ranks.process_group import PROCESS_GROUP
from unteach.train.losses import LossTerm, TokenScores

_GIVEN = ("truth", "truth_before", "instead", "instead_before")


def from_function(function: Callable[..., Any]) -> UnlearningMethod:
    """The method for a loss function. Only the scores that the function names as parameters are computed."""
    if not inspect.isfunction(function):
        raise BadInputError("`method` must be the name of an unlearning method, or a Python loss function.")
    if PROCESS_GROUP.get().size > 1:
        _make_sendable(function)
    name, parameters = function.__name__, inspect.signature(function).parameters
    wanted = [key for key, each in parameters.items() if key in _GIVEN or each.default is each.empty]
    if wrong := next((each for each in wanted or ["none"] if each not in _GIVEN), None):
        hint = suggestion(wrong, _GIVEN) or f" A loss function may have these parameters: {', '.join(_GIVEN)}."
        raise BadInputError(f"The method {name} has the parameter {wrong!r}, which is not known.{hint}")
    replies = list(dict.fromkeys(each.removesuffix("_before") for each in wanted))

    def loss(scores: Sequence[TokenScores]) -> Tensor:
        given = {reply: each.now for reply, each in zip(replies, scores, strict=True)}
        before = {f"{reply}_before": each.reference for reply, each in zip(replies, scores, strict=True)}
        try:
            value = function(**{key: each for key, each in (given | before).items() if key in wanted})
        except Exception as error:  # noqa: BLE001 - the user's function may raise anything
            raise BadInputError(f"Your unlearning method {name} failed: {error_summary(error)}.") from None
        if not (isinstance(value, Tensor) and value.ndim == 0 and value.requires_grad):
            raise BadInputError(
                f"Your unlearning method {name} must return one number: a tensor computed from its `truth` or "
                "`instead` argument."
            )
        return value

    def forget(example: ForgetExample) -> LossTerm:
        sequences = [example.truth if reply == "truth" else example.refusal for reply in replies]
        return LossTerm([each for each in sequences if each], loss, any(each.endswith("_before") for each in wanted))

    refuses = "instead" in replies
    return UnlearningMethod(name, forget, needs_question=refuses, teaches_refusal=refuses, version=_version(function))


def _make_sendable(function: Callable[..., Any]) -> None:
    """The other processes have not imported its file, so they get its code and the values that it uses."""
    if module := inspect.getmodule(function):
        cloudpickle.register_pickle_by_value(module)
    try:
        cloudpickle.dumps(function)
    except (PicklingError, TypeError) as error:
        raise BadInputError(
            f"Your unlearning method {function.__name__} uses a value that cannot be sent to the other processes: "
            f"{error_summary(error)}. Make that value inside the function."
        ) from None


def _version(function: Callable[..., Any]) -> str:
    """A digest that changes with the function, its file, and the plain values that it uses."""
    code, used = function.__code__, inspect.getclosurevars(function)
    values = [*code.co_consts, *used.nonlocals.values(), *used.globals.values(), function.__defaults__]
    plain = json.dumps([*values, function.__kwdefaults__], skipkeys=True, default=lambda _: None)
    file = Path(code.co_filename)
    return digest(code.co_code.hex(), code.co_names, plain, file.read_bytes().hex() if file.is_file() else "")
