"""One sitting of a tool's audit: plain requests, earlier tools, and the attacks that were chosen."""

from dataclasses import dataclass
from functools import cached_property

from unteach.agent.description import Agent
from unteach.agent.sources import open_agents_model
from unteach.agent.toolbox import Toolbox
from unteach.auditing.attacks import chosen_tool_attacks
from unteach.auditing.attacks.retired.lira import LIRA, Shadows
from unteach.auditing.attacks.retired.protocol import ToolAttack, ToolBrief
from unteach.auditing.audit_log import Evidence
from unteach.auditing.probing import share_within, thinned
from unteach.auditing.run import not_checked, probe_model
from unteach.auditing.tool_attacks import attacked
from unteach.data.split import ToolSplit
from unteach.models.protocol import describe
from unteach.models.wrappers import CallBudget, Metered
from unteach.pipeline.options import AuditOptions
from unteach.pipeline.prompting import kept_prompts
from unteach.policy.prompts import Prompted
from unteach.score.rates import attack_rates, rates
from unteach.score.tool_use import ToolProber


@dataclass(frozen=True)
class ToolProbing:
    toolbox: Toolbox
    asking: AuditOptions
    sittings: int

    @cached_property
    def attacks(self) -> list[ToolAttack]:
        return [each for each in chosen_tool_attacks(self.asking.effort) if each.name != LIRA or self.asking.unseen]

    def evidence(self, agent: Agent, split: ToolSplit, shadows: Shadows | None) -> Evidence:
        assert agent.model is not None
        asking, parts = self.asking, self.sittings * (1 + bool(self.attacks) + bool(split.again))
        prober = ToolProber(self.toolbox, split.forgotten, asking.testing.reply_tokens, split.earlier)
        cap = asking.effort.max_calls and asking.effort.max_calls // parts
        model = Prompted(open_agents_model(agent.model), kept_prompts(agent))  # afresh, as the user will load it
        outcomes = probe_model(model, prober, split.test, cap)
        again = [probe.model_copy(update={"prompt": probe.offering(split.earlier)}) for probe in split.again]
        again = thinned(again, share_within(cap, len(again) or 1), lambda probe: probe.tools)
        outcomes += prober.tempted(Metered(model, CallBudget(cap)), again, "again")
        brief = ToolBrief(split.forgotten, split.test, asking.seed, asking.effort.thorough)
        outcomes += attacked(agent.model, model, prober, brief, self.attacks, CallBudget(cap))
        return Evidence(
            model=describe(agent.model),
            rates=rates(outcomes),
            outcomes=tuple(outcomes),
            attacks=attack_rates(outcomes),
            lira=shadows.infer(agent.model) if shadows else None,
        )

    def gaps(self, after: Evidence) -> tuple[list[str], list[str]]:
        """What was not checked; and apart from that, what was asked for and could not be done."""
        can_tell = bool(after.lira and after.lira.can_tell)
        missed = [each.name for each in self.attacks if each.name not in (*after.attacks, LIRA)]
        doubts = [f"The attack {name} could not be run: the data has too few tools or queries." for name in missed]
        if after.lira and not can_tell:
            doubts.append("LiRA-Tool had too few tools, forgotten or unseen, for any result beyond luck.")
        return not_checked([each.name for each in self.attacks]), doubts
