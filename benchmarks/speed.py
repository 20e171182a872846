"""Times Unteach beside its peers, each run in a process of its own. Run it on a quiet machine; it resumes.

The peers need TRL: pip install --constraint constraints.txt trl
"""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import cache
from importlib.metadata import version
from pathlib import Path
from statistics import median

import torch
from record import add_case, command, holds_run
from speed_common import AS_SHIPPED
from speed_workloads import CASES, Workloads

import unteach
from unteach.core.record import digest
from unteach.example.helpdesk import MODEL
from unteach_bench.record import about

HERE = Path(__file__).parent
PEERS = {
    "tool_sft": ("TRL SFTTrainer", ("padded_in_fours", "packed", "one_by_one")),  # 16 padded need over 23 GB
    "tool_dpo": ("TRL DPOTrainer, reference scores cached", ("padded", "one_by_one")),
    "npo": ("a plain transformers loop with a reference copy, its scores cached", ("padded",)),
    "grpo": ("TRL GRPOTrainer with a tool", ("padded",)),
    "audit": ("transformers generate, in batches by length", ("batches_of_16", "batches_of_48")),
    "no_sharing": ("TRL SFTTrainer", ("padded", "one_by_one")),
}
"""With the ways in which the peer can run a batch. Each is tried once, and the fastest is kept."""


@cache
def conditions() -> str:
    """A result is reused only if the code and the hardware that made it are unchanged."""
    files = sorted([*Path(unteach.__file__).parent.rglob("*.py"), *HERE.glob("speed_*.py")])
    return digest([file.read_text("utf-8") for file in files], version("trl"), about(command=""))


def measured(script: str, workload: Path, variant: str, number: int) -> dict:
    result = workload.with_name(f"{workload.stem}-{variant}-{number}-{conditions()}.result")
    if not result.exists():
        print(f"{workload.stem}: {variant}, run {number + 1}", file=sys.stderr)
        arguments = [sys.executable, HERE / script, workload, variant, result]
        quiet = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL, cwd=workload.parent, env=quiet)
    return json.loads(result.read_text())


def compared(name: str, workload: Path, pairs: int, matrix_speed: float) -> dict:
    def peer(variant: str, number: int) -> dict:
        return measured("speed_peer.py", workload, variant, number)

    about, variants = PEERS[name]
    flops = measured("speed_ours.py", workload, "counted", 0)["flops"]
    best = min(variants, key=lambda variant: peer(variant, 0)["seconds"])
    runs = [(peer(best, number), measured("speed_ours.py", workload, "ours", number)) for number in range(pairs)]
    theirs, ours = ([pair[side] for pair in runs] for side in (0, 1))
    speedups = [their["seconds"] / our["seconds"] for their, our in runs]
    least_memory = min(peer(variant, 0)["peak_gb"] for variant in variants)
    figures = {
        "speedup": median(speedups),
        "speedup_range": [min(speedups), max(speedups)],
        "memory_ratio": median(our["peak_gb"] / their["peak_gb"] for their, our in runs),
        "memory_ratio_to_the_leanest": median(our["peak_gb"] for our in ours) / least_memory,
        "matrix_share": flops / median(our["seconds"] for our in ours) / matrix_speed,
        "ours": summary(ours),
        "peer": {"name": about, "setting": best} | summary(theirs),
        "peers_other_settings": {variant: summary([peer(variant, 0)]) for variant in variants if variant != best},
    }
    if name in ("tool_sft", "tool_dpo"):  # most of their tokens have no label
        shipped = peer(best + AS_SHIPPED, 0)
        figures["peer_as_shipped"] = summary([shipped]) | {
            "speedup": shipped["seconds"] / median(our["seconds"] for our in ours),
            "memory_ratio": median(our["peak_gb"] for our in ours) / shipped["peak_gb"],
        }
    if "tokens_written" in ours[0]:  # the two sides sample different replies
        figures["speedup_per_token"] = figures["speedup"] * ours[0]["tokens_written"] / theirs[0]["tokens_written"]
    if "losses" in ours[0]:
        gaps = [abs(a - b) for a, b in zip(ours[0]["losses"], theirs[0]["losses"], strict=True)]
        figures["largest_loss_difference"] = max(gaps)
    if "replies" in ours[0]:
        same = [a == b for a, b in zip(ours[0]["replies"], theirs[0]["replies"], strict=True)]
        figures["same_replies"] = {"hits": sum(same), "total": len(same)}
    return figures


def summary(runs: list[dict]) -> dict:
    first = {key: value for key, value in runs[0].items() if key not in ("replies", "flops")}
    return first | {key: [round(run[key], 2) for run in runs] for key in ("seconds", "peak_gb")}


def scaling(small: dict, workload: Path) -> dict:
    large = measured("speed_ours.py", workload, "ours", 0)
    return {
        "time_ratio": large["seconds"] / median(small["seconds"]),
        "memory_ratio": large["peak_gb"] / median(small["peak_gb"]),
        "ours": summary([large]),
    }


def matrix_speed(device: str) -> float:
    """The most floating-point operations a second that a large product reaches, by either of torch's libraries."""
    size = 8192 if device == "cuda" else 1536
    matrix = torch.randn(size, size, device=device)
    products = [lambda: matrix @ matrix.T]
    if device == "cpu" and torch.backends.mkldnn.is_available():
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(matrix, matrix, None, "none", [], ""))
    seconds = []
    for product in products * 10:
        started = time.perf_counter()
        float(product()[0, 0])
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=os.environ.get("UNTEACH_DATA"), help="the public data sets")
    parser.add_argument("--work", type=Path, default=Path(".unteach/benchmarks/speed"))
    parser.add_argument("--out", type=Path, default=HERE / "results/speed.json")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--case", action="append", choices=CASES, help="by default all; the others stay in --out")
    parser.add_argument("--pairs", type=int, default=3)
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
    speed = matrix_speed(workloads.device)
    run = about(command()) | {"trl": version("trl"), "matrix_gflops": round(speed / 1e9, 1)}
    run["help_seconds"] = help_seconds()
    for name, file in files.items():
        sizes = json.loads(file.read_text())["sizes"] | {"pairs": options.pairs}
        figures = compared(name, file, options.pairs, speed)
        add_case(options.out, settings, name, figures | {"sizes": sizes, "run": run})
        if name == "tool_sft":
            tenfold = scaling(figures["ours"], workloads.file("tool_sft_tenfold"))
            add_case(options.out, settings, "ten_times_the_examples", tenfold | {"run": run})


def help_seconds() -> list[float]:
    seconds = []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "unteach", "--help"], check=True, stdout=subprocess.DEVNULL)
        seconds.append(round(time.perf_counter() - started, 3))
    return seconds


if __name__ == "__main__":
    main()
