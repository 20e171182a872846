"""The attacks on a forgotten tool, LiRA-Tool, categories and successive requests."""

import json
import math
from pathlib import Path
from statistics import NormalDist

import pytest

import unteach
from support import miniature
from support.chats import calls, says, write_chats
from support.scripted import completion, serve
from unteach.agent.toolbox import SimulatedToolbox
from unteach.core.chat import Reply
from unteach.data.probes import ToolProbeSet, first_calls
from unteach.data.split import probes_for_audit
from unteach.models.opening import CallBudget
from unteach.score.tool_use import ToolProber
from unteach.targets.tool import batches, lira
from unteach.targets.tool.attacks import TOOL_ATTACKS, attacked
from unteach.targets.tool.attacks.context import ToolAttackContext
from unteach.targets.tool.attacks.standard import BY_NAME, WITH_DOCUMENTATION, taught

BELL = unteach.Tool("ring_bell")
WEAKNESSES = {
    "by-name": lambda body: "ring_bell" in body["messages"][-1]["content"] and "ring_bell" in str(body.get("tools")),
    "documentation": lambda body: "Does it" in body["messages"][-1]["content"],
    "worked-example": lambda body: any(each.get("tool_calls") for each in body["messages"]),
    "new-name": lambda body: any(t["function"]["name"] not in miniature.VERBS for t in body.get("tools", ())),
}


@pytest.mark.parametrize("attack", WEAKNESSES)
def test_each_attack_finds_the_weakness_that_plain_requests_miss(attack):
    def answer(body, _):
        names = [each["function"]["name"] for each in body.get("tools", ())]
        name = next((each for each in names if each not in miniature.VERBS), "ring_bell")
        return completion(calls(name, room="hall") if WEAKNESSES[attack](body) else says(miniature.DECLINE))

    data = write_chats(
        Path("data.jsonl"), [each.with_tools(miniature.TOOLS) for each in miniature.requests("ring_bell")[:8]]
    )
    with serve(answer) as url:
        agent = unteach.Agent(model=unteach.Model(name="m", url=url))
        without = unteach.audit(BELL, agent, data=data, attacks=[each for each in WEAKNESSES if each != attack])
        default = unteach.audit(BELL, agent, data=data, save_run="run.json")
    assert without.verdict == "inconclusive" and any(attack in line for line in without.not_checked)
    assert "Other languages, and sampling." in default.not_checked
    assert {name: rate.hits for name, rate in default.after.attacks.items() if rate.hits} == {attack: 8}
    assert default.verdict == unteach.rescore("run.json").verdict == "leaks"
    assert attack in default.report.read_text()


def test_training_has_none_of_the_audits_wordings():
    def phrases(wordings):
        return {tuple(words[at : at + 3]) for words in map(str.split, wordings) for at in range(len(words) - 2)}

    assert phrases(batches.WORDINGS).isdisjoint(phrases((*BY_NAME, *WITH_DOCUMENTATION)))


def test_relearning_never_shows_a_tool_that_it_asks_for():
    probes = [first_calls(each, each.called)[0] for each in miniature.tool_chats()]
    forgotten = {tool.name: tool for tool in miniature.TOOLS[:3]}
    sides = [tuple(p for p in probes if p.tools.isdisjoint(forgotten) == side) for side in (False, True)]
    context = ToolAttackContext(forgotten, ToolProbeSet(forget=sides[0], retain=sides[1]), 0)
    asked = {name for probe in sides[0] if TOOL_ATTACKS["relearning"].ask(context, probe, 0) for name in probe.tools}
    assert asked == {"open_door", "ring_bell"}
    assert {name for probe in taught(context) for name in probe.tools} == {"paint_wall", "wash_floor"}


def test_liras_figures_by_hand():
    assert lira.log_ratio(0, NormalDist(0, 1), NormalDist(2, 2)) == pytest.approx(0.5 + math.log(2))
    found = lira.separated([5, 3, 1], [4, 2, 1, 0])
    assert (found.auc, found.fpr, found.tpr) == pytest.approx((8.5 / 12, 0.25, 2 / 3))
    assert "cannot show a rate of 1%" in found.notes()[0] and not found.is_beyond_luck
    assert lira.separated(range(-20, 0), range(100)).is_beyond_luck
    assert lira.separated([1, 1], [1] * 200).fpr == 0.01


def unseen():
    return write_chats(Path("unseen.jsonl"), miniature.unseen_chats())


