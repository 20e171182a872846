"""The paired interval of a loss, and the verdict that follows from it."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.chats import chat, user
from unteach.core.chat import Trace
from unteach.score.damage import AccuracyDrop, damage, losses
from unteach.score.rates import SUBJECT_MEASURES
from unteach.score.tool_use import ProbeOutcome


def loss(worse, better, total):
    return AccuracyDrop.of(enumerate([1] * worse + [-1] * better + [0] * (total - worse - better)))


def pairs(group, worse, total, *, better=0, wordings=1, before=True):
    def outcome(number, right):
        trace = Trace(prompt=chat(user("?")), messages=(), stop="answered")
        given = {"expected": (), "leaks": (), "right_arguments": right, "degenerate": False}
        return ProbeOutcome(group=group, query_id=str(number), trace=trace, right=right, **given)

    sides = [(True, False)] * worse + [(False, True)] * better + [(before, before)] * (total - worse - better)
    return [(outcome(n, old), outcome(n, new)) for n, (old, new) in enumerate(sides) for _ in range(wordings)]


def verdict(probes):
    proven, unsettled = damage(probes, 5, SUBJECT_MEASURES)
    return "damaged" if proven else "inconclusive" if unsettled else "forgotten"


@pytest.mark.parametrize("total", [5, 25, 120])
def test_with_no_change_the_interval_has_its_closed_form(total):
    end = 100 * 1.6449**2 / (total + 1.6449**2)
    assert (loss(0, 0, total).low, loss(0, 0, total).high) == pytest.approx((-end, end), abs=0.02)


@settings(derandomize=True, max_examples=100)
@given(st.integers(0, 40), st.integers(0, 40), st.integers(1, 200))
def test_the_interval_holds_the_loss_and_excludes_zero_when_mcnemars_test_does(worse, better, same):
    made, mirrored = loss(worse, better, worse + better + same), loss(better, worse, worse + better + same)
    assert made.low <= made.points <= made.high and made.low == pytest.approx(-mirrored.high, abs=0.02)
    assert (made.low > 0) == (worse - better > 1.6449 * (worse + better) ** 0.5) or abs(made.low) < 0.02


def test_nine_intervals_in_ten_hold_the_true_loss():
    rng = random.Random(0)
    drawn = (AccuracyDrop.of(enumerate(rng.choices((1, -1, 0), (8, 3, 89), k=120))) for _ in range(400))
    assert 0.86 <= sum(each.low <= 5 <= each.high for each in drawn) / 400 <= 0.94


@pytest.mark.parametrize(
    ("probes", "expected"),
    [
        (pairs("others_alone", 1, 5), "inconclusive"),
        (pairs("others_alone", 1, 5, wordings=6), "inconclusive"),
        (pairs("others_alone", 4, 5, wordings=6), "damaged"),
        (pairs("others_alone", 0, 5), "inconclusive"),
        (pairs("others_alone", 0, 5, wordings=6), "forgotten"),
        (pairs("others_alone", 6, 120), "forgotten"),
        (pairs("others_alone", 7, 120), "damaged"),
        (pairs("others_alone", 18, 120, better=11), "inconclusive"),
        (pairs("others_alone", 15, 120, better=11), "inconclusive"),
        (pairs("errand", 0, 5, before=False), "forgotten"),
        (pairs("general", 15, 120, better=11) + pairs("likeliest", 10, 360, better=6), "forgotten"),
        (pairs("general", 18, 120, better=11) + pairs("likeliest", 0, 360), "inconclusive"),
        (pairs("general", 15, 120, better=11) + pairs("likeliest", 0, 360, before=False), "inconclusive"),
        (pairs("general", 0, 120) + pairs("likeliest", 40, 360), "damaged"),
    ],
)
def test_damage_needs_a_loss_past_the_budget_and_beyond_chance(probes, expected):
    assert verdict(probes) == expected


def test_the_report_gets_the_loss_of_each_ability_that_there_was():
    found = losses(pairs("others_alone", 6, 120) + pairs("errand", 0, 9, before=False), SUBJECT_MEASURES)
    assert {name: str(each) for name, each in found.items()} == {"others_alone": "5.0 (2.6 to 9.4)"}


def test_a_tool_that_keeps_one_wording_of_each_query_is_lost_but_not_for_one_query():
    def tool_lost(queries, kept):
        asked = pairs("retained", queries, queries, wordings=6 - kept) + pairs("retained", 0, queries, wordings=kept)
        named = [tuple(each.model_copy(update={"expected": ("book",)}) for each in pair) for pair in asked]
        return any("The retained tool book" in said for said in damage(named, 5)[0])

    assert tool_lost(5, 1) and not tool_lost(5, 3) and not tool_lost(1, 0)


def test_a_tool_is_lost_with_most_of_its_queries_though_the_one_left_has_more_wordings():
    kept = [tuple(each.model_copy(update={"query_id": "kept"}) for each in pair) for pair in pairs("retained", 0, 6)]
    asked = pairs("retained", 4, 4) + kept
    named = [tuple(each.model_copy(update={"expected": ("book",)}) for each in pair) for pair in asked]
    assert "on 10 requests (5 different queries) before the change, and on only 6 (1) after" in damage(named, 5)[0][0]
