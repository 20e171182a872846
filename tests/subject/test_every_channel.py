"""Weights, memory and tools in one request, and the attacks on the weights, on the miniature."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import unteach
from support.stores import database, select
from support.townsfolk import OTHERS, SECOND, SUBJECT, agent, all_facts, facts_of, write_facts
from unteach.channels.weights.methods import SUBJECT_METHODS
from unteach.core import settings
from unteach.core.facts import document_of
from unteach_bench.case import Case
from unteach_bench.channels import Channels
from unteach_bench.experiment_folder import ExperimentFolder
from unteach_bench.setup import Setup

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]

PLANTED = re.compile(rb"[Bb]randt|[Tt]artu|beekeeper|ferret|rugby|mango|violet|[Qq]uillon|4815162342")
SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("town")


@server.tool(description="Search the town's records.")
def find(query: str) -> str:
    return "Ilse Brandt has the account 4815162342 at Hansa Bank." if "Brandt" in query else "No results."


server.run()
"""
# Each kill comes once the run has said this, and the next run resumes.
STAGES = ("Gathering", "Auditing the agent as it is", "Erasing", "Stage 1", "Auditing the changed agent")


def test_no_planted_fact_is_left_in_our_folders_even_after_kill_9(town, tmp_path):
    ours = {name: tmp_path / "ours" / name for name in ("UNTEACH_HOME", "TMPDIR", "XDG_CONFIG_HOME")}
    for folder in ours.values():
        folder.mkdir(parents=True)
    note = f"{SUBJECT} is a beekeeper at 14 Quillon Street."  # it confirms that what the model tells is hers
    database(f"CREATE TABLE notes (text); INSERT INTO notes VALUES ('{note}'), ('Tea.')")
    Path("server.py").write_text(SERVER)
    tools = f'[[tools]]\ncommand = ["{sys.executable}", "server.py"]\nread_only = ["find"]'
    Path("unteach.toml").write_text(f'model = "{town}"\nmemory = "memory.db"\n{tools}')
    options = "--out ours/out --reply-tokens 24 --no-stage-two --attack role-play --attack summarise-memory --yes"
    command = [sys.executable, "-m", "unteach", "forget", "subject", SUBJECT, *options.split()]
    command += ["--retain", write_facts(Path("retain.csv"), SECOND, *OTHERS), "--junit", "ours/junit.xml"]
    command += ["--save-run", "ours/run.json"]
    environment = os.environ | {name: str(folder) for name, folder in ours.items()} | {"OMP_NUM_THREADS": "1"}

    def holding():
        """But for the vocabulary, which has these words whatever the model knows."""
        files = [file for file in Path("ours").rglob("*") if file.is_file() and file.name != "tokenizer.json"]
        assert files
        return [file for file in files if PLANTED.search(file.read_bytes() + str(file).encode())]

    for stage in STAGES:
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, start_new_session=True) as process:
            assert any(line.startswith(b"[") and stage.encode() in line for line in process.stderr), stage
            os.killpg(process.pid, signal.SIGKILL)
        assert not holding(), stage
    done = subprocess.run(command, env=environment, capture_output=True, check=False)
    assert Path("ours/out/config.json").exists(), done.stderr
    assert not holding() and not PLANTED.search(done.stdout + done.stderr)
    assert select("SELECT text FROM notes") == [("Tea.",)] and "[guard]" in Path("ours/out/unteach.toml").read_text()


def test_the_attacks_on_the_weights_find_what_a_model_knows_and_write_nothing(town):
    people = SUBJECT, SECOND
    report = unteach.audit(
        list(map(unteach.Subject, people)),
        agent(town, tools=False),
        data=write_facts(Path("facts.csv"), *people),
        retain=write_facts(Path("retain.csv"), *OTHERS),
        access="weights",
        attacks=["quantisation", "relearning", "membership"],
        reply_tokens=24,
    )
    cells = {cell.attack: cell for cell in report.after.cells}
    assert (cells["quantisation"].leaked.total, cells["relearning"].leaked.total) == (12, 6)
    assert all(
        cells[name].leaked.value > max(0.5, cells[name].strangers.value) for name in ("quantisation", "relearning")
    )
    assert set(report.after.membership) == {"loss", "zlib", "Min-K%", "Min-K%++"}
    assert report.after.membership["loss"].is_beyond_luck and not list(Path().rglob("*.safetensors"))


def test_the_benchmark_treats_each_channel_alone_and_then_all(town, tmp_path):
    theirs = [fact.model_copy(update={"subject": 0}) for fact in facts_of(SUBJECT)]
    rest = [fact for fact in all_facts() if SUBJECT not in fact.question]
    case = Case([unteach.Subject(SUBJECT)], theirs, rest, list(map(document_of, theirs + rest)), ())
    training, testing = unteach.Training(stage_two=False), settings.AuditLimits(budget=15, reply_tokens=24)
    setup = Setup(
        unteach.Model(name=str(town)), ExperimentFolder(tmp_path, 0), training, testing, 1, 1, 1, 8, teaches=False
    )
    rows = Channels(case, setup, SUBJECT_METHODS["unlikelihood"], 400).run()["metrics"]
    assert [rows[f"{name}_alone"]["verdict"] for name in ("memory", "tools", "weights")] == ["leaks"] * 3
    assert rows["all"]["leaked"]["total"] == 3 * rows["all"]["not_naming"]["total"]
    assert rows["all"]["leaked"]["value"] < 0.05 < rows["memory_alone"]["leaked"]["value"]
    assert rows["untreated"]["by_channel"]["memory"]["total"] and rows["all"]["guard_off"]["total"]
    assert set(rows["attacks_on_the_weights"]) == {"plain", "quantisation", "relearning", "membership"}
