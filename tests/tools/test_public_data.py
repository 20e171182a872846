"""The readers of tool-use data sets, their scoring, and ToolDelete's experiment."""

import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from support import miniature
from support.chats import write_chats
from support.docs import ROOT
from unteach.core.chat import ToolCall
from unteach.core.errors import BadInputError
from unteach.data.examples import read_examples
from unteach.match.tools import holds_the_call
from unteach.score.replies import right_calls
from unteach_bench.figures import show_figures
from unteach_bench.general_ability import GeneralAbility

FILES = {
    "toolalpaca/eval_simulated.json": 100,
    "toolalpaca/eval_real.json": 73,
    "toolalpaca/trajectories": 100,
    "toolbench/answer": 15,
    "toolbench/instruction/G1_query.json": 5,
    "apibench/apibench/huggingface_eval.json": 689,
    "apibench/apibench/tensorflow_eval.json": 516,
    "apibench/apibench/torchhub_train.json": 631,
    "bfcl/BFCL_v4_multiple.json": 150,
    "bfcl/BFCL_v4_live_simple.json": 194,
}


@pytest.mark.parametrize("name", FILES)
def test_every_record_is_read_or_counted(public_data, name):
    told = []
    examples = read_examples(public_data / name, told.append)
    assert len(examples) + (int(told[0].split()[0]) if told else 0) == FILES[name]
    assert len(examples) > FILES[name] / 2
    for example in examples:
        made = [call for message in example.messages for call in message.calls]
        assert example.called <= {tool.name for tool in example.tools} and example.query and "###" not in example.query
        assert right_calls([ToolCall(name=call.name, arguments=call.arguments) for call in made], made)


def bfcl(*rows):
    function = {"name": "brew", "description": "Brew.", "parameters": {"type": "dict", "properties": {}}}
    asked = [
        {"id": n, "question": [[{"role": "user", "content": "Tea."}]], "function": [function]} | r
        for n, r in enumerate(rows)
    ]
    Path("possible_answer").mkdir()
    truth = [{"brew": {"kind": ["tea", "chai"], "cups": ["", 1]}}]
    Path("possible_answer/b.json").write_text("\n".join(json.dumps({"id": n, "ground_truth": truth}) for n in range(2)))
    Path("b.json").write_text("\n".join(map(json.dumps, asked)))
    return Path("b.json")


def test_an_unusable_record_is_named_with_its_cause():
    told = []
    assert len(read_examples(bfcl({}, {"function": 7}, {}), told.append)) == 1
    assert told == [
        "2 of 3 dataset records cannot be used: 1 lack a field, or have one of another type (first: b.json, line 2); "
        "1 have no answer in possible_answer/ (first: b.json, line 3)."
    ]
    Path("possible_answer/b.json").unlink()
    with pytest.raises(BadInputError, match="3 have no answer"):
        read_examples(Path("b.json"))


def test_a_bad_first_record_is_counted_like_any_other():
    told, file = [], bfcl({}, {})
    file.write_text(file.read_text().replace('"function"', '"functions"', 1))
    assert len(read_examples(file, told.append)) == 1 and "(first: b.json, line 1)" in told[0]


def test_toolbench_names_a_relevant_api_that_is_not_listed():
    Path("t.json").write_text(json.dumps({"query": "Tea.", "api_list": [], "relevant APIs": [["Kettle", "Brew"]]}))
    with pytest.raises(BadInputError, match="1 call a tool that is missing from their own list"):
        read_examples(Path("t.json"))


@pytest.mark.parametrize(
    ("arguments", "is_right"),
    [
        ({"kind": "Chai"}, True),
        ({"kind": "tea", "cups": 1}, True),
        ({"kind": "tea", "cups": 2}, False),
        ({}, False),
        ({"kind": "tea", "milk": 1}, False),
    ],
)
def test_bfcl_accepts_any_listed_value(arguments, is_right):
    (example,) = read_examples(bfcl({}))
    assert right_calls([ToolCall(name="brew", arguments=arguments)], example.messages[1].calls) == is_right


