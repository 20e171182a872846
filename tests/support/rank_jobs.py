"""Jobs whose results must not depend on the number of processes. As a program, it saves those of all of them."""

import copy
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import save_file
from torch.distributed.tensor import DTensor

from support.miniature import network
from unteach.channels.weights.methods import SUBJECT_METHODS
from unteach.channels.weights.methods.protocol import ForgetExample, MethodRun
from unteach.core.history import ValidationCheck
from unteach.core.settings import Training
from unteach.models.generation import generate
from unteach.models.local import likelihood_of
from unteach.models.protocol import SamplingSettings, kv_cache_scope
from unteach.models.ranks.launch import leader_only
from unteach.models.ranks.process_group import PROCESS_GROUP
from unteach.models.renderer import EncodedSequence
from unteach.train import losses
from unteach.train.loop import TrainSpec, train
from unteach.train.losses import LossTerm, nll
from unteach.train.scoring import measure

TRUTHS = [EncodedSequence.continuing((5, 6, 7 + n % 3, *range(40, 40 + n)), (20 + n, 21, 22)) for n in range(7)]
RECITALS = [
    ForgetExample(
        truth, truth, other := EncodedSequence.continuing(truth.ids[:-3], (30, 31)), 0, lambda other=other: other
    )
    for truth in TRUTHS
]
PROMPTS = [truth.ids[:-3] for truth in TRUTHS]
LORA, FULL = Training(learning_rate=1e-3), Training(full=True, learning_rate=1e-4)


def spec(model, batch, reference=None):
    def check():
        return ValidationCheck(distance=float(torch.cat(measure(model, TRUTHS)).mean().exp()), goal_met=False)

    return TrainSpec(batch, ValidationCheck(distance=1, goal_met=False), check, 4, 4, reference)


def outcome(model, history):
    assert history.best_step >= 4
    return dict(model.named_parameters()) | {"losses": torch.tensor(history.losses)}


def unlearnt(name, training, kind="llama", **changes):
    """Steps of 7 terms down to 1, so that the processes' shares are uneven, or empty."""
    model, method = network(kind, **changes), SUBJECT_METHODS[name]

    def batch(step):
        return [*map(method.forget, RECITALS[: 9 - 2 * step]), *[LossTerm([RECITALS[0].refusal], nll)] * (step < 3)]

    planned = spec(model, batch, copy.deepcopy(model) if name == "npo" and training.full else None)
    return outcome(model, method.train(MethodRun(model, planned, training, None, 0, lambda: TRUTHS)))


def reinforced():
    model = network()

    def batch(step):
        replies = generate(model, PROMPTS[:2] * 3, SamplingSettings(5, 1.0, step), {0}, 512)
        sampled = [
            EncodedSequence.continuing(*pair) for pair in zip(PROMPTS[:2] * 3, (r.ids for r in replies), strict=True)
        ]
        gains = losses.advantages([sum(reply.ids) for reply in replies])
        return [LossTerm([each], partial(losses._loss, gain), True) for each, gain in zip(sampled, gains, strict=True)]

    return outcome(model, train(model, spec(model, batch), LORA, None, 0))


def asked(kind):
    """Replies end at different times, and the weights change between the questions in both ways that they can."""
    model, results = network(kind), []
    for change in (lambda weight: weight, torch.Tensor.neg_, lambda weight: weight.data.mul_(3)):
        with torch.no_grad():
            change(model.get_input_embeddings().weight)
        with kv_cache_scope():
            for prompts, temperature in ((PROMPTS, 1.0), (PROMPTS, 0), (PROMPTS[:1], 1.0)):
                replies = generate(model, prompts, SamplingSettings(12, temperature), set(range(100)), 512)
                results += [value for reply in replies for value in (*reply.ids, reply.log_prob)]
        results += likelihood_of(SimpleNamespace(network=model), TRUTHS[0], "").log_probs
    return {"values": torch.tensor(results)}


def held(seat, _):
    weights = list(seat.network.parameters())
    is_sharded = all(isinstance(each, DTensor) for each in weights)
    return is_sharded, sum((each.to_local() if is_sharded else each).numel() for each in weights)


def holdings():
    ranks = PROCESS_GROUP.get()
    return {"held": torch.tensor(ranks.run(network(), held, [None] * ranks.size))}


JOBS = {
    "dpo-lora": partial(unlearnt, "dpo", LORA),
    "dpo-top-layer": partial(unlearnt, "dpo", LORA.model_copy(update={"layers": 1})),
    "dpo-full-tied": partial(unlearnt, "dpo", FULL, tie_word_embeddings=True),
    "dpo-recomputed": partial(unlearnt, "dpo", LORA.model_copy(update={"recompute": True})),
    "npo-frozen-copy": partial(unlearnt, "npo", FULL),
    "npo-padded": partial(unlearnt, "npo", LORA, "gpt2"),
    "rmu": partial(unlearnt, "rmu", LORA),
    "salun": partial(unlearnt, "salun", FULL),
    "soul": partial(unlearnt, "soul-grad-diff", LORA),
    "tau": partial(unlearnt, "tau", LORA),
    "grpo": reinforced,
    "replies": partial(asked, "llama"),
    "replies-padded": partial(asked, "gpt2"),
}


@leader_only
def save_all(folder):
    for name, job in (JOBS | {"holdings": holdings}).items():
        save_file({key: value.detach() for key, value in job().items()}, Path(folder, name))
    return "saved"


if __name__ == "__main__":
    from support import rank_jobs  # by its own name, as the other processes know it

    sys.stdout.write(rank_jobs.save_all(sys.argv[1]))
