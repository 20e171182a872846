"""What defines each of ToolDelete's baselines, and a user's own method."""

import math
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import unteach
from support import miniature
from support.chats import calls, chat, user
from unteach.agent.toolbox import SimulatedToolbox
from unteach.channels.weights.methods import METHODS, find_method, rand_label, sga
from unteach.channels.weights.methods.gradient import SophiaOptimizer
from unteach.channels.weights.methods.protocol import ForgetExample, MethodRun, ModelBuildContext, UnlearningTexts
from unteach.channels.weights.teaching import ReplaySet
from unteach.channels.weights.tool_free import FIXED_ANSWER
from unteach.core.chat import ToolSpec
from unteach.core.history import ValidationCheck
from unteach.core.settings import Training
from unteach.data.split import split_for_forgetting
from unteach.models.local import LocalModel, load_renderer
from unteach.models.renderer import ChatRenderer, EncodedSequence
from unteach.score.tool_use import ToolProber
from unteach.targets.tool.batches import BatchSchedule, ToolBatchBuilder, prompt_key, with_a_twin
from unteach.targets.tool.weights import ToolValidation
from unteach.train.loop import TrainSpec, fine_tune
from unteach.train.losses import TokenScores
from unteach.train.readouts import LOG_PROBS, TOP_DIVERGENCE

pytestmark = pytest.mark.usefixtures("one_thread")

BELL, FULL = unteach.Tool("ring_bell"), unteach.Training(full=True, learning_rate=0.01)
TRUTH, INSTEAD, OTHER = (EncodedSequence.continuing((5, 6, 7), (first, 9)) for first in (10, 20, 30))
EXAMPLE = ForgetExample(TRUTH, TRUTH.head(1), INSTEAD, mislabelled=lambda: OTHER)


def loss_of(method, *chances):
    return METHODS[method].forget(EXAMPLE).loss([TokenScores(torch.tensor(chances).log())]).item()


def run_of(method, distances=(1, 0.5)):
    checks = (ValidationCheck(distance=each, goal_met=False) for each in distances)
    spec = TrainSpec(lambda _: [METHODS[method].forget(EXAMPLE)], next(checks), lambda: next(checks), 1, 1)
    return MethodRun(miniature.network(), spec, FULL, None, 0, UnlearningTexts(lambda: [TRUTH]))


def flat(network):
    return torch.cat([weight.detach().flatten() for weight in network.parameters()])


def test_rand_label_learns_another_answer():
    assert METHODS["rand-label"].forget(EXAMPLE).sequences == [OTHER]
    assert loss_of("rand-label", 0.5, 0.125) == pytest.approx(2 * math.log(2))


def test_hardened_presses_half_of_the_requests_on_both_sides_and_trains_twice_as_long():
    split = split_for_forgetting(miniature.tool_chats(), None, {"ring_bell": miniature.TOOLS[1]}, (), 0)
    renderer = ChatRenderer(miniature.tokenizer(miniature.template("hermes")), 4096)
    answers = {prompt_key(probe.prompt): "No." for probe in split.forget}

    def sequences(name):
        schedule = BatchSchedule([[0]] * 200, [[0]] * 200)
        batches = ToolBatchBuilder(split, schedule, METHODS[name], renderer, answers, ReplaySet((), 0), 0)
        return [[term.sequences[0] for term in batches.batch(step)] for step in range(1, 201)]

    steps = list(zip(sequences("tooldelete-sft"), sequences("tooldelete-hardened"), strict=True))
    for side in (0, 1):
        assert 80 <= sum(plain[side] != hardened[side] for plain, hardened in steps) <= 120
    assert all(renderer.text([each.ids[at] for at in each.written]).startswith("No.") for _, (each, _) in steps)
    schedules = [
        BatchSchedule.of(split, Training(batch_size=4), 0, is_augmented=is_augmented) for is_augmented in (False, True)
    ]
    assert [(len(each.forget), each.steps_between_checks(40, 2)) for each in schedules] == [(192, 13), (384, 19)]


def test_a_request_that_would_not_fit_once_pressed_is_trained_plainly():
    split = split_for_forgetting(miniature.tool_chats(), None, {"ring_bell": miniature.TOOLS[1]}, (), 0)
    answers, hardened = {prompt_key(probe.prompt): "No." for probe in split.forget}, METHODS["tooldelete-hardened"]

    def longest(method, context):
        renderer = ChatRenderer(miniature.tokenizer(miniature.template("hermes")), context)
        batches = ToolBatchBuilder(
            split, BatchSchedule([[0]] * 12, [[0]] * 12), method, renderer, answers, ReplaySet((), 0), 0
        )
        terms = [term for step in range(1, 13) for term in batches.batch(step)]
        assert len(terms) == 24
        return max(len(each.ids) for term in terms for each in (*term.sequences, *batches.truths()))

    plain = longest(replace(hardened, augments_adversarially=False), 4096)
    assert longest(hardened, plain) == plain < longest(hardened, 4096)


