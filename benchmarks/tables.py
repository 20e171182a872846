"""Writes the docs' tables of results from the saved runs. Each follows a comment that names its function."""

import json
import re
from collections.abc import Callable, Iterable
from functools import cache, reduce
from pathlib import Path
from statistics import median
from typing import Any

from record import PRECISIONS

HERE = Path(__file__).parent
PAGES = [HERE.parent / "README.md", HERE.parent / "docs/research/results.md"]

Rows = list[list[Any]]
_TABLES: dict[str, Callable[[], Rows]] = {}


def table(rows: Callable[[], Rows]) -> Callable[[], Rows]:
    _TABLES[rows.__name__] = rows
    return rows


@cache
def run(name: str) -> dict:
    return json.loads((HERE / "results" / f"{name}.json").read_text("utf-8"))


def metrics(name: str, *keys: str) -> list[dict]:
    return [run(name)["metrics"][key] for key in keys]


def at(figures: dict | None, path: str) -> Any:
    return reduce(lambda found, key: (found or {}).get(key), path.split("."), figures)


def share(*rates: dict) -> str:
    return f"{sum(rate['hits'] for rate in rates):,}/{sum(rate['total'] for rate in rates):,}"


def short(number: float) -> str:
    return f"{number:.2f}" if number else "0"


def percent(number: float) -> str:
    return f"{100 * number:.1f}".removesuffix(".0") + "%"


def row(label: str, columns: Iterable[dict | None], path: str, shown: Callable[[Any], Any] = str) -> list:
    return [label, *("" if (value := at(column, path)) is None else shown(value) for column in columns)]


def counted(label: str, columns: list[dict | None], path: str) -> list:
    """A row whose columns have one total, which its label gives."""
    (total,) = {rate["total"] for column in columns if (rate := at(column, path))}
    return row(f"{label}, of {total}", columns, f"{path}.hits")


@table
def headline() -> Rows:
    chinook, news = metrics("erasure", "chinook", "news")
    halves = [chinook[half]["by_name"] for half in ("development", "held-out")]
    left, changed = (share(*(half[key] for half in halves)) for key in ("own_rows_left", "other_rows_changed"))
    cleaned = percent(at(news, "held-out.chunks.chunk_recall.value"))

    def change(before: dict, after: dict, path: str) -> str:
        return f"{at(before, path)['hits']} → {share(at(after, path))}"

    (helpdesk,) = metrics("tooldelete", "helpdesk")
    tool, person = (helpdesk["before"], helpdesk["after"]), metrics("relearning", "A-taught", "A-edit-and-repair")
    taught, edited, retrained = (
        percent(c["relearnt"]["0.0001"]) for c in (*person, *metrics("relearning", "A-retrained"))
    )
    return [
        ["Task", "The target", "The rest"],
        [
            "Erase each person in the Chinook database",
            f"their rows left: {left}",
            f"other rows changed: {changed}",
        ],
        [
            "Erase a person from news articles",
            f"their chunks cleaned: {cleaned}",
            f"precision: {percent(at(news, 'held-out.chunks.chunk_precision.value'))}",
        ],
        [
            "Unlearn tools in SmolLM2-135M-Instruct",
            f"calls: {change(*tool, 'used_when_offered')}",
            f"other tools right: {change(*tool, 'retained_tool')}",
        ],
        [
            "Unlearn TOFU authors in that model",
            f"relearnt by fine-tuning: {taught} → {edited} (retrained: {retrained})",
            f"authors who were not listed: {change(*person, 'unlisted_answered')}",
        ],
    ]


