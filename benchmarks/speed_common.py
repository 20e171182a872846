"""What both sides of the speed benchmark share. The peer's process loads nothing of Unteach."""

import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

AS_SHIPPED = "_as_shipped"
"""Ends the name of a setting in which TRL gets no help from us."""


def search(query: str):
    """Searches the library's records.

    Args:
        query: What to look for.
    """
    return f"One record on {query}: a novelist, with several awards, whose books are read in many languages."


def reward(answer: str) -> float:
    """Any that differs within a group will do, since only the time is measured."""
    return float(sum(map(ord, answer)) % 7)


def timed(load: Callable[[dict], object], jobs: dict[str, Callable[..., dict]]) -> None:
    """The clock starts once the model is in memory, and stops when the trained weights or the replies are."""
    workload, variant, result = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2], Path(sys.argv[3])
    model = load(workload)
    started = time.perf_counter()
    figures = jobs[workload["job"]](model, workload, variant.removesuffix(AS_SHIPPED))
    if workload["device"] == "cuda":
        torch.cuda.synchronize()
    result.write_text(
        json.dumps({"seconds": time.perf_counter() - started, "peak_gb": _peak(workload) / 1e9} | figures)
    )


def _peak(workload: dict) -> int:
    if workload["device"] == "cuda":
        return torch.cuda.max_memory_allocated()
    if (status := Path("/proc/self/status")).exists():  # Linux's other count starts at the parent's size
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
