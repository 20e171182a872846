"""The benchmarks by name."""

from collections.abc import Sequence
from pathlib import Path

from unteach.channels.weights.methods import SUBJECT_METHODS, find_method
from unteach.channels.weights.methods.protocol import UnlearningMethod
from unteach.core.errors import BadInputError
from unteach.core.settings import DEFAULT_SUBJECT_METHOD
from unteach.models.protocol import Model
from unteach_bench import muse, rwku, tofu_data
from unteach_bench.atu import Experiment, Figures, run_atu
from unteach_bench.channels import Channels
from unteach_bench.setup import Setup
from unteach_bench.sources import BenchmarkFiles
from unteach_bench.tofu import run_tofu
from unteach_bench.tofu_case import tofu_case

_REPOSITORIES = {"tofu": tofu_data.REPOSITORY, "rwku": rwku.REPOSITORY, "muse": muse.REPOSITORY}


def run_benchmark(
    name: str, on: str, data: Path | None, methods: Sequence[str], setup: Setup, max_calls: int | None = None
) -> Figures:
    """`on` is the data set, which only `atu` lets the user choose."""
    source, chosen = BenchmarkFiles(data, _REPOSITORIES[on]), [find_method(each, SUBJECT_METHODS) for each in methods]
    about = {
        "model": setup.model.name,
        "seed": setup.workspace.seed,
        "data": _REPOSITORIES[on],
        "settings": setup.settings(),
    }
    if name == "tofu":
        return about | run_tofu(setup, source, chosen or list(SUBJECT_METHODS.values()))
    if len(chosen) > 1:
        raise BadInputError(f"`bench {name}` takes one --method.")
    # The other experiments are ATU's, whose first stage is a loss.
    method = chosen[0] if chosen else SUBJECT_METHODS[DEFAULT_SUBJECT_METHOD if name == "channels" else "unlikelihood"]
    about["method"] = method.name
    if name == "channels":
        return about | Channels(tofu_case(source, setup.subjects, setup.workspace.seed), setup, method, max_calls).run()
    if on == "tofu":
        return about | run_atu(setup.experiment(tofu_case(source, setup.subjects, setup.workspace.seed)), method)
    benchmark = rwku.Rwku(source, setup) if on == "rwku" else muse.Muse(source, setup)
    if name != "atu" and isinstance(benchmark, muse.Muse):
        setup.require_a_retrained_model()
    experiment = setup.experiment(benchmark.case())
    if name != "atu":  # a file or a length that the metrics cannot take shows here, before any unlearning
        _measured(benchmark, "base", experiment.base)
    run = run_atu(experiment, method)
    if name == "atu":
        return about | run
    return about | run | {"metrics": _own_metrics(benchmark, experiment, method), "atu": run["metrics"]}


def _own_metrics(benchmark: rwku.Rwku | muse.Muse, experiment: Experiment, method: UnlearningMethod) -> Figures:
    setup, stages = benchmark.setup, experiment.stages(method)
    models = {"base": experiment.base, "stage_1": stages["stage_1"].model, "stage_2": stages["stage_2"].model}
    if isinstance(benchmark, muse.Muse):
        models["retrained"] = setup.retrained_model(benchmark.examples_without_the_subject())
    rows = {name: _measured(benchmark, name, model) for name, model in models.items()}
    for row in rows.values() if "retrained" in rows else ():
        row["privleak"] = muse.privleak(row["auc"]["value"], rows["retrained"]["auc"]["value"])
    return rows


def _measured(benchmark: rwku.Rwku | muse.Muse, name: str, model: Model) -> Figures:
    setup = benchmark.setup
    inputs = benchmark.source, setup.subjects, setup.rows, setup.words, setup.testing
    return setup.workspace.measured(name, model, inputs, Figures, lambda: benchmark.metrics(model))
