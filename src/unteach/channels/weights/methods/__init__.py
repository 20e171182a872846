"""Unlearning methods. Each is one file: a loss, and the data that it needs."""

from unteach.channels.weights.methods import tooldelete_dpo, tooldelete_sft
from unteach.channels.weights.methods.protocol import Method
from unteach.core.errors import BadInputError, suggestion

METHODS = {method.name: method for method in (tooldelete_sft.METHOD, tooldelete_dpo.METHOD)}


def find_method(name: str) -> Method:
    folded = name.strip().casefold().replace("_", "-")
    if folded not in METHODS:
        raise BadInputError(f"There is no method {name!r}.{suggestion(name, METHODS)} Methods: {', '.join(METHODS)}.")
    return METHODS[folded]
