"""Saves a script's run as `unteach bench` saves its own."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import unteach
from unteach.core.record import digest
from unteach_bench import record

PRECISIONS = ("float32", "bfloat16")


def command() -> str:
    """Without --work, a scratch folder that changes no result and would not suit another machine."""
    scratch = {at + step for at, word in enumerate(sys.argv) if word == "--work" for step in (0, 1)}
    return shlex.join(["python", *(word for at, word in enumerate(sys.argv) if at not in scratch)])


def source_digest() -> str:
    """Changes with Unteach's code, so that a timing of older code is not resumed."""
    return digest([file.read_text("utf-8") for file in sorted(Path(unteach.__file__).parent.rglob("*.py"))])


def wait_for_peak_gb(process: subprocess.Popen) -> float:
    """The peak of the largest among the process and its children. Linux counts kilobytes, and macOS bytes."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, 2)


def save_run(path: Path, run: dict) -> None:
    record.save_run(path, command(), run)


def holds_run(path: Path, settings: dict) -> bool:
    try:
        saved = json.loads(path.read_text("utf-8"))
    except ValueError:
        return False
    return isinstance(saved, dict) and settings.items() <= saved.items()


def add_case(path: Path, settings: dict, name: str, figures: dict) -> None:
    """For cases that may run on different days and machines. Each says under `run` how it was measured."""
    cases = (json.loads(path.read_text("utf-8"))["metrics"] if path.exists() else {}) | {name: figures}

    def of_all(key: str, between: str) -> str:
        return between.join(dict.fromkeys(case["run"][key] for case in cases.values()))

    whole = {"hardware": of_all("hardware", "; "), **settings, "metrics": cases}
    record.save_run(path, of_all("command", " && "), whole)
