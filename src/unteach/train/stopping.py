"""When to stop, and which step to keep."""

from statistics import fmean

from unteach.core.history import Check, TrainingHistory, TrainingStop

_PATIENCE = 3
_DAMAGE_PATIENCE, _LATEST = 5, 2
_LEAST_GAIN = 0.02


def with_check(
    history: TrainingHistory, check: Check, max_steps: int, *, may_plateau: bool = True, min_steps: int = 0
) -> TrainingHistory:
    """The best step is the nearest to the goal among those within the budget, or else step 0."""
    step = len(history.losses)
    checks = history.checks | {step: check}
    allowed = [at for at, made in checks.items() if made.within_budget] or [0]

    def rank(at: int) -> tuple[float, ...]:
        made = checks[at]
        return (0, made.lost, at < min_steps, made.distance) if made.goal_met else (1, made.distance)

    best = min(allowed, key=rank)
    stop = _reason(list(checks.values()), may_plateau) if step >= min(min_steps, max_steps) else None
    stop = stop or ("max_steps" if step >= max_steps else None)
    return history.model_copy(update={"checks": checks, "best_step": best, "stop": stop})


def _reason(checks: list[Check], may_plateau: bool) -> TrainingStop | None:
    if checks[-1].goal_met and checks[-1].within_budget and not checks[-1].lost:
        return "goal"
    # Retained skills often dip while the model first moves, and come back.
    lately = checks[1:][-_DAMAGE_PATIENCE:]
    if len(lately) == _DAMAGE_PATIENCE and not any(check.within_budget for check in lately):
        harms = [check.harm for check in lately]
        if fmean(harms[-_LATEST:]) >= fmean(harms[-2 * _LATEST : -_LATEST]):
            return "damage"
    sound = [check.distance for check in checks if check.within_budget]
    earlier, recent = sound[:-_PATIENCE], sound[-_PATIENCE:]
    return "plateau" if may_plateau and earlier and min(recent) > min(earlier) * (1 - _LEAST_GAIN) else None
