"""Times `unteach demo` and takes its peak memory. Run it on a quiet machine, with the model already downloaded."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from record import save_run

from unteach.example.helpdesk import MODEL


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        started, first = time.monotonic(), dict[str, float]()
        command = [sys.executable, "-m", "unteach", "demo", "--json"]
        with (
            (Path(folder) / "result.json").open("w+") as result,
            subprocess.Popen(command, cwd=folder, stdout=result, stderr=subprocess.PIPE, text=True) as process,
        ):
            for line in process.stderr or ():
                sys.stderr.write(line)
                if line.startswith(("Findings", "Verdict")):
                    first.setdefault(line.partition(":")[0].lower(), round(time.monotonic() - started, 1))
        seconds = time.monotonic() - started
        report = json.loads((Path(folder) / "result.json").read_text())
    # The largest process's; two run at a time. Linux counts kilobytes, and macOS bytes.
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    metrics = {"seconds": round(seconds), "largest_process_gb": round(peak / 1e9, 2), "verdict": report["verdict"]}
    metrics |= {when: report[when]["rates"] for when in ("before", "after")}
    metrics["customer"] = {"verdict": report["customer"]["verdict"]}
    metrics["customer"] |= {when: report["customer"][when]["rates"] for when in ("before", "after")}
    metrics["seconds_to_the_first"] = first
    run = {"model": MODEL, "seed": report["settings"]["seed"], "runs": 1, "metrics": metrics}
    save_run(Path(__file__).parent / "results/demo.json", run)


if __name__ == "__main__":
    main()