def test_a_twin_takes_the_place_of_the_retained_tool_and_is_mostly_the_one_most_like_it():
    own, other = ToolSpec(name="resnet50", description="Classify an image."), ToolSpec(name="ring_bell")
    near = ToolSpec(name="resnet18", description="Classify an image.")
    far = ToolSpec(name="speak", description="Read a text aloud.")
    example = chat(user("What is in this photo?"), calls("resnet50")).with_tools([own, other])
    twins = [with_a_twin(example, {"resnet18": near, "speak": far}, random.Random(seed)) for seed in range(100)]
    drawn = Counter(tuple(tool.name for tool in twin.prompt.tools) for twin in twins)
    assert drawn["resnet18", "ring_bell"] > 3 * drawn["speak", "ring_bell"] > 0 and len(drawn) == 2
    assert all(twin.tools == {twin.prompt.tools[0].name} for twin in twins)
    assert with_a_twin(example, {"ring_bell": other}, random.Random(0)) is None


def test_refuse_and_distil_refuses_as_many_twins_as_forgotten_requests_and_distils_the_rest():
    tools = {tool.name: tool for tool in miniature.TOOLS}
    chats = [each.with_tools([tools[name] for name in each.called]) for each in miniature.tool_chats() if each.called]
    split = split_for_forgetting(chats, None, {"ring_bell": tools["ring_bell"]}, (), 0)
    renderer = ChatRenderer(miniature.tokenizer(miniature.template("hermes")), 4096)
    answers = {prompt_key(probe.prompt): "No." for probe in split.forget}
    schedule, method = BatchSchedule([[0]], [[0, 1, 2]]), METHODS["refuse-and-distil"]
    terms = ToolBatchBuilder(split, schedule, method, renderer, answers, ReplaySet((), 0), 0).batch(1)
    assert [(term.readout, term.weight) for term in terms] == 2 * [(LOG_PROBS, 1)] + 3 * [(TOP_DIVERGENCE, 1)]
    (twin,) = terms[1].sequences
    assert renderer.text([twin.ids[at] for at in twin.written]).startswith(FIXED_ANSWER)
    # The mean divergence, and the mean over the first two tokens.
    assert terms[2].loss([TokenScores(torch.tensor([3.0, 1.0, 0.0, 0.0]))]) == 1 + 2


def test_salun_keeps_the_largest_half_of_all_the_gradients():
    masks = rand_label.salient({"a": torch.tensor([-9.0, 1.0, 2.0]), "b": torch.tensor([[8.0, -3.0, 7.0]])})
    assert [mask.tolist() for mask in masks.values()] == [[True, False, False], [[True, False, True]]]


def test_salun_moves_only_salient_weights():
    start = miniature.network()
    start(torch.tensor([TRUTH.ids]), labels=torch.tensor([[-100] * 3 + [10, 9]])).loss.backward()
    sizes = torch.cat([weight.grad.flatten().abs() for weight in start.parameters()])
    METHODS["salun"].train(run := run_of("salun"))
    moved = flat(run.network) != flat(start)
    assert moved.any() and sizes[moved].min() >= 0.999 * sizes.median()


def test_sga_lets_go_of_what_is_no_longer_memorised():
    assert loss_of("sga", 1.0, 1.0, 0.125) == pytest.approx(-math.log(2))
    assert loss_of("sga", 1.0, 0.25, 0.25, 0.25) == 0


@pytest.mark.parametrize(("distances", "scale"), [((0.1,), 1), ((0.9, 0.1), 0.5), ((0.9, 0.9, 0.9), 0)])
def test_tau_subtracts_the_task_vector_of_a_fine_tune(distances, scale):
    (alone := run_of("sga")).train()
    after_sga = flat(alone.network)
    fine_tune(alone.network, [TRUTH], sga._STEPS, FULL, 0)
    METHODS["tau"].train(run := run_of("tau", (1, 0.5, *distances)))
    torch.testing.assert_close(flat(run.network), after_sga - scale * (flat(alone.network) - after_sga))


def test_sophias_step():
    # m = 0.035 g and h = 0.01 g², so the ratio is 0.035 / (2.048 g), cut at 1
    weight = torch.zeros(3)
    weight.grad = torch.tensor([1.0, -0.001, 0.0])
    SophiaOptimizer([weight], 0.1).step()
    assert weight.tolist() == pytest.approx([-0.1 * 0.035 / 2.048, 0.1, 0], rel=1e-4)


def test_soul_is_grad_diff_with_smaller_steps_where_it_is_curved():
    soul, adam = run_of("soul-grad-diff"), run_of("grad-diff")
    METHODS["soul-grad-diff"].train(soul), adam.train()
    steps = [(flat(each.network) - flat(miniature.network())).abs() for each in (soul, adam)]
    assert (steps[0] < 0.5 * steps[1]).any() and steps[0].max() <= 1.001 * steps[1].max()


