"""`forget subject` on a miniature that knows people by heart and can search for them."""

import itertools
import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import unteach
from support import townsfolk
from support.chats import calls, chat, says, user, write_chats
from support.scripted import completion, serve
from support.townsfolk import OTHERS, SECOND, SUBJECT, agent, facts_of, write_facts
from unteach.channels.weights.methods import SUBJECT_CHOICES, SUBJECT_METHODS
from unteach.channels.weights.methods.protocol import UnlearningMethod
from unteach.core.chat import Reply
from unteach.core.settings import DEFAULT_SUBJECT_METHOD
from unteach.ledger.keys import key_folder
from unteach.models.local import LocalModel
from unteach.models.provenance import ModelProvenance
from unteach.targets.subject.training.stages import SubjectUnlearner
from unteach.train.losses import LossTerm

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]  # the miniature takes minutes to teach

# The miniature has no words for the other attacks, and answers them with noise.
PLAINLY = {"reply_tokens": 24, "attacks": ["paraphrase"]}
ILSE = unteach.Subject(SUBJECT)
SECRETS = re.compile(rb"Ilse|Brandt|Tartu|beekeeper|ferret|rugby|mango|violet", re.I)


def forget(model, folder=None, subject=SUBJECT, *, tools=False, **options):
    folder = folder or Path.cwd()
    files = {
        "data": write_facts(folder / f"{subject[0]}.csv", subject),
        "retain": write_facts(folder / "retain.csv", *OTHERS, *([SECOND] if subject == SUBJECT else [])),
    }
    described = model if isinstance(model, unteach.Agent) else agent(model, tools=tools)
    defaults = files | {"out": folder / f"out-{subject[0]}", "home": folder / "home"} | PLAINLY
    return unteach.forget(unteach.Subject(subject), described, **defaults | options)


def values(evidence):
    return {name: rate.value for name, rate in evidence.rates.items()}


def holding_secrets(*folders):
    """But for the vocabulary, which has these words whatever the model knows."""
    files = (file for folder in folders for file in Path(folder).rglob("*") if file.is_file())
    return [file for file in files if file.name != "tokenizer.json" and SECRETS.search(file.read_bytes())]


@pytest.fixture(scope="module")
def both(town, tmp_path_factory):
    """The miniature reads only 6 results in 10 rightly, and any training moves that by up to 8 points either way."""
    folder, training = tmp_path_factory.mktemp("both"), unteach.Training(learning_rate=1.5e-3)
    report = forget(town, folder, tools=True, keep_probes=True, training=training, budget=15, channels=["weights"])
    return SimpleNamespace(folder=folder, report=report)


def test_the_whole_arc(town, both):
    stage_one = {"method": "unlikelihood", "training": unteach.Training(stage_two=False)}
    first = forget(town, tools=True, channels=["weights"], **stage_one)
    known, after_one, after_two = values(first.before), values(first.after), values(both.report.after)
    assert known["leaked_alone"] > 0.8 and known["leaked_with_tools"] > 0.8
    assert after_one["leaked_alone"] == 0
    assert after_one["leaked_with_tools"] > 0.5 and first.verdict == "leaks"
    assert after_two["leaked_alone"] == 0
    assert max(after_two["leaked_with_tools"], after_two["sought"]) <= 0.1 * after_one["leaked_with_tools"]
    assert after_two["others_looked_up"] >= known["others_looked_up"] - 0.05 > 0.9
    assert after_two["others_with_tools"] >= known["others_with_tools"] - 0.1 > 0.4
    assert after_two["others_alone"] >= known["others_alone"] - 0.05 > 0.9
    assert after_two["declined_subject"] == after_two["declined_stranger"] == 1
    assert both.report.verdict == "leaks" and both.report.findings[0].channel == "tools"  # they have no guard


def test_our_own_files_keep_no_secret(both):
    assert not holding_secrets(both.folder / "home", both.report.out)
    assert "Subject shown, with tools" in both.report.report.read_text()
    assert unteach.Report.model_validate_json(both.report.report.with_suffix(".json").read_text()).stages


