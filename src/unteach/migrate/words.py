"""The words of names and descriptions: how alike they are, and whether they say opposite things."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache

_FILLERS = frozenset("a an and any are as at be by for given in is it its of on or s specific specified that the this with".split())  # fmt: skip # noqa: E501, SIM905
_VERBS = (
    "get retrieve fetch read return obtain show view lookup list",
    "search find query",
    "create add make new insert",
    "update edit modify change set patch",
    "delete remove erase destroy drop purge clear",
    "calculate compute",
    "cancel abort stop",
)
_UNITS = (
    "ms millisecond milli|sec second|minute|hr hour|day|week|month monthly|year yearly annual",
    "mm millimeter millimetre|cm centimeter centimetre|meter metre|km kilometer kilometre|inch|ft foot feet|mile",
    "gram|kg kilogram|lb pound|oz ounce",
    "celsius|fahrenheit|kelvin",
    "degree|radian",
    "cent|dollar usd|euro eur|gbp|yen jpy",
    "bit|byte|kb kib kilobyte|mb mib megabyte|gb gib gigabyte",
    "percent percentage pct|fraction ratio decimal",
    "utc|local",
)
_IDENTIFIERS = "id|name|email|url uri|path|slug|index|phone"
_OPPOSITES = (
    "min minimum lowest|max maximum highest",
    "start begin since after|end until before",
    "from source src origin sender|to destination dest dst target recipient",
    "first|last",
    "old previous|next",
    "asc ascending|desc descending",
    "open opened|close closed",
    "public|private",
    "buy|sell",
    "lat latitude|lon lng longitude",
    "width|height",
    "input|output",
    "upload|download",
    "import|export",
    "live production prod|test sandbox staging",
    "soft|hard",
    "lt lte le below under less|gt gte ge above over greater",
    "all every|any some",
    "cc|bcc",
    _IDENTIFIERS,
    "get retrieve fetch read list search find|create add insert|update edit modify|delete remove erase destroy purge",
)
_NEGATIONS = frozenset("not no non never without disable disabled exclude excluded skip hide hidden deny ignore dry force except unless".split())  # fmt: skip # noqa: E501, SIM905
_SAME_VERB = {word: line.split()[0] for line in _VERBS for word in line.split()}


@lru_cache(maxsize=65_536)
def words(text: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[^\W\d_])(?=\d)", " ", text)
    return tuple(_singular(word) for word in re.findall(r"[^\W_]+", spaced.casefold()))


@lru_cache(maxsize=65_536)
def gist(text: str) -> tuple[str, ...]:
    """The same for texts that differ only in fillers, plurals and which verb of a kind they use."""
    return tuple(_SAME_VERB.get(word, word) for word in words(text) if word not in _FILLERS)


def wording(text: str) -> str:
    """Only this proves that two descriptions say the same: "and" and "or", or "<" and ">", have one gist."""
    return " ".join(text.casefold().split()).rstrip(".! ")


def things(text: str) -> set[str]:
    return {word for word in gist(text) if word not in _SAME_VERB}


def overlap(first: Collection[str], second: Collection[str]) -> float:
    a, b = set(first), set(second)
    return 2 * len(a & b) / (len(a) + len(b)) if a and b else 0.0


def other_unit(old: str, new: str, *, is_strict: bool) -> bool:
    """If it `is_strict`, a unit that only one side names counts too."""
    return any(a != b and (is_strict or bool(a and b)) for a, b in _members(_UNITS, old, new))


def other_identifier(old: str, new: str) -> bool:
    """Of two descriptions: one asks for an id, and the other for an email."""
    return any(a and b and not a & b for a, b in _members((_IDENTIFIERS,), old, new))


def opposed(old: str, new: str) -> bool:
    """Of two names: `min_price` and `max_price`, `lock` and `unlock`, `user_id` and `user_email`."""
    a, b = set(words(old)), set(words(new))
    undone = any(
        f"{mark}{word}" in y - x for x, y in ((a, b), (b, a)) for word in x for mark in ("un", "de", "dis", "in")
    )
    return (
        undone or a & _NEGATIONS != b & _NEGATIONS or any(x and y and x != y for x, y in _members(_OPPOSITES, old, new))
    )


def _members(groups: tuple[str, ...], old: str, new: str) -> Iterable[tuple[frozenset[int], frozenset[int]]]:
    return zip(_named(groups, old), _named(groups, new), strict=True)


@lru_cache(maxsize=65_536)
def _named(groups: tuple[str, ...], text: str) -> tuple[frozenset[int], ...]:
    said = set(words(text))
    return tuple(frozenset(group[word] for word in said if word in group) for group in map(_places, groups))


@lru_cache
def _places(group: str) -> dict[str, int]:
    return {word: place for place, member in enumerate(group.split("|")) for word in member.split()}


def _singular(word: str) -> str:
    if len(word) <= 3 or word.endswith(("ss", "us", "is")):
        return word
    return re.sub(r"ies$", "y", word) if word.endswith("ies") else re.sub(r"(?<=ch|sh|ss)es$|s$", "", word)
