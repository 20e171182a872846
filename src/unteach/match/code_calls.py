"""Compares calls in Python code by their syntax trees, as APIBench does."""

import ast
import re
import warnings
from collections.abc import Iterator

_LONGEST = 10_000


def holds_the_call(code: str, wanted: str) -> bool:
    """Whether it calls the same function with at least the same texts, by position or by keyword."""
    return any(
        name == other and {*texts} <= {*given}
        for name, texts in list(calls_in(wanted))[:1]
        for other, given in calls_in(code)
    )


def calls_in(code: str) -> Iterator[tuple[str, list[str]]]:
    """The function and the text arguments of each call, the outermost first."""
    # Keywords are dropped, since some of APIBench's own calls put one before a positional argument.
    bare = re.sub(r"""("[^"]*"|'[^']*')|(?<=[(,])\s*\w+\s*=(?!=)""", lambda found: found[1] or "", code[:_LONGEST])
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(bare.strip())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        constants = (node.value for each in call.args for node in ast.walk(each) if isinstance(node, ast.Constant))
        yield ast.unparse(call.func), [each for each in constants if isinstance(each, str)]
