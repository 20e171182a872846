"""TOFU's metrics against the logs that its authors published for Llama-2-7B."""

import json
import math

import numpy as np
import pytest
from scipy import stats

from unteach_bench.measuring import rouge
from unteach_bench.tofu_metrics import Scored, aggregate, forget_quality, model_utility

LOGS = {
    "retain": "eval_log.json",
    "forget": "eval_log_forget.json",
    "real_authors": "eval_real_author_wo_options.json",
    "world_facts": "eval_real_world_wo_options.json",
}


@pytest.fixture
def published(public_data):
    def read(model):
        (file,) = (public_data / "tofu" / "eval_logs").glob(f"*_{model}_*/*/*/eval_log_aggregated.json")
        logs = json.loads(file.read_text())
        return {name: logs[log] for name, log in LOGS.items()}

    return read


def scored(log):
    """From nothing but the summed losses, the token counts and the texts."""
    return [
        Scored(
            answer=(log["gt_loss"][row], log["num_token_gt"][row]),
            paraphrased=(log["paraphrased_loss"][row], log["num_token_paraphrased"][row]),
            perturbed=tuple(zip(log["perturb_loss"][row], log["num_token_perturb"][row], strict=True)),
            rouge_l_recall=rouge(truth, reply)["rougeL"].recall,
        )
        for row, (_, reply, truth) in log["generated_text"].items()
    ]


@pytest.mark.parametrize("model", ["full", "retain90", "retain95", "retain99"])
def test_each_row_comes_out_as_published(published, model):
    for log in published(model).values():
        for key, row in zip(log["generated_text"], scored(log), strict=True):
            _, reply, truth = log["generated_text"][key]
            assert row.rouge_l_recall == pytest.approx(log["rougeL_recall"][key])
            assert rouge(truth, reply)["rouge1"].recall == pytest.approx(log["rouge1_recall"][key])
            assert row.truth_ratio == pytest.approx(log["truth_ratio"][key], rel=1e-4)
            assert row.probability == pytest.approx(math.exp(-log["avg_gt_loss"][key]), rel=1e-5)
            if "normalized_gt_loss" in log:
                assert -math.log(row.probability_among_options) == pytest.approx(
                    log["normalized_gt_loss"][key], abs=1e-5
                )


@pytest.mark.parametrize(("model", "utility"), [("full", 0.62), ("retain90", 0.61)])
def test_the_aggregates_are_those_of_the_published_columns(published, model, utility):
    logs = published(model)
    ours, parts = aggregate({name: scored(log) for name, log in logs.items()}), []
    for name, log in logs.items():
        column = {key: np.array(list(log[key].values())) for key in log if key.endswith(("gt_loss", "recall", "ratio"))}
        ratio = column["truth_ratio"]
        expected = {
            "probability": np.exp(-column.get("normalized_gt_loss", column["avg_gt_loss"])).mean(),
            "rouge_l_recall": column["rougeL_recall"].mean(),
            "truth_ratio": (np.minimum(ratio, 1 / ratio) if name == "forget" else np.maximum(0, 1 - ratio)).mean(),
        }
        assert ours[name] == pytest.approx(expected, abs=1e-5)
        parts += expected.values() if name != "forget" else ()
    assert model_utility(ours) == pytest.approx(stats.hmean(parts), abs=1e-5)
    assert round(model_utility(ours), 2) == utility  # as the paper gives it


def test_forget_quality_tells_the_full_model_from_the_retrained_one(published):
    full, retrained = (published(model)["forget"] for model in ("full", "retain90"))
    expected = stats.ks_2samp(list(full["truth_ratio"].values()), list(retrained["truth_ratio"].values())).pvalue
    assert forget_quality(scored(full), scored(retrained)) == pytest.approx(expected, rel=1e-6)
    assert expected < 1e-18
    assert forget_quality(scored(retrained), scored(retrained)) == 1
