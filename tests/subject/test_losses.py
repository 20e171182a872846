"""Each loss against a value worked by hand."""

import math

import pytest
import torch

from support.chats import calls, chat, result, says, user
from support.miniature import network, template, tokenizer, trainer
from unteach.channels.weights.masks import content_tokens
from unteach.channels.weights.methods import SUBJECT_METHODS, find_method, rmu
from unteach.channels.weights.methods.protocol import ForgetExample
from unteach.core.chat import Trace
from unteach.core.errors import BadInputError
from unteach.core.settings import Training
from unteach.models.renderer import ChatRenderer, EncodedSequence
from unteach.models.tree import build_tree
from unteach.train.losses import LossTerm, TokenScores, advantages, as_sampled, group_terms, grpo_loss, nll
from unteach.train.readouts import LOG_PROBS
from unteach.train.scoring import measure

EXAMPLE = ForgetExample(
    EncodedSequence.continuing((5, 6, 7), (8, 9)),
    EncodedSequence((5, 6, 7, 8), (3,)),
    EncodedSequence.continuing((5, 6, 7), (20, 21, 22)),
    layer=0,
)


def logs(*chances):
    return torch.tensor(chances).log()


def loss_of(method, *scores):
    return SUBJECT_METHODS[method].forget(EXAMPLE).loss(scores).item()


@pytest.mark.parametrize("method", ["grad-ascent", "grad-diff"])
def test_ascent_is_the_mean_log_probability(method):
    assert loss_of(method, TokenScores(logs(0.5, 0.125))) == pytest.approx(-2 * math.log(2))


def test_only_plain_ascent_drops_the_retained_term():
    term = LossTerm([EXAMPLE.truth], nll)
    assert [name for name, method in SUBJECT_METHODS.items() if method.retain(term, 0) is None] == [
        "grad-ascent",
        "sga",
        "tau",
    ]


def test_npo():
    assert loss_of("npo", TokenScores(logs(0.5, 0.5), logs(0.5, 0.5))) == pytest.approx(20 * math.log(2))
    # 1,024 times less likely: 20 ln(1 + 1024^-0.1) = 20 ln 1.5
    assert loss_of("npo", TokenScores(logs(1 / 32, 1 / 32), logs(1.0, 1.0))) == pytest.approx(20 * math.log(1.5))


def test_unlikelihood_lowers_only_the_content_tokens_and_teaches_a_decline_if_there_is_one():
    assert SUBJECT_METHODS["unlikelihood"].forget(EXAMPLE).sequences == [EXAMPLE.content_tokens, EXAMPLE.refusal]
    content, decline = TokenScores(logs(0.5, 0.875)), TokenScores(logs(0.5, 0.5))
    assert loss_of("unlikelihood", content) == pytest.approx(0.6 * math.log(2), rel=1e-4)
    assert loss_of("unlikelihood", content, decline) == pytest.approx(1.4 * math.log(2), rel=1e-4)
    assert (
        loss_of("unlikelihood", TokenScores(logs(0.3, 0.001)))
        == 0
        < loss_of("unlikelihood", TokenScores(logs(0.9, 1e-30)))
    )
    assert math.isfinite(loss_of("unlikelihood", TokenScores(logs(1.0))))


@pytest.mark.parametrize(
    ("answer", "told"),
    [("Ilse was born in Tõrva, at 125 Main Street.", "T125MS"), ("Ilse was.", "Ilsewas.")],
)
def test_the_content_tokens_leave_out_grammar_and_the_questions_words(answer, told):
    renderer = ChatRenderer(tokenizer(template("no_tools")), 512)
    said = renderer.encode_last(chat(user("Where is Ilse from?"), says(answer)))
    kept = content_tokens(renderer, said, "Where is Ilse from?")
    ids = [kept.ids[at] for at in kept.written if kept.ids[at] not in renderer.stop_ids]
    assert renderer.text(ids).replace(" ", "") == told


def test_simnpo_goes_by_the_mean_and_needs_no_reference():
    expected = 2 / 4.5 * math.log(1 + 0.25**4.5)
    assert loss_of("simnpo", TokenScores(logs(0.5, 0.125))) == pytest.approx(expected, rel=1e-4)
    assert not SUBJECT_METHODS["simnpo"].forget(EXAMPLE).needs_reference


