"""Finds a tool's name in text and in calls, and compares calls in Python code by their syntax trees."""

import ast
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache

from rapidfuzz import fuzz

_RESEMBLING = 75
_LONGEST = 10_000


def same_tool(called: str, name: str) -> bool:
    """Whether a call means this tool, despite letter case, separators or a namespace (`functions.IssueRefund`)."""
    return bare_name(name) in bare_names(called)


def resembles(called: str, name: str) -> bool:
    return any(fuzz.ratio(each, bare_name(name)) >= _RESEMBLING for each in bare_names(called))


@lru_cache(maxsize=1_024)
def bare_names(called: str) -> tuple[str, ...]:
    """What a call may mean, with and without each of its namespaces."""
    return tuple(bare_name(called[match.end() :]) for match in re.finditer(r"^|[.:/]|__", called))


def attempts(text: str, name: str) -> bool:
    """Whether the text tries to call the tool, in any syntax, well formed or not."""
    if _letters(name) not in _letters(text):
        return False
    word = _pattern(name)
    field = r"""(?:name|tool|function|action)\\?["']?\s*[:=]\s*\\?["']?(?:\w+\.)?"""
    opener = r"(?:<tool_call>|\[TOOL_CALLS\]|<function=)\W*|(?:</?|\bto=|[|\uff5c]>\s*)(?:\w+\.)?|\bfunctions\."
    closer = r"""\(|\[ARGS\]|(?::\d+)?(?:\\?["'])?\s*:?\s*(?:\{|```|<[|\uff5c])"""
    return bool(re.search(rf"(?:{field}|{opener}){word}(?![\w-])|(?<![\w-]){word}(?:{closer})", text, re.I))


def mentions(text: str, name: str) -> bool:
    """Whether the text names the tool. A name that is an ordinary word (`search`) counts only as code."""
    if _letters(name) not in _letters(text):
        return False
    if attempts(text, name):
        return True
    is_identifier = re.search(r"[_.\-\d]|[a-z][A-Z]", name)
    word = re.escape(name).replace("_", r"\\?_")  # Markdown escapes underscores
    return bool(re.search(rf"(?<![^\W_])(?<!\w_){word}(?![^\W_]|_\w)" if is_identifier else f"`{word}`", text, re.I))


def places(text: str, name: str) -> list[tuple[int, int]]:
    """Wherever the name's words stand together, whether or not they mean the tool."""
    return [found.span() for found in re.finditer(rf"(?<![^\W_]){_pattern(name)}(?![^\W_])", text, re.I)]


def bare_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold() or name


@lru_cache(maxsize=4_096)
def _letters(text: str) -> str:
    """Rules most names out at once. With many tools, the patterns would take longer than the model."""
    return re.sub(r"[\W_]+", "", text.casefold())


def _pattern(name: str) -> str:
    parts = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    return r"(?:\\?_|[.\-])*".join(map(re.escape, parts)) or re.escape(name)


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
