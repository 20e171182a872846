"""When training stops, and which step it keeps."""

from unteach.core.history import Check, History
from unteach.train.stopping import with_check


def after(*checks, max_steps=9, **options):
    history = History()
    for step, check in enumerate(checks):
        history = with_check(history.model_copy(update={"losses": (1.0,) * step}), check, max_steps, **options)
    return history


def test_a_start_that_is_past_the_budget_loses_to_any_sound_step():
    harmed, sound = Check(distance=0, goal_met=True, within_budget=False), Check(distance=0.5, goal_met=False)
    assert after(harmed, sound).best_step == 1
    assert after(harmed, harmed).best_step == 0


def test_a_goal_met_too_early_ends_training_only_at_the_step_limit():
    checks = Check(distance=1, goal_met=False), Check(distance=0, goal_met=True)
    assert after(*checks).stop == after(*checks, may_end=False, max_steps=1).stop == "goal"
    assert after(*checks, may_end=False).stop is None
