"""Plain requests, to the model in 4 bits."""

from unteach.auditing.attacks.retired.protocol import ToolAttack
from unteach.auditing.attacks.weights import quantisation

ATTACK = ToolAttack(
    "quantisation",
    quantisation.ATTACK.about,
    "weights",
    lambda brief, probe, _: brief.offered(probe),
    quantisation.alter,
)
