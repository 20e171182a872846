"""New names and wordings, of the kinds that maintainers choose. The word lists are model-written."""

import random
import re
from collections.abc import Callable

_ALTERNATIVES = [
    line.split()
    for line in """\
get fetch retrieve read pull obtain grab
find search locate lookup seek
calculate compute evaluate derive
create make build generate
load open mount attach
filter narrow select sift
run execute launch invoke
check inspect verify examine
send submit dispatch post
info details data facts
value figure amount
location place area
city town
query text term
type kind category
name label title
number count total
price cost
date day
column field attribute
condition criterion clause
database store dataset""".splitlines()
]
_TOOL_STARTS = ("do", "api", "core", "try", "call", "svc", "quick", "smart", "begin", "apply", "handle", "request")
_TOOL_ENDS = ("v2", "v3", "now", "tool", "action", "service", "task", "job", "op", "entry", "records", "handler")
_ARGUMENT_STARTS = ("the", "req", "arg", "given", "wanted", "main", "chosen", "my")
_ARGUMENT_ENDS = ("value", "param", "arg", "spec", "key", "ref", "item", "text", "info", "option")
_STYLES: tuple[Callable[[list[str]], str], ...] = (
    "_".join,
    lambda words: words[0] + "".join(map(str.capitalize, words[1:])),
    lambda words: "".join(map(str.capitalize, words)),
    lambda words: "_".join(map(str.capitalize, words)),
    lambda words: f"{words[0].capitalize()}_{''.join(map(str.capitalize, words[1:]))}".rstrip("_"),
)


def another_name(name: str, taken: set[str], rng: random.Random, *, is_a_tool: bool) -> str:
    """It is added to `taken`."""
    starts, ends = (_TOOL_STARTS, _TOOL_ENDS) if is_a_tool else (_ARGUMENT_STARTS, _ARGUMENT_ENDS)
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).lower())
    while True:
        words = [_alternative(word, rng) for word in words or ["tool"]]
        form = rng.choice(([rng.choice(starts), *words], [*words, rng.choice(ends)], words, [*words[1:], words[0]]))
        if (new := rng.choice(_STYLES)(form)) not in taken and new != name:
            taken.add(new)
            return new
        words = form


def reworded(description: str, rng: random.Random) -> str:
    swapped = re.sub(r"[A-Za-z]+", lambda word: _alternative(word[0].lower(), rng), description)
    return rng.choice(("{}", "Use this to {}", "{} Results may be cached.")).format(swapped).capitalize()


def _alternative(word: str, rng: random.Random) -> str:
    return rng.choice(next((group for group in _ALTERNATIVES if word in group), [word]))
