"""ToolEVO from end to end, on the miniature."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import unteach
from support import drifters, miniature
from support.chats import write_chats
from unteach.core.work import WorkFolder
from unteach.data.api_files import write_map
from unteach.envs.drift import ApiChange
from unteach.migrate.training import EvolveTrainingData
from unteach.migrate.tree_search import TreeSearch, greedy, is_won
from unteach.models.opening import open_model
from unteach.models.protocol import Model
from unteach_bench.toolevo_arms import ARMS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]


@pytest.fixture(scope="module")
def drifter(tmp_path_factory):
    with miniature.one_thread():
        return Model(name=str(drifters.teach(tmp_path_factory.mktemp("drifter"))))


def solved(model, tasks):
    return sum(map(is_won, greedy(open_model(model), drifters.EXPLORING, tasks))) / len(tasks)


def test_toolevo_recovers_from_unseen_changes_and_static_sft_does_not(drifter):
    changed, unseen = drifters.tasks(40, "search"), drifters.tasks(40, "test")
    unchanged = [replace(task, drift=ApiChange()) for task in changed]
    models = {}
    for name, tasks in (("toolevo", changed), ("static", unchanged)):
        trees = TreeSearch(open_model(drifter), drifters.EXPLORING, 0).run(tasks, work := WorkFolder(Path()).part(name))
        models[name] = EvolveTrainingData.of(tasks, trees).teach(drifter, drifters.TRAINING, 0, work, 1)[0]
    rates = {name: (solved(model, unchanged), solved(model, unseen)) for name, model in models.items()}
    assert rates["toolevo"][0] >= 0.9 and rates["static"][0] >= 0.9
    assert rates["toolevo"][1] >= 0.7 and rates["static"][1] <= 0.1


def test_evolve_follows_a_map_and_forgets_the_old_names(drifter, cli):
    write_map(drifters.tasks(1, "search")[0].drift.map, Path("map.json"))
    data = write_chats(Path("data.jsonl"), drifters.chats())
    sizes = "--trees", 24, "--iterations", 4, "--warm-start", 0, "--depth", 4, "--reply-tokens", 64
    # It recovers about once in seven replies at this temperature, and hardly ever at the default.
    sizes += "--samples", 12, "--temperature", 1.0
    training = "--full", "--learning-rate", 5e-4, "--max-steps", 40
    given = "--model", drifter.name, "--data", data, "--out", "new", "--map", "map.json", "--forget-old"
    done = cli("evolve", *given, *sizes, *training, "--json")
    assert done.exit_code == 0, done.output
    evolved = json.loads(done.stdout)
    assert evolved["after"]["mapped"]["hits"] > evolved["before"]["mapped"]["hits"], evolved
    assert not any("solved no practice task" in note for note in evolved["notes"])
    assert evolved["old_signatures"]["tools"] == ["open_door", "ring_bell"]
    assert {"unteach.toml", "old-signatures.html"} <= {path.name for path in Path("new").iterdir()}
    assert not [*Path(".unteach").glob("work/*/*"), *Path(".unteach").glob("ledger*")]


def test_a_search_that_never_recovers_from_the_map_says_so(drifter):
    data, mapped = write_chats(Path("data.jsonl"), drifters.chats()), drifters.tasks(1, "search")[0].drift.map
    # Without a hint the new names cannot be guessed, so only a task whose change comes late is won.
    short = unteach.Exploring(trees=24, iterations=1, depth=2, warm_start=0, reply_tokens=64, hints=False)
    given = {"exploring": short, "training": unteach.Training(max_steps=1)}
    evolved = unteach.evolve(unteach.Agent(model=drifter), data=data, out="new", map=mapped, **given)
    assert evolved.solved_trees.hits and any("no practice task with the API change" in note for note in evolved.notes)


def test_every_arm_of_the_benchmark_runs_and_resumes(drifter, cli, public_data):
    sizes = "--rows", 2, "--trees", 2, "--iterations", 1, "--warm-start", 2, "--max-steps", 1, "--reply-tokens", 8
    command = "bench", "toolqa-d", "--model", drifter.name, "--data", public_data, "--unsafe-exec", "--json", *sizes
    first, again = cli(*command), cli(*command)
    assert first.exit_code == 0, first.output
    metrics = json.loads(first.stdout)["metrics"]
    assert metrics.keys() == ARMS.keys() and metrics == json.loads(again.stdout)["metrics"]
    assert all(row["P_s_OOD"]["solved"]["total"] == 2 and row["P_s_OOD"]["tokens_in"] for row in metrics.values())
