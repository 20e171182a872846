"""Times erasure from large JSON Lines and CSV files, against a plain rewrite, and from LangGraph's checkpoints.

Each run is a process of its own, whose peak memory is read from Linux's /proc. Run it on a quiet machine with 4 GB of
free disk space.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import erasure_speed_stores as stores
from record import save_run

FILES = {"json_lines": ("messages.jsonl", 1e9), "csv": ("messages.csv", 200e6)}
TURNS = (20, 200)
# The seconds leave out the start of Python and its imports.
TIMED = """
import csv, json, os, re, sys, time
{imports}
path, started, result = sys.argv[1], time.perf_counter(), {{}}
{work}
result["seconds"] = round(time.perf_counter() - started, 3)
result["peak_mb"] = round(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6, 1)
print(json.dumps(result))"""
PLAIN = TIMED.format(
    imports="",
    work="""
with open(path, encoding="utf-8", newline="") as old, open(sys.argv[2], "w", encoding="utf-8", newline="") as new:
    if path.endswith(".csv"):
        csv.writer(new).writerows(csv.reader(old))
    else:
        new.writelines(json.dumps(json.loads(line)) + "\\n" for line in old)
    new.flush()
    os.fsync(new.fileno())""",
)
UNTEACH = TIMED.format(
    imports="from unteach import Agent, Subject, forget",
    work=f"""
subject = Subject({stores.NAME!r}, user_ids={stores.USER_ID!r})
result["verdict"] = forget(subject, Agent(memory=path), home="home", allow_most=True).verdict""",
)


def timed(program: str, folder: Path, *paths: Path) -> dict:
    os.sync()
    environment = os.environ | {"UNTEACH_KEY_FILE": str(folder / "key")}
    command = [sys.executable, "-c", program, *paths]
    return json.loads(subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def time_file(name: str, size: float, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        (path := folder / "memory" / name).parent.mkdir()
        stores.write_file(path, size, seed)
        megabytes, plain = round(path.stat().st_size / 1e6, 2), timed(PLAIN, folder, path, copy := folder / name)
        ours = timed(UNTEACH, folder, path)
        result = {"verdict": ours.pop("verdict"), "right_result": stores.file_is_right(copy, path)}
    return {
        "mb": megabytes,
        "plain": plain,
        "unteach": ours,
        "ratio": round(ours["seconds"] / plain["seconds"], 2),
    } | result


def time_checkpoints(turns: int, own: bool, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as place:
        (path := Path(place, "memory", "checkpoints.db")).parent.mkdir()
        stores.write_checkpoints(path, turns, own, seed)
        before, megabytes = stores.read_checkpoints(path), path.stat().st_size / 1e6
        ours = timed(UNTEACH, Path(place), path)
        right = stores.checkpoints_are_right(before, path, own)
    per_mb = round(ours["seconds"] / megabytes, 3)
    return {"turns": turns, "mb": round(megabytes, 2), **ours, "seconds_per_mb": per_mb, "right_result": right}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="a share of each store's bytes; only 1 is saved")
    options = parser.parse_args()
    if options.scale <= 0:
        parser.error("--scale must be above 0")
    metrics = {}
    for case, (name, size) in FILES.items():
        metrics[case] = time_file(name, size * options.scale, options.seed)
        print(case, json.dumps(metrics[case]), flush=True)
    # Every checkpoint holds all earlier turns, so the bytes grow as the square of the turns.
    lengths = [max(2, round(turns * options.scale**0.5)) for turns in TURNS]
    metrics["langgraph"] = {}
    for case, own in (("own_thread", True), ("others_thread", False)):
        metrics["langgraph"][case] = [time_checkpoints(turns, own, options.seed) for turns in lengths]
        print(case, json.dumps(metrics["langgraph"][case]), flush=True)
    if options.scale == 1:
        run = {"model": None, "seed": options.seed, "metrics": metrics}
        save_run(Path(__file__).parent / "results/erasure-speed.json", run)


if __name__ == "__main__":
    main()
