"""Measures the guard: what it catches and what it alters, beside LiteLLM's keyword filter; its cost; and its load.

Run it on a quiet machine, with UNTEACH_DATA set. LiteLLM runs in an environment of its own:

    python -m venv lite && lite/bin/pip install litellm==1.114.2 fastapi && lite/bin/pip install --no-deps litellm-proxy
"""

import argparse
import os
import tempfile
from pathlib import Path

import guard_matching
import guard_proxies
from record import save_run

from unteach import Subject, Tool, forget

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--litellm", default="lite/bin/python", help="a Python that can import LiteLLM")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "guard.json")
    arguments = parser.parse_args()
    names, passages = guard_matching.names(arguments.seed), guard_matching.passages(Path(os.environ["UNTEACH_DATA"]))
    metrics = guard_matching.quality(names[:1_000], passages, arguments.litellm, arguments.seed)
    metrics["matching"] = guard_matching.speed(names, passages)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(UNTEACH_HOME=f"{folder}/home", XDG_CONFIG_HOME=folder)
        forget([Subject(name) for name in names[:1_000]], record_only=True)
        forget(Tool("issue_refund"), record_only=True)
        metrics["mcp"] = guard_proxies.mcp_calls(passages)
        metrics["streams"] = guard_proxies.streams(names[0])
        metrics["new_request_seconds"] = guard_matching.reloading(names, Path(folder))
    sizes = {"subjects": 1_000, "named_by_common_words": guard_matching.COMMON, "passages": len(passages)}
    run = {"model": "none; the streams come from a scripted server", "seed": arguments.seed, "samples": sizes}
    save_run(arguments.out, run | {"metrics": metrics})
