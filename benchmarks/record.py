"""Saves a script's run as `unteach bench` saves its own."""

import shlex
import sys
from pathlib import Path

from unteach.bench import record


def save_run(path: Path, run: dict) -> None:
    record.save_run(path, shlex.join(["python", *sys.argv]), run)
