"""Whole commands on two processes, with processes that die."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import unteach
from support import ranks

pytestmark = pytest.mark.slow
STEPS = 60


def teaching(world, out):
    given = "--agent", world.base / "unteach.toml", "--data", world.data, "--out", out, "--home", f"{out}-home"
    return "-m", "unteach", "teach", *given, "--max-steps", STEPS, "--learning-rate", 2e-4, "--json"


def weights(folder):
    return load_file(Path(folder, "model.safetensors"))


@pytest.fixture(scope="module")
def alone(world, tmp_path_factory):
    folder, training = tmp_path_factory.mktemp("alone"), unteach.Training(max_steps=STEPS, learning_rate=2e-4)
    taught = unteach.teach(
        world.base / "unteach.toml", data=world.data, out=folder / "out", training=training, home=folder
    )
    assert taught.history.best_step == STEPS
    return weights(taught.out)


@pytest.mark.parametrize("sharded", [False, True])
def test_the_leader_alone_writes_the_ledger_and_the_model(world, sharded):
    given = "--agent", world.agent, "--data", world.data, "--out", "new", "--attack", "by-name", "--yes", "--json"
    leader, follower = ranks.run("-m", "unteach", "forget", "tool", "ring_bell", *given, sharded=sharded)
    assert (leader.code, follower.code, follower.out, follower.err) == (0, 0, "", ""), leader.err + follower.err
    assert json.loads(leader.out)["verdict"] == "forgotten"
    assert f"On 2 processes, each with a {'shard' if sharded else 'copy'}" in leader.err
    assert len(unteach.Ledger().receipts()) == 1 and unteach.Ledger().verify() == []


@pytest.mark.parametrize(
    ("sharded", "victim", "resumed_on"), [(False, 1, 1), (False, 0, 2), (True, 0, 2), (True, 1, 3)]
)
def test_a_dead_process_stops_the_job_and_it_resumes(world, alone, sharded, victim, resumed_on):
    with ranks.started(*teaching(world, "new"), sharded=sharded, meet="meet") as processes:
        while "Step " not in processes[0].err.read_text():
            assert processes[0].process.poll() is None, processes[0].err.read_text()
            time.sleep(0.01)
        processes[victim].process.kill()
        survivor = ranks.ended(processes)[1 - victim]
    assert survivor.code == 4 and "Another process of this job has stopped" in survivor.err, survivor.err
    assert "Traceback" not in survivor.err and not Path("new").exists()
    leader, *followers = ranks.run(*teaching(world, "new"), sharded=sharded, size=resumed_on, meet="meet")
    assert {leader.code, *(each.code for each in followers)} == {0}, leader.err
    assert "Step 10:" not in leader.err and f"Step {STEPS}:" in leader.err
    torch.testing.assert_close(weights("new"), alone, atol=1e-4, rtol=0)


SHORT_OF_MEMORY = """
from unteach.cli.app import main
from unteach.train import gradients

def short(*_):
    raise MemoryError

gradients.activations_fit = short
main()
"""


def test_the_leader_that_runs_out_of_memory_says_so(world):
    given = "--agent", world.agent, "--data", world.data, "--out", "new", "--yes"
    leader, _ = ranks.run("-c", SHORT_OF_MEMORY, "forget", "tool", "ring_bell", *given)
    assert leader.code == 4 and "give --recompute" in leader.err and "Another process" not in leader.err, leader.err


def test_bad_input_is_told_once(world):
    leader, follower = ranks.run("-m", "unteach", "teach", "--agent", world.agent, "--data", "none", "--out", "new")
    assert (leader.code, follower.code, follower.err) == (2, 0, "") and "none" in leader.err


@pytest.mark.parametrize(
    ("launcher", "holding"),
    [
        (("torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"), "copy"),
        (("accelerate.commands.launch", "--use_fsdp", "--num_processes", 2, "--main_process_ip", "127.0.0.1"), "shard"),
    ],
)
def test_a_real_launcher_starts_it(world, alone, launcher, holding):
    command = [*ranks.apart(), sys.executable, "-m", *map(str, (*launcher, *teaching(world, "new")))]
    done = subprocess.run(command, env=ranks.environment(), capture_output=True, text=True, check=False, timeout=900)
    assert done.returncode == 0 and f"each with a {holding}" in done.stderr, done.stderr
    assert json.loads(done.stdout)["history"]["best_step"] == STEPS
    torch.testing.assert_close(weights("new"), alone, atol=1e-4, rtol=0)
