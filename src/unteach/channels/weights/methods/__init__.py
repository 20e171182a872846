"""Unlearning methods. Each is one file: a loss, and the data that it needs."""

from collections.abc import Mapping
from typing import TypeVar

from unteach.channels.weights.methods import (
    dpo,
    gradient,
    npo,
    rejection,
    rmu,
    simnpo,
    tooldelete_dpo,
    tooldelete_sft,
    unlikelihood,
)
from unteach.core.errors import BadInputError, suggestion

Kind = TypeVar("Kind")

METHODS = {method.name: method for method in (tooldelete_sft.METHOD, tooldelete_dpo.METHOD)}
SUBJECT_METHODS = {
    method.name: method
    for method in (
        gradient.ASCENT,
        gradient.DIFFERENCE,
        rejection.METHOD,
        dpo.METHOD,
        npo.METHOD,
        simnpo.METHOD,
        rmu.METHOD,
        unlikelihood.METHOD,
    )
}


def find_method(name: str, among: Mapping[str, Kind]) -> Kind:
    """In any letter case, with or without its hyphen."""
    for known, method in among.items():
        if known.replace("-", "") == "".join(filter(str.isalnum, name.casefold())):
            return method
    raise BadInputError(
        f"There is no method {name!r} for this target.{suggestion(name, among)} Methods: {', '.join(among)}."
    )