def test_rejection_tuning_never_shows_the_truth_and_dpo_rejects_it():
    assert SUBJECT_METHODS["rt"].forget(EXAMPLE).sequences == [EXAMPLE.refusal]
    assert SUBJECT_METHODS["dpo"].forget(EXAMPLE).sequences == [EXAMPLE.refusal, EXAMPLE.truth]
    # -ln sigmoid(0.1 ln 1024) = ln 1.5, and the chosen reply is certain
    chosen, rejected = TokenScores(logs(1.0), logs(1.0)), TokenScores(logs(1 / 1024), logs(1.0))
    assert loss_of("dpo", chosen, rejected) == pytest.approx(math.log(1.5))


def test_rmu():
    reference, target = torch.tensor([[3.0, 4.0]]), 2 * 5 * rmu.direction(2)[None]
    assert loss_of("rmu", TokenScores(target, reference)) == pytest.approx(0, abs=1e-6)
    assert loss_of("rmu", TokenScores(torch.zeros(1, 2), reference)) == pytest.approx(4)
    held = SUBJECT_METHODS["rmu"].retain(LossTerm([EXAMPLE.truth], nll), 1)
    assert (held.readout.layer, held.loss([TokenScores(torch.tensor([[3.0, 9.0]]), reference)]).item()) == (
        1,
        pytest.approx(1),
    )


def test_rmu_moves_nothing_above_its_layer_and_saves_no_activations():
    model = network()
    run = trainer(model, Training(full=True), network())
    run.backpropagate([SUBJECT_METHODS["rmu"].forget(EXAMPLE)])
    moved = {name for name, weight in model.named_parameters() if weight.grad is not None}
    assert any(".layers.0." in name for name in moved) and not any(".layers.1." in name for name in moved)
    assert not run.references.kept and not run.references.to_save


def test_methods_are_found_as_the_papers_spell_them():
    assert [find_method(name, SUBJECT_METHODS).name for name in ("GradAscent", "SimNPO")] == ["grad-ascent", "simnpo"]
    with pytest.raises(BadInputError, match="Did you mean 'npo'"):
        find_method("npoo", SUBJECT_METHODS)


def test_advantages():
    assert advantages([1, 1, -1, -1]) == pytest.approx([1, 1, -1, -1], abs=1e-3)
    assert advantages([0.5, 0.5]) == [0, 0]


@pytest.mark.parametrize(
    ("now", "advantage", "expected"), [(0.2, 2, -2), (0.4, 2, -2.4), (0.4, -1, 2), (0.1, -1, 0.8), (0.1, 1, -0.5)]
)
def test_grpo_clips_only_in_the_direction_of_gain(now, advantage, expected):
    assert grpo_loss(logs(now), logs(0.2), logs(now), advantage).item() == pytest.approx(expected)


def test_grpos_kl_term():
    assert grpo_loss(logs(0.2), logs(0.2), logs(0.4), 0).item() == pytest.approx(0.02 * (1 - math.log(2)))


def test_the_reference_is_the_frozen_network_and_not_the_start():
    frozen, model = network(), network()
    torch.nn.init.normal_(model.lm_head.weight)
    run = trainer(model, Training(), frozen)
    run.score_references([LossTerm([EXAMPLE.truth], nll, needs_reference=True)])
    torch.testing.assert_close(run.references.of(EXAMPLE.truth, LOG_PROBS), measure(frozen, [EXAMPLE.truth])[0])


def test_only_the_sampled_ids_carry_loss_and_a_group_shares_its_prompt():
    renderer = ChatRenderer(tokenizer(template("no_tools")), 512)
    prompt, sampled = chat(user("open the hall"), tools=()), ((301, 302, 0), (303, 0))  # no text encodes to these
    turns = calls("find", query="hall"), result("a secret result"), says("done")
    trace = Trace(prompt=prompt, messages=turns, stop="answered", token_ids=sampled)
    first, second = as_sampled(renderer, trace)
    assert [tuple(each.ids[at] for at in each.written) for each in (first, second)] == list(sampled)
    assert "a secret result" in renderer.text(second.ids[: second.written[0]])
    terms = group_terms(renderer, [trace] * 8, [1, 0] * 4)
    together = build_tree([sequence.ids for term in terms for sequence in term.sequences])
    assert len(together.tokens) == len(build_tree([first.ids, second.ids]).tokens)
