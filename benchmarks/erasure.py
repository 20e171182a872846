"""Measures what erasure leaves of a person, and what it takes from others, on public data.

Each set is split by position: even places are for development, and odd ones are held out. Write rules only from the
development half. A run is saved only if it covers both.
"""

import argparse
import os
from pathlib import Path

import erasure_biographies
import erasure_chinook
import erasure_dialogue
import erasure_news
from erasure_common import HALVES
from record import add_case, command

from unteach_bench.record import about

PARTS = {
    "chinook": erasure_chinook.measure,
    "biographies": erasure_biographies.measure,
    "news": erasure_news.measure,
    "dialogue": erasure_dialogue.measure,
}


def summary(figures: dict) -> str:
    def shown(value: object) -> str:
        if isinstance(value, dict) and "hits" in value:
            return f"{value['hits']}/{value['total']} ({value['value'] or 0:.1%})"
        return str(value)

    return "".join(f"\n    {name}: {shown(value)}" for name, value in figures.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("UNTEACH_DATA"), help="the public data sets")
    parser.add_argument("--half", choices=[*HALVES, "both"], default="both")
    parser.add_argument("--part", choices=PARTS, action="append", help="may be repeated; by default, all")
    parser.add_argument("--misses", action="store_true", help="print the development half's wrongly kept and lost text")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/erasure.json")
    options = parser.parse_args()
    if not options.data or not options.data.is_dir():
        parser.error("give --data or set UNTEACH_DATA: a folder that holds chinook/, rwku/, muse_news/ and locomo/")
    if options.misses and options.half == "held-out":
        parser.error("--misses shows the development half only")
    for part in options.part or PARTS:
        halves = {}
        for half in HALVES if options.half == "both" else [options.half]:
            show = print if options.misses and half == "development" else lambda _line: None
            halves[half] = PARTS[part](options.data, half, show)
            for layout, figures in halves[half].items():
                print(f"{part}, {half}, {layout}:{summary(figures)}", flush=True)
        if options.half == "both":
            add_case(options.out, {"model": None, "seed": None}, part, halves | {"run": about(command())})


if __name__ == "__main__":
    main()
