"""An option that does not fit the target or the command is refused before any work, in Python and in the CLI."""

import inspect
import re
import shlex
from pathlib import Path

import pytest

import unteach
from support.docs import PAGES, shell_lines
from unteach._api import checks
from unteach.cli import demo
from unteach.core.settings import DEFAULT_BUDGET

ILSE, BELL = unteach.Subject("Ilse Müller"), unteach.Tool("ring_bell")
PAYROLL = unteach.Behaviour("state", "never read the table payroll")
NOTES = "- Ilse Müller called.\n- Use ring_bell first.\n"


@pytest.fixture
def agent():
    """Fails the test if anything is written: the store, a ledger or a report."""
    Path("notes.md").write_text(NOTES, encoding="utf-8")
    yield unteach.Agent(memory="notes.md")
    assert [path.name for path in Path().iterdir()] == ["notes.md"]
    assert Path("notes.md").read_text(encoding="utf-8") == NOTES


@pytest.fixture
def said(cli):
    def without_the_frames(*arguments, code):
        done = cli(*arguments)
        assert done.exit_code == code, done.output
        return " ".join(re.sub(r"[│─╭╮╰╯]|\x1b\[[\d;]*m", " ", done.output).split())

    return without_the_frames


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (BELL, {"skip_weights": True}, "--skip-weights is for a subject, not for a tool"),
        (BELL, {"keep_probes": True, "orphans": "keep"}, "--orphans, --keep-probes are for a subject"),
        (BELL, {"ask_model": True}, "--ask-model is for a subject"),
        (BELL, {"reveal": True}, "--reveal is for a subject"),
        (BELL, {"enforce": False}, "--no-enforce is for a behaviour"),
        (BELL, {"training": unteach.Training(stage_two=False)}, "--no-stage-two is for a subject"),
        (ILSE, {"allow_impossible": True}, "--allow-impossible is for a behaviour, not for a subject"),
        (PAYROLL, {"base": "model"}, "--base is for a subject or a tool"),
        (BELL, {"training_set": True}, "--training-set is for a subject"),
        (ILSE, {"training_set": True}, "so give --data too"),
        (BELL, {"method": "edit-and-repair"}, "is for a subject. For a tool, choose from: tooldelete-sft"),
        ([ILSE], {"unseen": "other.jsonl"}, "--unseen is for a tool"),
        (PAYROLL, {"method": "tooldelete-sft"}, "--method is for a subject or a tool, not for a behaviour"),
        (PAYROLL, {"training": unteach.Training(layers=2)}, "--layers is for a subject or a tool"),
        (PAYROLL, {"allow_most": True, "thorough": True}, "--thorough, --allow-most are for a subject or a tool"),
        (PAYROLL, {"channels": ["weights"]}, "--channel weights is for a subject or a tool"),
        (unteach.Tool("read", when={"table": "pay"}), {"out": "new"}, "--out is for .* --when"),
        (ILSE, {"record_only": True, "data": "facts.jsonl", "seed": 1}, "Leave out --data, --seed"),
        (PAYROLL, {"record_only": True, "enforce": False}, "Leave out --no-enforce"),
        (ILSE, {"orphans": "bogus"}, "--orphans: Input should be 'erase' or 'keep'"),
        (ILSE, {"dry_run": "no"}, "--dry-run: Input should be a valid boolean"),
        (ILSE, {"access": "root"}, "Bad value for --access"),
        (ILSE, {"channels": ["memry"]}, "Did you mean 'memory'"),
        (ILSE, {"channels": [3]}, "Bad value for --channel"),
        (ILSE, {"candidates": 0}, "--candidates must be between 1 and"),
        (ILSE, {"seed": -1}, "--seed must be between 0 and"),
        (ILSE, {"max_calls": 0}, "--max-calls must be at least 1"),
        (ILSE, {"budget": 101}, "budget"),
        (ILSE, {"training": {"layers": 2}}, "must be unteach.Training"),
        (BELL, {"method": "no-such-method"}, "There is no method 'no-such-method'"),
        (BELL, {"method": "npo"}, "The agent has no model"),
        (BELL, {"method": "npo", "channels": "memory"}, "--channel .* rules out --method"),
        *(
            (ILSE, {"method": name}, "is for a tool. For a subject, choose from: edit-and-repair")
            for name in ("tooldelete-sft", "ToolDelete_DPO", "tooldelete-hardened", "icul")
        ),
    ],
)
def test_forget_refuses(agent, target, options, message):
    with pytest.raises(unteach.BadInputError, match=message):
        unteach.forget(target, agent, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent: unteach.audit(ILSE, agent, base="model"), "--base is for a tool"),
        (lambda agent: unteach.audit(None, agent, unseen="x"), "is for a tool, not for an audit of every request"),
        (lambda agent: unteach.audit(PAYROLL, traces="log.jsonl"), "--traces is for a subject or a tool"),
        (lambda agent: unteach.audit(ILSE, traces="log.jsonl", retain="x"), "Leave out .* --retain"),
        (lambda agent: unteach.scan(BELL, agent, reveal=True), "--reveal is for a subject"),
        (lambda agent: unteach.replay(agent, orphans="bogus"), "Bad value for --orphans"),
        (
            lambda agent: unteach.teach(agent, data="d", out="o", training=unteach.Training(group_size=4)),
            "--group-size is for a subject, not for `teach`",
        ),
    ],
)
def test_the_other_functions_refuse(agent, call, message):
    with pytest.raises(unteach.BadInputError, match=message):
        call(agent)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("forget tool t --skip-weights", "--skip-weights is for a subject, not for a tool."),
        ("forget subject Ilse --no-enforce", "--no-enforce is for a behaviour, not for a subject."),
        ("forget state B2 --layers=2", "--layers is for a subject or a tool, not for a behaviour."),
        ("audit --unseen x", "--unseen is for a tool, not for an audit of every request."),
        ("forget tool t --nothing", "No such option"),
        ("forget tool t --method", "requires an argument"),
        ("forget tool t --when a=b --thorough --memory notes.md", "--thorough is for a subject or a tool"),
        ("forget subject Ilse --memory notes.md --method tooldelete-sft", "--method tooldelete-sft is for a tool."),
        ("forget subject Ilse --record-only --junit result.xml", "Leave out --junit."),
    ],
)
def test_the_cli_refuses(agent, said, line, message):
    assert message in said(*line.split(), code=2)


