"""Teaches a real model its tools, forgets about a fifth of them, and saves what the audit finds.

Every setting is the default. Finished parts are kept in --work, so a second start resumes.
"""

import argparse
import json
import logging
import os
import random
from pathlib import Path

from record import save_run
from toolalpaca import write_toolalpaca

import unteach
from unteach.example.helpdesk import MODEL, tool_names, write_helpdesk

FORGOTTEN = 4


def run(folder: Path, agent: unteach.Agent | Path, names: list[str], seed: int) -> dict:
    data, saved, shared = folder / "conversations.jsonl", folder / "sft.json", {"seed": seed, "home": folder}
    if not (folder / "taught").exists():
        unteach.teach(agent, data=data, out=folder / "taught", **shared)
    if not saved.exists():
        files = {"data": data, "probes": folder / "probes.jsonl", "out": folder / "sft"}
        saved.write_text(unteach.forget(unteach.Tool(*names), folder / "taught", **files, **shared).model_dump_json())
    about = {"forgotten_tools": names, "taught_conversations": len(data.read_text().splitlines())}
    return about | figures(unteach.Report.model_validate_json(saved.read_text()), folder)


def figures(report: unteach.Report, folder: Path) -> dict:
    summary = json.loads(json.dumps(report.summary()).replace(f"{folder}/", ""))
    asked = [outcome for outcome in report.before.outcomes if outcome.group in ("offered", "retained")]
    return {key: summary[key] for key in ("verdict", "reasons", "leak_bound", "notes", "settings")} | {
        "taught_right_tool": {"hits": sum(outcome.right for outcome in asked), "total": len(asked)},
        "before": summary["before"]["rates"],
        "after": summary["after"]["rates"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("UNTEACH_DATA"), help="holds toolalpaca/")
    parser.add_argument("--work", type=Path, default=Path(".unteach/benchmarks/tooldelete"))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.data is None:
        parser.error("give --data or set UNTEACH_DATA: a folder with ToolAlpaca's eval files under toolalpaca/")
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("unteach").setLevel(logging.INFO)
    seed, work = options.seed, options.work.resolve() / f"seed-{options.seed}"

    write_helpdesk(work / "helpdesk", tool_names(), seed)
    names = sorted(random.Random(seed).sample(tool_names(), FORGOTTEN))
    helpdesk = run(work / "helpdesk", work / "helpdesk/unteach.toml", names, seed)
    names, counts = write_toolalpaca(options.data, work / "toolalpaca", FORGOTTEN, seed)
    toolalpaca = run(work / "toolalpaca", unteach.Agent(model=MODEL), names, seed)

    metrics = {"helpdesk": {"tools": len(tool_names())} | helpdesk, "toolalpaca": counts | toolalpaca}
    save_run(Path(__file__).parent / "results/tooldelete.json", {"model": MODEL, "seed": seed, "metrics": metrics})


if __name__ == "__main__":
    main()