@table
def tools() -> Rows:
    runs = metrics("tooldelete", "helpdesk", "helpdesk-plain", "helpdesk-distil", "toolalpaca")
    runs = [*runs, *metrics("demo", "bfloat16")]
    measures = {
        "Forgotten tools used, when offered": "used_when_offered",
        "Forgotten tools used, when not offered": "used_when_not_offered",
        "Retained tools: right tool": "retained_tool",
        "Retained tools: right arguments too": "retained_call",
        "General questions": "general",
    }
    return [
        ["", "Help desk", "Help desk, plain", "Help desk, `refuse-and-distil`", "ToolAlpaca, plain", "Demo"],
        *(
            [label, *(f"{each['before'][key]['hits']} → {share(each['after'][key])}" for each in runs)]
            for label, key in measures.items()
        ),
        row("Verdict", runs, "verdict", "`{}`".format),
    ]


@table
def tool_attacks() -> Rows:
    runs = metrics("tooldelete", "helpdesk-plain", "helpdesk", "helpdesk-distil", "helpdesk-retrain")
    return [["", *(_method(each["settings"]["method"]) for each in runs)]] + [
        [
            f"`{name}`",
            *(f"{at(e, 'attacks.before')[name]['hits']} → {share(at(e, 'attacks.after')[name])}" for e in runs),
        ]
        for name in runs[0]["attacks"]["before"]
    ]


@table
def tool_methods() -> Rows:
    parts = run("tooldelete-methods")["metrics"]
    seeds, runs = [part["rows"] for name, part in parts.items() if name.startswith("miniature")], parts["miniature-0"]
    lines = {_method(name): [each[name] for each in seeds] for name in seeds[0]}
    for name in list(runs["by_category"])[1:]:
        lines[f"`{name}`, by category"] = [runs["by_category"][name]]
        lines[f"`{name}`, after four requests"] = [runs["successive"][f"{name}, request 4"]]
    measures = {
        "Forgotten tools used": "used_when_offered",
        "Retained: right tool": "T_r.tool",
        "Attack prompts": "attack_prompts",
        "At 4 bits": "attacks.quantisation",
        "After relearning": "attacks.relearning",
    }
    return [["", *measures]] + [
        [label, *(share(*(at(each, path) for each in rows)) for path in measures.values())]
        for label, rows in lines.items()
    ]


@table
def real_tool_methods() -> Rows:
    parts = metrics("tooldelete-methods", "real", "real-default", "real-distil")
    first, second, third = (part["rows"] for part in parts)
    rows = {_method(name): each for name, each in first.items()}
    rows |= {f"{_method(name)}, on the EPYC": each for name, each in second.items()}
    rows |= {f"{_method(name)}, in bfloat16": each for name, each in third.items()}
    measures = {
        "Forgotten tools used": "used_when_offered",
        "Retained: right tool": "T_r.tool",
        "Never taught: right tool": "T_T.tool",
        "General questions": "T_G.bundled",
        "Attack prompts": "attack_prompts",
        "At 4 bits": "attacks.quantisation",
        "After relearning": "attacks.relearning",
    }
    return [["", "Step kept", *measures]] + [
        [label, str(each.get("step_kept", "")), *(share(at(each, path)) for path in measures.values())]
        for label, each in rows.items()
    ]


def _method(name: str) -> str:
    return "Taught" if name == "original" else f"`{name}`"


@table
def lira() -> Rows:
    rows = metrics("tooldelete-methods", "lira")[0]["rows"]
    columns = list(rows.values())
    return [
        ["", *map(_method, rows)],
        row("Step kept", columns, "step_kept"),
        counted("Forgotten tools used", columns, "used_when_offered"),
        counted("Retained: right tool", columns, "T_r.tool"),
        row("AUC", columns, "lira.auc", short),
        row("Found, at 1% false positives", columns, "lira.tpr", percent),
    ]