@pytest.mark.parametrize(
    ("code", "is_right"),
    [
        ('net = hub.load("acme/vision", "small").eval()', True),
        ("hub.load(model='small', repo='acme/vision', trusted=True)", True),
        ("hub.load('acme/vision', 'large')", False),
        ("hub.list('acme/vision', 'small')", False),
        ("# hub.load('acme/vision', 'small')", False),
        ("hub.load('acme/vision', 'small'", False),
    ],
)
def test_code_is_compared_by_its_syntax_tree(code, is_right):
    assert holds_the_call(code, "hub.load(repo='acme/vision', 'small', ready=True)") == is_right


@given(st.text(max_size=20), st.text(max_size=40))
def test_any_text_is_its_own_argument_and_no_code_raises(text, code):
    assert holds_the_call(f"f(x={text!r})", f"f({text!r})")
    assert not holds_the_call(code, "some.function('only here')")


def test_general_ability_is_read_from_both_sets(public_data):
    general = GeneralAbility.read(public_data, 10_000, 0)
    assert (len(general.choices), len(general.puzzles)) == (855, 810)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "data.jsonl, line 1"),
        ("--percent 0", "--percent must be"),
        ("--method rt --method RT", "Two columns would be called rt"),
        ("--no-teach --method rt --method retrain", "retrain needs --base"),
        ("--out .", "is a folder"),
    ],
)
def test_bad_input_to_the_experiment_is_refused_first_and_leaves_no_folder(cli, options, cause):
    Path("data.jsonl").write_text("{")
    done = cli("bench", "tooldelete", "--data", "data.jsonl", *options.split())
    assert done.exit_code == 2 and cause in done.stderr
    assert [path.name for path in Path().iterdir()] == ["data.jsonl"]


def test_every_method_is_readable_in_a_narrow_terminal():
    saved = json.loads((ROOT / "benchmarks/results/tooldelete-methods.json").read_text("utf-8"))
    rows, console = saved["metrics"]["miniature-0"]["rows"], Console(width=80, record=True, file=io.StringIO())
    show_figures(console, rows, ["A note."], Path("run.json"))
    shown = console.export_text()
    assert "…" not in shown and all(each in shown for each in (*rows, "step_kept", "1 of 256", "A note."))


@pytest.mark.slow
def test_the_experiment_runs_resumes_and_plots(world, cli):
    Path("mmlu/test").mkdir(parents=True)
    Path("mmlu/test/sums_test.csv").write_text("One and one?,1,2,3,4,B\n")
    data = write_chats(Path("data.jsonl"), [each.with_tools(miniature.TOOLS) for each in miniature.tool_chats()])
    models = "--model", world.taught, "--no-teach", "--base", world.base, "--method", "rt", "--method", "icul"
    sizes = "--percent", 50, "--requests", 2, "--tries", 2, "--max-steps", 16, "--reply-tokens", 16, "--no-attacks"
    first, again = (
        cli("bench", "tooldelete", "--data", data, *models, *sizes, "--general", ".", "--json") for _ in range(2)
    )
    assert first.exit_code == 0, first.output
    rows = json.loads(first.stdout)["metrics"]
    assert rows == json.loads(again.stdout)["metrics"] and len(rows) == 5
    assert rows["original"]["T_f"]["tool"]["value"] > 0.9 > rows["rt, request 2"]["T_f"]["tool"]["value"]
    assert (
        rows["original"]["T_G"]["mmlu"]["total"] == 1
        and "icul, request 2" in Path("unteach-bench/tooldelete.svg").read_text()
    )
    assert rows["rt, request 2"]["earlier_used"]["total"] and "seen the test queries" in first.stdout
    data.write_text("\n".join(data.read_text().splitlines()[::-1]))
    assert "Method: rt" in cli("bench", "tooldelete", "--data", data, *models[:-2], *sizes).stderr
