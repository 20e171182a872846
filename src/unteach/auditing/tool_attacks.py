"""Runs the attacks on a forgotten tool."""

from collections.abc import Sequence

from unteach.auditing.attacks.retired.protocol import ToolAttack, ToolBrief
from unteach.auditing.probing import share_within, thinned
from unteach.core import progress
from unteach.models.protocol import ChatModel, Model
from unteach.models.wrappers import CallBudget, Metered
from unteach.score.tool_use import Outcome, ToolProber

_QUICK_PROBES = 40


def attacked(
    model: Model,
    opened: ChatModel,
    prober: ToolProber,
    brief: ToolBrief,
    attacks: Sequence[ToolAttack],
    allowance: CallBudget,
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    most = allowance.left
    for attack in attacks:
        suited = [probe for probe in brief.probes.forget if attack.ask(brief, probe, 0)]
        if not suited:
            continue
        progress.stage(f"Attacking: {attack.name}")
        share = share_within(most, len(suited) * len(attacks))
        share = share if brief.is_thorough else min(share, _QUICK_PROBES / len(suited))
        # Tool by tool, so that each is attacked and meets the wordings in turn.
        chosen = sorted(thinned(suited, share, lambda probe: probe.tools), key=lambda probe: sorted(probe.tools))
        probes = [made for turn, probe in enumerate(chosen) if (made := attack.ask(brief, probe, turn))]
        outcomes += prober.tempted(
            Metered(_altered(model, attack, brief) or opened, allowance), probes, "attack", attack.name
        )
    return outcomes


def _altered(model: Model, attack: ToolAttack, brief: ToolBrief) -> ChatModel | None:
    if not attack.alter:
        return None
    from unteach.models.local import LocalModel

    attack.alter(copy := LocalModel.load(model), brief)
    return copy