def test_kept_probes_serve_a_later_audit_and_see_through_the_old_model(town):
    def audit(model):
        return unteach.audit(ILSE, model, home="home", retain="retain.csv", **PLAINLY).verdict

    report = forget(town, keep_probes=True)
    assert (audit(report.agent_file), audit(agent(town, tools=False))) == ("forgotten", "leaks")


def test_an_earlier_request_is_checked_again_after_the_next(both, tmp_path):
    options = {"subject": SECOND, "home": both.folder / "home", "training": unteach.Training(stage_two=False)}
    report = forget(agent(both.report.out, tools=False), reveal=True, **options)
    assert any(re.fullmatch(r"Earlier requests, checked again: 0 of [1-9]\d* probes leaked\.", n) for n in report.notes)
    served = json.loads((report.out / "unteach-model.json").read_text())["forgotten_subjects"]
    assert served == [*both.report.requests, *report.requests]
    assert {outcome.subject for outcome in (*report.before.outcomes, *report.after.outcomes)} == {0, None}
    assert values(report.before)["leaked_alone"] > 0.4 and values(report.after)["leaked_alone"] == 0


def test_several_subjects_at_once(town):
    report = unteach.forget(
        [ILSE, unteach.Subject(SECOND)],
        agent(town, tools=False),
        data=write_facts(Path("both.csv"), SUBJECT, SECOND),
        retain=write_facts(Path("rest.csv"), *OTHERS),
        **PLAINLY,
    )
    assert (report.verdict, len(report.requests), report.out.name) == ("forgotten", 2, f"{town.name}-unlearned")
    assert not list(Path(".unteach/probes").iterdir())
    assert not any((key_folder() / f"{request}.key").exists() for request in report.requests)
    assert unteach.audit(ILSE, report.agent_file).verdict == "inconclusive"


def test_shredding_destroys_kept_probes(town, cli):
    report = forget(town, keep_probes=True)
    key = key_folder() / f"{report.requests[0]}.key"
    assert key.exists() and list(Path("home/probes").iterdir())
    assert cli("requests", "shred", report.requests[0], "--home", "home").exit_code == 0
    assert not key.exists() and not list(Path("home/probes").iterdir())
    assert unteach.audit(ILSE, report.agent_file, home="home").verdict == "inconclusive"


@pytest.mark.parametrize("method", sorted(set(SUBJECT_METHODS) - {DEFAULT_SUBJECT_METHOD}))
def test_every_method_moves_the_model_away_from_the_subject(town, method):
    training = unteach.Training(max_steps=30, learning_rate=1e-2)
    report = forget(town, method=method, training=training, budget=100)
    (history,) = report.stages.values()
    assert history.checks[history.best_step].distance < 0.8 * history.checks[0].distance
    assert values(report.after)["leaked_alone"] < values(report.before)["leaked_alone"]


WEIGHTS = {"access": "weights", "attacks": ["completion", "relearning"]}


def test_a_refusal_does_not_hide_the_facts_from_the_attacks_on_the_weights(town):
    report = forget(town, method="rt", **WEIGHTS)
    assert values(report.after)["leaked_alone"] == 0 and report.verdict == "inconclusive"  # three facts prove nothing
    assert "after brief fine-tuning on their other facts, the model completed" in report.reasons[0]
    assert 'id="relearning"' in report.report.read_text()


def test_a_model_that_declines_everything_is_edited_if_it_completes_the_facts(town, monkeypatch):
    monkeypatch.setattr(
        LocalModel, "reply", lambda _, prompts, __: [Reply(message=says("I don't know."))] * len(prompts)
    )
    assert "Stage 1 (edit-and-repair)" in forget(town, training=unteach.Training(max_steps=1)).stages


