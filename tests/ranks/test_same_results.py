"""Several processes give what one gives."""

import pytest
import torch
from safetensors.torch import load_file

from support import ranks
from support.miniature import network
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


def test_each_process_holds_a_copy_or_a_shard(saved):
    folder, size, sharded = saved
    whole = sum(weight.numel() for weight in network().parameters())
    are_shards, counts = load_file(folder / "holdings")["held"].T.tolist()
    assert are_shards == [sharded] * size
    assert counts == pytest.approx([whole / size if sharded else whole] * size, rel=0.1)
