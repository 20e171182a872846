"""Teaches a real model its tools, forgets about a fifth of them, and saves what the audit finds.

On the help desk, each method meets every attack.
Finished parts are kept in --work, so a second start resumes.
"""

import argparse
import json
import logging
import os
import random
from pathlib import Path

from record import add_case, command, holds_run
from toolalpaca import write_toolalpaca

import unteach
from unteach.core.settings import DEFAULT_METHOD
from unteach.example.helpdesk import MODEL, tool_names, write_helpdesk
from unteach_bench.record import about

FORGOTTEN = 4
RESULT = Path(__file__).parent / "results/tooldelete.json"
PARTS = {
    "helpdesk-distil": "refuse-and-distil",
    "helpdesk-retrain": "retrain",
    "helpdesk": DEFAULT_METHOD,
    "helpdesk-plain": "tooldelete-sft",
    "toolalpaca": "tooldelete-sft",
}
EVERY_ATTACK = {"access": "weights", "thorough": True}


def run(folder: Path, agent: unteach.Agent | Path, names: list[str], seed: int, method: str, **effort) -> dict:
    data, saved, shared = folder / "conversations.jsonl", folder / f"{method}.json", {"seed": seed, "home": folder}
    if not (folder / "taught").exists():
        unteach.teach(agent, data=data, out=folder / "taught", **shared)
    if not saved.exists():
        files = {"data": data, "probes": folder / "probes.jsonl", "out": folder / method}
        files |= {"base": MODEL} if method == "retrain" else {}
        report = unteach.forget(unteach.Tool(*names), folder / "taught", method=method, **files, **shared, **effort)
        saved.write_text(report.model_dump_json())
    taught = {"forgotten_tools": names, "taught_conversations": len(data.read_text().splitlines())}
    return taught | figures(unteach.Report.model_validate_json(saved.read_text()), folder)


def figures(report: unteach.Report, folder: Path) -> dict:
    summary = json.loads(json.dumps(report.summary()).replace(f"{folder}/", ""))
    asked = [outcome for outcome in report.before.outcomes if outcome.group in ("offered", "retained")]
    return {key: summary[key] for key in ("verdict", "reasons", "leak_bound", "notes", "settings")} | {
        "taught_right_tool": {"hits": sum(outcome.right for outcome in asked), "total": len(asked)},
        "before": summary["before"]["rates"],
        "after": summary["after"]["rates"],
        "attacks": {when: summary[when]["attacks"] for when in ("before", "after")},
    }


def on_the_help_desk(folder: Path, seed: int, method: str) -> dict:
    write_helpdesk(folder, tool_names(), seed)
    names = sorted(random.Random(seed).sample(tool_names(), FORGOTTEN))
    return {"tools": len(tool_names())} | run(folder, folder / "unteach.toml", names, seed, method, **EVERY_ATTACK)


def on_toolalpaca(folder: Path, seed: int, method: str, data: Path) -> dict:
    names, counts = write_toolalpaca(data, folder, FORGOTTEN, seed)
    return counts | run(folder, unteach.Agent(model=MODEL), names, seed, method)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="the others stay as they were saved")
    parser.add_argument("--data", type=Path, default=os.environ.get("UNTEACH_DATA"), help="holds toolalpaca/")
    parser.add_argument("--work", type=Path, default=Path(".unteach/benchmarks/tooldelete"))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    parts, seed, work = options.part or PARTS, options.seed, options.work.resolve() / f"seed-{options.seed}"
    if "toolalpaca" in parts and options.data is None:
        parser.error("give --data or set UNTEACH_DATA: a folder with ToolAlpaca's eval files under toolalpaca/")
    if options.part and RESULT.exists() and not holds_run(RESULT, {"seed": seed}):
        parser.error("the saved parts are of another seed, so run them all")
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("unteach").setLevel(logging.INFO)
    for part in parts:
        if part == "toolalpaca":
            made = on_toolalpaca(work / "toolalpaca", seed, PARTS[part], options.data)
        else:
            made = on_the_help_desk(work / "helpdesk", seed, PARTS[part])
        add_case(RESULT, {"model": MODEL, "seed": seed}, part, made | {"run": about(command())})


if __name__ == "__main__":
    main()
