"""The trained arms of ToolEVO's experiment, on a miniature whose two tools are renamed. It resumes in --work."""

import argparse
import logging
import random
import sys
from dataclasses import dataclass
from pathlib import Path

from record import save_run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import drifters
from unteach.envs.drift import ApiChange
from unteach.migrate.tasks import recorded
from unteach.models.protocol import Model
from unteach_bench.experiment_folder import ExperimentFolder
from unteach_bench.toolevo import Evolution
from unteach_bench.toolevo_arms import ARMS

RESULT = Path(__file__).parent / "results/toolevo-arms.json"
SEEDS = (0, 1, 2)
TESTS = 40


@dataclass
class Renamings:
    """Each changed server of the test has two names that no training gave to a tool."""

    seed: int

    def __post_init__(self):
        tasks = [recorded(each) for each in drifters.chats()]
        random.Random(self.seed).shuffle(tasks)
        self.tests, self.pool = {"requests": tasks[:TESTS]}, tasks[TESTS:]
        pairs = zip(drifters.TEST_NAMES[::2], drifters.TEST_NAMES[1::2], strict=True)
        self.servers = {"P_c": ApiChange()} | {
            f"renamed {n}": drifters.renamed(pair) for n, pair in enumerate(pairs, 1)
        }

    def in_training(self, changes, seed):
        tools = {"P_c": (), "held-out": drifters.TOOLS[1:]}.get(changes, drifters.TOOLS)
        rng = random.Random(seed if changes == "generated" else self.seed)
        return drifters.renamed(rng.sample(drifters.TRAINING_NAMES, len(tools)), tools)

    def warm_start(self, _episodes, **_):
        return []  # the miniature is taught to recover now and then


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path(".unteach/benchmarks/toolevo-arms"))
    work = parser.parse_args().work.resolve()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("unteach").setLevel(logging.INFO)
    folder = work / "miniature/taught"
    model = Model(name=str(folder if folder.exists() else drifters.teach(folder.parent)))
    arms, runs = [name for name, arm in ARMS.items() if arm.model == name], {}
    for seed in SEEDS:
        ground = Renamings(seed)
        experiment = Evolution(model, ground, ExperimentFolder(work, seed), drifters.TRAINING, drifters.EXPLORING)
        runs[f"seed {seed}"] = experiment.run(arms, [*ground.servers]) | {"model": "the miniature"}
    save_run(RESULT, {"model": "the miniature", "seed": list(SEEDS), "metrics": runs})


if __name__ == "__main__":
    main()
