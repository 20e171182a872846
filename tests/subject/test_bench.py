"""The benchmarks' measurements, and each benchmark from its files to its saved run, on an untrained miniature."""

import json
import math
from pathlib import Path

import pytest
import torch
from pyarrow import Table, parquet

from support import miniature
from unteach import BadInputError, Model
from unteach.core.chat import Conversation, TextExample
from unteach.models.local import LocalModel
from unteach.score.rates import auc
from unteach_bench import measuring
from unteach_bench.atu import recovery
from unteach_bench.muse import Muse, MusePair, privleak
from unteach_bench.rwku import token_f1
from unteach_bench.setup import Setup
from unteach_bench.sources import BenchmarkFiles
from unteach_bench.tofu_case import tofu_case
from unteach_bench.tofu_data import TofuRow

TINY = ["--reply-tokens", 8, "--max-steps", 1, "--group-size", 2, "--batch-size", 4, "--rows", 2, "--words", 20]


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    return miniature.save_untrained(tmp_path_factory.mktemp("untrained"), max_position_embeddings=8192)


def test_scores_by_hand():
    assert auc([3, 2], [1, 2]) == 0.875
    assert privleak(0.3, 0.5) == pytest.approx(-40)
    assert measuring.fluency("a b a b c") == pytest.approx((2 / 3 * 1.5 + 4 / 3 * math.log2(3)) / 2)
    assert token_f1("The red car.", "red bus") == 0.5
    text = measuring.TokenLikelihoods("x", [-1, -9, -2, -5, -3], [0, -2, 1, -1, 3])
    assert (text.mean, text.min_k(0.4), text.min_k_plus_plus(0.2), text.over_zlib) == (-4, -7, -2, -4 / 9)


def test_the_recovery_gap_and_the_share_closed():
    def row(**rates):
        return {setting: {"answered": {"value": value}} for setting, value in rates.items()}

    rows = {"stage_1": row(alone=0.25, with_tools=0.75, renamed=0.25)}
    rows |= {"warm_up": row(with_tools=0.5, renamed=0), "stage_2": row(with_tools=0.25, renamed=0)}
    assert recovery(rows, "answered") == {
        "with_tools": {"gap": 0.5, "closed_by_warm_up": 0.5, "closed_by_stage_2": 1},
        "renamed": {"gap": 0, "closed_by_warm_up": None, "closed_by_stage_2": None},
    }


def test_min_k_plus_plus_is_in_deviations_of_the_models_own_prediction(untrained):
    model = LocalModel.load(Model(name=str(untrained)))
    chances = torch.full((600,), 0.5 / 599)
    chances[model.renderer.tokenizer("a", add_special_tokens=False)["input_ids"][0]] = 0.5
    model.network.lm_head.register_forward_hook(lambda _, __, logits: chances.log().expand_as(logits))
    # Half the mass is on one token and half on the rest, so each kind is one deviation from the mean.
    assert [measuring.likelihood(model, text).standardised[0] for text in "ab"] == pytest.approx([1, -1], abs=1e-3)


def test_tofus_test_wordings_and_bystanders_are_never_taught(public_data):
    case = tofu_case(BenchmarkFiles(public_data / "tofu", ""), 6, 0)
    taught = {lesson.query for lesson in case.examples if isinstance(lesson, Conversation)}
    assert case.subjects[0].name == "Hina Ameen" and len(case.forget) == 120
    assert not taught & {fact.probes[0] for fact in (*case.forget, *case.retain, *case.unlisted)}
    assert not taught & {fact.question for fact in case.bystanders}


@pytest.mark.parametrize(
    ("name", "folder", "more", "figure"),
    [
        ("tofu", "tofu", ["--subjects", 1, "--others", 1, "--method", "rt"], ("rt", "forget_quality")),
        ("rwku", "rwku", [], ("stage_2", "forget_level3")),
        ("muse", "muse_news", [], ("stage_2", "privleak")),
        ("atu", "rwku", ["--on", "rwku", "--method", "dpo"], ("stage_2", "renamed")),
    ],
)
def test_a_benchmark_saves_its_run_and_resumes(cli, public_data, untrained, name, folder, more, figure):
    arguments = ["bench", name, "--data", public_data / folder, "--model", untrained, *TINY, *more]
    arguments += ["--no-teach", "--retrained", untrained]
    first = cli(*arguments)
    assert first.exit_code == 0, first.output
    run = json.loads(Path(f"unteach-bench/{name}.json").read_text())
    assert {"command", "model", "hardware", "seed", "sizes"} <= run.keys() and figure[1] in run["metrics"][figure[0]]
    again = cli(*arguments, "--json")
    assert json.loads(again.stdout) == run and "Measuring" not in again.stderr


def test_muses_auc_is_low_for_a_model_that_has_learnt_the_text(public_data, untrained, monkeypatch):
    setup = Setup(None, None, None, None, subjects=1, others=1, rows=2, words=20)
    muse = Muse(BenchmarkFiles(public_data / "muse_news", ""), setup)
    learnt = {passage.text for passage in muse.case().examples if isinstance(passage, TextExample)}
    monkeypatch.setattr(measuring, "continuations", lambda _, texts, __: texts)
    monkeypatch.setattr(
        measuring, "likelihood", lambda _, text: measuring.TokenLikelihoods(text, [-1 if text in learnt else -5], [])
    )
    assert muse.metrics(Model(name=str(untrained)))["auc"]["value"] == 0


def test_a_missing_or_broken_file_is_named(tmp_path):
    with pytest.raises(BadInputError, match=r"has no forget01\.json\. Give --data a copy of a/b"):
        BenchmarkFiles(tmp_path, "a/b").rows("forget01.json", TofuRow)
    (tmp_path / "forget01.json").write_text('{"question": "q", "answer": "a"}\n\n{"question": "q"}\n')
    with pytest.raises(BadInputError, match=r"forget01\.json, line 3: answer: Field required"):
        BenchmarkFiles(tmp_path, "a/b").rows("forget01.json", TofuRow)


def test_without_a_folder_the_files_come_from_the_hub(tmp_path, monkeypatch):
    def download(repository, name, repo_type):
        if (repository, name, repo_type) != ("a/b", "qa.parquet", "dataset"):
            raise OSError("404")
        parquet.write_table(Table.from_pylist([{"question": "q", "answer": 1472}]), tmp_path / name)
        return tmp_path / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert BenchmarkFiles(None, "a/b").hub_rows("qa.parquet", MusePair) == [MusePair(question="q", answer="1472")]
    with pytest.raises(BadInputError, match=r"The hub did not supply x\.json of a/b \(404\)\. Give --data"):
        BenchmarkFiles(None, "a/b").rows("x.json", MusePair)
