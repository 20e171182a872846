import importlib
import json
import re
from pathlib import Path

import pytest

from support.docs import shell_lines
from unteach.data.examples import read_examples
from unteach.example.helpdesk import tool_names, write_helpdesk

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def wordings(path):
    """Each query with its arguments' values taken out."""
    found = []
    for example in read_examples(path):
        query = example.query
        for call in example.messages[1].calls:
            for value in sorted(call.arguments.values(), key=len, reverse=True):
                query = query.replace(value, "")
        found.append(query.casefold())
    return found


def test_the_help_desks_probes_are_in_wordings_that_were_never_taught(tmp_path):
    write_helpdesk(tmp_path, tool_names(), 0)
    probes = wordings(tmp_path / "probes.jsonl")
    assert len(tool_names()) == 20
    assert len(set(probes)) == len(probes) == 317
    assert not set(probes) & set(wordings(tmp_path / "conversations.jsonl"))


def test_every_toolalpaca_instruction_is_used_or_counted(public_data, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    names, counts = importlib.import_module("toolalpaca").write_toolalpaca(public_data, tmp_path, 4, 0)
    examples = read_examples(tmp_path / "conversations.jsonl") + read_examples(tmp_path / "probes.jsonl")
    assert (counts["apis"], len(examples) + counts["unusable_instructions"]) == (17, 173)
    assert all(example.called <= {tool.name for tool in example.tools} for example in examples)
    assert set(names) < {name for example in examples for name in example.called}


def test_every_table_of_results_is_what_the_saved_runs_give(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    tables = importlib.import_module("tables")
    readme, results = (page.read_text("utf-8") for page in tables.PAGES)
    assert results.count("<!-- table: ") == results.count("\n\n|") and "<!-- table: headline -->" in readme
    for page in (readme, results):
        emptied = re.sub(r"(<!-- table: \w+ -->\n\n)(?:\|.*\n)+", r"\1|\n", page)
        assert tables.refreshed(emptied) == page


@pytest.mark.parametrize("file", sorted((BENCHMARKS / "results").glob("*.json")), ids=lambda file: file.name)
def test_a_saved_run_says_how_it_was_made(file):
    run = json.loads(file.read_text("utf-8"))
    assert {"command", "model", "hardware", "seed", "metrics"} <= set(run)
    assert not re.search(r"(^|[ =])/", run["command"]), "a command should run on any machine"


def test_the_commands_beside_the_results_are_those_of_the_saved_runs():
    saved = [json.loads(file.read_text("utf-8"))["command"] for file in (BENCHMARKS / "results").glob("*.json")]
    ran = {re.sub(r" --(out|part|case) \S+", "", command) for chain in saved for command in chain.split(" && ")}
    shown = {re.sub(r"^UNTEACH_DATA=FOLDER | +#.*", "", line) for line in shell_lines("results.md")}
    assert {line for line in shown if not line.startswith("pip install ")} == ran


def test_a_case_run_again_replaces_only_itself_and_each_keeps_its_machine(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(BENCHMARKS)
    add_case, path = importlib.import_module("record").add_case, tmp_path / "run.json"
    for name, speedup, machine in [("a", 1, "old"), ("b", 2, "slow"), ("a", 3, "new")]:
        run = {"command": f"time {name}", "hardware": machine}
        add_case(path, {"seed": 0}, name, {"speedup": speedup, "run": run})
    saved = json.loads(path.read_text("utf-8"))
    assert {name: case["speedup"] for name, case in saved["metrics"].items()} == {"a": 3, "b": 2}
    assert (saved["command"], saved["hardware"], saved["seed"]) == ("time a && time b", "new; slow", 0)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"seed": 1}', '{"seed": 0, "metrics": {}}'])
def test_a_case_is_added_only_to_a_run_with_its_settings(monkeypatch, tmp_path, text):
    monkeypatch.syspath_prepend(BENCHMARKS)
    (path := tmp_path / "run.json").write_text(text)
    assert importlib.import_module("record").holds_run(path, {"seed": 0}) == ("metrics" in text)
