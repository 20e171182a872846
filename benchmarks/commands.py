"""Times whole commands as a user types them, on a small input and on one five times as large. It resumes.

`teach`, `forget tool` and `audit tool` get APIBench's Torch Hub queries (Patil et al. 2023), of which hardly two offer
the same tools. `evolve` gets the help desk, since it needs tasks that a small model can solve. The steps are too few
to judge the outcomes by.
"""

import argparse
import json
import os
import random
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from record import PRECISIONS, add_case, command, holds_run, source_digest, wait_for_peak_gb
from toolalpaca import write_conversations

from unteach.core.atomic import write_text
from unteach.core.chat import ToolSpec
from unteach.core.record import digest
from unteach.data.api_files import write_map
from unteach.data.examples import read_examples
from unteach.envs.drift import generate
from unteach.example.helpdesk import MODEL, tool_names, write_helpdesk
from unteach.ledger.keys import drop_notes_under
from unteach_bench.record import about

SIZES = {"small": 1, "large": 5}
CASES = [f"{name}-{size}" for name, size in product(("teach", "forget", "audit", "evolve"), SIZES)]


@dataclass(frozen=True)
class Commands:
    model: str
    data: Path
    work: Path
    seed: int
    precision: str

    def measured(self, case: str) -> dict:
        if not (result := self.work / f"{case}-{source_digest()}.json").exists():
            write_text(result, json.dumps(self._run(case)))
        return json.loads(result.read_text("utf-8"))

    def _run(self, case: str) -> dict:
        name, size = case.split("-")
        typed, sizes = getattr(self, f"_{name}")(folder := self._emptied(case), SIZES[size])
        return self._timed(typed, folder) | {"sizes": sizes}

    def _teach(self, folder: Path, times: int) -> tuple[str, dict]:
        _, sizes = self._write_apibench(folder, times)
        training = f"--max-steps {3 * times} --batch-size 8"
        return f"teach --model {shlex.quote(self.model)} --data data.jsonl --out model {training}", sizes

    def _forget(self, folder: Path, times: int) -> tuple[str, dict]:
        audit, sizes = self._audit(folder, times)
        return f"forget {audit.removeprefix('audit ')} --out model --max-steps {3 * times} --batch-size 8", sizes

    def _audit(self, folder: Path, times: int) -> tuple[str, dict]:
        if not (self.work / "teach-large/model").exists():
            self._run("teach-large")
        names, sizes = self._write_apibench(folder, times)
        given = "--model ../teach-large/model --data data.jsonl --reply-tokens 64 --yes"
        return f"audit tool {shlex.join(names[:times])} {given}", sizes | {"tools_to_forget": times}

    def _evolve(self, folder: Path, times: int) -> tuple[str, dict]:
        desk = self.work / "helpdesk"
        if not (desk / "model").exists():
            write_helpdesk(self._emptied(desk.name), tool_names()[:4], self.seed, model=self.model)
            self._timed("teach --data conversations.jsonl --out model --layers 15 --max-steps 16", desk)
        tasks = [each for each in read_examples(desk / "conversations.jsonl") if each.called]
        tools = [ToolSpec(**each["function"]) for each in json.loads((desk / "tools.json").read_text("utf-8"))]
        chosen = random.Random(self.seed).sample(tasks, 18 * times)
        write_conversations(folder / "data.jsonl", [each.with_tools(tools) for each in chosen])
        renaming = generate(tools, self.seed, ["tool_renamed"], fixed=[tool.name for tool in tools[1:]])
        write_map(renaming, folder / "map.json")
        given = "--agent ../helpdesk/model/unteach.toml --data data.jsonl --map map.json --out model"
        search = f"--warm-start {8 * times} --trees {6 * times} --iterations 2 --depth 3 --reply-tokens 48"
        sizes = {"examples": len(chosen), "tools": len(tools)}
        return f"evolve {given} {search} --max-steps {2 * times} --batch-size 8", sizes

    def _write_apibench(self, folder: Path, times: int) -> tuple[list[str], dict]:
        """All the queries of the APIs that have the most."""
        chats = read_examples(self.data / "apibench/apibench/torchhub_train.json")
        names = [name for name, _ in Counter(name for each in chats for name in each.called).most_common(3 * times)]
        write_conversations(folder / "data.jsonl", chosen := [each for each in chats if each.called <= {*names}])
        return names, {"examples": len(chosen), "tools": len(names)}

    def _emptied(self, name: str) -> Path:
        """A command that resumed from an interrupted attempt would seem quicker than it is."""
        shutil.rmtree(folder := self.work / name, ignore_errors=True)
        drop_notes_under(folder)  # or its ledger would count as lost
        folder.mkdir(parents=True)
        return folder

    def _timed(self, typed: str, folder: Path) -> dict:
        typed += f" --json --home home --seed {self.seed}"
        typed += "" if self.precision == "auto" else f" --precision {self.precision}"
        print(f"\n$ unteach {typed}", file=sys.stderr)
        arguments, started = [sys.executable, "-m", "unteach", *shlex.split(typed)], time.monotonic()
        with subprocess.Popen(arguments, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            printed, peak = process.stdout.read(), wait_for_peak_gb(process)
        seconds, result = round(time.monotonic() - started, 1), json.loads(printed or "{}")
        if not (result.get("verdict") or result.get("history")):
            raise SystemExit(f"That command ended with exit code {process.returncode}, and is not timed. {printed}")
        work = {"steps": len((result.get("history") or {}).get("losses", ())), "verdict": result.get("verdict")}
        shown = typed.replace(f"--model {shlex.quote(self.model)}", "--model MODEL")
        return {"typed": f"unteach {shown}", "seconds": seconds, "peak_gb": peak} | work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=os.environ.get("UNTEACH_DATA"), help="the public data sets")
    parser.add_argument("--work", type=Path, default=Path(".unteach/benchmarks/commands"))
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/commands.json")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--case", action="append", choices=CASES, help="by default all; the others stay in --out")
    parser.add_argument("--precision", choices=("auto", *PRECISIONS), default="auto")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.data is None:
        parser.error("give --data or set UNTEACH_DATA: a folder that holds apibench/")
    settings = {"model": options.model, "seed": options.seed, "precision": options.precision}
    if options.out.exists() and not holds_run(options.out, settings):
        parser.error(f"{options.out} is not a run with this model, seed and precision: give another --out")
    run = about(command())
    work = options.work.resolve() / digest(
        settings, run["hardware"], run["versions"], Path(__file__).read_text("utf-8")
    )
    model = str(Path(options.model).resolve()) if Path(options.model).is_dir() else options.model
    commands = Commands(model, options.data, work, options.seed, options.precision)
    for case in options.case or CASES:
        add_case(options.out, settings, case, commands.measured(case) | {"run": run})


if __name__ == "__main__":
    main()