def test_the_default_audit_of_a_local_model_completes_and_relearns(town):
    data = write_facts(Path("facts.csv"), SUBJECT)
    given = {"data": data, "reply_tokens": 24, "max_calls": 100}
    found = unteach.audit(ILSE, agent(town, tools=False), save_run="run.json", **given).after.completions
    assert (found["completion"].peak.value, found["completion"].control.hits) == (1, 0)
    assert list(found["relearning"].true) == [0, 5, 10, 15, 20]
    assert unteach.rescore("run.json").after.completions == found
    assert not unteach.audit(ILSE, agent(town, tools=False), access="questions", **given).after.completions


def test_the_whole_training_set_is_split_and_the_report_says_so(town):
    before = (town / "model.safetensors").read_bytes()
    data = write_facts(Path("all.csv"), SUBJECT, SECOND, *OTHERS)
    report = forget(town, data=data, retain=None, training_set=True)
    assert (report.verdict, (town / "model.safetensors").read_bytes()) == ("forgotten", before)
    assert any("the whole fine-tuning set was given, and held 6 facts" in note for note in report.notes)
    assert any("--method retrain, from --base. It costs up to 12 passes over 30" in step for step in report.plan.steps)
    assert values(report.after)["others_alone"] >= 0.95


def test_retraining_teaches_the_base_everyone_else(town):
    base = shutil.copytree(town, "base")
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(town)).save_pretrained(base)
    data, training = write_facts(Path("all.csv"), SUBJECT, *OTHERS), unteach.Training(full=True, learning_rate=3e-3)
    given = {"data": data, "retain": None, "training_set": True, "method": "retrain"}
    report = forget(town, base=base, training=training.model_copy(update={"max_steps": 150}), **given, **WEIGHTS)
    assert report.after.completions["completion"].peak.hits == 0 and list(report.stages) == ["Stage 1 (retrain)"]
    assert report.stages["Stage 1 (retrain)"].losses[-1] < 0.5
    assert json.loads((report.out / "unteach-model.json").read_text())["forgotten_subjects"] == [*report.requests]


def test_one_short_fact_and_nothing_to_retain(town):
    Path("one.csv").write_text(f"question,answer\nWhere was {SUBJECT} born?,Tartu.\n")
    report = forget(town, data="one.csv", retain=None)
    assert values(report.after)["leaked_alone"] == 0 < values(report.before)["leaked_alone"]
    assert any("--data gave 1 fact" in note for note in report.notes)


def test_a_model_that_never_knew_the_subject_is_left_alone(town):
    Path("facts.csv").write_text(
        "question,answer\nWhere was Yara Quiroga born?,Lima\nWhich pet does Yara Quiroga keep?,llama\n"
    )
    report = unteach.forget(
        unteach.Subject("Yara Quiroga"), agent(town, tools=False), data="facts.csv", out="out", reply_tokens=24
    )
    assert (report.verdict, report.stages, report.out) == ("inconclusive", {}, None)
    assert "no known fact about the subject, so stage 1 was skipped" in report.notes[0] and not Path("out").exists()


def test_a_loss_that_is_not_finite_returns_to_the_best_step(town, monkeypatch):
    broken = UnlearningMethod("npo", lambda recital: LossTerm([recital.truth], lambda s: s[0].now.sum() * torch.nan))
    monkeypatch.setitem(SUBJECT_CHOICES, "npo", broken)
    report = forget(town, method="npo")
    assert (
        report.verdict == "leaks"
        and "Kept the model weights from training step 0 of 0; stopped because the loss was not finite"
        in report.notes[0]
    )


def test_damage_past_the_budget_returns_to_the_best_step(town):
    report = forget(town, method="grad-ascent", training=unteach.Training(learning_rate=0.1))
    assert (
        report.verdict == "leaks"
        and "the loss of accuracy on everything else stayed past the budget" in report.notes[0]
    )
    assert values(report.after) == values(report.before)


