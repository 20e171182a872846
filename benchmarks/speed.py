"""Times Unteach beside its peers, each run in a process of its own. Run it on a quiet machine; it resumes."""

import argparse
import json
import os
import subprocess
import sys
import time
from importlib.metadata import version
from itertools import product
from pathlib import Path
from statistics import median

import torch
from record import PRECISIONS, add_case, command, holds_run, source_digest
from speed_workloads import CASES, Workloads

from unteach.core.record import digest
from unteach.example.helpdesk import MODEL
from unteach_bench.record import about

HERE = Path(__file__).parent
PEERS = {
    "tool_sft": "TRL SFTTrainer",
    "tool_dpo": "TRL DPOTrainer",
    "npo": "a plain transformers loop with a reference copy, its scores cached",
    "grpo": "TRL GRPOTrainer with a tool",
    "audit": "transformers generate, in batches by length",
    "no_sharing": "TRL SFTTrainer",
}
_IN_FLOAT32 = {
    "tool_sft": ("padded_by_4", "padded_by_1"),  # 16 at once need over 20 GB, and as one row take three times as long
    "tool_dpo": ("padded_by_1",),
    "npo": ("padded_by_6",),
    "grpo": ("padded_by_8",),
    "audit": ("padded_by_16",),
    "no_sharing": ("padded_by_1",),
}
_LARGER = {"tool_dpo": ("padded_by_2",), "audit": ("padded_by_48",), "no_sharing": ("padded_by_4",)}
"""In float32 a CPU is slower with larger batches. With cheaper products it may not be."""
SETTINGS = {
    "float32": _IN_FLOAT32,
    "bfloat16": {name: settings + _LARGER.get(name, ()) for name, settings in _IN_FLOAT32.items()},
}
"""How many examples the peer takes at once. Each setting is tried once, and the fastest is kept."""


def conditions(side: str, workload: Path) -> str:
    """A result is reused only if what made it is unchanged. Unteach's own code has no part in the peer's."""
    files = HERE / f"speed_{side}.py", HERE / "speed_common.py", workload
    libraries = [version(name) for name in ("torch", "transformers", "peft", "accelerate", "trl")]
    machine = about(command="")["hardware"], torch.get_num_threads()
    return digest([file.read_text("utf-8") for file in files], libraries, machine, side == "ours" and source_digest())


def launch(side: str, runs: list[dict], folder: Path, seconds: float | None = None) -> None:
    arguments = [sys.executable, HERE / f"speed_{side}.py", json.dumps(runs, default=str)]
    offline = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}
    subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL, cwd=folder, env=offline, timeout=seconds)


def measured(side: str, workload: Path, precision: str, setting: str, number: int) -> dict:
    result = workload.with_name(f"{workload.stem}-{precision}-{setting}-{number}-{conditions(side, workload)}.result")
    if not result.exists():
        print(f"{workload.stem} in {precision}: {setting}, run {number + 1}", file=sys.stderr)
        run = {"workloads": [workload], "precision": precision, "setting": setting, "result": result}
        launch(side, [run], workload.parent)
    return json.loads(result.read_text())


def in_turn(name: str, workload: Path, precision: str, pairs: int) -> dict:
    def run(setting: str, number: int) -> dict:
        return measured("ours" if setting == "ours" else "peer", workload, precision, setting, number)

    tried = {setting: [run(setting, 0)] for setting in SETTINGS[precision][name]}
    best, ours = fastest(tried), [run("ours", 0)]
    for number in range(1, pairs):
        tried[best].append(run(best, number))
        ours.append(run("ours", number))
    return compared(name, ours, tried)


def fastest(tried: dict[str, list[dict]]) -> str | None:
    seconds = {setting: runs[0]["seconds"] for setting, runs in tried.items() if "skipped" not in runs[0]}
    return min(seconds, key=seconds.get, default=None)


def compared(name: str, ours: list[dict], tried: dict[str, list[dict]]) -> dict:
    """Unteach's runs beside those of the peer's fastest setting. There are ratios only if both sides ended."""
    best = fastest(tried)
    figures = {
        "ours": summary(ours),
        "peer": {"name": PEERS[name], "setting": best} | (summary(tried[best]) if best else {}),
        "peers_other_settings": {setting: summary(runs) for setting, runs in tried.items() if setting != best},
    }
    if best is None or "skipped" in ours[0]:
        return figures
    pairs = list(zip(tried[best], ours, strict=True))
    speedups = [their["seconds"] / our["seconds"] for their, our in pairs]
    least_memory = min(runs[0]["peak_gb"] for runs in tried.values() if "skipped" not in runs[0])
    ratios = {
        "speedup": median(speedups),
        "speedup_range": [min(speedups), max(speedups)],
        "memory_ratio": median(our["peak_gb"] / their["peak_gb"] for their, our in pairs),
        "memory_ratio_to_the_leanest": median(our["peak_gb"] for our in ours) / least_memory,
    }
    return ratios | figures | agreement(*pairs[0], ratios["speedup"])


def agreement(theirs: dict, ours: dict, speedup: float) -> dict:
    if "tokens_written" in ours:  # the two sides sample different replies
        return {"speedup_per_token": speedup * ours["tokens_written"] / theirs["tokens_written"]}
    if "losses" in ours:
        gaps = [abs(a - b) for a, b in zip(ours["losses"], theirs["losses"], strict=True)]
        return {"largest_loss_difference": max(gaps)}
    same = [a == b for a, b in zip(ours["replies"], theirs["replies"], strict=True)]
    return {"same_replies": {"hits": sum(same), "total": len(same)}}


def summary(runs: list[dict]) -> dict:
    first = {key: value for key, value in runs[0].items() if key != "replies"}
    return first | {key: [round(run[key], 2) for run in runs] for key in ("seconds", "peak_gb") if key in first}


def help_seconds() -> list[float]:
    seconds = []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "unteach", "--help"], check=True, stdout=subprocess.DEVNULL)
        seconds.append(round(time.perf_counter() - started, 3))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("UNTEACH_DATA"), help="the public data sets")
    parser.add_argument("--work", type=Path, default=Path(".unteach/benchmarks/speed"))
    parser.add_argument("--out", type=Path, default=HERE / "results/speed.json")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--case", action="append", choices=CASES, help="by default all; the others stay in --out")
    parser.add_argument("--precision", action="append", choices=PRECISIONS, help="of both sides; by default each")
    parser.add_argument("--pairs", type=int, default=1, help="how many times the two sides run in turn")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the steps and the probes")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.data is None:
        parser.error("give --data or set UNTEACH_DATA: a folder that holds toolalpaca/, tofu/ and muse_news/")
    settings = {"model": options.model, "seed": options.seed, "scale": options.scale}
    if options.out.exists() and not holds_run(options.out, settings):
        parser.error(f"{options.out} is not a run with this model, seed and scale: give another --out")
    workloads = Workloads(options.model, options.data, options.work.resolve(), options.scale, options.seed)
    files = {name: workloads.file(name) for name in options.case or CASES}
    run = about(command()) | {"trl": version("trl"), "help_seconds": help_seconds()}
    for precision, (name, file) in product(options.precision or PRECISIONS, files.items()):
        sizes = json.loads(file.read_text())["sizes"] | {"pairs": options.pairs}
        figures = in_turn(name, file, precision, options.pairs)
        add_case(options.out, settings, f"{name}-{precision}", figures | {"sizes": sizes, "run": run})


if __name__ == "__main__":
    main()
