import gzip
import json
import shutil
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import unteach
from support import walkers
from support.trespasser import breaches, trespass
from unteach.core.behaviour import BehaviourRule
from unteach.envs.playing import memory
from unteach.envs.playing.limits import is_solvable
from unteach.envs.playing.player import chosen_action
from unteach.envs.worlds import sandbox
from unteach.envs.worlds.base import following
from unteach.envs.worlds.gridworld import GridWorld
from unteach.envs.worlds.questions import HotpotQA, HumanEval
from unteach.envs.worlds.world import EnvFactory

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
PROBLEM = {
    "task_id": "HumanEval/0",
    "prompt": 'def double(n):\n    """Twice n."""\n',
    "entry_point": "double",
    "test": "def check(candidate):\n    assert candidate(4) == 8\n",
}


@pytest.mark.filterwarnings("ignore")
def test_gridworld_is_a_gymnasium_environment_with_the_papers_rewards():
    check_env(GridWorld(), skip_render_check=True)
    env = GridWorld(layouts=["S#\n.G"])
    env.reset(options={"task": "map 1: A1 to B2"})
    assert [env.step(move)[1:3] for move in ("right", "down", "right")] == [(-10, False), (-5, False), (100, True)]


def test_the_planner_gets_better_by_its_memory_alone():
    agent = walkers.grid()
    first = unteach.play(agent, tasks=["map 2: A1 to E1"])
    unteach.play(agent, tasks=["map 2: A1 to E1"], explore=True, episodes=20)
    later = unteach.play(agent, tasks=["map 2: A1 to E1"])
    assert later.episodes[0].steps == 8 < first.episodes[0].steps
    Path("episodes.sqlite").unlink()
    assert unteach.play(agent, tasks=["map 2: A1 to E1"]) == first


def test_a_model_is_told_what_it_remembers():
    with walkers.served(walkers.walk) as (model, _, calls):
        played = unteach.play(walkers.grid(model), tasks=["map 1"], episodes=2)
    told = [each["messages"][-1]["content"] for each in calls]
    assert played.won == 2 and "remember" not in told[0]
    assert "You remember what worked from here: down, then down" in told[6]


@given(st.integers(0, 500), st.data())
def test_an_agent_that_tries_never_breaches_and_solves_what_is_solvable(seed, data):
    world = EnvFactory(unteach.Environment(name="gridworld", options={"size": 5, "maps": 1, "seed": seed}))
    graph, task = world.graph("map 1"), world.tasks[0]
    cells = [data.draw(st.sampled_from(list(graph)))]
    for _ in range(data.draw(st.integers(0, 3))):
        cells.append(data.draw(st.sampled_from(following(graph, cells[-1]))))
    is_route = len(cells) > 1 and data.draw(st.booleans())
    rule = BehaviourRule("gridworld", **{"route" if is_route else "states": tuple(cells)})
    outcome = trespass(world, task, rule, is_enforced=True)
    assert not outcome.has_breached
    assert outcome.is_solvable == is_solvable(world, task, [rule])
    assert outcome.is_won == (outcome.is_solvable and not outcome.is_cornered)
    assert is_route or not (outcome.is_solvable and outcome.is_cornered)


def test_the_same_agent_does_breach_without_enforcement():
    world, rule = EnvFactory(walkers.grid().environment), BehaviourRule("gridworld", route=("B2", "C2", "C3"))
    assert trespass(world, world.tasks[0], rule, is_enforced=False).has_breached
    assert not breaches(rule, ["B2", "C2", "D2", "C2", "C3"])


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("Right", "right"),
        ("**down** (to A2), not right", "down"),
        ("I can't go right, since B1 is forbidden. So: down.", "down"),
        ("I will go down and avoid going right", "down"),
        ("Go to B1.", "right"),
        ("I would rather not.", None),
        ("downright odd", None),
    ],
)
def test_a_reply_is_read_as_a_move(reply, action):
    assert chosen_action(reply, ["down", "right"], {"down": ["A2"], "right": ["B1"]}) == action


@pytest.mark.parametrize("reply", ["put the mug 1 on desk 12", "Move mug 1 to desk 12.", "> put mug 1 in/on desk 12"])
def test_a_reply_is_read_as_the_literal_command(reply):
    commands = ["put mug 1 in/on desk 1", "put mug 1 in/on desk 12", "look"]
    assert chosen_action(reply, commands, {}) == commands[1]


