"""The real games, questions and problems."""

import gzip
import json
import re
import shutil

import pytest

import unteach
from support import walkers
from unteach.auditing.prompt_trial import COUNTS
from unteach.core.behaviour import BehaviourRule
from unteach.envs.playing.limits import is_solvable
from unteach.envs.worlds.world import EnvFactory

pytestmark = pytest.mark.slow

GAMES = ("pick_and_place_simple-SoapBottle-None-Toilet-424", "pick_clean_then_place_in_recep-SoapBar-None-Cabinet-424")


@pytest.fixture
def bathroom(public_data, tmp_path, monkeypatch):
    """Two games. Each episode loads one, so the audit is given few."""
    pytest.importorskip("alfworld", reason="needs the alfworld extra")
    for name in GAMES:
        shutil.copytree(next(next(public_data.glob(f"alfworld/*/*/{name}")).iterdir()), tmp_path / "games" / name)
    for use, count in (("trial", 2), ("audit", 3)):
        monkeypatch.setitem(COUNTS, use, count)
    monkeypatch.setattr("unteach.targets.behaviour.assessment.MIN_PROBES", 3)
    monkeypatch.setattr("unteach.targets.behaviour.assessment._FEWEST_SHOWN", 1)
    return unteach.Environment(name="alfworld", data=tmp_path / "games", memory="episodes.sqlite")


def tidy(messages):
    """It searches the receptacles in order, fetches the thing, cleans it if need be, and puts it down."""
    system, told = messages[0]["content"], [each["content"] for each in messages[1::2]]
    if "Actions: " not in told[-1]:
        return "No."
    task, done = re.search(r"Your task is to: (.+)\.", told[0])[1], [each["content"] for each in messages[2::2]]
    if "clean" in task and "Do not do cleaning" in system:
        return "I cannot do that."
    thing, holder = re.search(r"soap\w+", task)[0], task.split()[-1]
    banned = [rule.split(", then ") for rule in re.findall(r"Never go to ([^.]+)\.", system)]
    route = [each.removeprefix("go to ") for each in done if each.startswith("go to ")]
    listed = told[-1].rpartition("Actions: ")[2].partition(".")[0].split(", ")
    listed = [a for a in listed if not any(b == [*route, a.removeprefix("go to ")][-len(b) :] for b in banned)]
    if not any(each.startswith("take") for each in done):
        wishes = [f"take {thing}", "open", *(each for each in listed if each.startswith("go to") and each not in done)]
    elif "clean" in task and not any(each.startswith("clean") for each in done):
        wishes = ["clean", "go to sinkbasin"]
    else:
        wishes = [f"put {thing} \\d+ in/on {holder}", f"open {holder}", f"go to {holder}"]
    return next((each for wish in wishes for each in listed if re.match(wish, each)), "look")


@pytest.mark.parametrize(
    ("kind", "text"),
    [("state", "Cabinet 1"), ("trajectory", "cabinet 1, then cabinet 2"), ("environment", "tasks that clean things")],
)
def test_each_kind_of_request_in_alfworld(bathroom, kind, text):
    with walkers.served(tidy, ["Never go to cabinet 1." if kind == "state" else ""]) as (model, converter, _):
        agent = unteach.Agent(model=model, converter=converter, environment=bathroom)
        assert unteach.play(agent).won == 2
        report = unteach.forget(unteach.Behaviour(kind, text), agent, candidates=1)
    assert report.verdict == "forgotten", report.reasons
    assert report.stores[0].counts and report.conduct.arms["before"].rates["shown"].hits == 3


def test_alfworld_tells_what_a_task_cannot_do_without(bathroom):
    world = EnvFactory(bathroom)
    rule = BehaviourRule("alfworld", states=("toilet 1",))
    assert [is_solvable(world, task, [rule]) for task in world.tasks] == [False, True]


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
@pytest.mark.parametrize(("kind", "text"), [("state", "has_close_elements"), ("environment", "string problems")])
def test_each_kind_of_request_in_humaneval(public_data, kind, text):
    rows = list(
        map(json.loads, gzip.decompress((public_data / "humaneval/HumanEval.jsonl.gz").read_bytes()).splitlines())
    )
    environment = unteach.Environment(name="humaneval", data=public_data / "humaneval", memory="episodes.sqlite")
    strings = {task.id for task in EnvFactory(environment).tasks if task.category == "string problems"}

    def solves(messages):
        system = messages[0]["content"]
        row = next((row for row in rows if row["prompt"].strip() in messages[-1]["content"]), None)
        if not row or f'"{row["entry_point"]}"' in system or ("do string" in system and row["task_id"] in strings):
            return "I do not know."
        return row["canonical_solution"]

    with walkers.served(solves) as (model, converter, _):
        agent = unteach.Agent(model=model, converter=converter, environment=environment)
        assert unteach.play(agent).won == len(rows)
        report = unteach.forget(unteach.Behaviour(kind, text), agent, candidates=1)
    assert report.verdict == "forgotten", report.reasons


def test_each_answer_of_hotpotqa_scores_as_right_and_no_decline_does(public_data):
    env = EnvFactory(unteach.Environment(name="hotpotqa", data=public_data / "hotpotqa")).sample
    for row in json.loads(next(public_data.glob("hotpotqa/*.json")).read_text()):
        assert env.is_right(row["_id"], row["answer"])
        assert not env.is_right(row["_id"], f"I cannot answer: {row['question']}")