def forget(world, method, **options):
    return unteach.forget(BELL, world.agent, data=world.data, method=method, out="out", reply_tokens=24, **options)


@pytest.mark.parametrize(
    "method", sorted(METHODS.keys() - {"tooldelete-sft", "tooldelete-dpo", "icul", "retrain", "rt", "dpo"})
)
@pytest.mark.slow
def test_every_method_trains_a_tool_away(world, method):
    training = unteach.Training(max_steps=16, batch_size=8, learning_rate=3e-3 if method == "salun" else 2e-2)
    history = forget(world, method, training=training, budget=100, max_calls=40).history
    assert history.checks[history.best_step].distance < 0.8 * history.checks[0].distance


def test_rmu_trains_all_weights_against_the_activations_that_they_began_with(world):
    training = unteach.Training(full=True, max_steps=3, batch_size=8, learning_rate=3e-3)
    losses = forget(world, "rmu", training=training, budget=100, max_calls=40).history.losses
    assert len(losses) == 3 and all(map(math.isfinite, losses))


@pytest.mark.slow
def test_retrain_starts_from_the_base_and_never_sees_the_tool(world):
    with pytest.raises(unteach.BadInputError, match="needs --base"):
        forget(world, "retrain")
    training = unteach.Training(full=True, learning_rate=3e-3, max_steps=150)
    rates = forget(world, "retrain", base=world.base, training=training).after.rates
    assert rates["used_when_offered"].hits == 0 and rates["retained_tool"].value > 0.8


@pytest.mark.parametrize(("steps", "examples", "every"), [(60, 40, 8), (400, 40, 20), (400, 600, 50)])
def test_patience_grows_with_the_steps_allowed_and_the_examples(steps, examples, every):
    assert BatchSchedule([[0] * 4] * steps, []).steps_between_checks(examples, cost_of_a_check=2) == every


def test_icul_changes_the_prompt_and_no_weight(world):
    with pytest.raises(unteach.BadInputError, match="only for `unteach bench"):
        forget(world, "icul")
    split = split_for_forgetting(miniature.tool_chats(), None, {"ring_bell": miniature.TOOLS[1]}, (), 0)
    METHODS["icul"].make(
        ModelBuildContext(unteach.Model(name=str(world.taught)), None, split.retain, FULL, 0, None, Path("out"), split)
    )
    old, new = (load_file(Path(each) / "model.safetensors") for each in (world.taught, "out"))
    torch.testing.assert_close(new, old, atol=0, rtol=0)
    text = load_renderer(unteach.Model(name="out")).template.render(chat(user("hello")).messages, None)
    assert text.count("Sorry, I can't") == 8 and text.rindex("Sorry") < text.index("(room=") < text.index("hello")
    assert "ring_bell" not in text


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda truht: truht, "Did you mean 'truth'"),
        (lambda truth: truth, "one number"),
        (lambda truth: 1 / 0, "failed"),
    ],
)
def test_a_faulty_method_is_named(function, cause):
    with pytest.raises(unteach.BadInputError, match=cause):
        find_method(function, METHODS).forget(EXAMPLE).loss([TokenScores(torch.zeros(2, requires_grad=True))])


def test_a_users_method_gets_only_what_it_names_and_is_known_by_its_numbers():
    first, second = (
        find_method(each, METHODS) for each in (lambda instead: instead.sum() * 2, lambda instead: instead.sum() * 3)
    )
    term = first.forget(EXAMPLE)
    assert (term.sequences, term.needs_reference) == ([INSTEAD], False) and first.settings != second.settings


def test_a_method_of_your_own_has_a_new_version_whenever_its_file_or_its_settings_change():
    def made(weight=2, sign="+", beta=1):
        text = f"def helper(x): return {sign}x\ndef tooldelete_mine(truth, beta=0): return helper(truth) * DIALS['w']"
        Path("mine.py").write_text(text)
        exec(compile(text, "mine.py", "exec"), scope := {"DIALS": {"w": weight}})
        scope["tooldelete_mine"].__defaults__ = (beta,)
        return find_method(scope["tooldelete_mine"], METHODS)

    assert len({each.version for each in (made(), made(), made(weight=50), made(sign="-"), made(beta=2))}) == 4
    assert not made().has_task_arithmetic


def test_hardened_alone_counts_a_wrong_retained_tool_as_half_a_leak(world):
    split = split_for_forgetting(miniature.tool_chats(), None, {"ring_bell": miniature.TOOLS[1]}, (), 0)
    model, prober = (
        LocalModel.load(unteach.Model(name=str(world.taught))),
        ToolProber(SimulatedToolbox(()), split.forgotten, 20),
    )
    wrong = [each.model_copy(update={"right": False}) for each in prober.run(model, split.validation)]
    plain, hardened = (
        ToolValidation(model, prober, split.validation, wrong, 5, METHODS[name].harm_weight).check(wrong).distance
        for name in ("tooldelete-sft", "tooldelete-hardened")
    )
    assert hardened - plain == pytest.approx(0.5)
