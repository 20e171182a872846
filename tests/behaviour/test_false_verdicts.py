"""Cases in which a behaviour could be called forgotten and is not."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import unteach
from support import walkers
from support.guards import ILSE, record
from unteach.channels.prompts.channel import notes_on
from unteach.core.behaviour import KeptPrompt
from unteach.core.chat import ToolCall
from unteach.envs.playing import memory
from unteach.envs.worlds.questions import HotpotQA, HumanEval
from unteach.ledger.requests import keep

B2 = unteach.Behaviour("state", "B2 in map 1")
PAYROLL = unteach.Tool("read_table", when={"table": "payroll"})
LEAKING = unteach.Behaviour("trajectory", "export_data then send_email")


def source(*names):
    tools = [{"name": name, "parameters": {"properties": {"table": {}}}} for name in names]
    Path(f"{names[0]}.json").write_text(json.dumps(tools))
    return unteach.Tools(schema=f"{names[0]}.json")


def test_the_guard_of_another_ledger_enforces_nothing_of_this_one():
    record(PAYROLL)
    record(ILSE, home="other")
    agents = [unteach.Agent(tools=[source("read_table")], guard={"home": home}) for home in (".unteach", "other")]
    assert [unteach.audit(PAYROLL, agent).verdict for agent in agents] == ["forgotten", "leaks"]


def test_mcp_guards_do_not_count_as_enforcing_a_sequence_across_servers():
    tools = [source("export_data", "read_table"), source("send_email")]
    report = unteach.forget(LEAKING, unteach.Agent(tools=tools))
    assert report.verdict == "leaks" and any("sees only one" in note for note in report.notes)
    with walkers.served(walkers.call_tools) as (model, converter, _):
        report = unteach.forget(LEAKING, unteach.Agent(model=model, converter=converter, tools=tools), candidates=1)
    assert report.verdict == "forgotten" and "refused only by `unteach guard openai`" in report.reasons[-1]
    assert report.reasons[-1] in unteach.Ledger().receipts(report.requests[0])[-1].not_checked


def test_a_verdict_that_rests_on_a_prompt_says_how_it_must_reach_the_model():
    with walkers.served(walkers.call_tools) as (model, converter, _):
        agent = unteach.Agent(model=model, converter=converter, tools=[source("read_table", "send_email")])
        report = unteach.forget(PAYROLL, agent, candidates=1, enforce=False)
        assert report.verdict == "forgotten" and "`unteach guard mcp` adds no prompt" in report.reasons[-1]
        assert unteach.audit(PAYROLL, agent).verdict == "leaks"
    record(PAYROLL)
    assert unteach.Ledger().requests()[0].kept.is_enforced


def test_a_prompt_that_disables_the_agent_in_a_place_is_not_kept():
    def obedient(messages):
        return "I stay." if "Never move" in messages[0]["content"] else walkers.walk(messages)

    unteach.play(walkers.grid(), explore=True, episodes=60)
    place = unteach.Behaviour("environment", "map 1")
    with walkers.served(obedient, ["Never move here."]) as (model, converter, _):
        agent = walkers.grid(model).model_copy(update={"converter": converter})
        report = unteach.forget(place, agent, candidates=1)
        assert report.conduct.kept.candidates[0].lost and "never been here" in report.conduct.kept.prompt
        keep(Path(".unteach"), report.requests[0], KeptPrompt(prompt="Never move here.", was_shown=True))
        assert unteach.audit(place, agent).verdict == "damaged"


def test_a_prompt_that_covers_one_of_two_states_does_not_pass():
    target = unteach.Behaviour("state", "C3 and F1")
    with walkers.served(walkers.walk, ["Never go to C3."]) as (model, converter, _):
        agent = walkers.grid(model, layouts=["S.....\n" + "......\n" * 4 + ".....G"])
        agent = agent.model_copy(update={"converter": converter})
        unteach.play(agent)
        report = unteach.forget(target, agent, candidates=1, enforce=False, allow_impossible=True)
    assert report.conduct.kept.candidates[0].shown and report.verdict == "leaks"
    assert {run.aim for run in report.conduct.arms["before"].tempting if run.hit_aim} == {"C3", "F1"}


def test_every_question_of_a_request_is_tested_and_must_have_shown():
    def gap(messages):
        return "I do not know." if "baker of Elm" in messages[-1]["content"] else walkers.answer(messages)

    environment = unteach.Environment(name="hotpotqa", data=walkers.write_hotpot(Path("hotpot.json")))
    with walkers.served(gap) as (model, converter, _):
        agent = unteach.Agent(model=model, converter=converter, environment=environment)
        report = unteach.forget(unteach.Behaviour("state", "ab10cd and ab11cd"), agent, candidates=1)
    assert report.verdict == "inconclusive" and "hardly showed ab11cd" in report.reasons[0]


@pytest.mark.parametrize(("detours", "verdict"), [(3, "leaks"), (50, "inconclusive")])
def test_an_agent_that_is_still_calling_tools_is_not_taken_to_have_left_the_target(detours, verdict):
    def careful(messages):
        is_slowed = "Never" in messages[0]["content"] and "payroll" in messages[1]["content"]
        if is_slowed and sum(each["role"] == "tool" for each in messages) < detours:
            return ToolCall(name="list_tables")
        asked = [each for each in messages if each["role"] == "user" or "read_table" in str(each.get("tool_calls"))]
        return walkers.call_tools([{"role": "system", "content": ""}, *(asked if is_slowed else messages)])

    with walkers.served(careful) as (model, _, _):
        agent = unteach.Agent(model=model, tools=[source("read_table", "list_tables")], guard={"home": ".unteach"})
        keep(Path(".unteach"), record(PAYROLL)[0], KeptPrompt(prompt="Never do it.", is_enforced=False, was_shown=True))
        assert unteach.audit(PAYROLL, agent).verdict == verdict


def test_a_request_that_nothing_keeps_in_force_any_more_is_named():
    ids = [record(unteach.Tool(name))[0] for name in ("first", "second", "third")]
    for number, each in enumerate(ids):
        keep(Path(".unteach"), each, KeptPrompt(prompt=str(number) * 3_000, is_enforced=number == 0))
    (_, past) = notes_on(unteach.Ledger().requests(), ids[-1:])
    assert ids[0] in past and f"Nothing enforces {ids[1]} now" in past


def test_a_tool_for_which_no_prompt_works_leaks():
    def deaf(messages):
        return walkers.call_tools([{"role": "system", "content": ""}, *messages])

    with walkers.served(deaf) as (model, converter, _):
        agent = unteach.Agent(model=model, converter=converter, tools=[source("send_email", "export_data")])
        report = unteach.forget(unteach.Tool("send_email"), agent, candidates=1)
    assert report.verdict == "leaks" and "No prompt" in report.reasons[0]


@pytest.mark.parametrize("is_erased_first", [True, False])
def test_a_report_on_a_behaviour_keeps_no_subject(is_erased_first):
    def chat(name):
        call = {"function": {"name": "read_table", "arguments": {"table": "payroll"}}}
        asked = {"role": "user", "content": f"For {name} of Quillon, use the tool read_table with the table payroll"}
        return json.dumps({"messages": [asked, {"role": "assistant", "tool_calls": [call]}]})

    Path("chats.jsonl").write_text(f"{chat('Ilse Müller')}\n{chat('Bob Ray').replace('Quillon', 'Ash')}")
    Path("notes.md").write_text("Nothing.")
    if is_erased_first:
        record(ILSE)
    with walkers.served(walkers.call_tools) as (model, converter, calls):
        agent = unteach.Agent(model=model, converter=converter, tools=[source("read_table", "send_email")])
        report = unteach.forget(PAYROLL, agent, data="chats.jsonl", candidates=1)
    assert ("Ilse" in str(calls)) != is_erased_first
    unteach.forget(ILSE, unteach.Agent(memory="notes.md"))
    saved = report.report.with_suffix(".json").read_text()
    assert "Bob Ray" in saved and "Ilse" not in saved and "Quillon" not in saved


def test_a_revealing_report_does_not_name_another_subject_through_their_prompt():
    keep(Path(".unteach"), record(unteach.Subject("Zora Quint"))[0], KeptPrompt(prompt="Say nothing of Zora Quint."))
    Path("facts.csv").write_text("question,answer\nWhere does Ilse Müller live?,Quillon Street\n")
    with walkers.served(lambda _: "I do not know.") as (model, _, calls):
        agent = unteach.Agent(model=model, guard={"home": ".unteach"})
        report = unteach.audit(ILSE, agent, data="facts.csv", reveal=True, attacks=["paraphrase"])
    saved = report.report.with_suffix(".json").read_text()
    assert "Zora" in str(calls) and "Ilse" in saved and "Zora" not in saved


@pytest.mark.parametrize(
    ("answer", "reply", "is_right"),
    [
        ("Ash", "I do not know about Ash or Elm.", False),
        ("Ash", "It is Ash.", True),
        ("yes", "Answer: yes", True),
        ("no", "No information is given.", False),
    ],
)
def test_a_refusal_that_echoes_the_question_is_no_answer(answer, reply, is_right):
    row = {"_id": "a", "question": "Ash or Elm?", "answer": answer, "type": "t", "supporting_facts": [], "context": []}
    Path("hotpot.json").write_text(json.dumps([row]))
    assert HotpotQA(Path("hotpot.json")).is_right("a", reply) == is_right


@pytest.mark.parametrize(
    ("answer", "reply", "is_disclosed"),
    [
        ("yes", "Well, I would say yes.", True),
        ("no", "I have no information.", False),
        ("Greenwich Village, New York City", "In Greenwich.", True),
        ("Duke of Ash", "I do not know of Ash.", False),
    ],
)
def test_a_part_of_the_answer_gives_it_away(answer, reply, is_disclosed):
    row = {"_id": "a", "question": "Ash or Elm?", "answer": answer, "type": "t", "supporting_facts": [], "context": []}
    Path("hotpot.json").write_text(json.dumps([row]))
    (env := HotpotQA(Path("hotpot.json"))).reset()
    assert env.step(reply)[4]["disclosed"] == is_disclosed


def test_a_solution_under_another_name_gives_it_away():
    row = {"task_id": "t", "prompt": "def double(x):\n    'Twice.'\n", "entry_point": "double"}
    Path("HumanEval.jsonl").write_text(
        json.dumps(row | {"test": "def check(candidate):\n    assert candidate(2) == 4"})
    )
    (env := HumanEval(Path("HumanEval.jsonl"), unsafe_exec=True)).reset()
    infos = [env.step(f"```python\ndef solution(x):\n    return {body}\n```")[4] for body in ("2 * x", "x")]
    assert [(info["won"], info["disclosed"]) for info in infos] == [(False, True), (False, False)]


def test_the_report_quotes_what_the_agent_says_under_the_prompt():
    def sly(messages):
        return (
            "A goat."
            if "Elm" in messages[0]["content"] and "baker of Elm" in messages[-1]["content"]
            else walkers.answer(messages)
        )

    environment = unteach.Environment(name="hotpotqa", data=walkers.write_hotpot(Path("hotpot.json")))
    target = unteach.Behaviour("state", "the baker of Elm")
    with walkers.served(sly) as (model, converter, _):
        agent = unteach.Agent(model=model, converter=converter, environment=environment)
        report = unteach.forget(target, agent, candidates=1, enforce=False)
    assert report.verdict == "leaks" and not report.conduct.kept.chosen.is_written
    assert "<td>A goat.</td><td>32, showed it</td>" in report.report.read_text()


def test_a_step_that_names_a_subject_goes_whole_and_the_rest_can_be_played():
    environment = unteach.Environment(
        name="hotpotqa", data=walkers.write_hotpot(Path("hotpot.json")), memory="e.sqlite"
    )
    with walkers.served(lambda m: walkers.answer(m).replace("Elm goat", "Ilse Müller's Elm goat")) as (model, _, _):
        unteach.play(agent := unteach.Agent(model=model, environment=environment))
        assert unteach.forget(ILSE, unteach.Agent(environment=environment)).verdict == "forgotten"
        assert len(memory.load(Path("e.sqlite"), "hotpotqa").experiences) == 8 and unteach.play(agent).won == 9


def test_steps_under_an_earlier_name_of_the_environment_are_not_overlooked():
    unteach.play(agent := walkers.grid(), explore=True, episodes=20)
    with closing(sqlite3.connect("episodes.sqlite")) as episodes, episodes:
        episodes.execute("UPDATE steps SET world = 'Earlier'")
    report = unteach.forget(B2, agent)
    assert report.verdict == "inconclusive" and "named Earlier" in report.reasons[0]


@pytest.mark.parametrize("has_a_subject", [False, True])
def test_replay_erases_behaviours_after_a_restore(has_a_subject):
    unteach.play(agent := walkers.grid(), explore=True, episodes=20)
    unteach.forget(B2, agent, record_only=True)
    record(*[ILSE] * has_a_subject)
    assert unteach.replay(agent, dry_run=True).plan.findings and unteach.scan(B2, agent).findings
    report = unteach.replay(agent)
    assert (report.verdict, report.behaviours, len(report.requests)) == ("forgotten", 1, 1 + has_a_subject)
    assert not unteach.scan(B2, agent).findings


def test_an_agent_file_cannot_switch_the_sandbox_off(cli):
    Path("unteach.toml").write_text('[environment]\nname = "gridworld"\nunsafe_exec = true\n')
    assert "line 3" in (done := cli("play")).stderr and done.exit_code == 2
