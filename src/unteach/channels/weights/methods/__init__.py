"""Unlearning methods, and their registry. Each file is one method with its variants: a loss, and the data it needs."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from unteach.agent.python_tools import import_object
from unteach.channels.weights.methods.custom import from_function
from unteach.channels.weights.methods.dpo import DPO
from unteach.channels.weights.methods.edit_and_repair import EDIT_AND_REPAIR
from unteach.channels.weights.methods.gradient import ASCENT, DIFFERENCE, SOUL
from unteach.channels.weights.methods.icul import ICUL
from unteach.channels.weights.methods.npo import NPO, SIMNPO
from unteach.channels.weights.methods.protocol import ModelBuilder, UnlearningMethod
from unteach.channels.weights.methods.rand_label import RAND_LABEL, SALUN
from unteach.channels.weights.methods.refuse_and_distil import REFUSE_AND_DISTIL
from unteach.channels.weights.methods.rejection import REJECTION
from unteach.channels.weights.methods.retrain import RETRAIN
from unteach.channels.weights.methods.rmu import RMU
from unteach.channels.weights.methods.sga import SGA, TAU
from unteach.channels.weights.methods.tooldelete import TOOLDELETE_DPO, TOOLDELETE_HARDENED, TOOLDELETE_SFT
from unteach.channels.weights.methods.unlikelihood import UNLIKELIHOOD
from unteach.core.errors import BadInputError, suggestion
from unteach.models.protocol import REFERENCE

Kind = TypeVar("Kind")

_FOR_BOTH = (ASCENT, DIFFERENCE, REJECTION, DPO, NPO, SIMNPO, RMU, UNLIKELIHOOD, RAND_LABEL, SALUN, SGA, TAU, SOUL)
_FOR_TOOLS: tuple[UnlearningMethod | ModelBuilder, ...] = (
    TOOLDELETE_SFT,
    TOOLDELETE_DPO,
    TOOLDELETE_HARDENED,
    REFUSE_AND_DISTIL,
    RETRAIN,
    ICUL,
)
SUBJECT_METHODS: dict[str, UnlearningMethod] = {method.name: method for method in (EDIT_AND_REPAIR, *_FOR_BOTH)}
SUBJECT_CHOICES: dict[str, UnlearningMethod | ModelBuilder] = {**SUBJECT_METHODS, RETRAIN.name: RETRAIN}
METHODS: dict[str, UnlearningMethod | ModelBuilder] = {method.name: method for method in (*_FOR_TOOLS, *_FOR_BOTH)}


def find_method(name: str | Callable[..., Any], among: Mapping[str, Kind]) -> Kind | UnlearningMethod:
    """Finds a method by name, ignoring case and hyphens. A user's own is a function, or `module:function`."""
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