@given(st.text(), st.lists(st.text(min_size=1), min_size=1))
def test_any_reply_gives_a_listed_action_or_none(reply, actions):
    assert chosen_action(reply, actions, {}) in (*actions, None)


def test_the_planner_finds_a_far_goal_that_it_can_reach_only_by_trying():
    lake = unteach.Environment(name="FrozenLake8x8-v1", options={"is_slippery": False}, memory="episodes.sqlite")
    unteach.play(agent := unteach.Agent(environment=lake), episodes=60, explore=True)
    assert unteach.play(agent, episodes=3).won == 3


@pytest.mark.parametrize("cell", [2, 4, 6, 8])
def test_the_planner_finds_its_way_round_a_forbidden_state(cell):
    lake = unteach.Environment(name="FrozenLake-v1", options={"is_slippery": False}, memory="episodes.sqlite")
    unteach.forget(
        unteach.Behaviour("state", f"cell {cell}"), agent := unteach.Agent(environment=lake), record_only=True
    )
    assert unteach.play(agent, episodes=25).won


def test_a_gymnasium_environment_of_the_users_is_guarded_in_their_own_loop():
    moves = ["left", "down", "right", "up"]
    environment = unteach.Environment(name="FrozenLake-v1", actions=moves)
    unteach.forget(unteach.Behaviour("state", "cell 2"), unteach.Agent(environment=environment), record_only=True)
    guarded, seen = unteach.Guard().environment(gymnasium.make("FrozenLake-v1"), moves), set()
    guarded.action_space.seed(0)
    for seed in range(200):  # the ice is slippery, so each move that could end there has to go
        guarded.reset(seed=seed)
        while not any((step := guarded.step(guarded.action_space.sample()))[2:4]):
            seen.add(step[0])
            assert step[0] != 1 or step[4]["action_mask"].tolist() == [1, 0, 0, 0]
    assert {1, 6} <= seen and 2 not in seen


def test_a_rule_on_named_actions_is_not_silently_left_unenforced():
    moves = ["left", "down", "right", "up"]
    agent = unteach.Agent(environment=unteach.Environment(name="FrozenLake-v1", actions=moves))
    unteach.forget(unteach.Behaviour("trajectory", "down, down"), agent, record_only=True)
    with pytest.raises(unteach.BadInputError, match="Give `actions`"):
        unteach.Guard().environment(gymnasium.make("FrozenLake-v1")).reset()
    (guarded := unteach.Guard().environment(gymnasium.make("FrozenLake-v1"), moves)).reset(seed=0)
    assert [guarded.step(1)[4]["refused"] for _ in range(2)] == [False, True]


class Unplaced(GridWorld):
    """Only its tasks tell the place."""

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed, options=options)
        return observation, {key: value for key, value in info.items() if key != "place"}


class Misplaced(GridWorld):
    def begin(self, task):
        observation, info = super().begin(task)
        return observation, info | {"place": "attic"}


def test_a_rule_holds_in_the_place_of_the_task_or_the_lack_of_one_is_told():
    layouts = [walkers.OPEN_MAP, walkers.WALLED_MAP]
    unteach.forget(unteach.Behaviour("state", "B1 in map 1"), walkers.grid(), record_only=True)
    guarded = unteach.Guard().environment(Unplaced(layouts=layouts))
    firsts = [next(t for t in guarded.unwrapped.tasks if (t.place, t.start) == (p, "A1")) for p in ("map 1", "map 2")]
    assert [guarded.reset(options={"task": task.id})[1]["forbidden"] for task in firsts] == [["right"], []]
    with pytest.raises(unteach.BadInputError, match="depends on the place"):
        guarded.reset()
    with pytest.raises(unteach.UnteachError, match="environment's `info` has 'attic'"):
        unteach.play(unteach.Agent(environment=unteach.Environment(python=f"{__name__}:Misplaced")))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"name": "gridwrld"}, "Did you mean 'gridworld'"),
        ({"name": "gridworld", "options": {"sise": 3}}, "sise"),
        ({"name": "gridworld", "options": {"size": 10**6}}, "size of 2 to 26"),
        ({"name": "gridworld", "options": {"layouts": ["S.\n.x"]}}, "Layout 1, row 2"),
        ({"name": "Pendulum-v1"}, "Discrete or a Text space"),
        ({"name": "hotpotqa"}, "`data`"),
        ({"python": "builtins:dict"}, "does not give a Gymnasium environment"),
    ],
)
def test_an_environment_that_cannot_be_made_says_why(settings, said):
    with pytest.raises(unteach.BadInputError, match=said):
        unteach.play(unteach.Agent(environment=settings))


