"""What both sides of the speed benchmark share. The peer's process loads nothing of Unteach."""

import gc
import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

Jobs = dict[str, Callable[..., dict]]


def search(query: str):
    """Searches the library's records.

    Args:
        query: What to look for.
    """
    return f"One record on {query}: a novelist, with several awards, whose books are read in many languages."


def reward(answer: str) -> float:
    """Any that differs within a group will do, since only the time is measured."""
    return float(sum(map(ord, answer)) % 7)


def random_network(workload: dict):
    """The same weights on both sides, made where they are used."""
    torch.manual_seed(workload["seed"])
    with torch.device(workload["device"]):
        config = AutoConfig.for_model(**workload["random_network"])
        return AutoModelForCausalLM.from_config(config, dtype=getattr(torch, workload["precision"])).eval()


def timed(load: Callable[[dict], object], jobs: Jobs) -> None:
    """Does the runs that the command line lists as JSON. Each leaves its own file as soon as it ends."""
    for run in json.loads(sys.argv[1]):
        try:
            for file in run["workloads"]:  # all but the last are there to warm up
                workload = json.loads(Path(file).read_text()) | {"precision": run["precision"]}
                figures = _measured(load, jobs, workload, run["setting"])
        except torch.OutOfMemoryError:
            figures = {"skipped": "out of memory"}
            gc.collect()
        (partial := Path(run["result"]).with_suffix(".partial")).write_text(json.dumps(figures))
        partial.replace(run["result"])
        torch.cuda.empty_cache()


def _measured(load: Callable[[dict], object], jobs: Jobs, workload: dict, setting: str) -> dict:
    """The clock starts once the model is in memory, and stops when the trained weights or the replies are."""
    gc.collect()  # an earlier run's network is held by reference cycles
    model, on_gpu = load(workload), workload["device"] == "cuda"
    for weight in model.network.parameters():
        weight.sum()  # a file is mapped, and is read only now
    del weight
    if on_gpu:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    started = time.perf_counter()
    figures = jobs[workload["job"]](model, workload, setting)
    if on_gpu:
        torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "peak_gb": (torch.cuda.max_memory_allocated() if on_gpu else _peak()) / 1e9} | figures


def _peak() -> int:
    if (status := Path("/proc/self/status")).exists():  # Linux's other count starts at the parent's size
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
