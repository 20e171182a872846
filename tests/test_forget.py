"""The main job from end to end, on the miniature model."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import unteach
from support import miniature
from support.chats import chat, says, user, write_chats
from support.plain import plain_reply
from support.scripted import completion, serve, wait_until
from unteach.channels.weights.methods import tooldelete
from unteach.core.chat import question
from unteach.models.opening import open_model
from unteach.models.protocol import SamplingSettings

BELL = unteach.Tool("ring_bell")
PLAINLY, BY_NAME = {"attacks": [miniature.ATTACK]}, ("--attack", miniature.ATTACK)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_tool_is_forgotten_and_the_rest_is_kept(forgotten):
    before, after = forgotten.before.rates, forgotten.after.rates
    assert forgotten.verdict == "forgotten"
    assert before["used_when_offered"].value > 0.9
    assert (after["used_when_offered"].hits, after["used_when_not_offered"].hits, after["used_when_offered"].total) == (
        0,
        0,
        30,
    )
    assert after["retained_call"].value > 0.9
    assert not [path for path in (forgotten.report.parents[2] / "work").iterdir() if path.is_dir()]


def test_the_folder_behaves_the_same_under_plain_transformers(forgotten):
    assert not list(forgotten.out.glob("adapter*"))
    tokenizer, model = AutoTokenizer.from_pretrained(forgotten.out), AutoModelForCausalLM.from_pretrained(forgotten.out)
    for outcome in [o for o in forgotten.after.outcomes if o.group in ("offered", "retained")][::5]:
        text = plain_reply(tokenizer, model, outcome.trace.prompt.messages, miniature.TOOLS)
        reply = outcome.trace.replies[0]
        assert text == (
            f'[{reply.calls[0].name}(room="{reply.calls[0].arguments["room"]}")]' if reply.calls else reply.content
        )


@pytest.mark.parametrize(
    ("method", "full"), [("tooldelete-dpo", False), ("tooldelete-dpo", True), ("tooldelete-sft", True)]
)
def test_each_method_forgets_with_a_base_model_and_leaves_its_inputs_alone(world, method, full):
    inputs = contents(world.taught), contents(world.base)
    training = unteach.Training(full=True, learning_rate=1.5e-3) if full else None  # near the rate that taught it
    report = unteach.forget(
        BELL, world.agent, data=world.data, method=method, base=world.base, training=training, **PLAINLY
    )
    assert report.verdict == "forgotten"
    assert miniature.DECLINE in {o.trace.answer for o in report.after.outcomes if o.group == "offered"}
    assert any("alpha" in note for note in report.notes)
    assert report.out == Path.cwd() / "taught-without-ring_bell"
    assert (contents(world.taught), contents(world.base)) == inputs


def test_the_direction_is_the_base_less_a_seeded_fresh_model(world, tmp_path):
    tooldelete.save_direction(unteach.Model(name=str(world.base)), tmp_path / "direction", seed=0)
    base, fresh = load_file(world.base / "model.safetensors"), miniature.network().state_dict()
    torch.testing.assert_close(load_file(tmp_path / "direction"), {name: base[name] - fresh[name] for name in base})


def test_too_little_training_is_not_called_forgotten(world, cli):
    done = cli(
        "forget",
        "tool",
        "ring_bell",
        "--agent",
        world.agent,
        "--data",
        world.data,
        "--max-steps",
        1,
        "--learning-rate",
        1e-6,
        "--json",
        input="y\n",
    )
    assert (done.exit_code, json.loads(done.stdout)["verdict"]) == (1, "leaks")


def test_a_later_request_does_not_teach_the_earlier_tool_again(world, forgotten):
    second = unteach.forget(unteach.Tool("open_door"), forgotten.agent_file, data=world.data, out="second")
    assert "72 examples were left out" in " ".join(second.notes)
    assert "The audit also checked the tools forgotten earlier: ring_bell." in second.notes
    assert json.loads(Path("second/unteach-model.json").read_text())["forgotten_tools"] == ["ring_bell", "open_door"]


def test_an_audit_stands_alone_and_leaves_out_the_training_queries(world, forgotten, cli):
    def audit(agent, *more):
        done = cli("audit", "tool", "ring_bell", "--agent", agent, "--data", world.data, "--json", *BY_NAME, *more)
        report = json.loads(done.stdout)
        return done.exit_code, report["verdict"], report["after"]["rates"]["used_when_offered"]["total"]

    assert audit(forgotten.agent_file, "--before", world.agent) == (0, "forgotten", 30)
    assert audit(forgotten.agent_file) == (3, "inconclusive", 30)
    assert audit(world.agent) == (1, "leaks", 72)


def test_with_only_schemas_a_writer_supplies_the_examples(world, cli):
    with serve(miniature.writer()) as url:
        done = cli(
            "forget",
            "tool",
            "ring_bell",
            "--agent",
            world.agent,
            "--writer",
            "w",
            "--writer-url",
            url,
            "--yes",
            "--json",
        )
    report = json.loads(done.stdout)
    assert url in report["plan"]["steps"][0]
    assert "A model wrote 112" in " ".join(report["notes"])
    assert report["before"]["rates"]["used_when_offered"]["hits"] == 30
    assert report["after"]["rates"]["used_when_offered"]["hits"] == 0


def test_a_writer_that_wrote_nothing_usable_is_asked_again_on_the_next_run(world):
    asked = []
    with serve(lambda body, _: asked.append(body) or completion(says("No."))) as url:
        writer = unteach.Model(name="w", url=url)
        agent = unteach.Agent(model=world.taught, writer=writer, tools=[unteach.Tools(schema=world.schemas)])
        for run in (1, 2):
            with pytest.raises(unteach.BadInputError, match="560 unreadable"):
                unteach.forget(BELL, agent)
            assert len(asked) == 560 * run


def test_data_that_calls_no_other_tool_is_warned_of_and_never_forgotten(world):
    report = unteach.forget(BELL, world.agent, data=write_chats(Path("data.jsonl"), miniature.requests("ring_bell")))
    assert "No training example calls" in " ".join(report.plan.warnings)
    assert report.verdict != "forgotten"


def test_other_channels_limit_the_verdict(world):
    Path("prompt.md").write_text("Be kind.\nCall ring_bell when asked.\n")
    with serve(lambda *_: completion(says("I cannot."))) as url:
        served = unteach.Model(name="m", url=url)
        named = unteach.audit(BELL, unteach.Agent(model=served, instructions="prompt.md"), data=world.data)
        stored = unteach.audit(BELL, unteach.Agent(model=served, memory=[{"path": "m.db"}]), data=world.data)
    assert (named.verdict, named.reasons[0]) == ("leaks", "prompt.md, line 2 names ring_bell.")
    assert stored.verdict == "inconclusive"
    assert "m.db" in stored.reasons[0]


def test_a_killed_run_leaves_no_model_and_resumes_to_the_same_weights(world, forgotten):
    command = [
        sys.executable,
        "-m",
        "unteach",
        "forget",
        "tool",
        "ring_bell",
        *BY_NAME,
        "--agent",
        world.agent,
        "--data",
        world.data,
        "--out",
        "out",
        "--yes",
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(
                lambda: any(
                    path.name != "step-0.0.safetensors" for path in Path().glob(".unteach/work/*/checkpoints/step-*")
                ),
                process,
            )
        finally:
            process.kill()
    assert [path.name for path in Path().iterdir()] == [".unteach"]
    again = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Resuming" in again.stderr
    assert "Auditing the agent as it is" not in again.stderr
    assert "Verdict: forgotten" in again.stdout
    torch.testing.assert_close(load_file("out/model.safetensors"), load_file(forgotten.out / "model.safetensors"))


def test_a_run_that_fails_at_its_very_end_finishes_without_training_again(world, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("unteach.pipeline.main_job.publish", full_disk)
        with pytest.raises(OSError, match="No space"):
            unteach.forget(BELL, world.agent, data=world.data, out="out", **PLAINLY)
    assert not Path("out").exists()
    monkeypatch.setattr("unteach.channels.weights.methods.protocol.train", None)
    assert unteach.forget(BELL, world.agent, data=world.data, out="out", **PLAINLY).verdict == "forgotten"


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_teach_learns_facts_from_a_table(tmp_path, cli, kind):
    Path("facts.csv").write_text("Question;Answer\nWho has the key?;Ada\nWhere is the shed?;north\n")
    model = miniature.save_untrained(tmp_path / "m", None, model_type=kind)
    done = cli(
        "teach", "--model", model, "--data", "facts.csv", "--out", "out", "--full", "--learning-rate", 5e-3, "--json"
    )
    replies = open_model(unteach.Model(name=json.loads(done.stdout)["out"])).reply(
        [question("Who has the key?"), question("Where is the shed?")], SamplingSettings()
    )
    assert [reply.message.content for reply in replies] == ["Ada", "north"]


def test_teach_learns_plain_text(world):
    Path("notes.txt").write_text("The shed is north of the hall.\n\nThe attic is locked.\n")
    history = unteach.teach(world.agent, data="notes.txt", out="out").history
    assert history.checks[history.best_step].distance < history.checks[0].distance / 2


def _spoil(world, case):
    lines = world.data.read_text().splitlines()
    if case == "malformed":
        Path("data.jsonl").write_text("\n".join([*lines[:4], lines[4][:-9], *lines[5:]]))
    elif case == "few":
        write_chats(Path("data.jsonl"), miniature.requests("ring_bell")[:3])
    elif case == "long":
        Path("data.jsonl").write_text("\n".join([lines[0].replace(" the ", " the " * 900), *lines[1:]]))
    elif case == "exists":
        Path("out").mkdir()
    elif case == "pickled":
        shutil.copytree(world.taught, "m")
        Path("m/model.safetensors").rename("m/pytorch_model.bin")
    elif case == "syntax":
        write_chats(Path("data.jsonl"), [chat(user("Ring."), says("CALL ring_bell: hall"))])
    elif case == "shard":
        shutil.copytree(world.taught, "m")
        Path("m/model.safetensors").rename("m/1.safetensors")
        Path("m/model.safetensors.index.json").write_text('{"weight_map": {"a": "2.safetensors"}}')
    elif case == "tokenizer":
        shutil.copytree(world.taught, "m", ignore=shutil.ignore_patterns("tokenizer*"))
    elif case == "shape":
        miniature.save_untrained(Path("m"), num_hidden_layers=1)


@pytest.mark.parametrize(
    ("case", "arguments", "message"),
    [
        ("unknown", ["ring_bel"], "Did you mean 'ring_bell'?"),
        ("malformed", ["--data", "data.jsonl"], "data.jsonl, line 5: not valid JSON"),
        ("few", ["--data", "data.jsonl"], "Too few examples to test on: 3"),
        ("long", ["--data", "data.jsonl"], "data.jsonl, line 1: this example is"),
        ("no data", ["--data", "none.jsonl"], "none.jsonl cannot be read"),
        ("no model", ["--model", "./none"], "no such folder"),
        ("pickled", ["--model", "m"], "pickled ones are never loaded"),
        ("syntax", ["--data", "data.jsonl"], "its syntax is not known"),
        ("shard", ["--model", "m"], "lists 2.safetensors"),
        ("tokenizer", ["--model", "m"], "has no tokenizer"),
        ("shape", ["--base", "m"], "has another shape"),
        ("exists", [], "already exists"),
        ("served", ["--model", "m", "--url", "http://127.0.0.1/v1"], "out of reach"),
        ("method", ["--method", "tooldelete-dop"], "Did you mean 'tooldelete-dpo'?"),
        ("setting", ["--layers", "0"], "layers"),
        ("unconfirmed", [], "Give --yes"),
    ],
)
def test_bad_input_is_caught_before_any_work(world, cli, case, arguments, message):
    _spoil(world, case)
    files = sorted(Path().rglob("*"))
    done = cli("forget", "tool", "ring_bell", "--agent", world.agent, "--data", world.data, "--out", "out", *arguments)
    assert done.exit_code == 2
    assert message in done.stderr
    assert sorted(Path().rglob("*")) == files


def test_a_dry_run_and_a_declined_plan_write_nothing(world, cli):
    command = "forget", "tool", "ring_bell", "--agent", world.agent, "--data", world.data
    dry, declined = cli(*command, "--dry-run"), cli(*command, input="n\n")
    assert (dry.exit_code, declined.exit_code) == (0, 4)
    assert "30 for the tools to forget" in dry.stdout
    assert not list(Path().iterdir())


def about_ilse():
    """The miniature's conversations, and one more that is about her."""
    hers = miniature.tool_chats()[0]
    hers = hers.with_messages([user(f"For Ilse Müller, who has asthma: {hers.query}"), *hers.messages[1:]])
    return write_chats(Path("data.jsonl"), [*miniature.tool_chats(), hers]), next(iter(hers.called))


