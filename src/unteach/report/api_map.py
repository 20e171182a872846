"""An API map in a terminal."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from unteach.core.api_map import ApiMap, Mapping
from unteach.policy.translating import sources_of
from unteach.report.terminal import say

_TONES = {"certain": "green", "accepted": "green", "review": "yellow", "gone": "red"}


def show_map(console: Console, mapped: ApiMap, out: Path | None) -> None:
    for entry in mapped.tools:
        selected = "".join(f" with {name}={value}" for name, value in entry.select.items())
        target = f" -> {entry.new}{selected}" if entry.new not in (None, entry.old) else ""
        say(console, f"{_standing(entry):<8} {entry.old}{target}", _TONES[_standing(entry)])
        for line in ("; ".join(_changes(entry)), entry.reason if entry.status != "certain" else ""):
            if line:
                say(console, f"         {line}", "dim")
    for warning in mapped.warnings:
        say(console, f"! {warning}", "yellow")
    counts = Counter(map(_standing, mapped.tools)) + Counter(added=len(mapped.added), unchanged=len(mapped.unchanged))
    say(console, ", ".join(f"{name}: {count:,}" for name, count in counts.items()).capitalize(), "bold")
    say(console, f"Breaking changes: {sum(entry.breaking for entry in mapped.tools):,}", "bold")
    if out:
        advice = ' To apply an entry under review, check it and set "accepted" to true.' if counts["review"] else ""
        say(console, f"Wrote {out}.{advice}")


def _standing(entry: Mapping) -> str:
    return "accepted" if entry.accepted and entry.new else entry.status


def _changes(entry: Mapping) -> Iterator[str]:
    yield from (f"{old} -> {new}" for old, new in entry.arguments.items())
    yield from (f"{old} -> {', '.join(split.targets)}" for old, split in entry.split.items())
    yield from (f"{', '.join(sources_of(pack))} -> {new}" for new, pack in entry.pack.items())
    yield from (f"{old} gets the prefix {prefix!r}" for old, prefix in entry.prefix.items())
    yield from (f"{new} = {value!r}" for new, value in entry.fill.items())
    for label, names in (("removed", entry.removed), ("dropped", entry.drop), ("added", entry.added)):
        yield from [f"{label}: {', '.join(names)}"] if names else []
