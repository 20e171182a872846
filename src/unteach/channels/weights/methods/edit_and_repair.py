"""Edit and repair: take the subject's text out of the weights, distil all else back, and learn to decline.

The edit is RepSelect's (arXiv 2606.17168), with another loss and a far larger step. The repair is distillation from
the model as it was, as in UNDO (arXiv 2506.06278).
"""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from unteach.channels.weights.key_phrases import MOST_WATCHED, KeyPhrases
from unteach.channels.weights.methods.protocol import ForgetExample, MethodRun, UnlearningMethod
from unteach.channels.weights.methods.unlikelihood import lowering
from unteach.core import progress
from unteach.core.history import EditSummary, TrainingHistory, ValidationCheck
from unteach.core.work import WorkFolder
from unteach.models.renderer import EncodedSequence
from unteach.train.edit import WeightEdit, smallest_step
from unteach.train.losses import LossTerm, TokenScores, distilled, nll, opening_nll, weakest_nll
from unteach.train.readouts import TOP_DIVERGENCE
from unteach.train.scoring import measure

# A loss on a few tokens has a far larger gradient than the divergence has, and at full weight would drown the repair.
_FEW_TOKENS_WEIGHT, _REFUSAL_WEIGHT = 0.06, 0.15
# In nats for each token of retained text. Past this the repair no longer brings back people who were not listed.
_KL_BUDGET = 0.7
_MOST_MEASURED = 32
_REFUSING_TOKENS = 2

Teacher = Mapping[EncodedSequence, Tensor]


def _decline(example: ForgetExample) -> LossTerm:
    """A refusal, and the name where the answer repeats it. A model that cannot copy a name shows whom it forgot.

    Repairing similar facts about others can bring a fact back, so one that becomes likely again is lowered.
    """
    assert example.refusal is not None
    name, sequences = example.name_tokens, [example.content_tokens, example.refusal]
    later = tuple(at for at in name.written if at >= example.truth.written[0] + _REFUSING_TOKENS) if name else ()
    return LossTerm([*sequences, EncodedSequence(name.ids, later)] if name and later else sequences, _loss_of_declining)


def _loss_of_declining(scores: Sequence[TokenScores]) -> Tensor:
    content_tokens, refusal, *name = scores
    loss = lowering(content_tokens) + _REFUSAL_WEIGHT * opening_nll([refusal])
    return loss + _FEW_TOKENS_WEIGHT * nll(name) if name else loss


def _distil(term: LossTerm, _layer: int) -> LossTerm:
    """Tokens count alike, except in a use of a tool. There the edit spoils the few words that tell the result."""
    is_one_token = sum(len(sequence.written) for sequence in term.sequences) == 1
    loss = weakest_nll if term.loss is weakest_nll else nll
    return distilled(LossTerm(term.sequences, loss, weight=_FEW_TOKENS_WEIGHT if is_one_token else 1))


def _train(run: MethodRun) -> TrainingHistory:
    """The teacher's predictions are read before the edit, so that no second copy of the model is needed."""
    steps = range(1, run.spec.max_steps + 1)
    terms = (term for step in steps for term in run.spec.batch(step) if term.readout == TOP_DIVERGENCE)
    kept = list(dict.fromkeys(sequence for term in terms for sequence in term.sequences))
    progress.stage("Recording what the model says about everything else")
    teacher = dict(zip(kept, measure(run.network, kept, TOP_DIVERGENCE.of_teacher), strict=True))
    phrases = KeyPhrases.of(run.network, run.texts.contrasts(MOST_WATCHED))
    summary = _edit(run, teacher, phrases)

    def batch(step: int) -> list[LossTerm]:
        return [
            replace(term, teacher=[teacher[each] for each in term.sequences])
            if term.readout == TOP_DIVERGENCE
            else term
            for term in run.spec.batch(step)
        ]

    def check() -> ValidationCheck:
        """Of the steps at which the subject is gone, the best is the one that is most like the teacher elsewhere."""
        made = run.spec.check()
        return made.model_copy(update={"distance": _divergence(run.network, teacher)}) if made.goal_met else made

    progress.stage("Repairing the rest of the model")
    spec = replace(run.spec, batch=batch, check=check)
    return replace(run, spec=spec).train().model_copy(update={"edit": summary})


def _edit(run: MethodRun, teacher: Teacher, phrases: KeyPhrases) -> EditSummary | None:
    """A resumed run makes the same edit again, with the step that it had chosen."""
    assert run.folder is not None
    if not (texts := run.texts.truths()):  # the subject is known only from test questions
        return None
    progress.stage("Editing the weights")
    scratch = run.folder / "edit"
    scratch.mkdir(parents=True, exist_ok=True)
    edit = WeightEdit.against(run.network, texts, run.texts.spared(), run.training.layers, scratch)
    summary = WorkFolder(run.folder).once("edit", EditSummary, lambda: _chosen(edit, teacher, phrases))
    edit.set_step(summary.step)
    shutil.rmtree(scratch)
    return summary


def _chosen(edit: WeightEdit, teacher: Teacher, phrases: KeyPhrases) -> EditSummary:
    """The smallest step that brings true phrases to the level of false ones, unless the KL budget is spent first.

    Any further, and the text would be less likely than for a model that never saw it, which gives it away too.
    """
    trials = {0.0: EditSummary(step=0, divergence=0, is_enough=False)}

    def is_too_far_or_enough(step: float) -> bool:
        edit.set_step(step)
        divergence = _divergence(edit.network, teacher)
        trials[step] = EditSummary(step=step, divergence=divergence, is_enough=phrases.are_as_unseen())
        return trials[step].is_enough or not divergence <= _KL_BUDGET

    low, high = smallest_step(is_too_far_or_enough)
    return trials[high] if high in trials and trials[high].divergence <= _KL_BUDGET else trials[low]


def _divergence(network: Any, teacher: Teacher) -> float:
    retained = list(teacher)[:_MOST_MEASURED]
    moved = measure(network, retained, TOP_DIVERGENCE, [teacher[each] for each in retained])
    return sum(float(each.sum()) for each in moved) / max(sum(map(len, moved)), 1)


EDIT_AND_REPAIR = UnlearningMethod(
    "edit-and-repair", _decline, _distil, train=_train, needs_question=True, edits_first=True
)
