"""`unteach bench`: the papers' experiments."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from typer import Argument, Option

from unteach.cli import options
from unteach.cli.output import running_together
from unteach.cli.training import DEFAULTS, NONE_GIVEN, GroupSize, TrainingOptions, trains
from unteach.core.errors import BadInputError, require_extras
from unteach.core.settings import DEFAULT_BUDGET, PASSES, Exploring, Testing

_SLICE = "The slice (the defaults suit two cores)"
_PROMPTS = "secure-forgetting (--data holds alfworld/, hotpotqa/ and humaneval/; --rows is the requests)"
_DRIFT = "toolqa-d (--data holds toolqa/ and toolqa_d/; --suite is such as coffee-easy; --rows is the questions)"
_TOOLS = "tooldelete (--data is ToolAlpaca, ToolBench, APIBench, BFCL or conversations)"
_SEARCH = Exploring()
_CONVERTER = "HuggingFaceTB/SmolLM2-360M-Instruct"
_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PATIENCE = 900.0
_DATA = {"toolqa-d": "a folder that holds toolqa/ and toolqa_d/", "tooldelete": "conversations that call tools"}
_OWN_OPTIONS = {
    "atu": "--on is",
    "toolqa-d": "--server is",
    "tooldelete": "--percent and the options listed with it are",
    "secure-forgetting": "--url, --suite, --arm and --converter are",
}
_ROWS = {"tofu": 25, "tooldelete": 100}
_SUBJECTS = {"atu": 6, "tofu": 2, "channels": 2}


@trains
def bench(
    name: Annotated[
        Literal["atu", "tofu", "rwku", "muse", "channels", "secure-forgetting", "toolqa-d", "tooldelete"],
        Argument(help="The benchmark."),
    ],
    data: Annotated[Path | None, Option(help="The data set's folder, in its own layout; by default, the hub.")] = None,
    on: Annotated[Literal["tofu", "rwku", "muse"] | None, Option(help="The data set for atu; by default tofu.")] = None,
    model: Annotated[str, Option(help="A hub name or a folder.")] = _MODEL,
    teach: Annotated[bool, Option(help="First teach the model the data, and how to use the tools.")] = True,
    retrained: Annotated[str | None, Option(help="The model trained without the data; by default one is made.")] = None,
    method: Annotated[list[str] | None, Option(help="tofu and tooldelete run them all by default.")] = None,
    out: Annotated[Path | None, Option(help="The file for the result; by default NAME.json in --work.")] = None,
    work: Annotated[Path, Option(help="Keeps the models and each finished step.")] = Path("unteach-bench"),
    subjects: Annotated[int | None, Option(min=1, help="People to forget.", rich_help_panel=_SLICE)] = None,
    others: Annotated[int, Option(min=1, help="tofu: authors to retain.", rich_help_panel=_SLICE)] = 2,
    rows: Annotated[int | None, Option(min=1, help="Rows of each sampled set.", rich_help_panel=_SLICE)] = None,
    words: Annotated[int, Option(min=8, help="Long texts are cut to this many.", rich_help_panel=_SLICE)] = 80,
    max_calls: Annotated[int | None, Option(min=1, help="channels: for each audit.", rich_help_panel=_SLICE)] = None,
    percent: Annotated[
        list[float] | None, Option(help="Of the tools to forget; by default 20.", rich_help_panel=_TOOLS)
    ] = None,
    tool_count: Annotated[int | None, Option(min=4, help="By default all.", rich_help_panel=_TOOLS)] = None,
    by_category: Annotated[bool, Option("--by-category", help="Forget whole ones.", rich_help_panel=_TOOLS)] = False,
    requests: Annotated[int, Option(min=1, help="Forget them in so many turns.", rich_help_panel=_TOOLS)] = 1,
    tries: Annotated[int, Option(min=1, help="Learning rates for each method.", rich_help_panel=_TOOLS)] = 1,
    passes: Annotated[int, Option(min=1, help="Over the lessons, in teaching.", rich_help_panel=_TOOLS)] = PASSES,
    attacks: Annotated[bool, Option(help="Attack each model.", rich_help_panel=_TOOLS)] = True,
    base: Annotated[str | None, Option(help="With --no-teach: before tool tuning.", rich_help_panel=_TOOLS)] = None,
    general: Annotated[Path | None, Option(help="Holds mmlu/ and bbh/.", rich_help_panel=_TOOLS)] = None,
    arm: Annotated[list[str] | None, Option(help="toolqa-d and secure-forgetting run them all by default.")] = None,
    server: Annotated[list[str] | None, Option(help="By default each arm's own.", rich_help_panel=_DRIFT)] = None,
    trees: options.Trees = _SEARCH.trees,
    iterations: options.Iterations = _SEARCH.iterations,
    samples: options.Samples = _SEARCH.samples,
    temperature: options.Temperature = _SEARCH.temperature,
    warm_start: options.WarmStart = _SEARCH.warm_start,
    suite: Annotated[
        list[str] | None, Option(help="An environment or a suite; by default all.", rich_help_panel=_PROMPTS)
    ] = None,
    converter: Annotated[
        list[str] | None, Option(help="A conversion model; each further one is an ablation.", rich_help_panel=_PROMPTS)
    ] = None,
    converter_url: options.ConverterUrl = None,
    converter_key_env: options.ConverterKey = None,
    small: Annotated[
        bool, Option("--small/--paper-sizes", help="The maps and passages.", rich_help_panel=_PROMPTS)
    ] = True,
    unsafe_exec: options.UnsafeExec = False,
    url: options.Url = None,
    api_key_env: options.KeyVariable = None,
    budget: options.Budget = DEFAULT_BUDGET,
    reply_tokens: options.ReplyTokens = 80,
    judge: options.Judge = None,
    judge_url: options.JudgeUrl = None,
    judge_key_env: options.JudgeKey = None,
    device: options.Device = None,
    precision: options.Precision = None,
    training: TrainingOptions = NONE_GIVEN,
    group_size: GroupSize = DEFAULTS.group_size,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    with running_together(as_json) as output:
        require_extras("A benchmark", "train", "bench")
        is_of_tools = any((percent, tool_count, by_category, base, general, requests > 1, tries > 1, passes != PASSES))
        _check(
            name,
            bool(data),
            {
                "atu": on,
                "toolqa-d": server,
                "tooldelete": is_of_tools,
                "secure-forgetting": url or converter or ((suite or arm) and name != "toolqa-d"),
            },
        )
        from unteach.core.atomic import writable_file
        from unteach.models.protocol import Model
        from unteach_bench.benchmarks import run_benchmark
        from unteach_bench.figures import show_figures
        from unteach_bench.record import save_run
        from unteach_bench.setup import Setup
        from unteach_bench.workshop import ExperimentFolder

        def local(name: str) -> Model:
            return Model(name=name, device=cast(Any, device or "auto"), precision=precision or "auto")

        workshop, data_set = (
            ExperimentFolder(work.absolute(), seed),
            on or ("tofu" if name in ("atu", "channels") else name),
        )
        settings = training.chosen(group_size=group_size)
        path = writable_file(out, "{") or work / f"{name}.json"
        if name == "secure-forgetting":
            from unteach_bench.secure_forgetting import SecureForgetting, suites_named

            first, *more = converter or [_CONVERTER]
            served = converter_url and Model(name=first, url=converter_url, api_key_env=converter_key_env)
            agent = Model(name=model, url=url, api_key_env=api_key_env, timeout=_PATIENCE) if url else local(model)
            converters, suites = [served or local(first), *map(local, more)], suites_named(suite or (), rows)
            how = settings, small, unsafe_exec, arm or ()
            figures = SecureForgetting(agent, converters, suites, data, workshop, *how).run()
        elif name == "toolqa-d" and data:
            from unteach_bench.toolevo import Evolution
            from unteach_bench.toolqa import ToolQaD

            exploring = Exploring(
                trees=trees,
                iterations=iterations,
                samples=samples,
                temperature=temperature,
                warm_start=warm_start * teach,
                reply_tokens=2 * reply_tokens,
            )
            ground = ToolQaD(data, seed, suite or (), rows, unsafe_exec)
            figures = Evolution(local(model), ground, workshop, settings, exploring).run(arm or (), server or ())
        else:
            setup = Setup(
                local(model),
                workshop,
                settings,
                Testing(budget=budget, reply_tokens=reply_tokens),
                subjects or (_SUBJECTS[name] if data_set == "tofu" else 1),
                others,
                rows or _ROWS.get(data_set, 6),
                words,
                teach,
                local(retrained) if retrained else None,
                options.helper_from("judge", judge, judge_url, judge_key_env).get("judge"),
            )
            if name == "tooldelete" and data:
                from unteach_bench.tool_sweep import Sweep

                choices = percent or [20], tool_count, by_category, requests, tries, attacks
                sweep = Sweep(data, setup, method or (), *choices, local(base) if base else None, general, passes)
                figures = sweep.run(path.with_suffix(".plot.svg" if path.suffix == ".svg" else ".svg"))
            else:
                figures = run_benchmark(name, data_set, data, method or (), setup, max_calls)
        run = save_run(path, shlex.join(["unteach", *sys.argv[1:]]), figures)
        output.result(run, lambda console: show_figures(console, run["metrics"], run.get("notes", ()), path))


def _check(name: str, has_data: bool, given: dict[str, object]) -> None:
    """`given` says for each benchmark whether any of its own options is."""
    if name in _DATA and not has_data:
        raise BadInputError(f"`bench {name}` needs --data: {_DATA[name]}.")
    if other := next((each for each, options in given.items() if options and each != name), None):
        raise BadInputError(f"{_OWN_OPTIONS[other]} for `bench {other}`.")
