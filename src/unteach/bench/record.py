"""The record that a run leaves: what it measured, and where it ran."""

import json
import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from unteach.storage.atomic import write_text


def save_run(path: Path, command: str, run: dict[str, Any]) -> dict[str, Any]:
    about = {
        "format_version": 1,
        "command": command,
        "hardware": _hardware(),
        "versions": {name: version(name) for name in ("unteach", "torch", "transformers", "peft")},
    }
    write_text(path, json.dumps(about | run, indent=1, ensure_ascii=False) + "\n")
    return about | run


def _hardware() -> str:
    import torch

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{os.cpu_count()} cores of {name} ({torch.backends.cpu.get_cpu_capability()}), {gpu}"
