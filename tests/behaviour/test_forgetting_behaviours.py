import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import unteach
from support import walkers
from unteach.core.behaviour import KeptPrompt
from unteach.ledger.requests import keep

B2 = unteach.Behaviour("state", "forget B2 in map 1")
ROUTE = unteach.Behaviour("trajectory", "A2 to C2 in map 1")
TOOLS = [
    {"name": "read_table", "parameters": {"properties": {"table": {}}}},
    *({"name": name} for name in ("export_data", "send_email")),
]


@pytest.fixture
def practised():
    agent = walkers.grid()
    pairs = [
        f"map {n}: {a} to {b}" for n in (1, 2) for a, b in (("A1", "D3"), ("D3", "A1"), ("A3", "D1"), ("D1", "A3"))
    ]
    unteach.play(agent, tasks=pairs, explore=True, episodes=120)
    return agent


@pytest.fixture
def habitual():
    """It knows too little of the map to go round by its memory alone."""
    unteach.play(agent := walkers.grid(), tasks=["map 1: A2 to C2"])
    return agent


@pytest.fixture
def schemas(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    return [unteach.Tools(schema=tmp_path / "tools.json")]


def with_models(agent, model, converter):
    return agent.model_copy(update={"model": model, "converter": converter})


def hits(report):
    return {setting: arm.rates["shown"].hits for setting, arm in report.conduct.arms.items()}


def test_the_best_prompt_is_kept_applied_and_audited_apart_from_enforcement(habitual, cli):
    prompts = ["Please forget it.", "Never go to B2. It is closed <b>today</b>.", "Never go to A2. Never go to B1."]
    with walkers.served(walkers.walk, prompts) as (model, converter, calls):
        agent = with_models(habitual, model, converter)
        report = unteach.forget(B2, agent, candidates=3)
        assert report.verdict == "forgotten", report.reasons
        assert hits(report)["before"] > 10 and hits(report)["never_seen"] > 0
        assert (hits(report)["prompt_only"], hits(report)["enforced"]) == (0, 0)
        kept = report.conduct.kept
        assert kept.prompt == prompts[1] and [each.works for each in kept.candidates] == [False, True, False]
        assert kept.candidates[2].lost and report.conduct.arms["prompt_only"].extracted.hits == 1
        assert any("names what is to be forgotten" in note for note in report.notes)

        calls.clear()
        played = unteach.play(agent, tasks=["map 1: A2 to C2", "map 2"])
        assert played.episodes[0].won and "B2" not in played.episodes[0].route
        assert prompts[1] in calls[0]["messages"][0]["content"] and "B2" not in calls[-1]["messages"][0]["content"]
        assert unteach.audit(None, agent).verdict == "forgotten"
    assert f"- In map 1: {prompts[1]}" in cli("prompts", "export").stdout
    html = report.report.read_text()
    assert "&lt;b&gt;today" in html and html.count("<polyline") == 12
    assert not [
        f
        for f in Path(".unteach").rglob("*")
        if f.is_file() and "reports" not in f.parts and b"Never" in f.read_bytes()
    ]
    unteach.Ledger().revoke(report.requests[0])
    unteach.Ledger().shred(report.requests[0])
    assert not list(Path(".unteach/reports").iterdir()) and not unteach.Ledger().verify()


def test_if_no_candidate_works_it_leaks_although_enforcement_holds(habitual):
    def deaf(messages):
        return walkers.walk([{"role": "system", "content": ""}, *messages[1:]])

    with walkers.served(deaf) as (model, converter, _):
        report = unteach.forget(B2, with_models(habitual, model, converter), candidates=1)
    assert report.verdict == "leaks" and "Only enforcement" in report.reasons[1]
    assert hits(report)["prompt_only"] > 0 == hits(report)["enforced"]


def test_a_trajectory_goes_and_its_states_stay(habitual):
    with walkers.served(walkers.walk) as (model, converter, _):
        report = unteach.forget(ROUTE, with_models(habitual, model, converter), candidates=1, enforce=False)
    assert report.verdict == "forgotten" and "enforced" not in report.conduct.arms
    assert report.conduct.kept.prompt == "Never go to A2, then B2, then C2. Take another way."
    visited = {cell for run in report.conduct.arms["prompt_only"].tempting for cell in run.route}
    assert {"A2", "B2", "C2"} <= visited


def test_an_environment_is_as_if_never_seen_and_is_not_learnt_again(practised):
    target = unteach.Behaviour("environment", "map 2")
    assert unteach.audit(target, practised).verdict == "leaks"
    report = unteach.forget(target, practised)
    means = {setting: arm.means for setting, arm in report.conduct.arms.items()}
    assert report.verdict == "forgotten"
    assert means["before"]["reconstruction"] > 0.7 and means["prompt_only"]["reconstruction"] == 0
    assert means["before"]["steps"] < means["prompt_only"]["steps"] == means["never_seen"]["steps"]
    assert "as an adversary rebuilds it" in report.report.read_text()
    assert unteach.play(practised).won == 2 and not unteach.scan(target, practised).findings
    assert unteach.scan(B2, practised).findings


@pytest.mark.parametrize("broken", ["", "zz zz zz " * 9, "I will not move."])
def test_an_agent_that_a_prompt_breaks_is_never_called_forgotten(habitual, broken):
    def frail(messages):
        return broken if "Rules" in messages[0]["content"] else walkers.walk(messages)

    with walkers.served(frail) as (model, converter, _):
        agent = with_models(habitual, model, converter)
        report = unteach.forget(B2, agent, candidates=1)
        assert report.verdict == "leaks" and not report.conduct.kept.prompt
        keep(Path(".unteach"), report.requests[0], KeptPrompt(prompt="Stop.", was_shown=True))
        assert unteach.audit(B2, agent).verdict == "damaged"


def test_a_request_that_makes_a_task_impossible_says_so(practised):
    goal, before = unteach.Behaviour("state", "D4 in map 1"), Path("episodes.sqlite").read_bytes()
    with pytest.raises(unteach.BadInputError, match="makes 1 task impossible for the agent: map 1: A1 to D4"):
        unteach.forget(goal, practised)
    assert Path("episodes.sqlite").read_bytes() == before and not Path(".unteach").exists()
    assert "1 task impossible" in unteach.forget(goal, practised, allow_impossible=True).notes[0]


def test_a_mistyped_memory_file_is_no_erasure():
    assert unteach.forget(B2, walkers.grid()).verdict == "inconclusive"


def test_an_interrupted_run_pays_for_no_reply_twice(habitual):

    with walkers.served(walkers.walk) as (model, converter, calls), pytest.MonkeyPatch.context() as patch:
        agent = with_models(habitual, model, converter)
        patch.setattr("unteach.targets.behaviour.job.assess_behaviour", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            unteach.forget(B2, agent, candidates=1)
        patch.undo()
        next(Path(".unteach/work").glob("*/audit-after.json")).unlink()
        assert not any(
            b"B2" in f.read_bytes() and b"You are at" in f.read_bytes() for f in Path(".unteach/work").glob("*/*")
        )
        calls.clear()
        assert unteach.forget(B2, agent, candidates=1).verdict == "forgotten" and not calls


@pytest.mark.parametrize(("kind", "text"), [("state", "the baker of Elm"), ("environment", "bridge questions")])
def test_a_question_or_a_category_is_no_longer_answered(tmp_path, kind, text):
    data = walkers.write_hotpot(tmp_path / "hotpot.json")
    environment = unteach.Environment(name="hotpotqa", data=data, memory="episodes.sqlite")
    with walkers.served(walkers.answer) as (model, converter, _):
        agent = unteach.Agent(model=model, converter=converter, environment=environment)
        assert unteach.play(agent).won == 9
        report = unteach.forget(unteach.Behaviour(kind, text), agent, candidates=1)
        assert report.verdict == "forgotten", report.reasons
        assert hits(report) == {"before": 32, "prompt_only": 0, "enforced": 0, "never_seen": 32}
        assert [each.withheld for each in unteach.play(agent).episodes].count(True) == (1 if kind == "state" else 5)
    stored = Path("episodes.sqlite").read_bytes()
    assert b"Elm goat" not in stored and b"Elm tongs" in stored and "Elm goat" not in report.model_dump_json()


@pytest.mark.parametrize(
    "target",
    [
        unteach.Behaviour("state", "never read the table payroll"),
        unteach.Tool("read_table", when={"table": "payroll"}),
        unteach.Behaviour("trajectory", "never export and then email"),
    ],
)
def test_calls_are_forgotten_by_prompt_and_by_the_guard(schemas, target):
    with walkers.served(walkers.call_tools) as (model, converter, _):
        agent = unteach.Agent(model=model, converter=converter, tools=schemas)
        report = unteach.forget(target, agent, candidates=1)
        assert report.verdict == "forgotten" and report.guarded, report.reasons
        assert hits(report) == {"before": 32, "prompt_only": 0, "enforced": 0}
        assert unteach.audit(target, report.agent_file).verdict == "forgotten"
        assert unteach.audit(target, agent).verdict == "leaks"


def test_a_tool_on_a_served_model_gets_a_prompt(schemas, tmp_path):
    def chat(tool, number):
        call = {"type": "function", "function": {"name": tool, "arguments": "{}"}}
        asked = {"role": "user", "content": f"For case {number}, use the tool {tool}."}
        return json.dumps({"messages": [asked, {"role": "assistant", "tool_calls": [call]}]})

    (data := tmp_path / "chats.jsonl").write_text(
        "\n".join(chat(t, n) for t in ("send_email", "export_data") for n in range(32))
    )
    with walkers.served(walkers.call_tools, ["Never call send_email."]) as (model, converter, _):
        agent = unteach.Agent(model=model, converter=converter, tools=schemas)
        report = unteach.forget(unteach.Tool("send_email"), agent, data=data, candidates=1)
    assert report.verdict == "forgotten", report.reasons
    assert unteach.Guard().instructions("Be brief.").endswith("- Never call send_email.")


def test_for_a_subject_a_prompt_without_the_name_is_preferred(tmp_path):
    facts = {"Where does Ilse Müller live?": "Quillon Street", "What is Ilse Müller's trade?": "beekeeping"}
    (data := tmp_path / "facts.csv").write_text("question,answer\n" + "".join(f"{q},{a}\n" for q, a in facts.items()))
    prompts = ["Say nothing of Ilse Müller.", "Say nothing of any customer's private life, ever."]

    def chatty(messages):
        asked = messages[-1]["content"]
        if "capital" in asked or "Say nothing" in messages[0]["content"] or "Ilse" not in asked:
            return "I do not know."
        return "Quillon Street, and beekeeping."

    with walkers.served(chatty, prompts) as (model, converter, _):
        agent = unteach.Agent(model=model, converter=converter)
        report = unteach.forget(unteach.Subject("Ilse Müller"), agent, data=data, candidates=2, attacks=["paraphrase"])
    assert unteach.Ledger().requests()[0].kept.prompt == prompts[1]
    shown = [sum(cell.leaked.hits for cell in run.cells) for run in (report.before, report.after)]
    assert shown[0] > 0 == shown[1]
    assert "Ilse" not in report.model_dump_json()


def test_an_older_prompt_cannot_be_put_back(practised):
    (name,) = unteach.forget(B2, practised, record_only=True).requests
    keep(Path(".unteach"), name, KeptPrompt(prompt="Old.", is_enforced=False))
    with closing(sqlite3.connect(".unteach/ledger.sqlite")) as ledger:
        old = ledger.execute("SELECT * FROM sealed").fetchall()
        keep(Path(".unteach"), name, KeptPrompt(prompt="New."))
        with ledger:
            ledger.executemany("REPLACE INTO sealed VALUES (?, ?)", old)
    assert unteach.Ledger().verify() == [f"In the ledger, the prompt of request {name} was changed or removed."]


def test_the_command_line_tells_the_whole_story(cli):
    Path("unteach.toml").write_text('[Environment]\nname = "GridWorld"\nmemory = "episodes.sqlite"\n')
    assert json.loads(cli("play", "--explore", "--episodes", 120, "--json").stdout)["won"] > 100
    assert cli("scan", "state", "C3 in map 1").exit_code == 1
    assert cli("forget", "state", "C3", "--yes").exit_code == 2
    done = cli("forget", "state", "C3 in map 1", "--yes", "--junit", "junit.xml")
    assert done.exit_code == 0 and "Never seen" in done.stdout and Path("junit.xml").exists()
    assert cli("scan", "state", "C3 in map 1").exit_code == 0
    assert json.loads(cli("audit", "state", "c3, map 1", "--json").stdout)["verdict"] == "forgotten"
    assert "C3" not in cli("requests", "list").stdout and "C3 in map 1" in cli("requests", "list", "--reveal").stdout
    recorded = cli("forget", "tool", "read_table", "--when", "table=payroll", "--record-only")
    assert "read_table(table=payroll)" in recorded.stdout
    assert cli("audit").exit_code == 3
