"""Jobs whose results must not depend on the number of processes. As a program, it saves those of all of them."""

import itertools
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from safetensors.torch import load_file, save_file
from torch.distributed.tensor import DTensor

from support import miniature
from unteach.agent.python_tools import import_object
from unteach.channels.weights.methods import SUBJECT_METHODS, tooldelete
from unteach.channels.weights.methods.custom import from_function
from unteach.channels.weights.methods.protocol import ForgetExample, MethodRun, UnlearningTexts
from unteach.core.history import ValidationCheck
from unteach.core.settings import Training
from unteach.models import weights
from unteach.models.generation import generate
from unteach.models.local import LocalModel
from unteach.models.protocol import Model, SamplingSettings, kv_cache_scope
from unteach.models.ranks.launch import leader_only
from unteach.models.ranks.process_group import PROCESS_GROUP, on_every_rank
from unteach.models.ranks.sharding import frozen_copy
from unteach.models.renderer import EncodedSequence
from unteach.train import losses
from unteach.train.edit import RetainSequences
from unteach.train.gradients import gradient_of
from unteach.train.likelihood import likelihoods_of
from unteach.train.loop import TrainSpec, train
from unteach.train.losses import LossTerm, nll, token_mean
from unteach.train.readouts import Divergence, LogOdds, TopDivergence
from unteach.train.scoring import measure
from unteach.train.trainer import start_trainer

TRUTHS = [EncodedSequence.continuing((5, 6, 7 + n % 3, *range(40, 40 + n)), (20 + n, 21, 22)) for n in range(7)]
RECITALS = [
    ForgetExample(
        truth, truth, other := EncodedSequence.continuing(truth.ids[:-3], (30, 31)), 0, lambda other=other: other
    )
    for truth in TRUTHS
]
PROMPTS = [truth.ids[:-3] for truth in TRUTHS]
LORA, FULL = Training(learning_rate=1e-3), Training(full=True, learning_rate=1e-4)


def loaded(kind="llama", precision="auto", **changes):
    with TemporaryDirectory() as folder:
        miniature.network(kind, **changes).save_pretrained(folder)
        miniature.tokenizer().save_pretrained(folder)
        return LocalModel.load(Model(name=folder, device="cpu", precision=precision))


def saved(model):
    with TemporaryDirectory() as folder:
        model.save(Path(folder))
        assert {path.suffix for path in Path(folder).iterdir()} == {".json", ".safetensors", ".jinja"}
        return {name: each.clone() for name, each in load_file(Path(folder, "model.safetensors")).items()}


def spec(model, batch, reference=None):
    def check():
        return ValidationCheck(distance=float(torch.cat(measure(model, TRUTHS)).mean().exp()), goal_met=False)

    return TrainSpec(batch, ValidationCheck(distance=1, goal_met=False), check, 4, 4, reference)


def outcome(model, history):
    assert history.best_step >= 4
    return saved(model) | {"losses": torch.tensor(history.losses)}


def unlearnt(name, training, kind="llama", **changes):
    """Steps of 7 terms down to 1, so that the processes' shares are uneven, or empty."""
    local, method = loaded(kind, **changes), SUBJECT_METHODS.get(name) or from_function(name)
    model = local.network

    def batch(step):
        return [*map(method.forget, RECITALS[: 9 - 2 * step]), *[LossTerm([RECITALS[0].refusal], nll)] * (step < 3)]

    planned = spec(model, batch, frozen_copy(model) if name == "npo" and training.full else None)
    return outcome(local, method.train(MethodRun(model, planned, training, None, 0, UnlearningTexts(lambda: TRUTHS))))


def edited_and_repaired(training):
    model, method = (local := loaded()).network, SUBJECT_METHODS["edit-and-repair"]
    kept = method.retain_terms([LossTerm([each.refusal], nll) for each in RECITALS[3:]], 0)
    planned = spec(model, lambda step: [*map(method.forget, RECITALS[:2]), *kept[: 5 - step]])
    with TemporaryDirectory() as folder, patch("unteach.train.edit._NARROWEST_SPARING", 0):
        pairs = [(each.truth, each.refusal) for each in RECITALS[:3]]
        run = MethodRun(
            model,
            planned,
            training,
            Path(folder),
            0,
            UnlearningTexts(lambda: TRUTHS[:3], lambda: RetainSequences(TRUTHS[3:], TRUTHS[4:]), lambda _: pairs),
        )
        return outcome(local, method.train(run))


