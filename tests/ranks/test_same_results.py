"""Several processes give what one gives."""

import pytest
import torch
from safetensors.torch import load_file

from support import ranks
from support.rank_jobs import JOBS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=[(2, False), (2, True), (3, True)], ids=["ddp", "fsdp", "fsdp-of-3"])
def saved(request, tmp_path_factory):
    (size, sharded), folder = request.param, tmp_path_factory.mktemp("ranks")
    ends = ranks.run("-m", "support.rank_jobs", folder, size=size, sharded=sharded)
    assert [(end.code, end.out) for end in ends] == [(0, "saved")] * size, [end.err for end in ends]
    return folder, size, sharded


@pytest.mark.parametrize("name", JOBS)
def test_the_result_is_that_of_one_process(saved, name):
    alone = {key: value.detach() for key, value in JOBS[name]().items()}
    # Training moves a weight by 1e-4 or more.
    torch.testing.assert_close(load_file(saved[0] / name), alone, atol=1e-5, rtol=1e-5)


def test_each_process_holds_a_copy_or_a_shard_of_the_weights_and_the_optimiser(saved):
    folder, size, sharded = saved
    shares = load_file(folder / "holdings")["shares"]
    assert shares.shape == (2, size, 2)
    assert shares.flatten().tolist() == pytest.approx([1 / size if sharded else 1] * shares.numel(), rel=0.15)


def test_weights_that_changed_on_the_leader_alone_are_never_used(saved):
    assert load_file(saved[0] / "guard")["refused"]