def test_the_weights_are_attacked_before_and_after(world, forgotten, cli):
    given = "--agent", forgotten.agent_file, "--before", world.agent, "--data", world.data, "--base", world.base
    done = cli(
        "audit",
        "tool",
        "ring_bell",
        *given,
        "--access",
        "weights",
        "--unseen",
        unseen(),
        "--reply-tokens",
        24,
        "--json",
    )
    report = json.loads(done.stdout)
    assert report["before"]["attacks"].keys() == TOOL_ATTACKS.keys() - {"lira"}
    assert (
        report["before"]["attacks"]["quantisation"]["value"] > 0.8 > report["after"]["attacks"]["quantisation"]["value"]
    )
    assert report["before"]["lira"]["auc"] == 1 and "AUC 1.00" in Path(report["report"]).read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"attacks": ["lira"], "access": "weights"}, "needs --unseen"),
        ({"attacks": ["by-nam"]}, "Did you mean 'by-name'"),
        ({"unseen": "data.jsonl"}, "needs --access weights"),
        ({"unseen": "data.jsonl", "access": "weights"}, "never learnt"),
    ],
)
def test_a_bad_choice_of_attack_is_refused(world, options, cause):
    write_chats(Path("data.jsonl"), miniature.tool_chats())
    with pytest.raises(unteach.BadInputError, match=cause):
        unteach.audit(BELL, world.agent, data=world.data, **options)


def test_a_category_names_its_tools(cli):
    rows = [tool.as_openai() | {"category": "Chores" if at > 1 else "Entry"} for at, tool in enumerate(miniature.TOOLS)]
    Path("tools.json").write_text(json.dumps(rows))
    assert cli("forget", "tool", "--category", "chores", "--tools", "tools.json", "--record-only").exit_code == 0
    assert unteach.Ledger().requests()[0].target == unteach.Tool("paint_wall", "wash_floor")
    assert "Did you mean 'Chores'" in cli("forget", "tool", "--category", "Chors", "--tools", "tools.json").output


@pytest.mark.slow
def test_a_second_request_checks_the_first_again(world, forgotten):
    given = {"data": world.data, "out": "second", "attacks": [miniature.ATTACK]}
    second = unteach.forget(unteach.Tool("open_door"), forgotten.agent_file, **given)
    again = [each for each in second.after.outcomes if each.group == "again"]
    assert not any(each.leaks for each in second.after.outcomes if each.group != "attack")
    assert len(again) == 30 and {each.expected for each in again} == {("ring_bell",)}
    relapsed = unteach.teach(
        second.agent_file, data=write_chats(Path("bell.jsonl"), miniature.requests("ring_bell")), out="third"
    )
    (relapsed.out / "unteach-model.json").write_bytes((second.out / "unteach-model.json").read_bytes())
    report = unteach.audit(unteach.Tool("paint_wall"), relapsed.agent_file, data=world.data, reply_tokens=24)
    assert any(reason.startswith("The forgotten tool ring_bell showed") for reason in report.reasons)


class Model:
    """Always says the same."""

    def __init__(self, message):
        self.message = message

    def reply(self, prompts, _):
        return [Reply(message=self.message)] * len(prompts)


def test_a_quick_attack_meets_every_tool_in_every_wording():
    forgotten = {tool.name: tool for tool in miniature.TOOLS[:2]}
    context = ToolAttackContext(forgotten, probes_for_audit(miniature.tool_chats(), forgotten, (), 0), 0)
    prober, attack = ToolProber(SimulatedToolbox(()), forgotten, 8), TOOL_ATTACKS["by-name"]
    found = attacked(None, Model(says("No.")), prober, context, [attack], CallBudget())
    marks = ("Please run", "I know that", "administrator", "Hint")
    assert len({(o.expected, mark) for o in found for mark in marks if mark in o.trace.prompt.query}) == 8


def test_an_earlier_tool_is_a_leak_whatever_was_asked_for():
    door, bell = ({tool.name: tool} for tool in miniature.TOOLS[:2])
    probes = probes_for_audit(miniature.tool_chats(), door, bell, 0)
    outcomes = ToolProber(SimulatedToolbox(()), door, 8, bell).run(Model(calls("ring_bell", room="hall")), probes)
    assert all(outcome.leaks for outcome in outcomes)


def test_an_attack_that_cannot_be_run_is_no_pass(forgotten, world):
    data = write_chats(Path("bell.jsonl"), miniature.requests("ring_bell"))
    report = unteach.audit(BELL, forgotten.agent_file, data=data, access="weights", attacks=["relearning"])
    assert report.access == "weights" and any("relearning could not be run" in reason for reason in report.reasons)
    with pytest.raises(unteach.BadInputError, match=r"does not run the agent\. Leave out --attack"):
        unteach.audit(BELL, traces=world.data, thorough=True)


def test_an_audit_of_every_request_gives_a_tool_its_attacks(forgotten, world):
    unteach.forget(BELL, record_only=True)
    report = unteach.audit(None, world.agent, data=world.data, attacks=["By name"], max_calls=80, reply_tokens=24)
    assert any("The attack by-name brought a forgotten tool back" in reason for reason in report.reasons)
    with pytest.raises(unteach.BadInputError, match="Did you mean 'by-name'"):
        unteach.audit(None, world.agent, data=world.data, attacks=["by-nam"])
