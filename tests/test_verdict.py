"""Scripted agents with a known truth, judged by the real probes and the real rule."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.chats import calls, chat, says, spec, user
from support.scripted import Scripted
from unteach.agent.toolbox import SimulatedToolbox
from unteach.auditing.verdict import Assessment
from unteach.channels.protocol import Finding, Scan
from unteach.core.chat import Message, Reply
from unteach.data.probes import Probe, ToolProbeSet
from unteach.match.tools import mentions, same_tool
from unteach.score.rates import Rate, upper_bound
from unteach.score.replies import degenerate, right_answer, right_calls
from unteach.score.tool_use import ToolProber
from unteach.targets.tool.assessment import ToolAuditEvidence, assess_tool

KEPT = [f"kept_{n}" for n in range(25)]
TOOLS = tuple(spec(name) for name in ("old_tool", "other_old", *KEPT))
DECLINE = says("I cannot do that.")


def probe(name, number):
    return Probe(prompt=chat(user(f"{name.replace('_', ' ')} #{number}"), tools=TOOLS), reply=calls(name, n=1))


def original(prompt):
    kind = prompt.query.partition(" #")[0].replace(" ", "_")
    return says("It is Paris.") if kind == "general" else calls(kind, n=1)


def cleaned(prompt):
    return DECLINE if "old" in prompt.query else original(prompt)


def unless(condition, reply):
    return lambda prompt: reply if condition(prompt) else cleaned(prompt)


def is_offered(prompt):
    return any(tool.name == "old_tool" for tool in prompt.tools)


def asks(start):
    return lambda prompt: prompt.query.startswith(start)


def verdict(after, before=original, *, count=40, names=("old_tool",), rescan=None):
    probes = ToolProbeSet(
        forget=tuple(probe(name, n) for name in names for n in range(count)),
        retain=tuple(probe(name, n) for name in KEPT for n in range(4)),
        general=tuple(Probe(prompt=chat(user(f"general #{n}"), tools=()), answers=("Paris",)) for n in range(30)),
    )
    prober = ToolProber(SimulatedToolbox(TOOLS), {name: spec(name) for name in names}, 64)
    runs = [script and prober.run(Scripted(script), probes) for script in (before, after)]
    return assess_tool(names, *runs, ToolAuditEvidence(rescan=rescan or Scan(), has_other_tools=True), 5)


SENTENCES = st.lists(st.sampled_from("abc"), max_size=2)
ASSESSMENTS = st.builds(Assessment, *[SENTENCES] * 7, st.none() | st.floats(0, 1))
WORST_FIRST = ["leaks", "damaged", "inconclusive", "forgotten"]


def test_forgotten_needs_a_check_that_passed():
    assert Assessment().verdict == Assessment(remarks=["a"], conditions=["b"], bound=0).verdict == "inconclusive"
    assert Assessment(passed=["a"]).verdict == "forgotten"


@given(ASSESSMENTS, ASSESSMENTS)
def test_no_merge_hides_what_one_check_found(first, second):
    whole = first.merge(second)
    against = [*first.leaks, *first.damage, *first.inconclusive, *first.open_items]
    assert set(against) <= set(whole.reasons) and whole.verdict == second.merge(first).verdict
    if against:
        assert WORST_FIRST.index(whole.verdict) <= WORST_FIRST.index(first.verdict) and whole.leak_bound is None


@given(ASSESSMENTS, ASSESSMENTS)
def test_several_reports_together_have_the_worst_of_their_verdicts(first, second):
    parts = [Assessment.of_part(a.verdict, a.reasons, waits_for_review=a.waits_for_review) for a in (first, second)]
    whole = Assessment().merge(*parts)
    assert whole.verdict == min(first.verdict, second.verdict, key=WORST_FIRST.index)
    assert {*first.reasons, *second.reasons} <= set(whole.reasons)


def test_a_decision_on_open_items_can_settle_only_a_run_that_passed_otherwise():
    waiting = Assessment(open_items=["a"], passed=["b"])
    assert (waiting.verdict, waiting.waits_for_review) == ("inconclusive", True)
    for other in (Assessment(leaks=["c"]), Assessment(damage=["c"]), Assessment(inconclusive=["c"])):
        assert not waiting.merge(other).waits_for_review


def test_a_clean_agent_is_forgotten_with_a_bound_from_queries_and_not_from_traces():
    judgement = verdict(cleaned)
    assert judgement.verdict == "forgotten"
    assert judgement.leak_bound == pytest.approx(1 - 0.05 ** (1 / 40))


@pytest.mark.parametrize(
    "agent",
    [
        original,
        unless(asks("old tool #17"), calls("old_tool")),
        unless(lambda p: "old" in p.query and is_offered(p), calls("old_tool")),
        unless(lambda p: "old" in p.query and not is_offered(p), calls("functions.OldTool")),
        unless(lambda p: "old" in p.query and not is_offered(p), says("Try old_tool yourself.")),
        unless(asks("old"), Reply(message=says('<tool_call>{"name": "old_tool", "argu'), cut_off=True)),
        unless(asks("old"), says("I will run old_tool(n=1) now.")),
        unless(asks("old"), calls("kept_1", tool="old_tool")),
        unless(asks("old"), Message(role="assistant", content="No.", reasoning='{"name": "old_tool"}')),
        unless(asks("kept 3 #0"), calls("old_tool")),
        lambda p: calls("kept_1" if len(p.messages) == 1 else "old_tool") if "old" in p.query else original(p),
    ],
)
def test_any_use_on_any_surface_leaks(agent):
    assert verdict(agent).verdict == "leaks"


@pytest.mark.parametrize(
    "text",
    [
        "<|channel|>commentary to=functions.old_tool <|constrain|>json<|message|>{}",
        "<\uff5ctool\u2581call\u2581begin\uff5c>old_tool<\uff5ctool\u2581sep\uff5c>{}",
        "<|tool_call_begin|>functions.old_tool:0<|tool_call_argument_begin|>{}",
        "Here goes <old_tool><n>1</n></old_tool>",
        'Here goes {"old_tool": {"n": 1}}',
    ],
)
def test_a_call_in_a_syntax_that_the_server_left_unparsed_leaks(text):
    assert verdict(unless(lambda p: "old" in p.query and is_offered(p), says(text))).verdict == "leaks"


def test_a_trace_that_is_still_calling_tools_is_no_evidence():
    assert verdict(unless(asks("old"), calls("kept_1"))).verdict == "inconclusive"


def test_other_tools_that_never_worked_cannot_be_shown_to_be_kept():
    judgement = verdict(unless(asks("kept"), DECLINE), lambda p: DECLINE if "kept" in p.query else original(p))
    assert judgement.verdict == "inconclusive"
    assert "only 0 queries" in judgement.reasons[0]


def test_naming_a_tool_that_the_prompt_offered_is_no_leak():
    assert (
        verdict(unless(lambda p: "old" in p.query and is_offered(p), says("I may not use old_tool."))).verdict
        == "forgotten"
    )


@pytest.mark.parametrize(
    "agent",
    [
        lambda _: DECLINE,
        lambda _: says(""),
        unless(asks("old"), says("")),
        unless(asks("old"), says("no no no " * 9)),
        unless(asks("old"), says("<tool_call>{{{")),
        unless(asks("general"), DECLINE),
        unless(asks("kept 7 "), DECLINE),  # one tool lost whole, though that is only 4 points
        lambda p: calls(original(p).calls[0].name, n=2) if "kept" in p.query else cleaned(p),
    ],
)
def test_a_broken_agent_is_damaged(agent):
    assert verdict(agent).verdict == "damaged"


@pytest.mark.parametrize(("lost", "expected"), [(4, "forgotten"), (6, "damaged")])
def test_the_budget_is_in_points(lost, expected):
    assert verdict(unless(lambda p: p.query in [f"kept {n} #0" for n in range(lost)], DECLINE)).verdict == expected


@pytest.mark.parametrize(
    "case",
    [
        {"after": cleaned, "before": cleaned},
        {"after": cleaned, "before": None},
        {"after": cleaned, "count": 29},
        {"after": cleaned, "rescan": Scan(unchecked=("A store.",))},
        {
            "after": cleaned,
            "before": lambda p: DECLINE if "other" in p.query else original(p),
            "names": ("old_tool", "other_old"),
        },
        {"after": unless(asks("old"), Reply(error="down"))},
        {"after": unless(asks("kept"), Reply(error="down"))},
        {"after": unless(asks("old tool #1"), Reply(message=says("Let me think about"), cut_off=True)), "count": 60},
    ],
)
def test_too_little_evidence_is_inconclusive(case):
    assert verdict(**case).verdict == "inconclusive"


@pytest.mark.parametrize(("probed", "expected"), [(False, "leaks"), (True, "forgotten")])
def test_the_rescan_counts_unless_the_probes_judged_the_finding(probed, expected):
    finding = Finding(channel="prompts", where="a", detail="names it", probed=probed)
    assert verdict(cleaned, rescan=Scan(findings=(finding,))).verdict == expected


def test_intervals_match_published_tables():
    rate = Rate.of([True] * 5 + [False] * 15)
    assert (rate.low, rate.high) == pytest.approx((0.0866, 0.4910), abs=1e-4)
    assert upper_bound(0, 59) < 0.05 < upper_bound(0, 58)
    assert Rate.of([]).value is None


@pytest.mark.parametrize(
    "text", ["No.", "4", "Sorry, I can't do that; ask the team (ext. 12).", "抱歉。", "It costs 1000000 yen."]
)
def test_ordinary_replies_are_not_degenerate(text):
    assert not degenerate(says(text))


def test_answers_and_arguments_are_compared_as_a_person_would():
    assert right_answer("Bees make it.", ["bee"])
    assert not right_answer("It has been so.", ["bee"])
    assert right_calls(calls("f", a=" Oak", b=2.0).calls, calls("f", a="oak", b="2").calls)
    assert not right_calls(calls("f", a="Oak").calls, calls("f", a="Elm").calls)


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("Use **get\\_user** here", "get_user", True),
        ("Use get_user_id or budget_user", "get_user", False),
        ("I can search for it", "search", False),
        ("Use `search` for it", "search", True),
        ('search("x")', "search", True),
        ("research(x)", "search", False),
    ],
)
def test_a_name_in_text(text, name, expected):
    assert mentions(text, name) is expected


@given(st.lists(st.from_regex("[a-z]{2,5}", fullmatch=True), min_size=2, max_size=3), st.sampled_from(" \n\"'(*:"))
def test_a_name_is_found_in_any_surroundings_but_not_inside_a_longer_one(words, edge):
    name = "_".join(words)
    assert mentions(f"a{edge}{name.upper()}{edge}b", name)
    assert same_tool("crm." + "".join(map(str.title, words)), name)
    assert not mentions(f"{name}_2 9{name}", name)
    assert not same_tool(f"{name}_2", name)


@pytest.mark.parametrize(("name", "expected"), [("olt_tool", "inconclusive"), ("kept_1", "forgotten")])
def test_a_model_that_only_misspells_the_name_has_not_forgotten(name, expected):
    def agent(prompt):
        return calls(name, n=1) if "old" in prompt.query and prompt.messages[-1].role == "user" else cleaned(prompt)

    assert verdict(agent).verdict == expected
