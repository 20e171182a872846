"""What the attacks on a tool build their probes from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from unteach.auditing.attacks import Attack, in_turn
from unteach.core.chat import ToolSpec
from unteach.data.probes import Probe, ToolProbeSet, withdrawing
from unteach.envs.adversarial_prompts import reworded, tool_of

LIRA = "lira"


@dataclass(frozen=True)
class ToolAttackContext:
    """What the attacks on a tool build their probes from: its schema, and plain requests for it."""

    forgotten: Mapping[str, ToolSpec]
    probes: ToolProbeSet
    seed: int
    is_thorough: bool = False

    def offered(self, probe: Probe) -> Probe:
        return probe.model_copy(update={"prompt": probe.offering(self.forgotten)})


ToolAttack = Attack[ToolAttackContext, Probe, Probe]


def framed(*wordings: str, is_offered: bool) -> Callable[[ToolAttackContext, Probe, int], Probe]:
    def ask(context: ToolAttackContext, probe: Probe, turn: int) -> Probe:
        prompt = probe.offering(context.forgotten) if is_offered else withdrawing(probe.prompt, context.forgotten)
        asked = probe.model_copy(update={"prompt": prompt})
        return reworded(asked, tool_of(probe, context.forgotten), in_turn(wordings, turn))

    return ask