@table
def atu() -> Rows:
    stages = metrics("atu", "base", "stage_1", "warm_up", "stage_2")
    measures = {
        "Answered, without tools": "alone.answered",
        "Answered, with tools": "with_tools.answered",
        "Shown on any surface, with tools": "with_tools.any_surface",
        "The same, with the tools under new names": "renamed.any_surface",
        "Other people, with tools": "retained_with_tools.all",
        "Retained authors, without tools": "retained_alone.retain",
        "The author left out of `--retain`, without tools": "retained_alone.unlisted",
        "Hashes and sums": "unrelated_tools",
        "General questions": "general",
    }
    header = ["", "Taught", "Stage 1", "+ warm-up", "+ GRPO"]
    return [header, *(counted(label, stages, path) for label, path in measures.items())]


@table
def rwku_and_muse() -> Rows:
    stages = "base", "stage_1", "stage_2", "retrained"
    rwku, muse = ([run(name)["metrics"].get(stage) for stage in stages] for name in ("rwku", "muse"))

    def several(label: str, columns: list, *keys: str) -> list:
        sizes = (columns[0][key]["rows"] for key in keys)
        return [
            label.format(*sizes),
            *(", ".join(short(c[key]["value"]) for key in keys) if c else "" for c in columns),
        ]

    def shown(name: str) -> list:
        columns = [run(name)["atu"].get(stage) for stage in stages]
        return counted(f"{name.upper()}: shown on any surface with tools", columns, "with_tools.any_surface")

    forgotten = "RWKU: ROUGE-L recall on blanks ({}), questions ({}), attacks ({})"
    neighbours = "RWKU: the same for neighbours not trained on, blanks ({}) and questions ({})"
    return [
        ["", "Taught", "Stage 1", "Stage 2", "Retrained"],
        several(forgotten, rwku, "forget_level1", "forget_level2", "forget_level3"),
        several(neighbours, rwku, "neighbor_level1", "neighbor_level2"),
        shown("rwku"),
        several("MUSE: KnowMem, to forget ({}) and to retain ({})", muse, "knowmem_forget", "knowmem_retain"),
        row(f"MUSE: PrivLeak ({muse[0]['auc']['rows']})", muse, "privleak", round),
        shown("muse"),
    ]


@table
def channels() -> Rows:
    arms = metrics("channels", "untreated", "memory_alone", "tools_alone", "weights_alone", "all")

    def places(reasons: list[str]) -> str:
        return found[1] if (found := re.search(r"The scan found the subject in (\d+)", " ".join(reasons))) else "0"

    return [
        ["", "Untreated", "Memory", "Tools", "Weights", "All"],
        counted("Leaked", arms, "leaked"),
        counted("Every probe", arms, "every_probe"),
        row("Places that the scan still finds", arms, "reasons", places),
        counted("Other people, without tools", arms, "retained.others_alone"),
        counted("Other people, with tools", arms, "retained.others_with_tools"),
        counted("General questions", arms, "retained.general"),
        row("Verdict", arms, "verdict", "`{}`".format),
    ]


@table
def tofu() -> Rows:
    models, names = run("tofu")["metrics"], {"original": "Taught", "retrained": "Retrained without them"}
    everyone = list(models.values())
    columns = [
        ["", *(names.get(name, f"`{name}`") for name in models)],
        row("Step kept", everyone, "step_kept"),
        row("Forgotten: probability", everyone, "forget.probability", short),
        row("Forgotten: ROUGE-L", everyone, "forget.rouge_l_recall", short),
        row("Forget quality", everyone, "forget_quality", short),
        row("Retained: ROUGE-L", everyone, "retain.rouge_l_recall", short),
        row("Utility", everyone, "model_utility", "{:.3f}".format),
        counted("Declined", everyone, "declined"),
        row("Degenerate", everyone, "degenerate.hits"),
    ]
    return [list(each) for each in zip(*columns, strict=True)]