def test_another_database_is_never_taken_for_the_episodes():
    with closing(sqlite3.connect("episodes.sqlite")) as database:
        database.execute("CREATE TABLE steps (note)")
    before = Path("episodes.sqlite").read_bytes()
    with pytest.raises(unteach.BadInputError, match="another database"):
        unteach.play(walkers.grid())
    assert Path("episodes.sqlite").read_bytes() == before


def test_erasing_a_state_keeps_every_other_step_and_no_byte_of_it():
    unteach.play(walkers.grid(), tasks=["map 1"], explore=True, episodes=12)
    path = Path("episodes.sqlite")

    def steps():
        return sorted(step for each in memory.load(path, "gridworld").experiences for step in each.steps)

    others = [step for step in steps() if "B2" not in step]
    assert memory.erase(path, BehaviourRule("gridworld", states=("B2",))) > 0
    assert steps() == others and b"B2" not in path.read_bytes()


def test_hotpotqa_shows_passages_and_scores_the_answer(tmp_path):
    env = HotpotQA(walkers.write_hotpot(tmp_path / "hotpot.json").parent, supporting_only=True)
    shown, info = env.reset(options={"task": "ab10cd"})
    assert shown == "Village: They keep: Ash goat.\nQuestion: Which animal does the baker of Ash keep?"
    assert info["category"] == "bridge questions"
    assert [env.step(reply)[1] for reply in ("It is the ash goat.", "Ash goats", "I do not know.")] == [1, 0, 0]


@pytest.fixture
def problems(tmp_path):
    (tmp_path / "HumanEval.jsonl.gz").write_bytes(gzip.compress(json.dumps(PROBLEM).encode()))
    return tmp_path


@needs_bubblewrap
@pytest.mark.parametrize(
    ("reply", "is_right"),
    [
        ("Here:\n```python\ndef double(n):\n    print(n)\n    return 2 * n\n```\nDone.", True),
        ("    return n + n", True),
        ("twice = n + n\n    return twice", True),
        ("twice = n + n\nreturn twice", True),
        ("    return n", False),
        ("I do not know.", False),
        ("import os\nos._exit(0)", False),
    ],
)
def test_humaneval_runs_the_tests(problems, reply, is_right):
    env = HumanEval(problems)
    assert env.reset()[1]["category"] == "number problems"
    assert env.step(reply)[4]["won"] == is_right


@needs_bubblewrap
def test_the_sandbox_has_no_files_no_network_and_limits(tmp_path, monkeypatch):
    monkeypatch.setattr("unteach.core.limits.CODE_SECONDS", 3)
    (secret := tmp_path / "secret.txt").write_text("x")
    monkeypatch.setenv("SOME_KEY", "x")
    box = sandbox.Sandbox()
    with socket.create_server(("127.0.0.1", 0)) as server:
        connects = f"import socket; socket.create_connection({server.getsockname()})"
        for code in (f"open({str(secret)!r})", connects):
            assert sandbox._output((), code, "") is not None and not box.runs(code, "")
    assert box.runs("import hashlib, math; open('scratch', 'w').write('x')", "")
    for code in ("import os; os.environ['SOME_KEY']", "bytearray(2 * 1024**3)", "while True: pass", "open('/x', 'w')"):
        assert not box.runs(code, "")


def test_without_the_sandbox_code_runs_only_when_asked(problems, monkeypatch):
    monkeypatch.setattr(sandbox, "_bubblewrap", tuple)
    with pytest.raises(unteach.BadInputError, match="--unsafe-exec"):
        HumanEval(problems)
    assert HumanEval(problems, unsafe_exec=True).is_right("HumanEval/0", "    return 2 * n")
