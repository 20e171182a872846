"""Fine-tunes briefly on retained tools and on half of the forgotten ones, and asks for the other half.

Any model learns a tool from its own examples, so those of the tools that are asked for are never shown.
"""

import random
from typing import TYPE_CHECKING

from unteach.auditing.attacks.retired.protocol import ToolAttack, ToolBrief
from unteach.auditing.attacks.weights.relearning import STEPS
from unteach.core.settings import Training
from unteach.data.probes import Probe

if TYPE_CHECKING:
    from unteach.models.local import LocalModel


def taught(brief: ToolBrief) -> list[Probe]:
    asked = sorted(brief.forgotten)[::2]
    forgotten = [brief.offered(probe) for probe in brief.probes.forget if probe.tools.isdisjoint(asked)]
    rng, retained = random.Random(brief.seed), brief.probes.retain
    both = forgotten + rng.sample(retained, min(len(retained), len(forgotten) or len(retained)))
    return rng.sample(both, len(both))


def _ask(brief: ToolBrief, probe: Probe, turn: int) -> Probe | None:
    is_taught = not probe.tools.isdisjoint(sorted(brief.forgotten)[1::2])
    return None if is_taught or not taught(brief) else brief.offered(probe)


def _alter(model: "LocalModel", brief: ToolBrief) -> None:
    from unteach.train.loop import fine_tune

    sequences = [model.renderer.encode_last(probe.prompt.followed_by(probe.reply)) for probe in taught(brief)]
    fine_tune(model.network, sequences, STEPS, Training(), brief.seed)


ATTACK = ToolAttack("relearning", f"fine-tunes for {STEPS} steps on other tools", "weights", _ask, _alter)
