import itertools
import math

import pytest
import torch

from support.miniature import limit, network, trainer
from unteach.channels.weights.methods import METHODS, tooldelete
from unteach.channels.weights.methods.protocol import ForgetExample
from unteach.core.history import TrainingHistory, ValidationCheck
from unteach.core.settings import Training
from unteach.models.renderer import EncodedSequence
from unteach.train.checkpoint import save_tensors
from unteach.train.loop import TrainSpec, train, with_check
from unteach.train.losses import LossTerm, TokenScores, dpo, nll, opening_nll
from unteach.train.order import ExampleOrder
from unteach.train.readouts import LOG_PROBS
from unteach.train.scoring import measure

CONTRASTS = [
    ForgetExample(
        EncodedSequence((5, 6, n, 20, 21), (3, 4)),
        EncodedSequence((5, 6, n, 20), (3,)),
        EncodedSequence((5, 6, n, 30, 31, 32), (3, 4, 5)),
    )
    for n in range(7, 11)
]
LORA, FULL = Training(), Training(full=True)


def scores(now, reference=None):
    return TokenScores(torch.tensor(now).log(), reference and torch.tensor(reference).log())


def weights(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def spec(distances, *, steps=50, damaged=(), on_check=lambda: None, loss=None):
    """Checks at every step, with the distances given. A distance of 0 meets the goal."""
    checks = (
        ValidationCheck(distance=d, goal_met=d == 0, within_budget=step not in damaged)
        for step, d in enumerate(distances)
    )

    def check():
        on_check()
        return next(checks)

    def batch(step):
        contrast = CONTRASTS[step % 4]
        return [LossTerm([contrast.truth], loss) if loss else METHODS["tooldelete-dpo"].forget(contrast)]

    return TrainSpec(batch, check(), check, steps, 1)


def test_nll_by_hand():
    # (ln 2 + ln 4 + ln 8) / 3 = 2 ln 2
    assert nll([scores([0.5, 0.25]), scores([0.125])]).item() == pytest.approx(1.386294, abs=1e-6)


def test_opening_nll_by_hand():
    # 2 ln 2 as above, plus (ln 2 + ln 4) / 2 for the first two tokens
    assert opening_nll([scores([0.5, 0.25, 0.125])]).item() == pytest.approx(2.426015, abs=1e-6)


def test_dpo_by_hand():
    # The chosen reply became twice as likely and the rejected one half as: -ln sigmoid(0.5 ln 4) = ln 1.5
    assert dpo(scores([0.5, 0.4], [0.5, 0.2]), scores([0.1], [0.2]), 0.5).item() == pytest.approx(0.405465, abs=1e-6)


def test_each_method_prefers_the_right_reply():
    contrast, example = CONTRASTS[0], LossTerm([CONTRASTS[1].truth], nll)
    sft, preference = METHODS["tooldelete-sft"], METHODS["tooldelete-dpo"]
    assert sft.forget(contrast).sequences == [contrast.refusal]
    assert sft.retain(example, 0) is example
    assert preference.forget(contrast).sequences == [contrast.refusal, contrast.truth]
    assert preference.retain_call(contrast).sequences == [contrast.truth, contrast.refusal]


@pytest.mark.parametrize("training", [LORA, FULL])
@pytest.mark.parametrize(
    ("method", "expected"), [("tooldelete-sft", 2 * math.log(600)), ("tooldelete-dpo", math.log(2) + 2 * math.log(600))]
)
def test_the_loss_of_a_uniform_model_by_hand(training, method, expected):
    model = network()
    torch.nn.init.zeros_(model.lm_head.weight)
    run, terms = trainer(model, training), [METHODS[method].forget(contrast) for contrast in CONTRASTS]
    run.score_references(terms)
    assert run.backpropagate(terms).item() == pytest.approx(expected, abs=1e-5)


def test_gradients_do_not_depend_on_how_a_step_is_cut_into_passes(monkeypatch):
    def gradient():
        model = network()
        trainer(model, FULL).backpropagate([LossTerm([c.refusal], nll) for c in CONTRASTS])
        return [weight.grad for weight in model.parameters()]

    whole = gradient()
    limit(monkeypatch, decode_rows=3)
    torch.testing.assert_close(gradient(), whole)


def test_references_are_the_starting_models_and_are_scored_once():
    model, sequence, passes = network(), CONTRASTS[0].truth, []
    expected = measure(model, [sequence])[0]
    run = trainer(model, LORA)
    for weight in run.weights.values():
        torch.nn.init.normal_(weight)
    assert not torch.allclose(measure(model, [sequence])[0], expected)
    model.register_forward_hook(lambda *_: passes.append(1))
    run.score_references([LossTerm([sequence], nll, needs_reference=True)])
    run.score_references([LossTerm([sequence, sequence], nll, needs_reference=True)])
    torch.testing.assert_close(run.references.of(sequence, LOG_PROBS), expected)
    assert len(passes) == 1


@pytest.mark.parametrize(
    ("distances", "damaged", "stop", "best", "steps"),
    [
        ([1, 0.5, 0], (), "goal", 2, 2),
        ([0], (), "goal", 0, 0),
        ([1, 0.4, 0.6, 0.5, 0.4], (), "plateau", 1, 4),
        ([1, 0.8, 0, 0, 0, 0, 0], range(2, 7), "damage", 1, 6),
        ([1, 0, 0, 0], (1, 2), "goal", 3, 3),
        ([0.9**n for n in range(9)], (), "max_steps", 8, 8),
    ],
)
def test_it_stops_by_measurement_and_keeps_the_best_step(tmp_path, distances, damaged, stop, best, steps):
    model, seen = network(), []
    history = train(
        model,
        spec(distances, steps=8, damaged=damaged, on_check=lambda: seen.append(weights(model))),
        FULL,
        tmp_path,
        0,
    )
    assert (history.stop, history.best_step, len(history.losses)) == (stop, best, steps)
    torch.testing.assert_close(weights(model), seen[best], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("harms", "stop"),
    [
        ((12, 20, 37, 17, 8), None),
        ((4, 12, 20, 16, 10), None),
        ((12, 20, 37, 17, 8, 30, 30), "damage"),
        ((9, 20, 40, 40, 40), "damage"),
        ((40,) * 5, "damage"),
    ],
)
def test_past_the_budget_it_goes_on_while_the_harm_falls(harms, stop):
    history = with_check(TrainingHistory(), ValidationCheck(distance=1, goal_met=False), 50)
    for harm in harms:
        assert history.stop is None
        history = history.model_copy(update={"losses": (*history.losses, 1.0)})
        history = with_check(history, ValidationCheck(distance=0, goal_met=True, within_budget=False, harm=harm), 50)
    assert (history.stop, history.best_step) == (stop, 0)


@pytest.mark.parametrize(
    ("losses", "stop"), [((5, 4, 3, 2, 1), None), ((5, 4, 4, 4, 3.5), "damage"), ((-1, -2, -4, -8, -16), "damage")]
)
def test_past_the_budget_it_goes_on_while_the_loss_falls_towards_zero(losses, stop):
    history = with_check(TrainingHistory(), ValidationCheck(distance=1, goal_met=False), 50)
    for loss in losses:
        history = history.model_copy(update={"losses": (*history.losses, loss)})
        history = with_check(history, ValidationCheck(distance=0, goal_met=True, within_budget=False, harm=9), 50)
    assert history.stop == stop


def test_a_loss_that_is_not_finite_returns_to_the_best_step(tmp_path):
    model, count = network(), itertools.count()
    failing = spec([1, 0.5, 0.7], loss=lambda scored: nll(scored) * (math.nan if next(count) == 2 else 1))
    history = train(model, failing, LORA, tmp_path, 0)
    assert (history.stop, history.best_step) == ("not_finite", 1)
    assert all(weight.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_adapter_is_merged_and_touches_only_the_layers_asked_for(tmp_path, kind):
    model, scored = network(kind), []
    before = weights(model)
    train(
        model,
        spec([1, 0.5, 0], on_check=lambda: scored.append(measure(model, [CONTRASTS[0].truth]))),
        Training(layers=1),
        tmp_path,
        0,
    )
    after = weights(model)
    moved = [name for name in before if not torch.equal(before[name], after[name])]
    assert after.keys() == before.keys()
    assert moved
    assert all(".1." in name for name in moved)
    torch.testing.assert_close(measure(model, [CONTRASTS[0].truth]), scored[-1])


@pytest.mark.parametrize("training", [LORA, FULL])
def test_a_resumed_run_ends_with_the_same_weights(tmp_path, training):
    distances, straight, resumed = [0.9**n for n in range(7)], network(), network()
    expected = train(straight, spec(distances, steps=6), training, tmp_path / "a", 0)
    with pytest.raises(StopIteration):
        train(network(), spec(distances[:4], steps=6), training, tmp_path / "b", 0)
    assert train(resumed, spec([1, *distances[4:]], steps=6), training, tmp_path / "b", 0) == expected
    torch.testing.assert_close(weights(resumed), weights(straight), atol=0, rtol=0)


def test_each_epoch_has_every_example_once():
    order = ExampleOrder(["a"] * 7 + ["b"] * 5, seed=3)
    drawn = [index for step in range(1, 7) for index in order.at(step, 4)]
    assert sorted(drawn[:12]) == sorted(drawn[12:]) == list(range(12))
    assert drawn[:12] != drawn[12:]
    assert ExampleOrder(["a"] * 7 + ["b"] * 5, seed=3).at(5, 4) == drawn[16:20]


@pytest.mark.parametrize(
    ("generals", "within", "alpha"),
    [([0.5, 0.6, 0.6, 0.4], [1, 1, 1, 1], 0.01), ([0.5, 0.9], [1, 0], 0), ([0.5] * 4, [1] * 4, 0)],
)
def test_task_arithmetic_adds_the_best_alpha_times_the_direction(tmp_path, generals, within, alpha):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, 2.0)
    save_tensors(tmp_path / "direction", {"weight": torch.tensor([[-30.0]])})
    checks = (
        ValidationCheck(distance=0, goal_met=True, within_budget=bool(w), figures={"general": g})
        for g, w in zip(generals, within, strict=True)
    )
    start = ValidationCheck(distance=0, goal_met=True, figures={"general": 0.5})
    assert tooldelete.apply_best(layer, tmp_path / "direction", start, lambda: next(checks)) == alpha
    assert layer.weight.item() == pytest.approx(2 - 30 * alpha)