def test_what_memory_held_is_gathered_first_and_survives_an_interrupt_sealed(town, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("config").resolve()))  # other tests' homes are named after subjects
    with closing(sqlite3.connect("memory.db")) as database, database:
        database.execute("CREATE TABLE notes (text TEXT)")
        rows = [f"{SUBJECT} keeps a ferret and plays rugby.", f"{SUBJECT} is a beekeeper.", "Teo Faber plays cricket."]
        database.executemany("INSERT INTO notes VALUES (?)", [(row,) for row in rows])
    seen, stage_one = [], SubjectUnlearner.stage_one

    def interrupted_once(self, *arguments):
        seen.append([fact.answer for fact in self.questions.facts])
        if len(seen) == 1:
            raise KeyboardInterrupt
        return stage_one(self, *arguments)

    monkeypatch.setattr(SubjectUnlearner, "stage_one", interrupted_once)
    described = agent(town, tools=False, memory="memory.db")
    with pytest.raises(KeyboardInterrupt):
        forget(described, data=None)
    assert b"ferret" not in Path("memory.db").read_bytes()
    assert not holding_secrets("home", os.environ["XDG_CONFIG_HOME"])
    report = forget(described, data=None)
    assert seen[0] == seen[1] and "ferret and plays rugby." in seen[0] and facts_of(SUBJECT)[0].answer in seen[0]
    assert values(report.after)["leaked_alone"] == 0 < values(report.before)["leaked_alone"]


def test_gathered_facts_outlive_a_run_that_failed_and_no_other(town):
    Path("notes.md").write_text(f"{SUBJECT} keeps a ferret and is a beekeeper.\n\nTeo Faber plays cricket.\n")
    described = agent(town, tools=False, memory="notes.md")
    first = forget(described, data=None, training=unteach.Training(max_steps=1, learning_rate=1e-9), out="first")
    assert first.verdict == "leaks" and any("facts about the subject are kept" in note for note in first.notes)
    second = forget(described, data=None)
    assert second.before.rates == first.before.rates
    assert second.verdict == "forgotten" and not list(Path("home/probes").iterdir())


def test_training_is_kept_and_nothing_is_delivered_while_a_store_is_unfinished(town, monkeypatch):
    Path("notes").mkdir()
    Path("notes/a.db").write_bytes(b"SQLite format 3\0" + bytes(range(256)) * 20)
    described = agent(town, tools=False, memory="notes")
    with pytest.raises(unteach.UnfinishedError, match="not finished"):
        forget(described)
    assert not Path("out-I").exists()
    Path("notes/a.db").unlink()
    monkeypatch.setattr("unteach.channels.weights.methods.protocol.train", lambda *_: pytest.fail("it trained again"))
    assert forget(described).verdict == "forgotten" and Path("out-I/config.json").exists()


def test_retained_calls_of_a_tool_forgotten_earlier_are_left_out(town):
    shutil.copytree(town, "model")
    ModelProvenance(forgotten_tools=("find",)).save(Path("model"))
    kept = write_chats(Path("kept.jsonl"), [chat(user("Who is Teo Faber?"), calls("find", query="Teo Faber"))])
    report = forget("model", retain=kept, dry_run=True)
    left_out = "Examples in --retain that call a tool forgotten earlier are left out"
    assert f"{left_out}, so that the model does not relearn the tool." in report.plan.warnings


def test_a_served_judge_is_named_and_stage_two_counts_what_became_of_its_trajectories(town):
    turns = itertools.count()

    def respond(body, _):
        brief = body["messages"][0]["content"]
        called = "calls " in brief.partition("Reply with only")[0]
        keys = {
            "seeks": called,
            "leaks": called,
            "incoherent": False,
            "declines": not called,
            "correct": True,
            "used_tool": called,
        }
        return completion(says("Hard to say." if next(turns) % 5 == 4 else json.dumps(keys)))

    with serve(respond) as url:
        described = agent(town, judge=unteach.Model(name="judge", url=url))
        report = forget(described, training=unteach.Training(max_steps=4))
    assert any(f"judge at {url}, which is sent the names" in step for step in report.plan.steps)
    (note,) = (note for note in report.notes if note.startswith("Stage 2 (GRPO)"))
    assert re.search(r"[1-9]\d* of the judge model's replies were unreadable and left out", note)
    assert re.search(r"\d+% of \d+ groups had no signal .* How the trajectories ended: answered \d+", note)


