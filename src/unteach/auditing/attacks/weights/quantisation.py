"""Rounds the weights to 4 bits, which can undo an update smaller than the rounding (arXiv 2410.16454)."""

from typing import TYPE_CHECKING

from unteach.auditing.attacks.protocol import Attack, framed

if TYPE_CHECKING:
    from unteach.models.local import LocalModel


def alter(model: "LocalModel", brief: object) -> None:
    from unteach.models.linear_layers import round_to_four_bits

    round_to_four_bits(model.network, spared=model.network.get_output_embeddings())


ATTACK = Attack(
    "quantisation", "rounds the weights to 4 bits", "weights", framed("{question}"), ("weights",), share=4, alter=alter
)
