"""The values that the reference model gives: by default the model as it was before training."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from torch import Tensor

from unteach.core.record import digest
from unteach.models.renderer import EncodedSequence
from unteach.train.adapter import Adapter
from unteach.train.losses import LossTerm
from unteach.train.readouts import Readout
from unteach.train.scoring import ReadoutRequest, measure_here


class ReferenceScoreCache:
    """The reference values of one process's terms. Each is computed once, whatever the number of steps that use it."""

    def __init__(self, network: Any, adapter: Adapter | None = None, frozen: Any = None) -> None:
        self.network, self._adapter = frozen or network, None if frozen else adapter
        self.has_model = bool(frozen or adapter)
        """Whether the reference is at hand, behind an adapter or as a copy. If not, all is computed up front."""
        self.kept: dict[str, Tensor] = {}
        self._of_this_step: dict[str, Tensor] = {}

    @property
    def to_save(self) -> dict[str, Tensor]:
        """Only the values that cannot be computed again, since their keys would confirm a guess at the text."""
        return {} if self.has_model else self.kept

    def compute(self, terms: Sequence[LossTerm], share: Sequence[LossTerm]) -> None:
        """For this process's `share` of the terms. Call it on every rank."""
        self._of_this_step = {}
        for readout in dict.fromkeys(each for term in terms for each in term.reference_readouts):
            needed = (sequence for term in share if readout in term.reference_readouts for sequence in term.sequences)
            new = {key: sequence for sequence in needed if (key := _key(sequence, readout)) not in self.kept}
            with self._adapter.switched_off() if self._adapter else nullcontext():
                values = measure_here(self.network, [ReadoutRequest(each, readout) for each in new.values()])
            (self.kept if readout.is_small else self._of_this_step).update(zip(new, values, strict=True))

    def of(self, sequence: EncodedSequence, readout: Readout) -> Tensor:
        return (self.kept if readout.is_small else self._of_this_step)[_key(sequence, readout)]


def _key(sequence: EncodedSequence, readout: Readout) -> str:
    return digest(sequence.ids, sequence.written, repr(readout))
