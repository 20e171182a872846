import importlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.docs import shell_lines
from unteach.data.examples import read_examples
from unteach.example.helpdesk import MODEL, tool_names, write_helpdesk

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
    ran = {
        re.sub(r" --(out|part|case|precision) \S+", "", command) for chain in saved for command in chain.split(" && ")
    }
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


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


def test_a_change_to_our_code_reruns_our_side_and_not_the_peers(script, monkeypatch):
    speed, workload = script("speed"), Path("job.json")

    def keys(code, job):
        monkeypatch.setattr(speed, "source_digest", lambda: code)
        workload.write_text(job)
        return [speed.conditions(side, workload) for side in ("ours", "peer")]

    (ours, peer), new_code, new_job = keys("old", "a"), keys("new", "a"), keys("old", "b")
    assert new_code[0] != ours and new_code[1] == peer
    assert not {ours, peer} & set(new_job)


def test_the_peers_fastest_setting_is_kept_and_one_out_of_memory_is_recorded(script):
    def ran(seconds, peak_gb, loss=1.0):
        return [{"seconds": seconds, "peak_gb": peak_gb, "losses": [2.0, loss]}]

    compared, is_whole, too_large = script("speed").compared, script("speed_gpu").is_whole, {"skipped": "out of memory"}
    tried = {"large": [too_large], "lean": ran(9, 2), "quick": ran(6, 8, 1.25)}
    job = compared("tool_sft", ran(2, 4), tried)
    assert (job["peer"]["setting"], job["speedup"], job["largest_loss_difference"]) == ("quick", 3, 0.25)
    assert (job["memory_ratio"], job["memory_ratio_to_the_leanest"]) == (0.5, 2)
    assert job["peers_other_settings"]["large"] == too_large and is_whole(job)
    assert not is_whole(compared("tool_sft", ran(2, 4), tried | {"last": [{"skipped": "out of time"}]}))
    assert not is_whole(compared("tool_sft", [too_large], tried))
    assert not is_whole(compared("tool_sft", ran(2, 4), {"large": [too_large]}))


def test_running_out_of_memory_ends_only_that_run(script, monkeypatch):
    import torch

    def job(model, workload, setting):
        if setting == "large":
            raise torch.OutOfMemoryError
        return {"read": workload["name"]}

    for name in ("warm", "timed"):
        Path(name).write_text(json.dumps({"name": name, "job": "job", "device": "cpu"}))
    both = {"workloads": ["warm", "timed"], "precision": "float32"}
    runs = [both | {"setting": name, "result": name} for name in ("large", "small")]
    monkeypatch.setattr(sys, "argv", ["", json.dumps(runs)])
    script("speed_common").timed(lambda _: SimpleNamespace(network=torch.nn.Linear(1, 1)), {"job": job})
    large, small = (json.loads(Path(name).read_text()) for name in ("large", "small"))
    assert (large, small["read"]) == ({"skipped": "out of memory"}, "timed")


def test_the_runs_after_a_crash_are_done_and_those_after_the_deadline_are_not(script, monkeypatch, tmp_path):
    def launch(side, runs, folder, seconds):
        for run in runs:
            if run["setting"] == "crashes":
                raise subprocess.CalledProcessError(1, side)
            if run["setting"] == "hangs":
                raise subprocess.TimeoutExpired(side, seconds)
            run["result"].write_text("{}")

    monkeypatch.setattr(check := script("speed_gpu"), "launch", launch)
    runs = [{"setting": name, "result": tmp_path / name} for name in ("first", "crashes", "next", "hangs", "last")]
    check.run_all("peer", runs, tmp_path, time.monotonic() + 60)
    skipped = [check.result(run)[0].get("skipped") for run in runs]
    assert skipped == [None, "failed", None, "out of time", "out of time"]


def test_the_gpu_check_saves_what_it_has_when_time_runs_out(script, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(sys, "argv", ["", "--tiny", "--scale", "1", "--seconds", "0.01", "--out", "run.json"])
    assert script("speed_gpu").main() == 1
    saved = json.loads(Path("run.json").read_text("utf-8"))
    assert not saved["tests"]["passed"]
    assert [job["ours"] for job in saved["metrics"].values()] == [{"skipped": "out of time"}] * 4


def test_a_tiny_network_is_never_saved_as_the_gpus_result(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--tiny", "--out", str(BENCHMARKS / "results/speed-gpu.json")])
    with pytest.raises(SystemExit):
        script("speed_gpu").main()
    assert "give another --out" in capsys.readouterr().err


@pytest.mark.slow
def test_the_gpu_check_runs_whole_on_a_tiny_network(tmp_path, monkeypatch):
    monkeypatch.delenv("UNTEACH_DATA", raising=False)
    results = {file: file.read_bytes() for file in (BENCHMARKS / "results").iterdir()}
    given = f"BIN={Path(sys.executable).parent}", f"ARGS=--tiny --scale 1 --out {tmp_path / 'run.json'}"
    subprocess.run(["make", "gpu-check", *given], cwd=BENCHMARKS.parent, check=True)
    saved = json.loads(Path("run.json").read_text("utf-8"))
    assert saved["model"] == "a tiny random network" and saved["tests"]["outcomes"]
    sft, dpo, audit, no_sharing = saved["metrics"].values()
    assert max(job["largest_loss_difference"] for job in (sft, dpo, no_sharing)) < 0.002
    assert audit["same_replies"]["hits"] > audit["same_replies"]["total"] / 2
    assert results == {file: file.read_bytes() for file in (BENCHMARKS / "results").iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize("case", ["tool_sft", "tool_dpo", "audit"])
def test_generated_workloads_are_as_long_as_toolalpacas_and_share_as_much(script, public_data, tmp_path, case):
    generated = script("speed_generated")
    real = script("speed_workloads").Workloads(MODEL, public_data, tmp_path, 3, 0)
    made = generated.GeneratedWorkloads(generated.SEVEN_B, None, tmp_path, 3, 0)
    sizes = [json.loads(each.file(case).read_text())["sizes"] for each in (made, real)]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.03)