def reinforced():
    model = (local := loaded()).network

    def batch(step):
        replies = generate(model, PROMPTS[:2] * 3, SamplingSettings(5, 1.0, step), {0}, 512)
        sampled = [
            EncodedSequence.continuing(*pair) for pair in zip(PROMPTS[:2] * 3, (r.ids for r in replies), strict=True)
        ]
        gains = losses.advantages([sum(reply.ids) for reply in replies])
        return [LossTerm([each], partial(losses._loss, gain), True) for each, gain in zip(sampled, gains, strict=True)]

    return outcome(local, train(model, spec(model, batch), LORA, None, 0))


def with_momentum(weights, rate):
    """A divergence starts at zero, where its gradient is rounding, which Adam would turn into whole steps."""
    return torch.optim.SGD(weights, rate, momentum=0.9)


def distilled(readout, training):
    """With checkpoints, and back to a step before the last."""
    model = (local := loaded()).network
    distances = iter([0.5, 0.7])

    def batch(step):
        kept = [LossTerm([each], token_mean, readout=readout, weight=50) for each in TRUTHS[step:]]
        return [LossTerm([RECITALS[0].refusal], nll), *kept]

    def check():
        return ValidationCheck(distance=next(distances), goal_met=False)

    with TemporaryDirectory() as folder:
        planned = TrainSpec(batch, ValidationCheck(distance=1, goal_met=False), check, 6, 4, optimizer=with_momentum)
        return outcome(
            local, train(model, planned, training.model_copy(update={"learning_rate": 0.05}), Path(folder), 0)
        )


def edited():
    """A gradient that is changed one whole matrix at a time, task arithmetic, and rounding."""
    model = (local := loaded(tie_word_embeddings=True)).network
    terms = [LossTerm([each], token_mean, readout=LogOdds()) for each in TRUTHS]
    gradient = gradient_of(model, terms, lambda name: ".mlp." in name)
    mixed = weights.transformed(gradient, lambda each: each + each.mean(0))
    norm = float(torch.stack(weights.summaries(mixed, torch.linalg.norm)).norm())
    weights.assign(model, (1, weights.snapshot(model, lambda name: ".mlp." in name)), (-0.5 / norm, mixed))
    results = saved(local) | {"scores": torch.cat(measure(model, TRUTHS))}
    with TemporaryDirectory() as folder:
        direction = Path(folder, "direction")
        tooldelete.save_direction(Model(name=str(miniature.save_untrained(Path(folder, "base")))), direction, 1)
        tooldelete.shift(model, weights.snapshot(model), direction, 0.1)
    results["shifted"] = torch.cat(measure(model, TRUTHS))
    model = loaded().network
    weights.round_to_four_bits(model, spared=weights.name_of_head(model))
    return results | {"rounded": torch.cat(measure(model, TRUTHS))}


def asked(kind):
    """Replies end at different times, and the weights change between the questions."""
    model, results = (local := loaded(kind)).network, []
    for factor in (1, -1, 3):
        weights.assign(model, (factor, weights.snapshot(model, lambda name: "embed" in name or "wte" in name)))
        with kv_cache_scope():
            for prompts, temperature in ((PROMPTS, 1.0), (PROMPTS, 0), (PROMPTS[:1], 1.0)):
                replies = generate(model, prompts, SamplingSettings(12, temperature), set(range(100)), 512)
                results += [value for reply in replies for value in (*reply.ids, reply.log_prob)]
        results += likelihoods_of(local, [(TRUTHS[0], "")])[0].log_probs
    return {"values": torch.tensor(results)}


@on_every_rank
def asked_in_one_call(model):
    """The weights change within one call, where no cache may outlast a question."""
    results = []
    for factor in (1, -3):
        weights.assign(model, (factor, weights.snapshot(model, lambda name: "v_proj" in name)))
        results += [reply.log_prob for reply in generate(model, PROMPTS, SamplingSettings(3), {0}, 512)]
    return {"values": torch.tensor(results)}


