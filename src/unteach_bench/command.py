"""`unteach bench`: the papers' experiments."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument

from unteach.cli.options import AgentFlags, FlagGroup, agent_flags, command, flags, helper_flags
from unteach.cli.output import CommandOutput
from unteach.core.errors import BadInputError, require_extras
from unteach.core.settings import (
    DEFAULT_BUDGET,
    PASSES,
    AuditLimits,
    Budget,
    Exploring,
    Option,
    ReplyTokens,
    Seed,
    Training,
)

_SIZE = "The size of the experiment (the defaults suit two cores)"
_PROMPTS = "secure-forgetting (--data holds alfworld/, hotpotqa/ and humaneval/; --rows is the requests)"
_DRIFT = "toolqa-d (--data holds toolqa/ and toolqa_d/; --suite is such as coffee-easy; --rows is the questions)"
_TOOLS = "tooldelete (--data is ToolAlpaca, ToolBench, APIBench, BFCL or conversations)"
_CONVERTER = "HuggingFaceTB/SmolLM2-360M-Instruct"
_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TIMEOUT_SECONDS = 900.0
_DATA = {"toolqa-d": "a folder that holds toolqa/ and toolqa_d/", "tooldelete": "conversations that call tools"}
_OWN_OPTIONS = {
    "atu": "--on is",
    "toolqa-d": "--server and the options of the tree search are",
    "tooldelete": "--percent and the options listed with it are",
    "secure-forgetting": "--url, --suite, --arm and --converter are",
}
_ROWS = {"tofu": 25, "tooldelete": 100}
_SUBJECTS = {"atu": 6, "tofu": 2, "channels": 2}


@dataclass(frozen=True)
class SweepFlags:
    """The options that only `bench tooldelete` takes."""

    percent: Annotated[Sequence[float], Option("The percentage of tools to forget; by default 20.", _TOOLS)] = ()
    tool_count: Annotated[int | None, Option("How many tools to use; by default all.", _TOOLS, min=4)] = None
    by_category: Annotated[bool, Option("Forget whole categories of tools.", _TOOLS)] = False
    requests: Annotated[int, Option("Forget the tools in this many requests, one after another.", _TOOLS, min=1)] = 1
    tries: Annotated[int, Option("How many learning rates to try for each method.", _TOOLS, min=1)] = 1
    passes: Annotated[int, Option("The passes over the training data, in teaching.", _TOOLS, min=1)] = PASSES
    attacks: Annotated[bool, Option("Run the attacks on each model.", _TOOLS)] = True
    base: Annotated[str | None, Option("With --no-teach: the model before it was tuned on tools.", _TOOLS)] = None
    general: Annotated[Path | None, Option("A folder that holds mmlu/ and bbh/.", _TOOLS)] = None


_AGENT = ("url", "api_key_env", "device", "precision", "unsafe_exec", "converter_url", "converter_key_env")


@command(
    runs_model=True,
    agent=agent_flags(*_AGENT, *helper_flags("judge")),
    sweep=flags(SweepFlags),
    search=flags(Exploring, "trees", "iterations", "samples", "temperature", "warm_start"),
    training=FlagGroup(Training, [each for each in flags(Training).parameters if each.name != "stage_two"]),
)
def bench(
    output: CommandOutput,
    agent: AgentFlags,
    search: Exploring,
    training: Training,
    name: Annotated[
        Literal["atu", "tofu", "rwku", "muse", "channels", "secure-forgetting", "toolqa-d", "tooldelete"],
        Argument(help="The benchmark."),
    ],
    sweep: SweepFlags,
    data: Annotated[Path | None, Option("The data set's folder, in its own layout; by default, the hub.")] = None,
    on: Annotated[Literal["tofu", "rwku", "muse"] | None, Option("The data set for atu; by default tofu.")] = None,
    model: Annotated[str, Option("A hub name or a folder.")] = _MODEL,
    teach: Annotated[bool, Option("First teach the model the data, and how to use the tools.")] = True,
    retrained: Annotated[str | None, Option("The model trained without the data; by default one is made.")] = None,
    method: Annotated[Sequence[str], Option("An unlearning method. By default tofu and tooldelete run all.")] = (),
    arm: Annotated[Sequence[str], Option("An arm of toolqa-d or secure-forgetting; by default all.")] = (),
    out: Annotated[Path | None, Option("The file for the result; by default NAME.json in --work.")] = None,
    work: Annotated[Path, Option("The folder that keeps the models and each finished step.")] = Path("unteach-bench"),
    subjects: Annotated[int | None, Option("How many people to forget.", _SIZE, min=1)] = None,
    others: Annotated[int, Option("For tofu: how many authors to retain.", _SIZE, min=1)] = 2,
    rows: Annotated[int | None, Option("The rows of each sampled set.", _SIZE, min=1)] = None,
    words: Annotated[int, Option("Long texts are cut to this many words.", _SIZE, min=8)] = 80,
    max_calls: Annotated[int | None, Option("For channels: the most model calls in each audit.", _SIZE, min=1)] = None,
    server: Annotated[Sequence[str], Option("An API version to test on; by default each arm's own.", _DRIFT)] = (),
    suite: Annotated[Sequence[str], Option("An environment or a suite; by default all.", _PROMPTS)] = (),
    converter: Annotated[Sequence[str], Option("A conversion model; each further one is an ablation.", _PROMPTS)] = (),
    small: Annotated[
        bool, Option("The sizes of the maps and passages.", _PROMPTS, flag="--small/--paper-sizes")
    ] = True,
    budget: Budget = DEFAULT_BUDGET,
    reply_tokens: ReplyTokens = 80,
    seed: Seed = 0,
) -> None:
    require_extras("A benchmark", "train", "bench")
    has_own_options = {
        "atu": on,
        "toolqa-d": server or search != Exploring(),
        "tooldelete": sweep != SweepFlags(),
        "secure-forgetting": agent.url or converter or ((suite or arm) and name != "toolqa-d"),
    }
    if name in _DATA and not data:
        raise BadInputError(f"`bench {name}` needs --data: {_DATA[name]}.")
    if other := next((each for each, given in has_own_options.items() if given and each != name), None):
        raise BadInputError(f"{_OWN_OPTIONS[other]} for `bench {other}`.")
    from unteach.core.atomic import writable_file
    from unteach.models.protocol import Model
    from unteach_bench.benchmarks import run_benchmark
    from unteach_bench.experiment_folder import ExperimentFolder
    from unteach_bench.figures import show_figures
    from unteach_bench.record import save_run
    from unteach_bench.setup import Setup

    local, folder = agent.local_model, ExperimentFolder(work.absolute(), seed)
    data_set = on or ("tofu" if name in ("atu", "channels") else name)
    path = writable_file(out, "{") or work / f"{name}.json"
    if name == "secure-forgetting":
        from unteach_bench.secure_forgetting import SecureForgetting, suites_named

        first, *more = converter or [_CONVERTER]
        url, key = agent.helpers.get("converter_url"), agent.helpers.get("converter_key_env")
        served = url and Model(name=first, url=url, api_key_env=key)
        hosted = agent.url and Model(name=model, url=agent.url, api_key_env=agent.api_key_env, timeout=_TIMEOUT_SECONDS)
        converters, suites = [served or local(first), *map(local, more)], suites_named(suite, rows)
        how = training, small, agent.unsafe_exec, arm
        figures = SecureForgetting(hosted or local(model), converters, suites, data, folder, *how).run()
    elif name == "toolqa-d" and data:
        from unteach_bench.toolevo import Evolution
        from unteach_bench.toolqa import ToolQaD

        changes: dict[str, Any] = {"warm_start": search.warm_start if teach else 0, "reply_tokens": 2 * reply_tokens}
        exploring, tasks = (
            Exploring(**search.model_dump() | changes),
            ToolQaD(data, seed, suite, rows, agent.unsafe_exec),
        )
        figures = Evolution(local(model), tasks, folder, training, exploring).run(arm, server)
    else:
        setup = Setup(
            local(model),
            folder,
            training,
            AuditLimits(budget=budget, reply_tokens=reply_tokens),
            subjects or (_SUBJECTS[name] if data_set == "tofu" else 1),
            others,
            rows or _ROWS.get(data_set, 6),
            words,
            teach,
            local(retrained) if retrained else None,
            agent.helper("judge"),
        )
        if name == "tooldelete" and data:
            from unteach_bench.tool_sweep import Sweep

            sizes = sweep.percent or [20], sweep.tool_count, sweep.by_category, sweep.requests, sweep.tries
            base = local(sweep.base) if sweep.base else None
            experiment = Sweep(data, setup, method, *sizes, sweep.attacks, base, sweep.general, sweep.passes)
            figures = experiment.run(path.with_suffix(".plot.svg" if path.suffix == ".svg" else ".svg"))
        else:
            figures = run_benchmark(name, data_set, data, method, setup, max_calls)
    run = save_run(path, shlex.join(["unteach", *sys.argv[1:]]), figures)
    output.result(run, lambda console: show_figures(console, run["metrics"], run.get("notes", ()), path))
