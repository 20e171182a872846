"""The record that a run leaves: what it measured, and where it ran."""

import json
import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from unteach.core.atomic import write_text
from unteach.core.version import VERSION


def save_run(path: Path, command: str, run: dict[str, Any]) -> dict[str, Any]:
    saved = {"format_version": 1} | about(command) | run
    write_text(path, json.dumps(saved, indent=1, ensure_ascii=False) + "\n")
    return saved


def about(command: str) -> dict[str, Any]:
    versions = {"unteach": VERSION} | {name: version(name) for name in ("torch", "transformers", "peft")}
    return {"command": command, "hardware": _hardware(), "versions": versions}


def _hardware() -> str:
    import torch

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{os.cpu_count()} cores of {name} ({torch.backends.cpu.get_cpu_capability()}), {gpu}"
