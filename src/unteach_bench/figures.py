"""A benchmark's figures in a terminal, with a column for each model."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from unteach.report.terminal import say

Column = dict[str, str]

_GAP = 3
_COUNTS = ("steps", "step_kept")


def show_figures(console: Console, metrics: Mapping[str, Any], notes: Sequence[str], saved: Path) -> None:
    flat = {name: dict(_figures(values)) for name, values in metrics.items()}
    columns = {name: figures for name, figures in flat.items() if isinstance(metrics[name], dict) and len(figures) > 3}
    labels = list(dict.fromkeys(label for figures in columns.values() for label in figures))
    for names in _side_by_side(columns, console.width - max(map(len, labels), default=0) - _GAP - 1):
        table = Table("", *names, box=box.SIMPLE_HEAD)
        for label in labels:
            table.add_row(Text(label), *(columns[name].get(label, "") for name in names))
        console.print(table)
    for name in (name for name in flat if name not in columns):
        for label, text in flat[name].items():
            say(console, "  " + f"{name} {label}".strip() + f": {text}")
    for note in notes:
        say(console, f"  - {note}")
    say(console, f"Saved: {saved}")


def _side_by_side(columns: Mapping[str, Column], room: int) -> list[list[str]]:
    """As many as fit, for each table."""
    tables, left = list[list[str]](), 0
    for name, figures in columns.items():
        width = max(map(len, [name, *figures.values()])) + _GAP
        if width > left:
            tables.append([])
            left = room
        tables[-1].append(name)
        left -= width
    return tables


def _figures(value: Any, label: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and isinstance(value.get("value"), float) and "total" in value:
        yield label, f"{value['value']:.3g} of {value['total']}"
    elif isinstance(value, dict):
        for key, item in ({"": value["value"]} if "value" in value else value).items():
            yield from _figures(item, f"{label} {key}".strip())
    elif isinstance(value, float):
        yield label, f"{value:.3g}"
    elif isinstance(value, int) and label in _COUNTS:
        yield label, str(value)
