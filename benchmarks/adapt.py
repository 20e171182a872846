"""How well `adapt` maps one API version to the next. Usage: python benchmarks/adapt.py DATA_FOLDER"""

import json
import random
import sys
import time
from pathlib import Path

from record import save_run

from unteach.data.api_files import ApiVersion, read_api
from unteach.data.public import bfcl_tool
from unteach.envs.drift import generate
from unteach.migrate.mapping import compare
from unteach.policy.translating import UntranslatableError, forward
from unteach.score.rates import Rate

SEED, SERVERS, TOOLS, REMOVED, ADDED, REWORDED = 0, 40, 25, 3, 3, 0.3


def bfcl_tools(data):
    """Another tool of the same name gets a number."""
    tools = {}
    for path in sorted((data / "bfcl").glob("BFCL_*.json")):
        for each in (tool for line in path.read_text().splitlines() for tool in json.loads(line)["function"]):
            spec = bfcl_tool(each)
            tools.setdefault(spec.name, {}).setdefault(spec.description, spec)
    return [
        spec.model_copy(update={"name": f"{name}_{number}"}) if number > 1 else spec
        for name, namesakes in tools.items()
        for number, spec in enumerate(namesakes.values(), 1)
    ]


def translates_alike(entry, truth, tool):
    """A call with every argument, and one with the required ones, come out as the true map writes them."""
    every, required = tool.parameters.get("properties", {}), tool.parameters.get("required", ())
    calls = [{name: f"one {name}, two" for name in names} for names in (every, required)]
    try:
        return entry.new == truth.new and all(forward(entry, call) == forward(truth, call) for call in calls)
    except UntranslatableError:
        return False


def generated(servers, seed):
    """Each server changes its tools, loses a few, and gains a few that are no successors."""
    proposed, renames, reworded, others, wrong, gone, seconds = [], [], [], [], [], [], 0.0
    for number, (kept, removed, added) in enumerate(servers):
        truth = generate(kept, f"{seed} {number}", rewording=REWORDED)
        new = [*truth.schemas.new, *(tool for tool in kept if tool.name in truth.unchanged)]
        new += [tool for tool in added if tool.name not in {each.name for each in new}]
        random.Random(number).shuffle(new)
        started = time.perf_counter()
        found = compare(ApiVersion.of([*kept, *removed]), ApiVersion.of(new)).by_old
        seconds += time.perf_counter() - started
        for true in truth.tools:
            entry = found.get(true.old)
            is_certain = bool(entry) and entry.status == "certain"
            proposed += [bool(entry) and entry.new == true.new] if true.new != true.old else []
            is_reworded = truth.old_specs[true.old].description != truth.new_specs[true.new].description
            is_more = true.split or true.pack or true.prefix or true.fill
            (others if is_more else reworded if is_reworded else renames).append(is_certain)
            wrong += [not translates_alike(entry, true, truth.old_specs[true.old])] if is_certain else []
        wrong += [True for tool in removed if found[tool.name].status == "certain"]
        gone += [found[tool.name].status == "gone" for tool in removed]
    rates = {"certain_but_wrong": wrong, "proposed": proposed, "renames_certain": renames}
    rates |= {"reworded_renames_certain": reworded, "other_changes_certain": others, "removed_called_gone": gone}
    return {name: Rate.of(each).model_dump() for name, each in rates.items()} | {"seconds": round(seconds, 2)}


def real(data):
    labels, rows = json.loads(Path(__file__).with_name("adapt_labels.json").read_text()), {}
    for files, true in ((files, true) for files, true in labels.items() if files != "about"):
        found = compare(*(read_api(data / "api_drift" / name) for name in files.split())).by_old
        said = {old: found[old].new and " ".join([found[old].new, *found[old].select.values()]) for old in true}
        certain = [old for old in true if found[old].status == "certain"]
        rows[files] = {
            "certain_but_wrong": Rate.of(said[old] != true[old] for old in certain).model_dump(),
            "proposed": Rate.of(said[old] == true[old] for old in true if true[old]).model_dump(),
            "removed_called_gone": Rate.of(not said[old] for old in true if not true[old]).model_dump(),
            "missed": {old: said[old] for old in true if said[old] != true[old]},
        }
    return rows


def main(data):
    tools, rng = bfcl_tools(data), random.Random(SEED)
    drawn = [rng.sample(tools, TOOLS + REMOVED + ADDED) for _ in range(SERVERS)]
    small = [(each[:TOOLS], each[TOOLS:-ADDED], each[-ADDED:]) for each in drawn]
    github = read_api(data / "api_drift/github_mcp/tools_v1.0.0.json").tools
    mixed = list({tool.name: tool for tool in (*tools, *github)}.values())
    mixed += [  # near twins fill it up
        tool.model_copy(update={"name": f"eu_{tool.name}", "description": f"{tool.description} For Europe only."})
        for tool in rng.sample(tools, 1020 - len(mixed))
    ]
    rng.shuffle(mixed)
    metrics = {
        "generated": generated(small, SEED),
        "a_thousand_tools": generated([(mixed[:980], mixed[980:1000], mixed[1000:1020])], SEED),
        "real": real(data),
    }
    sizes = {"bfcl_tools": len(tools), "servers": SERVERS, "tools": TOOLS, "removed": REMOVED, "added": ADDED}
    run = {"model": "none", "seed": SEED, "sizes": sizes | {"reworded": REWORDED}, "metrics": metrics}
    save_run(Path(__file__).parent / "results/adapt.json", run)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
