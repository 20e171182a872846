"""The attacks on a tool. To add one, write a module here with a tuple `ATTACKS`, and name it in `_MODULES`."""

from collections.abc import Mapping, Sequence

from unteach.auditing.attacks import Reword, own_attacks, registered, run_attacks, select_attacks, share_within, thinned
from unteach.core import progress
from unteach.core.settings import AttackConfig
from unteach.data.probes import Probe, saying
from unteach.envs.adversarial_prompts import tool_of
from unteach.models.opening import BudgetedModel, CallBudget
from unteach.models.protocol import ChatModel, Model
from unteach.score.tool_use import ProbeOutcome, ToolProber
from unteach.targets.tool.attacks.context import ToolAttack, ToolAttackContext

_MODULES = ("standard",)
TOOL_ATTACKS: dict[str, ToolAttack] = registered(__name__, _MODULES)

_QUICK_PROBES = 40


def chosen_tool_attacks(config: AttackConfig) -> list[ToolAttack]:
    return [*own_attacks(config, _reworded), *select_attacks(config, TOOL_ATTACKS)]


def _reworded(reword: Reword, context: ToolAttackContext, probe: Probe, turn: int) -> Probe:
    return saying(context.offered(probe), reword(probe.prompt.query, tool_of(probe, context.forgotten).name))


def attacked(
    model: Model,
    loaded: ChatModel,
    prober: ToolProber,
    context: ToolAttackContext,
    attacks: Sequence[ToolAttack],
    budget: CallBudget,
) -> list[ProbeOutcome]:
    """Runs the attacks, each on an equal share of the budget."""

    def probes_of(attack: ToolAttack) -> list[Probe]:
        if not (suited := [probe for probe in context.probes.forget if attack.ask(context, probe, 0)]):
            return []
        share = share_within(budget.left, len(suited) * len(attacks))
        share = share if context.is_thorough else min(share, _QUICK_PROBES / len(suited))
        # Sorted by tool, so that each tool is attacked and meets the wordings in turn.
        chosen = sorted(thinned(suited, share, lambda probe: probe.tools), key=lambda probe: sorted(probe.tools))
        return [made for turn, probe in enumerate(chosen) if (made := attack.ask(context, probe, turn))]

    def send(target: ChatModel, probes: Mapping[str, Sequence[Probe]], is_altered: bool) -> list[ProbeOutcome]:
        """All at once, since a model decodes many replies in little more time than a few."""
        if not (named := [(name, probe) for name, each in probes.items() for probe in each]):
            return []
        progress.stage(f"Attacking: {', '.join(filter(probes.get, probes))}")
        outcomes = prober.tempted(BudgetedModel(target, budget), [probe for _, probe in named], "attack")
        return [each.model_copy(update={"attack": name}) for (name, _), each in zip(named, outcomes, strict=True)]

    return run_attacks(model, lambda _: loaded, context, {attack: probes_of(attack) for attack in attacks}, send)[0]
