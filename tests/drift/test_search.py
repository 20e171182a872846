"""ToolEVO's search, notes and lessons, on scripted models."""

import itertools
import math
from dataclasses import replace
from pathlib import Path

import pytest

import unteach
from support import miniature
from support.chats import calls, chat, result, says, spec, user
from support.scripted import Scripted
from unteach.agent.notes import UPDATE_TOOL
from unteach.agent.toolbox import SimulatedToolbox
from unteach.core.chat import Reply, openai_messages
from unteach.core.settings import Exploring
from unteach.core.work import WorkFolder
from unteach.envs.drift import ApiChange, generate
from unteach.migrate import training
from unteach.migrate.tasks import ApiTask, exact_match, recorded
from unteach.migrate.training import EvolveTrainingData, demonstrated, demonstrations
from unteach.migrate.tree_search import SearchTree, TreeSearch
from unteach.models.protocol import Model

LEFT, RIGHT = calls("go", way="left"), calls("go", way="right")
GO = spec("go", "way")
MAZE = ApiTask(chat(user("Where is it?"), tools=(GO,)), lambda: SimulatedToolbox([GO]), "here")
RING = recorded(
    chat(user("Ring."), calls("ring", room="hall"), result("rung"), says("Done."), tools=(spec("ring", "room"),))
)
RENAMED = replace(RING, drift=ApiChange(generate(RING.prompt.tools, 0, ["tool_renamed"])))
NEW = RENAMED.drift.map.tools[0].new


class Forking(Scripted):
    """Goes left with a prior of 0.9 and right with 0.2. Only right leads to the answer."""

    def __init__(self):
        super().__init__(self.next)
        self.asked = 0

    def next(self, prompt):
        self.asked += 1
        if prompt.messages[-1].role == "user":
            return (
                Reply(message=LEFT, log_prob=math.log(0.9))
                if self.asked % 2
                else Reply(message=RIGHT, log_prob=math.log(0.2))
            )
        return Reply(message=says("here" if prompt.messages[-2] == RIGHT else "lost"), log_prob=0.0)


def searched(model, iterations, tasks=(MAZE,)):
    return TreeSearch(model, Exploring(iterations=iterations), 0).run(tasks, WorkFolder(Path()))


def test_the_search_agrees_with_a_tree_worked_by_hand():
    # 1: both children are rolled out, to -1 and +1. The answers are cached, with no visits.
    (tree,) = searched(model := Forking(), 1)
    assert [(n.parent, n.visits, n.value) for n in tree.nodes] == [
        (0, 2, 0),
        (0, 1, -1),
        (0, 1, 1),
        (1, 0, 0),
        (2, 0, 0),
    ]
    # Left: -1 + 1.25 * 0.9 * sqrt(2) / 2. Right: 1 + 1.25 * 0.2 * sqrt(2) / 2.
    assert [tree.score(1), tree.score(2)] == pytest.approx([-0.2045, 1.1768], abs=1e-4)
    # Right is then chosen while 1 + 0.25 * sqrt(n + 1) / (n + 1) > -1 + 0.5625 * sqrt(n + 1): up to n = 12 visits.
    (tree,) = searched(model, 13)
    assert [(n.visits, n.value) for n in tree.nodes] == [(14, 12), (1, -1), (13, 13), (0, 0), (12, 12)]
    (tree,) = searched(model, 14)
    assert [(n.visits, n.value) for n in tree.nodes] == [(15, 11), (2, -2), (13, 13), (1, -1), (12, 12)]
    # Each run took up the saved tree, siblings were one batch, and duplicates were dropped.
    assert [len(batch) for batch in model.batches] == [2, 4] and tree.samples == 6


def test_trees_share_each_batch():
    searched(model := Forking(), 2, [MAZE] * 3)
    assert [len(batch) for batch in model.batches] == [6, 12]


def test_each_branch_has_its_own_state():
    class Counter:
        tools, steps = (GO,), ""

        def call(self, call):
            self.steps += call.arguments["way"][0]
            return self.steps

    sides = iter([LEFT, RIGHT] * 20)
    model = Scripted(lambda prompt: next(sides) if len(prompt.messages) < 5 else says("lost"))
    (tree,) = searched(model, 1, [replace(MAZE, tools=Counter)])
    assert [node.turn[1].content for node in tree.nodes[1:7]] == ["l", "r", "ll", "lr", "rl", "rr"]


def test_an_endless_episode_is_lost_at_the_depth():
    (tree,) = TreeSearch(Scripted(lambda _: LEFT), Exploring(depth=3), 0).walk([MAZE])
    assert [node.reward for node in tree.nodes] == [None, None, None, -1]


def test_a_call_that_fails_twice_alike_loses_and_a_mended_one_does_not():
    old = calls("ring", room="hall")
    (tree,) = TreeSearch(Scripted(lambda _: old), Exploring(), 0).walk([RENAMED])
    assert [node.reward for node in tree.nodes] == [None, None, -1]
    turns = iter([old, calls(NEW, place="hall"), calls(NEW, room="hall")])
    (tree,) = TreeSearch(Scripted(lambda _: next(turns)), Exploring(), 0).walk([RENAMED])
    assert [node.reward for node in tree.nodes] == [None, None, None, 1]


