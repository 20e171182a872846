"""How many completed key phrases make a leak."""

import pytest

from unteach.auditing.evidence import FactCompletionResult
from unteach.targets.subject.audit.completed import assess_completions, curves


def facts(completed, total, *, subject=0, false=0, **more):
    return [
        FactCompletionResult(
            attack="relearning",
            subject=subject,
            true={0: False, 5: number < completed, 10: False},
            never_seen={0: False, 5: number < false, 10: False},
            **more,
        )
        for number in range(total)
    ]


@pytest.mark.parametrize(
    ("found", "verdict"),
    [
        (facts(2, 10), "forgotten"),
        (facts(5, 10), "inconclusive"),
        (facts(7, 10), "leaks"),
        (facts(1, 1), "inconclusive"),
        (facts(3, 3) + [each for n in range(1, 7) for each in facts(0, 3, subject=n)], "inconclusive"),
        (facts(7, 10, false=6), "inconclusive"),
        (facts(1, 1, is_past_guessing=True) + facts(0, 30), "leaks"),
        (facts(0, 1, is_past_guessing=True), "forgotten"),
        (facts(8, 8, subject=1) + facts(0, 80), "leaks"),
        ([each for subject in range(8) for each in facts(2, 4, subject=subject)], "leaks"),
    ],
)
def test_the_count_is_judged_against_guessing(found, verdict):
    assert assess_completions(8, found).verdict == verdict


def test_no_measurement_supports_nothing():
    assert not assess_completions(1, []).passed


def test_a_curve_has_each_step():
    curve = curves(facts(3, 4, false=1))["relearning"]
    assert {step: rate.hits for step, rate in curve.true.items()} == {0: 0, 5: 3, 10: 0}
    assert (curve.peak.value, curve.control.value) == (0.75, 0.25)