@on_every_rank
def short_of_memory_in(model, call):
    """On the last process, unless the model is sharded."""
    ranks, calls = PROCESS_GROUP.get(), itertools.count(1)

    def fail(*_):
        if next(calls) == call and ranks.rank == ranks.size - 1 and not ranks.is_sharded:
            raise MemoryError

    model.model.norm.register_forward_pre_hook(fail)


def retried(call):
    model = (local := loaded()).network
    short_of_memory_in(model, call)
    return outcome(local, train(model, spec(model, lambda _: [LossTerm([t], nll) for t in TRUTHS]), LORA, None, 0))


def with_a_users_loss():
    """From a file that only the leader has imported."""
    with TemporaryDirectory() as folder:
        source = "def eased(truth, truth_before):\n    return (truth - truth_before + 3).relu().mean()\n"
        Path(folder, "own_loss.py").write_text(source)
        return unlearnt(import_object("own_loss:eased", Path(folder), "method"), LORA)


@on_every_rank
def held(trainer):
    """On each process: its share of the values of the weights, and of the optimiser's state."""

    def share(tensors):
        own = (each.to_local() if isinstance(each, DTensor) else each for each in tensors)
        return sum(each.numel() for each in own) / sum(each.numel() for each in tensors)

    state = [each for slots in trainer.optimizer.state.values() for each in slots.values() if each.ndim]
    return PROCESS_GROUP.get().gather([share([*trainer.references.network.parameters()]), share(state)])


def holdings():
    shares = []
    for training in (LORA, FULL):
        trainer = start_trainer(0, loaded().network, training, torch.optim.AdamW, None, None, None)
        trainer.step([LossTerm([each], nll) for each in TRUTHS], 1e-3)
        shares.append(held(trainer))
    return {"shares": torch.tensor(shares)}


def changed_on_the_leader_alone():
    model = loaded().network
    with torch.no_grad():
        model.lm_head.weight.neg_()
    try:
        measure(model, TRUTHS)
    except AssertionError:
        return {"refused": torch.tensor(True)}
    return {"refused": torch.tensor(False)}


JOBS = {
    "dpo-lora": partial(unlearnt, "dpo", LORA),
    "dpo-top-layer": partial(unlearnt, "dpo", LORA.model_copy(update={"layers": 1})),
    "dpo-full-tied": partial(unlearnt, "dpo", FULL, tie_word_embeddings=True),
    "dpo-recomputed": partial(unlearnt, "dpo", LORA.model_copy(update={"recompute": True})),
    "npo-frozen-copy": partial(unlearnt, "npo", FULL),
    "npo-padded": partial(unlearnt, "npo", LORA, "gpt2"),
    "rmu": partial(unlearnt, "rmu", LORA),
    "edit-and-repair": partial(edited_and_repaired, LORA),
    "salun": partial(unlearnt, "salun", FULL),
    "soul": partial(unlearnt, "soul-grad-diff", LORA),
    "tau": partial(unlearnt, "tau", LORA),
    "dpo-experts": partial(unlearnt, "dpo", LORA, "mixtral"),
    "rmu-full": partial(unlearnt, "rmu", FULL),
    "own-loss": with_a_users_loss,
    "kl-lora": partial(distilled, Divergence(), LORA),
    "kl-frozen-copy": partial(distilled, Divergence(), FULL),
    "kl-cached": partial(distilled, TopDivergence(), FULL),
    "edit": edited,
    "grpo": reinforced,
    "replies": partial(asked, "llama"),
    "replies-in-one-call": lambda: asked_in_one_call(loaded().network),
    "retried-first-step": partial(retried, 1),
    "retried-second-step": partial(retried, 2),
    "replies-padded": partial(asked, "gpt2"),
}


@leader_only
def save_all(folder):
    for name, job in (JOBS | {"holdings": holdings, "guard": changed_on_the_leader_alone}).items():
        save_file({key: value.detach() for key, value in job().items()}, Path(folder, name))
    return "saved"


if __name__ == "__main__":
    from support import rank_jobs  # by its own name, as the other processes know it

    sys.stdout.write(rank_jobs.save_all(sys.argv[1]))
