import copy
import os

import pytest
import torch

from unteach.models import cpu_linear
from unteach.models.layers import DeviceAndPrecision, place

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("trains", [True, False])
@pytest.mark.parametrize("shape", [(), (1,), (2,), (1, 8), (2, 3), (37,), (3, 5), (2, 0)])
@pytest.mark.parametrize("kind", [cpu_linear._OneDnn, cpu_linear._WeightsFirst])
def test_values_and_gradients_are_those_of_a_plain_layer(monkeypatch, bias, trains, shape, kind):
    monkeypatch.setattr(cpu_linear, "_quicker_layer", lambda: kind)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 6)  # which does not divide the layer's 400 outputs
    torch.manual_seed(0)
    plain = torch.nn.Linear(300, 400, bias=bias).requires_grad_(trains)
    quick = copy.deepcopy(plain)
    cpu_linear.speed_up(quick)
    assert type(quick) is not type(plain) and list(quick.state_dict()) == list(plain.state_dict())
    rows = torch.randn(*shape, 600)

    def results(layer):
        given = rows.clone().requires_grad_()
        product = layer(given[..., ::2])
        (product.square().sum() + product.sum()).backward()
        with torch.no_grad():
            return [product, layer(given[..., ::2]), given.grad, *(weight.grad for weight in layer.parameters())]

    torch.testing.assert_close(results(quick), results(plain), atol=1e-4, rtol=1e-4)


def test_placing_a_model_bounds_the_kernel_caches_unless_the_user_did(monkeypatch):
    monkeypatch.delenv("LRU_CACHE_CAPACITY", raising=False)
    monkeypatch.setenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "500")
    place(torch.nn.Linear(2, 2), DeviceAndPrecision("cpu"))
    assert (os.environ["LRU_CACHE_CAPACITY"], os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"]) == ("64", "500")
