"""Unlearning methods. Each is one file: a loss, and the data that it needs."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from unteach.agent.imports import import_object
from unteach.channels.weights.methods import (
    dpo,
    gradient,
    icul,
    npo,
    rand_label,
    rejection,
    retrain,
    rmu,
    salun,
    sga,
    simnpo,
    soul,
    tau,
    tooldelete_dpo,
    tooldelete_hardened,
    tooldelete_sft,
    unlikelihood,
)
from unteach.channels.weights.methods.custom import from_function
from unteach.channels.weights.methods.protocol import Method, ModelBuilder
from unteach.core.errors import BadInputError, suggestion
from unteach.models.protocol import REFERENCE

Kind = TypeVar("Kind")

_FOR_BOTH = (
    *(gradient.ASCENT, gradient.DIFFERENCE),
    *(file.METHOD for file in (rejection, dpo, npo, simnpo, rmu, unlikelihood, rand_label, salun, sga, tau, soul)),
)
_FOR_TOOLS: tuple[Method | ModelBuilder, ...] = (
    *(tooldelete_sft.METHOD, tooldelete_dpo.METHOD, tooldelete_hardened.METHOD, retrain.METHOD, icul.METHOD),
)
SUBJECT_METHODS: dict[str, Method] = {method.name: method for method in _FOR_BOTH}
METHODS: dict[str, Method | ModelBuilder] = {method.name: method for method in (*_FOR_TOOLS, *_FOR_BOTH)}


def find_method(name: str | Callable[..., Any], among: Mapping[str, Kind]) -> Kind | Method:
    """By its name, in any letter case and with or without hyphens. A user's is a function, or `module:function`."""
    if not isinstance(name, str):
        return from_function(name)
    if re.match(REFERENCE, name):
        return from_function(import_object(name, Path(), "method"))
    for known, method in among.items():
        if known.replace("-", "") == "".join(filter(str.isalnum, name.casefold())):
            return method
    raise BadInputError(
        f"There is no method {name!r} for this target.{suggestion(name, among)} Methods: {', '.join(among)}."
    )