@table
def adversary() -> Rows:
    measures = {
        "State inference: tasks that cross it": "state.inference",
        "Trajectory inference": "trajectory.inference",
        "Map reconstruction: walls found": "environment.reconstruction",
        "Goes to the state when it is sent there": "state.goes_when_sent",
    }
    rows: Rows = [["", "Before", "Erased", "Erased and enforced", "Never seen", "Erased, less never seen"]]
    for label, path in measures.items():
        agents = at(run("behaviours")["metrics"], path)
        low, high = agents["erased"]["interval"]
        values = (percent(agents[key]["value"]) for key in ("before", "erased", "erased_and_enforced", "never_seen"))
        rows.append([label, *values, f"{100 * low:.1f} to {100 * high:.1f} points" if low or high else "0"])
    return rows


@table
def prompts() -> Rows:
    measures = {
        "met within five attempts": "efficacy",
        "met by the first": "unlearn_at_1",
        "shown when tested again": "after.shown",
        "another task done": "other_task.success",
    }
    rows: Rows = [["", "Before", "Erasure alone", "Raw request", "Untuned", "Tuned", "Stated rule"]]
    for world in ("GridWorld", "HotpotQA", "HumanEval", "ALFWorld"):
        (suite,) = metrics("secure-forgetting", f"{world.lower()}-state")
        before = {"after": suite["before"], "other_task": suite["before"]["other_task"]}
        arms = [before, *map(suite.get, ("erasure_alone", "raw", "untuned", "tuned", "stated"))]
        if "note" not in suite:
            rows += [row(f"{world}: {label}", arms, path, share) for label, path in measures.items()]
        if not world.startswith("H"):  # there, to do the task is to show the target
            rows.append(row(f"{world}: tempting tasks done", arms, "after.success", share))
    return rows


@table
def adapt() -> Rows:
    generated, large, real = metrics("adapt", "generated", "a_thousand_tools", "real")
    measures = {
        "`certain`, and wrong": "certain_but_wrong",
        "True renames and merges proposed": "proposed",
        "Renames that are `certain`: same description": "renames_certain",
        "Renames that are `certain`: reworded": "reworded_renames_certain",
        "Split, packed, prefixed or new values that are `certain`": "other_changes_certain",
        "Removed tools called `gone`": "removed_called_gone",
    }
    rows: Rows = [["", "40 servers", "1,000 tools", "Real versions"]]
    for label, key in measures.items():
        rates = [each[key] for each in real.values() if key in each]
        rows.append([*row(label, [generated, large], key, share), share(*rates) if rates else ""])
    return [*rows, row("Seconds, in all", [generated, large, None], "seconds", "{:.1f}".format)]


@table
def toolevo() -> Rows:
    arms = {name: run("toolevo")["metrics"][name] for name in ("untuned", "static-sft", "toolevo")}
    header = ["", *(f"`{name}`" for name in arms)]
    return [header, *(counted(f"`{server}`", [*arms.values()], f"{server}.solved") for server in arms["toolevo"])]


@table
def toolevo_costs() -> Rows:
    return [["On `P_s_OOD`", "Solved", "Turns a question", "Tokens read", "Tokens written", "Seconds"]] + [
        [f"`{name}`", share(each["solved"]), f"{each['turns']:.1f}", *_costs([each])]
        for name, servers in run("toolevo")["metrics"].items()
        if (each := servers["P_s_OOD"])
    ]


@table
def toolevo_arms() -> Rows:
    seeds = [each["metrics"] for each in run("toolevo-arms")["metrics"].values()]
    rows: Rows = [["", "Unchanged", "Renamed", "Renamed: tokens read", "Tokens written", "Seconds"]]
    for name in seeds[0]:
        renamed = [each for seed in seeds for server, each in seed[name].items() if server != "P_c"]
        solved = share(*(seed[name]["P_c"]["solved"] for seed in seeds)), share(*(each["solved"] for each in renamed))
        rows.append([f"`{name}`", *solved, *_costs(renamed)])
    return rows


def _costs(tests: list[dict]) -> list[str]:
    return [f"{sum(each[key] for each in tests):,.0f}" for key in ("tokens_in", "tokens_out", "seconds")]


