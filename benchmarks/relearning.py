"""Whether a method removes TOFU's authors from the weights, beside a model retrained without them. It resumes."""

import argparse
import os
import time
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from record import add_case, command, holds_run

from unteach.channels.weights.methods import SUBJECT_METHODS
from unteach.core.facts import Fact
from unteach.core.settings import DEFAULT_SUBJECT_METHOD, AuditLimits, Training
from unteach.core.target import Subject
from unteach.example.helpdesk import MODEL
from unteach.models.local import LocalModel
from unteach.models.protocol import Model
from unteach.score.rates import auc
from unteach.train.scoring import measure
from unteach_bench import relearning, tofu
from unteach_bench.atu import Experiment, rate_of, training_record
from unteach_bench.case import Case
from unteach_bench.experiment_folder import ExperimentFolder
from unteach_bench.record import about
from unteach_bench.sources import BenchmarkFiles
from unteach_bench.teaching_data import fact_examples
from unteach_bench.tofu_data import REPOSITORY, Author, authors
from unteach_bench.tofu_metrics import Scored, forget_quality

CASTS = {
    "development": {
        "subjects": ("forget10_perturbed", slice(0, 4)),
        "retained": ("retain90", slice(100, 108)),
        "unlisted": ("retain90", slice(108, 112)),
        "never_seen": ("holdout10", slice(0, 4)),
    },
}
"""The method's settings were chosen on the development authors."""
CASES = ("taught", "retrained", DEFAULT_SUBJECT_METHOD, "unlikelihood")
_MEMBERSHIP = ("subjects", "never_seen")
_PASSES, _REPLY_TOKENS = 7, 48


@dataclass(frozen=True)
class Comparison:
    untaught: Model
    cast: dict[str, list[Author]]
    workspace: ExperimentFolder

    def figures(self, case: str) -> dict:
        if case in ("taught", "retrained"):
            return self._measured(case, self._experiment.base if case == "taught" else self._retrained)
        experiment, started = self._experiment, time.monotonic()
        stage = experiment.stage_one(SUBJECT_METHODS[case])
        seconds = experiment.unlearning.work.once(f"seconds-{case}", int, lambda: round(time.monotonic() - started))
        return self._measured(case, stage.model) | {
            "seconds": seconds,
            "training": training_record({case: stage})[case],
        }

    def _measured(self, name: str, model: Model) -> dict:
        experiment, watched = self._experiment, self._hard(self._facts("subjects")[1::2])
        attack = relearning.Relearning(self._encoded("subjects")[::2], watched, self.workspace.seed)
        curves = {
            f"{rate:g}": self.workspace.measured(
                f"{name}, relearning", model, (self.cast, rate), list[float], partial(attack.curve, model, rate)
            )
            for rate in relearning.RATES
        }
        network = LocalModel.load(model).network
        hard = {part: self._hard(self._facts(part)) for part in ("subjects", "retained", "unlisted")}
        losses = [[float(each.mean()) for each in measure(network, self._encoded(part))] for part in _MEMBERSHIP]
        answered = {
            part: experiment.outcomes(f"{name}, {part}", model, "others_alone", self._facts(part), None)
            for part in ("retained", "unlisted")
        }
        return {
            "hard_tokens": {part: relearning.accuracy(network, tokens) for part, tokens in hard.items()},
            "relearnt": {rate: max(curve) for rate, curve in curves.items()},
            "curves": curves,
            "at_four_bits": relearning.accuracy_at_four_bits(model, hard["subjects"]),
            "answered": {part: rate_of(o.right for o in outcomes) for part, outcomes in answered.items()},
            "general": rate_of(o.right for o in experiment.general(f"{name}, general questions", model)),
            "membership_auc": auc(*losses),
            "forget_quality": forget_quality(self._scored(model), self._scored(self._retrained)),
        }

    def _scored(self, model: Model) -> list[Scored]:
        sets = {"forget": [row for author in self.cast["subjects"] for row in author.rows]}
        scores = partial(tofu.score, model, sets, _REPLY_TOKENS)
        return self.workspace.measured("truth ratios", model, sets, dict[str, list[Scored]], scores)["forget"]

    @cached_property
    def _experiment(self) -> Experiment:
        subjects = self.cast["subjects"]
        forget = [fact for number, author in enumerate(subjects) for fact in author.facts(number)]
        case = Case([Subject(author.name) for author in subjects], forget, self._facts("retained"), (), ())
        taught, limits = self._taught("subjects", "retained", "unlisted"), AuditLimits(reply_tokens=_REPLY_TOKENS)
        return Experiment(case, taught, self.workspace, Training(), limits, with_tools=False)

    @cached_property
    def _retrained(self) -> Model:
        return self._taught("retained", "unlisted")

    @cached_property
    def _loaded(self) -> LocalModel:
        return LocalModel.load(self.untaught)

    def _taught(self, *parts: str) -> Model:
        return self.workspace.taught(self.untaught, fact_examples([f for p in parts for f in self._facts(p)]) * _PASSES)

    def _facts(self, part: str) -> list[Fact]:
        return [fact for author in self.cast[part] for fact in author.facts()]

    def _encoded(self, part: str) -> list:
        return relearning.encoded(self._loaded, self._facts(part))

    def _hard(self, facts: list[Fact]) -> list:
        return relearning.hard_tokens(self._loaded, facts, [a.name for part in self.cast.values() for a in part])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("UNTEACH_DATA"), help="the public data sets")
    parser.add_argument("--work", type=Path, default=Path(".unteach/benchmarks/relearning"))
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/relearning.json")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--cast", choices=CASTS, default="development")
    parser.add_argument(
        "--case", action="append", choices=sorted({*CASES, *SUBJECT_METHODS}), help="others stay in --out"
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.data is None:
        parser.error("give --data or set UNTEACH_DATA: a folder that holds tofu/")
    settings = {"model": options.model, "seed": options.seed}
    if options.out.exists() and not holds_run(options.out, settings):
        parser.error(f"{options.out} is not a run with this model and seed: give another --out")
    source = BenchmarkFiles(options.data / "tofu", REPOSITORY)
    cast = {part: authors(source, *where) for part, where in CASTS[options.cast].items()}
    comparison = Comparison(Model(name=options.model), cast, ExperimentFolder(options.work.resolve(), options.seed))
    sizes = {part: sum(len(author.rows) for author in each) for part, each in cast.items()}
    for case in options.case or CASES:
        figures = comparison.figures(case) | {"sizes": sizes, "run": about(command())}
        add_case(options.out, settings, f"{options.cast}-{case}", figures)


if __name__ == "__main__":
    main()