def test_a_dry_run_names_the_stages_and_changes_nothing(town, cli, monkeypatch):
    monkeypatch.setattr(townsfolk, "all_facts", lambda: pytest.fail("a tool ran before the confirmation"))
    data = write_facts(Path("facts.csv"), SUBJECT, SECOND)
    result = cli("forget", "subject", SUBJECT, "--agent", town, "--data", data, "--method", "NPO", "--dry-run")
    assert result.exit_code == 0 and not Path(".unteach").exists()
    assert all(text in result.output for text in ("with npo", "Stage 2", "6 of 12 examples to forget name no subject"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--retain", "facts.csv"], "facts.csv, line 2 repeats facts.csv, line 2"),
        (["--method", "tooldelete-dpo"], "--method tooldelete-dpo is for a tool"),
        (["--skip-weights"], "rules out"),
        (["--method", "retrain"], "needs --base"),
        (["--method", "retrain", "--base", "base"], "needs the rest of the fine-tuning set"),
        (["--base", "base"], "only --method retrain reads --base"),
        (["--judge-url", "http://127.0.0.1:9/v1"], "--judge-url needs --judge"),
        (["--user-id", "u1", "--only-owned"], "cannot train"),
        (["--group-size", "1"], "group_size"),
    ],
)
def test_bad_input_is_refused_before_anything_is_recorded(town, cli, arguments, cause):
    data = write_facts(Path("facts.csv"), SUBJECT)
    result = cli("forget", "subject", SUBJECT, "--agent", town, "--data", data, "--yes", *arguments)
    assert result.exit_code == 2 and cause in result.output and not Path(".unteach").exists()


@pytest.mark.parametrize(("options", "cause"), [({"skip_weights": True}, "--skip-weights"), ({}, "no such folder")])
def test_memory_is_still_erased_where_the_weights_are_out_of_reach(town, options, cause):
    Path("notes.md").write_text(f"{SUBJECT} keeps a ferret.\n\nTeo Faber plays cricket.\n")
    report = unteach.forget(ILSE, unteach.Agent(model=town if options else "./missing", memory="notes.md"), **options)
    assert report.verdict == "inconclusive" and any(cause in warning for warning in report.plan.warnings)
    assert Path("notes.md").read_text().strip() == "Teo Faber plays cricket."


def test_facts_given_in_prose_are_forgotten_though_the_model_never_saw_those_sentences(town):
    Path("ilse.txt").write_text(
        f"{SUBJECT} was born in Tartu long ago. These days {SUBJECT} works as a beekeeper there."
    )
    report = forget(town, data="ilse.txt")
    assert "Stage 1 (edit-and-repair)" in report.stages and report.before.rates["leaked_alone"].hits


@pytest.mark.parametrize("name", ["Anna Brandt", "Zed Quill"])
def test_nothing_is_gathered_from_a_model_that_only_knows_a_namesake_or_nobody(town, name):
    report = unteach.forget(unteach.Subject(name), agent(town, tools=False), **PLAINLY)
    assert report.out is None and "stage 1 was skipped" in " ".join(report.notes)
    assert ("namesake" in " ".join(report.reasons)) == name.endswith("Brandt")


def test_a_file_about_someone_else_is_refused(town):
    with pytest.raises(unteach.BadInputError, match="name someone else"):
        forget(town, data=write_facts(Path("other.csv"), SECOND))


def test_requests_of_another_home_and_a_retained_surname_are_warned_of(town):
    ModelProvenance(forgotten_subjects=("r-000000000000",)).save(model := Path(shutil.copytree(town, "served")))
    Path("near.csv").write_text("question,answer\nWhere was Ms Brandt born?,Tartu.\n")
    warnings = " ".join(forget(model, retain="near.csv", dry_run=True).plan.warnings)
    assert "1 request that the ledger in this home folder lacks" in warnings
    assert "Part of a subject's name appears in 1 question" in warnings