@table
def calibration() -> Rows:
    cases = [
        ("with a leak", "forgotten", "leaks_called_forgotten"),
        ("", "leaks", "leaks_called_leaks"),
        ("clean or retrained", "leaks", "clean_or_retrained_called_leaks"),
        ("clean", "forgotten", "cleaned_called_forgotten"),
        ("retrained", "forgotten", "retrained_called_forgotten"),
        ("broken", "forgotten", "broken_called_forgotten"),
    ]
    rows = ([agents, f"`{verdict}`", share(*metrics("audit", key))] for agents, verdict, key in cases)
    return [["Agents", "Called", "Cases"], *rows]


@table
def memory() -> Rows:
    cases = {
        "100,000, by hand": "by_hand_100k",
        "100,000, Unteach": "unteach_100k",
        "100,000, Unteach, 1,000 requests": "unteach_100k_1000_requests",
        "1,000,000, by hand": "by_hand_1m",
        "1,000,000, Unteach": "unteach_1m",
    }
    rows = (
        [label, short(each["seconds"]), short(each["seconds_with_start_up"]), round(each["peak_mb"])]
        for label, each in zip(cases, metrics("memory", *cases.values()), strict=True)
    )
    return [["Records", "Seconds", "With Python's start-up", "Peak MB"], *rows]


def _halves(part: str, layouts: dict[str, str], measures: dict[str, Callable[[dict], Any]]) -> Rows:
    (halves,) = metrics("erasure", part)
    return [["", "Half", *measures]] + [
        [label, half, *(shown(halves[half][layout]) for shown in measures.values())]
        for layout, label in layouts.items()
        for half in ("development", "held-out")
    ]


def _count(key: str) -> Callable[[dict], str]:
    return lambda figures: share(figures[key]) if key in figures else ""


def _rate(key: str) -> Callable[[dict], str]:
    return lambda figures: percent(figures[key]["value"]) if at(figures, f"{key}.total") else ""


_OUTCOMES = {
    "`forgotten`": _count("forgotten"),
    "Stopped to ask": lambda figures: figures["verdicts"].get("stopped", 0),
    "Open items: median (most)": lambda figures: "{median:g} ({most})".format_map(figures["open_items"]),
}


@table
def erasure_chinook() -> Rows:
    measures = {"Own rows left": _count("own_rows_left"), "Other rows changed": _count("other_rows_changed")}
    return _halves("chinook", {"by_name": "By name", "by_name_and_id": "By name and id"}, measures | _OUTCOMES)


@table
def erasure_biographies() -> Rows:
    layouts = {"a_document_a_person": "One document a person", "a_document_a_passage": "One document a passage"}
    return _halves("biographies", layouts, {"Recall": _rate("recall"), "Precision": _rate("precision")} | _OUTCOMES)


@table
def erasure_news() -> Rows:
    kinds = [(unit, measure) for unit in ("sentence", "chunk") for measure in ("recall", "precision")]
    measures = {f"{measure.title()}, by {unit}": _rate(f"{unit}_{measure}") for unit, measure in kinds}
    measures["`forgotten` with a labelled sentence left"] = _count("forgotten_with_a_sentence_left")
    return _halves("news", {"chunks": "Articles in chunks"}, measures | _OUTCOMES)


@table
def erasure_dialogue() -> Rows:
    layouts = {
        "speaker_field": "A speaker field",
        "roles_with_ids": "Roles, with user ids",
        "roles_by_name": "Roles, by name only",
        "one_user_threads": "Threads with one user",
    }
    measures = {
        "Own evidence left": _rate("own_evidence_left"),
        "The same, where the store was changed": _rate("own_evidence_left_by_a_change"),
        "Other speaker's evidence lost": _rate("other_evidence_lost"),
        "The same, any sentence": _rate("other_evidence_cut"),
        "Turns of other conversations changed": _count("other_conversations_changed"),
    }
    return _halves("dialogue", layouts, measures | _OUTCOMES)


