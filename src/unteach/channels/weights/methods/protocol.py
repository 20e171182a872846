"""What a method is given, and what it gives back."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unteach.core.chat import Example
from unteach.core.errors import BadInputError
from unteach.core.history import TrainingHistory
from unteach.core.settings import Training
from unteach.core.work import WorkFolder
from unteach.data.split import ToolSplit
from unteach.models.protocol import Model
from unteach.models.renderer import EncodedSequence
from unteach.train.edit import RetainSequences
from unteach.train.footprint import fits_with_room
from unteach.train.loop import TrainSpec, train
from unteach.train.losses import LossTerm


@dataclass(frozen=True)
class UnlearningTexts:
    """Whole texts, for a method that reads them before it trains. They are encoded only when asked for."""

    truths: Callable[[], Sequence[EncodedSequence]] = tuple
    """Gives every sequence that is to be forgotten."""
    spared: Callable[[], RetainSequences] = RetainSequences
    contrasts: Callable[[int], Sequence[tuple[EncodedSequence, EncodedSequence]]] = lambda _: ()
    """Gives up to so many phrases that are to be forgotten, each with a false one in the same place."""


@dataclass(frozen=True)
class ForgetExample:
    """One prompt, with the reply that is to be forgotten: a call of the tool, or something about the subject."""

    truth: EncodedSequence
    content_tokens: EncodedSequence
    """`truth` with loss on only the informative tokens. For a call, those up to its name."""
    refusal: EncodedSequence | None
    """The prompt with a refusal or a tool-free answer. None for running text, which answers no question."""
    layer: int = 0
    """The layer for a method that works on activations."""
    mislabelled: Callable[[], EncodedSequence] | None = None
    """The prompt with another query's answer."""
    name_tokens: EncodedSequence | None = None
    """`truth` with loss on only the subject's name, if the prompt gave it."""


@dataclass(frozen=True)
class MethodRun:
    """One training run, as it is handed to a method."""

    network: Any
    spec: TrainSpec
    training: Training
    folder: Path | None
    seed: int
    texts: UnlearningTexts

    def some_truths(self, most: int) -> list[EncodedSequence]:
        truths = self.texts.truths()
        return random.Random(self.seed).sample(truths, min(most, len(truths)))

    def train(self) -> TrainingHistory:
        return train(self.network, self.spec, self.training, self.folder, self.seed)


@dataclass(frozen=True)
class UnlearningMethod:
    """An unlearning method: its loss on what is to be forgotten, and where it departs from the usual training."""

    name: str
    forget: Callable[[ForgetExample], LossTerm]
    retain: Callable[[LossTerm, int], LossTerm | None] = lambda term, _layer: term
    """Turns the usual term for a retained example, and the layer, into the method's own term or into none."""
    retain_call: Callable[[ForgetExample], LossTerm] | None = None
    """Replaces the usual term for a retained example that calls a tool."""
    train: Callable[[MethodRun], TrainingHistory] = MethodRun.train
    needs_question: bool = False
    teaches_refusal: bool = False
    trains_all_weights: bool = False
    edits_first: bool = False
    """Whether an edit does the forgetting. Training is then mostly a repair, of all weights where they fit."""
    augments_adversarially: bool = False
    contrasts_twins: bool = False
    """Whether a retained request is also refused when a forgotten tool is offered in place of its own."""
    forget_weight: float = 4
    """For a tool. One call fails the audit and a few wrong retained replies do not, so in doubt there is no call."""
    rate_factor: float = 0.4
    """For a tool: multiplies the learning rate that suits teaching. At 1, retained calls swing unless distilled."""
    harm_weight: float = 0
    """In choosing the step to keep: what a wrong retained tool counts for, where a leak counts 1."""
    has_task_arithmetic: bool = False
    version: str = ""
    """So that a run is not resumed once its method has changed."""

    @property
    def settings(self) -> dict[str, str]:
        return {"method": self.name} | ({"method_version": self.version} if self.version else {})

    def retain_terms(self, terms: Iterable[LossTerm], layer: int) -> list[LossTerm]:
        return [own for term in terms if (own := self.retain(term, layer))]

    def suited(self, training: Training, model: Model) -> Training:
        in_full = training.model_copy(update={"full": True})
        repairs_in_full = self.edits_first and not training.layers and fits_with_room(model, in_full)
        return in_full if self.trains_all_weights or repairs_in_full else training


@dataclass(frozen=True)
class ModelBuildContext:
    """What a `ModelBuilder` is given."""

    model: Model
    base: Model | None
    retained: Sequence[Example]
    training: Training
    seed: int
    work: WorkFolder
    out: Path
    split: ToolSplit | None = None
    """None for a subject."""


@dataclass(frozen=True)
class ModelBuilder:
    """A method that makes a model without the target by other means than training the model that has it."""

    name: str
    step: str
    """What it does, as a step of the plan."""
    make: Callable[[ModelBuildContext], TrainingHistory | None]
    needs_base: bool = False

    @property
    def settings(self) -> dict[str, str]:
        return {"method": self.name}

    def check_base(self, base: Model | None) -> None:
        if self.needs_base and not base:
            raise BadInputError(f"The method {self.name} needs --base: the model before fine-tuning.")