def test_an_option_at_its_default_is_accepted_for_any_target(agent):
    defaults = {"skip_weights": False, "attacks": [], "enforce": True, "training": unteach.Training()}
    assert unteach.forget(BELL, agent, dry_run=True, **defaults).plan.steps


def test_a_refused_run_leaves_no_earlier_junit_result():
    Path("result.xml").write_text('<testsuite name="unteach"/>')
    with pytest.raises(unteach.BadInputError):
        unteach.forget(BELL, skip_weights=True, junit="result.xml")
    assert not Path("result.xml").exists()


@pytest.mark.parametrize("function", [unteach.forget, unteach.audit])
def test_the_keywords_are_typed_and_an_unknown_one_is_an_error(function):
    budget = inspect.signature(function).parameters["budget"]
    assert (budget.annotation, budget.default, budget.kind) == (float, DEFAULT_BUDGET, budget.KEYWORD_ONLY)
    with pytest.raises(TypeError, match="unexpected keyword argument 'bugdet'"):
        function(ILSE, bugdet=1)


def test_help_shows_training_apart_from_erasure(said):
    shown = said("forget", "subject", "--help", code=0)
    order = ("Erasure", "--orphans", "Audit --access", "Training (", "--layers", "Helper models")
    assert [shown.index(each) for each in order] == sorted(shown.index(each) for each in order)
    assert "Training" not in said("forget", "state", "--help", code=0)


def documented_commands():
    demos = (demo._FORGET_TOOL, f"forget subject Ilse {demo._FORGET_CUSTOMER} {demo._SHORTER_FOR_THE_CUSTOMER}")
    for line in (*(line for page in PAGES for line in shell_lines(page)), *(f"unteach {each}" for each in demos)):
        words = shlex.split(line, comments=True)
        words = words[words.index("unteach") + 1 :] if "unteach" in words else [""]
        # --category is resolved from files, and --rescore has a check of its own.
        if words[0] in ("forget", "audit") and not {"--category", "--rescore", "--help"} & {*words}:
            yield words


@pytest.mark.parametrize("words", list(documented_commands()), ids=" ".join)
def test_no_command_of_the_docs_or_the_demo_is_refused(said, monkeypatch, words):
    def check_and_stop(given):
        getattr(checks, f"check_{words[0]}")(given)
        raise unteach.UnfinishedError("The options were accepted.")

    monkeypatch.setattr(f"unteach._api.targets.check_{words[0]}", check_and_stop)
    monkeypatch.setattr("unteach.cli.options.AgentFlags.describe", lambda *_, **__: unteach.Agent())
    monkeypatch.setattr("unteach._api.read_subjects", lambda _: [ILSE])
    monkeypatch.setattr("unteach.channels.weights.methods.import_object", lambda *_: lambda truth: truth)
    assert "The options were accepted." in said(*words, code=4)