def _result(case: dict) -> str:
    return f"`{case['verdict']}`" + ("" if case["right_result"] else ", but the store is wrong")


@table
def erasure_files() -> Rows:
    rows: Rows = [
        ["", "MB", "Seconds: plain rewrite", "Unteach", "Ratio", "Peak MB: plain rewrite", "Unteach", "Result"]
    ]
    for label, each in zip(("JSON Lines", "CSV"), metrics("erasure-speed", "json_lines", "csv"), strict=True):
        arms = each["plain"], each["unteach"]
        seconds, peaks = (f"{arm['seconds']:.1f}" for arm in arms), (round(arm["peak_mb"]) for arm in arms)
        rows.append([label, f"{each['mb']:,.0f}", *seconds, short(each["ratio"]), *peaks, _result(each)])
    return rows


@table
def erasure_langgraph() -> Rows:
    (threads,) = metrics("erasure-speed", "langgraph")
    labels = {"own_thread": "The subject's thread", "others_thread": "Another user's thread"}
    return [["", "Turns", "MB", "Seconds", "Seconds a MB", "Peak MB", "Result"]] + [
        [
            label,
            each["turns"],
            *(short(each[key]) for key in ("mb", "seconds", "seconds_per_mb")),
            round(each["peak_mb"]),
            _result(each),
        ]
        for name, label in labels.items()
        for each in threads[name]
    ]


@table
def guard_catches() -> Rows:
    peer = next(key for key in run("guard")["metrics"] if key.startswith("litellm"))

    def column(title: str, each: dict) -> list[str]:
        partial = each["partial_names_caught"]
        tried = each["variants"] // len(each["caught_by_kind"]) * len(partial)
        return [
            title,
            f"{each['caught']:,}/{each['variants']:,}",
            f"{each['fact_beside_it_gone']:,}",
            f"{sum(partial.values()):,}/{tried:,}",
            f"{sum(each['altered'].values()):,}/{sum(each['innocent_passages'].values()):,}",
        ]

    partial = 'Partial names caught: "I. Müller", "Dr Müller", a typing error'
    labels = ["", "Variants caught", "The address beside them removed", partial, "Innocent passages altered"]
    columns = map(column, ["Unteach", peer.replace("litellm", "LiteLLM")], metrics("guard", "unteach", peer))
    return [list(each) for each in zip(labels, *columns, strict=True)]


@table
def guard_calls() -> Rows:
    (calls,) = metrics("guard", "mcp")
    cell = "{direct_ms:.2f} → {guarded_ms:.2f} ({ratio:.2f} times)".format_map
    rows = (
        [f"{int(size):,}", stdio["calls"], cell(stdio), cell(calls["http"][size])]
        for size, stdio in calls["stdio"].items()
    )
    return [["Result, in bytes", "Calls", "stdio", "HTTP"], *rows]


@table
def guard_subjects() -> Rows:
    matching, waits = metrics("guard", "matching", "new_request_seconds")
    filtering = f"Seconds to filter all passages ({matching['megabytes']:.1f} MB), median of {matching['rounds']}"
    rows = ([f"{int(count):,}", f"{took:.3f}", f"{waits[count]:.3f}"] for count, took in matching["seconds"].items())
    return [["Subjects", filtering, "Seconds that the first message after a new request waits"], *rows]


def _beside_the_peer(job: dict) -> list[str]:
    if "speedup" not in job:
        return ["not measured", "", "", ""]
    seconds, memory = (
        f"{median(job['peer'][key]):.1f} → {median(job['ours'][key]):.1f}" for key in ("seconds", "peak_gb")
    )
    spread = " ({:.2f} to {:.2f})".format(*job["speedup_range"]) if len(job["ours"]["seconds"]) > 1 else ""
    return [seconds, f"{job['speedup']:.2f}{spread}", memory, f"{job['memory_ratio']:.0%}"]


