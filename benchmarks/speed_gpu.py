"""Runs the GPU tests, then times Unteach beside its peers on a random network. It downloads nothing.

Whatever fails or runs out of time, the rest is saved, and the exit code is 1.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.metadata import version
from itertools import zip_longest
from pathlib import Path
from xml.etree import ElementTree

import torch
from record import command, save_run
from speed import compared, launch
from speed_generated import SEVEN_B, SHAPES, TINY, GeneratedWorkloads

from unteach_bench.record import about

ROOT = Path(__file__).resolve().parents[1]
RESULT = ROOT / "benchmarks/results/speed-gpu.json"
PRECISION = "bfloat16"
SETTINGS = {
    "tool_sft": ("padded_by_4", "padded_by_8", "packed_by_4", "padded_by_16"),
    "tool_dpo": ("padded_by_4", "padded_by_2"),
    "audit": ("padded_by_256", "padded_by_128", "padded_by_64"),
    "no_sharing": ("padded_by_4",),
}
"""The peer's, with the likeliest to win first."""
OUT_OF_TIME, FAILED = "out of time", "failed"


def tested(folder: Path, seconds: float) -> dict:
    """Only the files that hold such tests are collected, since others import libraries that a GPU host may lack."""
    files = [file for file in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.gpu" in file.read_text("utf-8")]
    report, one_thread = folder / "tests.xml", os.environ | {"OMP_NUM_THREADS": "1"}
    arguments = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", f"--junitxml={report}", *files]
    try:
        done = subprocess.run(arguments, cwd=ROOT, env=one_thread, stdout=sys.stderr, timeout=seconds)
    except subprocess.TimeoutExpired:
        return {"passed": False, "skipped": OUT_OF_TIME}

    def outcome(case: ElementTree.Element) -> str:
        return next((each.tag for each in case if each.tag in ("failure", "error", "skipped")), "passed")

    cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
    return {"passed": done.returncode == 0, "outcomes": {case.get("name"): outcome(case) for case in cases}}


def run_all(side: str, runs: list[dict], folder: Path, deadline: float) -> None:
    """In one process, since starting one takes as long as a run. After a crash, another does the runs that are left."""

    def left() -> list[dict]:
        return [run for run in runs if not run["result"].exists()]

    with suppress(subprocess.TimeoutExpired):
        while left() and (seconds := deadline - time.monotonic()) > 0:
            print(f"Timing {side}: {len(left())} runs, in at most {seconds:.0f} seconds", file=sys.stderr)
            with suppress(subprocess.CalledProcessError):
                launch(side, left(), folder, seconds)
            for crashed in left()[:1]:
                crashed["result"].write_text(json.dumps({"skipped": FAILED}))


def result(run: dict) -> list[dict]:
    return [json.loads(run["result"].read_text()) if run["result"].exists() else {"skipped": OUT_OF_TIME}]


def speeds(shape: str, scale: int, seed: int, folder: Path, deadline: float) -> dict:
    # The warm-up has other lengths, so that nothing compiled for the very shapes that are timed comes free.
    warming, timing = (GeneratedWorkloads(shape, None, folder, *each) for each in ((1, seed + 1), (scale, seed)))

    def run(name: str, setting: str) -> dict:
        files, saved = [warming.file(name), timing.file(name)], folder / f"{name}-{setting}.result"
        return {"workloads": files, "precision": PRECISION, "setting": setting, "result": saved}

    ours = {name: run(name, "ours") for name in SETTINGS}
    theirs = {name: [run(name, setting) for setting in settings] for name, settings in SETTINGS.items()}
    run_all("ours", list(ours.values()), folder, (time.monotonic() + deadline) / 2)
    run_all("peer", [each for turn in zip_longest(*theirs.values()) for each in turn if each], folder, deadline)
    return {
        f"{name}-{PRECISION}": compared(name, result(ours[name]), {each["setting"]: result(each) for each in runs})
        | {"sizes": json.loads(timing.file(name).read_text())["sizes"]}
        for name, runs in theirs.items()
    }


def is_whole(job: dict) -> bool:
    """Only a setting that does not fit in memory may be missing from a comparison."""
    others = job["peers_other_settings"].values()
    return "speedup" in job and not any(each.get("skipped") in (OUT_OF_TIME, FAILED) for each in others)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", action="store_true", help="try this script on any device; the figures mean nothing")
    parser.add_argument("--out", type=Path, help=f"by default {RESULT.relative_to(ROOT)}, and with --tiny no file")
    parser.add_argument("--seconds", type=float, default=430, help="when to stop, and save what there is")
    parser.add_argument("--scale", type=int, default=3, help="multiplies the steps and the probes")
    parser.add_argument("--seed", type=int, default=0)
    options, started = parser.parse_args(), time.monotonic()
    if options.tiny and options.out and options.out.resolve() == RESULT:
        parser.error(f"{RESULT.name} is for the full shape: give another --out")
    if not options.tiny and not torch.cuda.is_available():
        parser.error("this Python's torch finds no CUDA device. To try the script without one, give --tiny")
    shape, out = (TINY, options.out) if options.tiny else (SEVEN_B, options.out or RESULT)
    run = about(command()) | {"trl": version("trl"), "model": shape, "seed": options.seed}
    run["sizes"] = SHAPES[shape] | {"scale": options.scale}
    with tempfile.TemporaryDirectory() as folder:
        run |= {"tests": tested(Path(folder), options.seconds / 3), "metrics": {}}
        # TRL refuses to run in a process that sees several GPUs.
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        try:
            run["metrics"] = speeds(shape, options.scale, options.seed, Path(folder), started + options.seconds)
        finally:
            run["seconds"] = round(time.monotonic() - started)
            if out:
                save_run(out, run)
    print(f"On {shape}. The GPU tests {'had no failure' if run['tests']['passed'] else 'did not pass'}.")
    for name, job in run["metrics"].items():
        speed = f"{job['speedup']:.2f} times the peer's speed" if "speedup" in job else "not compared"
        print(f"{name}: {speed}{'' if is_whole(job) else ' (a run failed, or was out of time)'}")
    return int(not (run["tests"]["passed"] and all(map(is_whole, run["metrics"].values()))))


if __name__ == "__main__":
    sys.exit(main())
