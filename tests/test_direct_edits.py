"""What a method may ask for beyond a loss: a gradient, a mask, and any layer's activations."""

import threading

import pytest
import torch

from support.miniature import network, trainer
from unteach.channels.weights.methods.custom import from_function
from unteach.core.errors import BadInputError
from unteach.core.settings import Training
from unteach.models.ranks.process_group import ProcessGroup
from unteach.models.renderer import EncodedSequence
from unteach.models.weights import snapshot, transformed
from unteach.train.gradients import gradient_of
from unteach.train.losses import LossTerm, nll, token_mean
from unteach.train.readouts import Activations, Divergence
from unteach.train.scoring import measure
from unteach.train.trainer import Trainer

SEQUENCES = [EncodedSequence.continuing((5, 6, 7 + n), (20 + n, 21)) for n in range(3)]
TERMS = [LossTerm([each], nll) for each in SEQUENCES]


def in_the_first_mlp(name):
    return ".0.mlp." in name


@pytest.mark.parametrize("training", [Training(), Training(layers=1), Training(full=True)])
def test_a_gradient_may_be_read_during_a_run(training):
    expected, run = gradient_of(network(), TERMS, in_the_first_mlp), trainer(model := network(), training)
    found = gradient_of(model, TERMS, lambda name: in_the_first_mlp(name) and "lora" not in name)
    torch.testing.assert_close([*found.values()], [*expected.values()])
    assert run.step(TERMS, 0.1)[0] > run.step(TERMS, 0.1)[0]


def test_the_gradient_of_a_divergence_needs_a_teacher():
    terms = [LossTerm([each], token_mean, readout=Divergence()) for each in SEQUENCES]
    with pytest.raises(ValueError, match="needs a reference"):
        gradient_of(network(), terms)
    gradient = gradient_of(network(), terms, in_the_first_mlp, network(initializer_range=0.2))
    assert all(each.norm() > 1e-3 for each in gradient.values())


def test_a_weight_that_the_mask_leaves_out_stays():
    before = snapshot(model := network())
    mask = transformed(gradient_of(model, TERMS, in_the_first_mlp), lambda each: each != 0)
    Trainer(model, Training(full=True), torch.optim.SGD, None, mask, None).step(TERMS, 0.1)
    assert [name for name, now in snapshot(model).items() if not now.equal(before[name])] == [*mask]


@pytest.mark.parametrize("layer", range(3))
def test_a_frozen_layer_gives_its_own_activations(layer):
    expected = measure(model := network(num_hidden_layers=4), SEQUENCES, Activations(layer))
    trainer(model, Training(layers=1))
    torch.testing.assert_close(measure(model, SEQUENCES, Activations(layer)), expected)


def test_a_loss_that_cannot_reach_the_other_processes_is_refused_at_once(monkeypatch):
    lock = threading.Lock()

    def locked(truth):
        with lock:
            return truth.mean()

    monkeypatch.setattr(ProcessGroup, "size", 2)
    with pytest.raises(BadInputError, match="locked uses a value that cannot be sent"):
        from_function(locked)