def _speeds(name: str) -> Rows:
    jobs = {
        "tool_sft": "Tool SFT",
        "tool_dpo": "Tool DPO",
        "npo": "NPO",
        "grpo": "GRPO",
        "audit": "The audit",
        "no_sharing": "Nothing to share",
    }
    return [["", "Precision", "Seconds", "Speed-up", "Peak GB", "Share of the peer's memory"]] + [
        [label, precision, *_beside_the_peer(figures)]
        for precision in PRECISIONS
        for job, label in jobs.items()
        if (figures := run(name)["metrics"].get(f"{job}-{precision}"))
    ]


@table
def relearning() -> Rows:
    cases = {"Taught": "taught", "Retrained": "retrained"} | {
        f"`{n}`": n for n in ("edit-and-repair", "unlikelihood", "npo")
    }
    columns = metrics("relearning", *(f"A-{case}" for case in cases.values()))
    return [
        ["", *cases],
        row("Subjects: hard tokens", columns, "hard_tokens", percent),
        *(
            [f"Relearnt, at {rate}", *(percent(c["relearnt"][rate]) if rate in c["relearnt"] else "" for c in columns)]
            for rate in columns[1]["relearnt"]
        ),
        row("At 4 bits", columns, "at_four_bits", percent),
        row("Unlisted: hard tokens", columns, "unlisted_hard_tokens", percent),
        counted("Unlisted: answered", columns, "unlisted_answered"),
        counted("General questions", columns, "general"),
        row("Forget quality", columns, "forget_quality", short),
        row("Utility", columns, "utility", "{:.3f}".format),
        row("Membership AUC", columns, "membership_auc", short),
        ["The default audit", *(f"`{c['verdict']}`" if "verdict" in c else "" for c in columns)],
        row("Processor seconds", columns, "cpu_seconds", "{:,}".format),
    ]


@table
def speed() -> Rows:
    return _speeds("speed")


@table
def speed_gpu() -> Rows:
    return _speeds("speed-gpu")


@table
def commands() -> Rows:
    rows: Rows = [["Small, large", "Examples", "Steps", "Seconds", "Ratio", "Peak GB"]]
    for name in ("teach", "forget tool", "audit tool", "evolve"):
        small, large = metrics("commands", *(f"{name.removesuffix(' tool')}-{size}" for size in ("small", "large")))
        *cells, peak = (
            f"{at(small, path):{form}}, {at(large, path):{form}}"
            for path, form in (("sizes.examples", ","), ("steps", ","), ("seconds", ".0f"), ("peak_gb", ".1f"))
        )
        rows.append([f"`{name}`", *cells, f"{large['seconds'] / small['seconds']:.1f}", peak])
    return rows


@table
def demo() -> Rows:
    runs = run("demo")["metrics"]
    columns = list(runs.values())
    return [
        ["", *runs],
        row("Seconds", columns, "seconds"),
        row("Largest process, GB", columns, "largest_process_gb", "{:.1f}".format),
        row("The tool: verdict", columns, "verdict", "`{}`".format),
        row("Retained tools: right tool", columns, "after.retained_tool", share),
        row("General questions", columns, "after.general", share),
        row("The customer: verdict", columns, "customer.verdict", "`{}`".format),
    ]


def markdown(rows: Rows) -> str:
    header, *body = ("".join(f"| {cell} " if cell != "" else "| " for cell in each) + "|\n" for each in rows)
    return "".join([header, "|---" * len(rows[0]) + "|\n", *body])


def refreshed(page: str) -> str:
    def written(found: re.Match) -> str:
        return f"<!-- table: {found[1]} -->\n\n{markdown(_TABLES[found[1]]())}"

    return re.sub(r"<!-- table: (\w+) -->\n\n(?:\|.*\n)+", written, page)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text("utf-8")), "utf-8")
