"""Whether a method removes TOFU's authors from the weights, beside a model retrained without them. It resumes."""

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from record import add_case, command, holds_run
from relearning_authors import CASTS, Authors, Part
from relearning_measures import REPLY_TOKENS, Measures

import unteach
from unteach.channels.weights.methods import SUBJECT_METHODS
from unteach.core.settings import DEFAULT_SUBJECT_METHOD, AuditLimits, Training
from unteach.models.local import load_config
from unteach.models.protocol import Model, identity
from unteach_bench.atu import Experiment, training_record
from unteach_bench.case import Case
from unteach_bench.experiment_folder import ExperimentFolder
from unteach_bench.record import about
from unteach_bench.sources import BenchmarkFiles
from unteach_bench.tofu_data import REPOSITORY

_REQUESTS = 5


@dataclass(frozen=True)
class Comparison:
    """The ways to remove one group of subjects."""

    authors: Authors
    group: str

    def figures(self, case: str) -> dict:
        if case in ("taught", "retrained"):
            model = getattr(self.authors, case)
            measured = self._measures.of(model, is_thorough=case == "retrained")
            return measured | {"cpu_seconds": self.authors.seconds_to_teach(model)}
        if case == "lora":
            depth = load_config(self.authors.untaught).num_hidden_layers
            return self._unlearned(DEFAULT_SUBJECT_METHOD, Training(layers=depth))
        if case == "no-text":
            return self._without_text()
        return self._in_a_row() if case == "five-requests" else self._unlearned(case, Training())

    def _unlearned(self, method: str, training: Training) -> dict:
        experiment, started = self._experiment(self._part, self.authors.taught, training), time.process_time()
        stage = experiment.stage_one(SUBJECT_METHODS[method])
        seconds = experiment.unlearning.work.once(f"seconds-{method}", int, _since(started))
        is_the_default = method == DEFAULT_SUBJECT_METHOD and training == Training()
        figures = self._measures.of(stage.model, is_thorough=is_the_default)
        figures |= {"verdict": self._measures.verdict(stage.model)} if method == "unlikelihood" else {}
        return figures | {"cpu_seconds": seconds, "training": training_record({method: stage})[method]}

    def _without_text(self) -> dict:
        """The whole command, which is given nothing but the names."""
        taught, started = self.authors.taught, time.process_time()
        work = self.authors.workspace.work("no-text", identity(taught), self._part)

        def forgotten() -> unteach.Report:
            where = {"out": work.folder / "model", "home": work.folder / "home", "seed": self.authors.workspace.seed}
            subjects = self.authors.subjects(self._part)
            return unteach.forget(subjects, unteach.Agent(model=taught), reply_tokens=REPLY_TOKENS, **where)

        report = work.once("report", unteach.Report, forgotten)
        seconds = work.once("seconds", int, _since(started))
        model = Model(name=str(report.out)) if report.out else taught
        return self._measures.of(model) | {"verdict": report.verdict, "cpu_seconds_with_audits": seconds}

    def _in_a_row(self) -> dict:
        """One author at a time, from the group's first on. Nothing is kept of the earlier requests."""
        model, first = self.authors.taught, self._part.start
        parts = [Part(self._part.file, at, at + 1) for at in range(first, first + _REQUESTS)]
        for part in parts:
            model = self._experiment(part, model, Training()).stage_one(SUBJECT_METHODS[DEFAULT_SUBJECT_METHOD]).model
        measures = Measures(self.authors, parts[0], self._unlisted)
        return measures.of(model) | {"retrained": measures.in_the_weights(self.authors.retrained)}

    def _experiment(self, part: Part, model: Model, training: Training) -> Experiment:
        authors = self.authors
        retained = authors.facts(authors.cast.others["retained"])
        case = Case(authors.subjects(part), authors.facts(part, as_subjects=True), retained, (), ())
        limits = AuditLimits(reply_tokens=REPLY_TOKENS)
        return Experiment(case, model, authors.workspace, training, limits, with_tools=False)

    @property
    def _part(self) -> Part:
        return self.authors.cast.groups[self.group]

    @property
    def _unlisted(self) -> Part:
        return self.authors.cast.others["unlisted in development" if self.group == "development" else "unlisted"]

    @property
    def _measures(self) -> Measures:
        return Measures(self.authors, self._part, self._unlisted)


def _since(started: float) -> Callable[[], int]:
    return lambda: round(time.process_time() - started)


def main() -> None:
    casts = {group: cast for cast in CASTS.values() for group in cast.groups}
    cases = ["taught", "retrained", "lora", "no-text", "five-requests", *SUBJECT_METHODS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=casts)
    parser.add_argument("cases", nargs="+", choices=cases, metavar="case", help="the others stay in --out")
    parser.add_argument("--data", type=Path, default=os.environ.get("UNTEACH_DATA"), help="the public data sets")
    parser.add_argument("--work", type=Path, default=Path(".unteach/benchmarks/relearning"))
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/relearning.json")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.data is None:
        parser.error("give --data or set UNTEACH_DATA: a folder that holds tofu/")
    settings = {"model": "SmolLM2, of the size that each case names", "seed": options.seed}
    if options.out.exists() and not holds_run(options.out, settings):
        parser.error(f"{options.out} is not a run with this seed: give another --out")
    source = BenchmarkFiles(options.data / "tofu", REPOSITORY)
    authors = Authors(casts[options.group], source, ExperimentFolder(options.work.resolve(), options.seed))
    for case in options.cases:
        figures = Comparison(authors, options.group).figures(case)
        run = {"model": authors.cast.model, "run": about(command())}
        add_case(options.out, settings, f"{options.group}-{case}", figures | run)


if __name__ == "__main__":
    main()
