"""When training stops, and which step it keeps."""

from unteach.core.history import TrainingHistory, ValidationCheck
from unteach.train.loop import with_check


def after(*checks, max_steps=9, **options):
    history = TrainingHistory()
    for step, check in enumerate(checks):
        history = with_check(history.model_copy(update={"losses": (1.0,) * step}), check, max_steps, **options)
    return history


def test_a_start_that_is_past_the_budget_loses_to_any_sound_step():
    harmed, sound = (
        ValidationCheck(distance=0, goal_met=True, within_budget=False),
        ValidationCheck(distance=0.5, goal_met=False),
    )
    assert after(harmed, sound).best_step == 1
    assert after(harmed, harmed).best_step == 0


def test_a_goal_met_too_early_ends_training_only_at_the_step_limit():
    checks = ValidationCheck(distance=1, goal_met=False), ValidationCheck(distance=0, goal_met=True)
    assert after(*checks).stop == after(*checks, min_steps=5, max_steps=1).stop == "goal"
    assert after(*checks, min_steps=5).stop is None


def test_of_the_steps_that_meet_the_goal_the_one_that_loses_least_is_kept():
    start = ValidationCheck(distance=1, goal_met=False)
    history = after(
        start, ValidationCheck(distance=0.04, goal_met=True, lost=1), ValidationCheck(distance=0, goal_met=True, lost=2)
    )
    assert (history.best_step, history.stop) == (1, None)