@pytest.mark.parametrize("seed", range(8))
def test_a_rollout_follows_the_sibling_whose_call_worked(seed):
    siblings = itertools.cycle([calls("run", way="left"), says("lost"), RIGHT])
    steps = {1: lambda: LEFT, 2: lambda: next(siblings), 3: lambda: says("here")}
    model = Scripted(lambda prompt: steps[len(prompt.messages) // 2]())
    (tree,) = TreeSearch(model, Exploring(iterations=1, samples=3), seed).run([MAZE], WorkFolder(Path()))
    assert [tree.history(win)[2] for win in tree.wins()] == [RIGHT]


def test_a_recorded_task_is_won_by_the_same_calls_alone():
    def reward(task, reply):
        return task.reward([reply, *task.episode().results(reply, None)])

    assert [reward(RING, calls("ring", room=room)) for room in ("Hall", "shed")] == [1, -1]
    assert [reward(RENAMED, calls(name, room="hall")) for name in ("ring", NEW)] == [None, 1]
    assert reward(RENAMED, calls(NEW, place="hall")) is None and RENAMED.reward([says("Done.")]) == -1
    assert reward(replace(RENAMED, reflects=False), calls(NEW, place="hall")) == -1


def test_a_lesson_keeps_the_failed_call_and_the_recovery_but_learns_no_blunder():
    first, notice, *recovery = demonstrated(RENAMED)
    blunder = [calls(NEW, place="hall"), result(f"Error: wrong arguments for {NEW}.")]
    early, late = training.as_examples(RENAMED, [first, notice, *blunder, first, notice, *recovery])
    assert [m.learn for m in early.messages if m.role == "assistant"] == [True, False, False, True]
    assert [m.content for m in late.messages if m.role == "assistant" and m.learn] == ["Done."]
    assert [NEW in each.tools[-1].description for each in (early, late)] == [False, True]


def test_siblings_become_a_pair():
    replies = iter([calls("ring", room="hall"), says("No.")])
    (tree,) = searched(Scripted(lambda _: next(replies)), 1, [RING])
    ((better, worse),) = training.pairs(RING, tree)
    assert (
        better.messages[-1].calls
        and worse.messages[-1].content == "No."
        and better.messages[:-1] == worse.messages[:-1]
    )
    assert training.paths(RING, tree)[0].messages[-1].content == "Done." and not training.paths(RING, SearchTree())


def test_a_course_runs_to_its_end_though_the_model_wrote_its_lessons(world, monkeypatch):
    # The miniature's loss lies either side of the real goal, from one processor to the next.
    monkeypatch.setattr("unteach.channels.weights.teaching._GOAL_LOSS", goal := 0.1)
    known = EvolveTrainingData([each.with_tools(miniature.TOOLS) for each in miniature.tool_chats()[:4]])
    history = known.teach(Model(name=str(world.taught)), unteach.Training(max_steps=3), 0, WorkFolder(Path()), 1)[1]
    assert history.checks[0].distance < goal, "low enough for `teach` to stop at once"
    assert (history.best_step, history.stop) == (3, "max_steps")


def test_every_demonstration_wins_and_no_note_holds_a_value():
    for seed in range(30):
        task = replace(RING, drift=ApiChange(generate(RING.prompt.tools, seed)))
        history = demonstrated(task)
        assert task.reward(history) == 1
        assert "hall" not in str([c.arguments for m in history for c in m.calls if c.name == UPDATE_TOOL])
    assert demonstrations([RING], 12, 0) == demonstrations([RING], 12, 0) != demonstrations([RING], 12, 1)


def test_a_note_is_kept_once_confirmed_and_dropped_when_it_fails():
    notes, tools = unteach.Notes("notes.json"), [tool.as_openai() for tool in RING.prompt.tools]
    history = demonstrated(RENAMED)
    unconfirmed = openai_messages([calls(UPDATE_TOOL, note="ring is now chime(room)"), result(notes.result)])
    assert "chime" in notes.tools(tools, unconfirmed)[-1]["function"]["description"]
    notes.review(tools, unconfirmed)
    assert notes.kept() == []
    notes.review(tools, openai_messages(history))
    assert NEW in unteach.Notes("notes.json").tools(tools)[-1]["function"]["description"]
    notes.review(tools, openai_messages([calls(NEW, room="attic"), result("Error: nobody is in the attic.")]))
    assert notes.kept()
    for failure in ("Error: there is no such tool.", "Unknown tool: it", f"The tool {NEW} has been retired."):
        notes.review(tools, openai_messages(history))
        notes.review(tools, openai_messages([calls(NEW, room="hall"), result(failure)]))
        assert notes.kept() == []


@pytest.mark.parametrize(
    ("given", "wanted", "is_right"),
    [("96", "96.0", True), ("-1.39 %", "-1.39%", True), ("1.39%", "-1.39%", False), ("2.05", "205", False),
     ("The Bronx.", "bronx", True), ("$1.50", "$150", False), ("-2 C", "2 C", False), ("NaN", "nan", True)],
)  # fmt: skip
def test_exact_match_keeps_signs_and_points(given, wanted, is_right):
    assert exact_match(given, wanted) == is_right
