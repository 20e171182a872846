"""Paths as users give them."""

import os
from pathlib import Path


def expanded(place: str | Path) -> Path:
    """With `~` as the home folder. A name that only starts with one, such as `~old.csv`, stays as it is."""
    return Path(os.path.expanduser(place))  # noqa: PTH111 - Path.expanduser raises on such a name


def resolved(folder: Path, place: Path) -> Path:
    return Path(os.path.realpath(folder / expanded(place)))  # Path.resolve raises on a loop of links
