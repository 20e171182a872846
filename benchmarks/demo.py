"""Times `unteach demo` and takes its peak memory. Run it on a quiet machine, with the model already downloaded."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from record import PRECISIONS, add_case, command, wait_for_peak_gb

from unteach.example.helpdesk import MODEL
from unteach_bench.record import about

RESULT = Path(__file__).parent / "results/demo.json"
SEED = 0


def measured(precision: str) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        started, first = time.monotonic(), dict[str, float]()
        demo = [sys.executable, "-m", "unteach", "demo", "--json", "--seed", str(SEED), "--precision", precision]
        with (
            (Path(folder) / "result.json").open("w+") as result,
            subprocess.Popen(demo, cwd=folder, stdout=result, stderr=subprocess.PIPE, text=True) as process,
        ):
            for line in process.stderr or ():
                sys.stderr.write(line)
                if line.startswith(("Findings", "Verdict")):
                    first.setdefault(line.partition(":")[0].lower(), round(time.monotonic() - started, 1))
            peak = wait_for_peak_gb(process)
        seconds = time.monotonic() - started
        report = json.loads((Path(folder) / "result.json").read_text() or "{}")
    if "customer" not in report:
        raise SystemExit(f"The demo ended with exit code {process.returncode} in {precision}, so it is not timed.")

    def outcome(scenario: dict) -> dict:
        return {"verdict": scenario["verdict"]} | {when: scenario[when]["rates"] for when in ("before", "after")}

    times = {"seconds": round(seconds), "seconds_to_the_first": first, "largest_process_gb": peak}
    return times | outcome(report) | {"customer": outcome(report["customer"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", action="append", choices=PRECISIONS, help="by default each; the other stays")
    for precision in parser.parse_args().precision or PRECISIONS:
        figures = measured(precision) | {"run": about(command())}
        add_case(RESULT, {"model": MODEL, "seed": SEED, "runs": 1}, precision, figures)


if __name__ == "__main__":
    main()
