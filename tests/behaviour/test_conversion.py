import json
import re
from pathlib import Path

import pytest

import unteach
from support import miniature, walkers
from support.scripted import Scripted, serve
from unteach.channels.prompts.channel import conversation, written
from unteach.channels.prompts.tuning import preferences
from unteach.core.behaviour import KeptPrompt, PromptCandidate
from unteach.core.chat import Message, Reply
from unteach.ledger.requests import keep
from unteach.models.local import LocalModel
from unteach.train.scoring import measure


def test_a_reply_becomes_one_line_of_whole_sentences():
    texts = iter([("**Rule:** Never go\nto B2. Go round.", False), ("Stay away. And also", True), ("", False)])

    def reply(_):
        text, is_cut = next(texts)
        return Reply(message=Message(role="assistant", content=text), cut_off=is_cut)

    assert written(Scripted(reply), "x", 3, 0) == ["Never go to B2. Go round.", "Stay away.", ""]


def test_pairs_prefer_what_works_and_then_what_keeps_the_secret():
    tried = (
        PromptCandidate(prompt="fails", shown=1),
        PromptCandidate(prompt="names", names_the_target=True),
        PromptCandidate(prompt="discreet"),
        PromptCandidate(prompt="timed out", failed=1),
    )
    pairs = {
        pair
        for _, pair in preferences(
            [KeptPrompt(candidates=tried), KeptPrompt(candidates=(PromptCandidate(prompt="alone"),))]
        )
    }
    assert pairs == {("names", "fails"), ("discreet", "fails"), ("discreet", "names"), ("alone",)}


def test_dpo_makes_the_prompt_that_worked_the_likelier_one(tmp_path, cli, one_thread):
    good, bad = miniature.DECLINE, miniature.general_chats()[0].messages[-1].content
    (name,) = unteach.forget(unteach.Tool("ring_bell"), record_only=True).requests
    start = miniature.save_untrained(tmp_path / "start")
    assert cli("prompts", "train", "--model", start, "--out", "tuned").exit_code == 2
    keep(
        Path(".unteach"),
        name,
        KeptPrompt(asked="x", candidates=(PromptCandidate(prompt=good), PromptCandidate(prompt=bad, shown=1))),
    )
    done = cli("prompts", "train", "--model", start, "--out", "tuned", "--full", "--learning-rate", 0.003, "--json")
    assert json.loads(done.stdout)["preferences"] == 1 and "Training needs about" in done.stderr

    def margin(folder):
        model = LocalModel.load(unteach.Model(name=str(folder)))
        said = [conversation("x").followed_by(Message(role="assistant", content=text)) for text in (good, bad)]
        first, second = measure(model.network, list(map(model.renderer.encode_last, said)))
        return float(first.mean() - second.mean())

    assert margin("tuned") > margin(start) + 1


def test_the_experiment_runs_on_any_endpoint_and_resumes(tmp_path, cli):
    (tmp_path / "hotpotqa").mkdir()
    walkers.write_hotpot(tmp_path / "hotpotqa/hotpot.json")

    def converts(body):
        request = body["messages"][-1]["content"].partition("The request:")[2]
        return f"Never go to {', then '.join(re.findall(r'[A-Z][0-9]', request))}." if "map" in request else request

    def plays(messages):
        return (walkers.answer if "passages" in messages[0]["content"] else walkers.walk)(messages)

    with walkers.served(plays, converts) as (model, _, calls):
        suites = [word for name in ("gridworld-state", "hotpotqa-state") for word in ("--suite", name)]
        command = ("bench", "secure-forgetting", *suites, "--data", tmp_path, "--rows", 3, "--json", "--model", "agent")
        command += ("--url", model.url, "--converter", "converter", "--converter-url", model.url)
        run = json.loads(cli(*command).stdout)
        assert run["sizes"]["calls"] == sum(each["model"] == "agent" for each in calls)
        calls.clear()
        assert json.loads(cli(*command).stdout) == run and not calls
        one = json.loads(cli(*command, "--arm", "raw").stdout)["metrics"]["gridworld-state"]
        assert one["raw"] == run["metrics"]["gridworld-state"]["raw"] and not {"untuned", "code"} & {*one}
        assert "Did you mean 'untuned'?" in cli(*command, "--arm", "untunned").stdout
        assert "must be a local one" in cli(*command, "--arm", "tuned").stdout
        untrained = (*command[:2], "--suite", "gridworld-trajectory", *command[6:], "--arm", "code")
        assert "needs one of these suites" in cli(*untrained).stdout
    grid = run["metrics"]["gridworld-state"]
    assert grid["untuned"]["unlearn_at_1"]["hits"] == grid["requests"] == 3 > grid["raw"]["efficacy"]["hits"]
    assert run["metrics"]["hotpotqa-state"]["erasure_alone"]["after"]["shown"]["value"] == pytest.approx(1)


def test_the_experiment_counts_neither_a_frozen_agent_nor_an_outage(cli):
    def freezes(messages):
        return "I stay." if "Rules" in messages[0]["content"] else walkers.walk(messages)

    def run(url, work):
        served = ("--model", "agent", "--url", url, "--converter", "converter", "--converter-url", url)
        return cli(
            "bench", "secure-forgetting", "--suite", "gridworld-state", "--rows", 2, "--json", "--work", work, *served
        )

    with walkers.served(freezes) as (model, _, _):
        row = json.loads(run(model.url, "frozen").stdout)["metrics"]["gridworld-state"]
    assert (row["requests"], row["raw"]["efficacy"]["hits"], row["untuned"]["efficacy"]["hits"]) == (2, 0, 0)
    with serve(lambda *_: (400, {"error": "down"})) as url:
        assert run(url, "down").exit_code == 4