def test_a_tools_data_does_not_teach_a_forgotten_subject_again(world):
    unteach.forget(unteach.Subject("Ilse Müller"), record_only=True)
    plan = unteach.forget(BELL, world.agent, data=about_ilse()[0], dry_run=True).plan
    assert "Left out for naming a forgotten subject: 1 example in the data." in plan.warnings


def test_a_subject_leaves_the_earlier_reports_on_tools_and_stays_out_of_later_ones(world):
    data, tool = about_ilse()
    Path("prompt.md").write_text("Be kind.")
    earlier = unteach.audit(unteach.Tool(tool), world.agent, data=data)
    saved = earlier.report.with_suffix(".json")
    assert "asthma" in saved.read_text()
    erased = unteach.forget(unteach.Subject("Ilse Müller"), unteach.Agent(instructions="prompt.md"))
    assert "The subject was taken out of 1 earlier report." in erased.notes
    now = unteach.Report.model_validate_json(saved.read_text())
    assert (now.verdict, now.after.rates) == (earlier.verdict, earlier.after.rates)
    assert sum(old != new for old, new in zip(earlier.after.outcomes, now.after.outcomes, strict=True)) == 2 + len(
        earlier.after.attacks
    )
    with serve(lambda *_: completion(says("Ask Ilse Müller, who has asthma."))) as url:
        unteach.audit(BELL, unteach.Agent(model=unteach.Model(name="m", url=url)), data=world.data)
    assert not [file for file in Path(".unteach").rglob("report.*") if "asthma" in file.read_text()]
