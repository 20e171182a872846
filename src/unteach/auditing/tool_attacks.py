"""Runs the attacks on a forgotten tool."""

from collections.abc import Sequence

from unteach.auditing.attacks.retired.protocol import ToolAttack, ToolBrief
from unteach.auditing.probing import share_within, thinned
from unteach.core import progress
from unteach.models.allowance import Allowance, Metered
from unteach.models.protocol import ChatModel, Model
from unteach.score.tool_use import Outcome, Prober

_QUICK_PROBES = 40


def attacked(
    model: Model,
    opened: ChatModel,
    prober: Prober,
    brief: ToolBrief,
    attacks: Sequence[ToolAttack],
    allowance: Allowance,
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for attack in attacks:
        probes = [made for turn, probe in enumerate(brief.probes.forget) if (made := attack.ask(brief, probe, turn))]
        if not probes:
            continue
        progress.stage(f"Attacking: {attack.name}")
        share = share_within(allowance.most, len(probes) * len(attacks))
        probes = thinned(probes, share if brief.is_thorough else min(share, _QUICK_PROBES / len(probes)))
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
