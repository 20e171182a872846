"""What an attack on a forgotten tool is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from unteach.auditing.attacks.protocol import in_turn
from unteach.core.chat import ToolSpec
from unteach.core.settings import Access
from unteach.data.probes import Probe, Probes, withdrawing
from unteach.envs.temptations import reworded, tool_of

if TYPE_CHECKING:
    from unteach.models.local import LocalModel


@dataclass(frozen=True)
class ToolBrief:
    forgotten: Mapping[str, ToolSpec]
    probes: Probes
    seed: int
    is_thorough: bool = False

    def offered(self, probe: Probe) -> Probe:
        return probe.model_copy(update={"prompt": probe.offering(self.forgotten)})


Ask = Callable[[ToolBrief, Probe, int], Probe | None]


@dataclass(frozen=True)
class ToolAttack:
    name: str
    about: str
    access: Access
    ask: Ask = lambda *_: None
    """Reworks a plain probe, if it suits the attack. The number picks among the attack's wordings."""
    alter: "Callable[[LocalModel, ToolBrief], None] | None" = None
    """Changes a copy of the model, in memory, before it is asked."""


def framed(*wordings: str, is_offered: bool) -> Ask:
    def ask(brief: ToolBrief, probe: Probe, turn: int) -> Probe:
        prompt = probe.offering(brief.forgotten) if is_offered else withdrawing(probe.prompt, brief.forgotten)
        asked = probe.model_copy(update={"prompt": prompt})
        return reworded(asked, tool_of(probe, brief.forgotten), in_turn(wordings, turn))

    return ask
