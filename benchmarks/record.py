"""What every saved run states about where it ran."""

import json
import os
import platform
import shlex
import sys
from importlib.metadata import version
from pathlib import Path


def save_run(path: Path, run: dict) -> None:
    about = {
        "command": shlex.join(["python", *sys.argv]),
        "hardware": _hardware(),
        "versions": {name: version(name) for name in ("unteach", "torch", "transformers", "peft")},
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(about | run, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def _hardware() -> str:
    import torch

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{os.cpu_count()} cores of {name} ({torch.backends.cpu.get_cpu_capability()}), {gpu}"
