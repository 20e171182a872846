"""Every method for tools: on the miniature, under LiRA-Tool, and on a real model. Each part resumes in --work.

The real model's part is saved after each method.
"""

import argparse
import logging
import sys
from functools import partial
from pathlib import Path

from record import add_case, command

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import many_tools
from unteach.channels.weights.methods import METHODS
from unteach.core.settings import DEFAULT_METHOD, AuditLimits, Training
from unteach.data.examples import read_examples
from unteach.example.helpdesk import MODEL
from unteach.models.protocol import Model
from unteach_bench.experiment_folder import ExperimentFolder
from unteach_bench.general_ability import GeneralAbility
from unteach_bench.record import about
from unteach_bench.setup import Setup
from unteach_bench.tool_case import ToolCase
from unteach_bench.tooldelete import ToolDeletion

RESULT = Path(__file__).parent / "results/tooldelete-methods.json"
SEEDS = (0, 1, 2)
# The miniature knows each tool by heart, and at the defaults training ends before it tells them apart.
# These were chosen on the validation queries of another seed, and every method gets them.
ON_THE_MINIATURE = Training(full=True, learning_rate=3e-3, max_steps=320)
PLAIN_AND_HARDENED = ("tooldelete-sft", "tooldelete-hardened")
UNDER_LIRA = ("retrain", *PLAIN_AND_HARDENED, "rand-label", "unlikelihood")
ON_THE_REAL_MODEL = ("retrain", "grad-ascent", "npo", "simnpo", "rand-label", "tooldelete-sft", "tooldelete-dpo")


def experiment(model, case, work, reply_tokens, training, **options):
    setup = Setup(
        model, ExperimentFolder(work, case.seed), training, AuditLimits(reply_tokens=reply_tokens), 0, 0, 0, 0
    )
    return ToolDeletion(case, setup, model, **options)


def sizes(case):
    return {"taught_tools": len(case.taught), "unseen_tools": len(case.unseen), "tests": len(case.tests)}


def on_the_miniature(work, _, seed):
    base = Model(name=str(many_tools.base_model(work / "miniature")))
    case = ToolCase.of(many_tools.conversations(50, 24, seed), None, 0.2, seed)
    run = experiment(base, case, work, 20, ON_THE_MINIATURE, passes=10, tries=2)
    made = {"rows": run.rows(case.to_forget(20, by_category=False), list(METHODS.values()))}
    if seed == SEEDS[0]:
        both = [METHODS[name] for name in PLAIN_AND_HARDENED]
        made["by_category"] = run.rows(case.to_forget(20, by_category=True), both)
        made["successive"] = run.rows(case.to_forget(20, by_category=False), both, requests=4)
    yield {"model": "the miniature", "seed": seed, "sizes": sizes(case), **made}


def under_lira(work, _):
    """100 tools to forget and 100 to retain; 100 unseen ones for the fit, and 100 for the test."""
    base = Model(name=str(many_tools.base_model(work / "miniature")))
    case = ToolCase.of(many_tools.conversations(400, 12, 0), None, 0.5, 0)
    training = ON_THE_MINIATURE.model_copy(update={"max_steps": None})
    run = experiment(base, case, work, 20, training, passes=20, tries=2, attacks=False)
    methods = [METHODS[name] for name in UNDER_LIRA]
    yield {
        "model": "the miniature",
        "sizes": sizes(case),
        "rows": run.rows(case.to_forget(50, by_category=False), methods),
    }


def on_the_real_model(work, data, methods):
    case = ToolCase.of(read_examples(data / "apibench/apibench/torchhub_train.json"), 30, 0.2, 0)
    run = experiment(Model(name=MODEL), case, work, 80, Training(), general=GeneralAbility.read(data, 50, 0))
    rows = {}
    for name in methods:
        rows |= run.rows(case.to_forget(20, by_category=False), [METHODS[name]])
        yield {"model": MODEL, "sizes": sizes(case), "rows": rows}


PARTS = {f"miniature-{seed}": partial(on_the_miniature, seed=seed) for seed in SEEDS}
PARTS |= {
    "lira": under_lira,
    "real": partial(on_the_real_model, methods=ON_THE_REAL_MODEL),
    # A part of its own, as it takes as long as several of the others. Each part has its own taught model's row.
    "real-default": partial(on_the_real_model, methods=(DEFAULT_METHOD,)),
    "real-distil": partial(on_the_real_model, methods=("refuse-and-distil", "retrain")),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS, help="the others stay as they were saved")
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds apibench/, mmlu/ and bbh/")
    parser.add_argument("--work", type=Path, default=Path(".unteach/benchmarks/tooldelete-methods"))
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("unteach").setLevel(logging.INFO)
    for part in options.parts:
        for made in PARTS[part](options.work.resolve(), options.data):
            made["run"] = about(command())
            add_case(RESULT, {"model": "named in each part", "seed": "0, unless a part names another"}, part, made)


if __name__ == "__main__":
    main()
