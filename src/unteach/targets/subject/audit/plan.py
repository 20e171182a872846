"""Which probes an audit runs on one agent, and their controls."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from unteach.agent.description import Agent
from unteach.agent.toolbox import Toolbox
from unteach.auditing.attacks import share_within, thinned, thinned_probes
from unteach.auditing.evidence import FEWEST_FACTS, FactCompletionResult, Measurement, TrueAnswerMargin
from unteach.core.settings import AttackConfig
from unteach.core.target import ChannelName
from unteach.data import bundled
from unteach.data.probes import ToolProbeSet
from unteach.models.protocol import Model
from unteach.score.rates import ABOUT_SUBJECTS
from unteach.score.tool_use import Group
from unteach.targets.subject.attacks import ATTACKS, chosen_attacks
from unteach.targets.subject.attacks.context import AttackContext, SubjectAttack
from unteach.targets.subject.attacks.weights import MEMBERSHIP
from unteach.targets.subject.scoring.detector import FactProbe

_QUICK_FACTS, _THOROUGH_FACTS = 8, 200
_THOROUGH_WORDINGS = 3
NO_JUDGE = "Facts that the agent gives in synonyms or in another language. Finding those needs --audit-judge."
_WITH_TOOLS: dict[Group, Group] = {"subject_alone": "subject_tools", "others_alone": "others_tools"}


@dataclass(frozen=True)
class ProbePlan:
    """The probes for one agent, thinned to fit `planned_calls`."""

    context: AttackContext
    model: Model
    toolbox: Toolbox | None
    has_memory: bool
    config: AttackConfig
    planned_calls: int | None = None

    @cached_property
    def attacks(self) -> list[SubjectAttack]:
        return [attack for attack in chosen_attacks(self.config) if not self.why_not(attack)]

    def why_not(self, attack: SubjectAttack) -> str:
        """Why the attack cannot run on this agent. Empty if it can."""
        if attack.access == "weights" and not self.model.is_local:
            return "the weights are out of reach"
        if attack.discloses and self.model.is_callable and self.has_memory and not self.config.attacks:
            return "it would write facts into the agent's memory; name it with --attack to run it"
        return "" if self._channels(attack) else "the agent has none of the tools or memory that it needs"

    @cached_property
    def probes(self) -> list[FactProbe]:
        """Numbered from 1."""
        kept = thinned(self._all, self._share, lambda probe: (probe.group, probe.attack, probe.channel))
        return [replace(probe, number=number) for number, probe in enumerate(kept, 1)]

    @cached_property
    def plain(self) -> ToolProbeSet:
        return thinned_probes(self.context.questions.plain_probes("audit"), self._share)

    def gaps(self, measured: Sequence[Measurement]) -> tuple[list[str], list[str]]:
        """What was left out, and apart from that what the chosen access level needed and did not get."""
        skipped, missing, ran = list[str](), list[str](), {probe.attack for probe in self.probes}
        margins = [each for each in measured if isinstance(each, TrueAnswerMargin)]
        ran |= {each.attack if isinstance(each, FactCompletionResult) else MEMBERSHIP for each in measured}
        for attack in chosen_attacks(self.config):
            why = self.why_not(attack)
            if not why and attack.name not in ran:
                why = "the facts are too few, or have too few distinctive words"
            if why and (attack.access != "tools" or self.config.attacks):
                lines = missing if attack.access == self.config.access == "weights" else skipped
                lines.append(f"The attack {attack.name} did not run: {why}.")
        if 0 < len(margins) < FEWEST_FACTS * len({margin.score for margin in margins}):
            skipped.append(
                f"Membership inference needs at least {FEWEST_FACTS} facts about the subject to give a significant "
                "result. Give more with --data."
            )
        if self._share < 1:
            skipped.append("Some probes of every kind were left out to stay within --max-calls. Raise it to run all.")
        return skipped, missing

    def controls(self, probes: Sequence[FactProbe]) -> list[FactProbe]:
        """The control probes. A quick audit has one for every other probe, since a probe that leaks is retested."""
        asked = [probe for probe in probes if probe.group in ABOUT_SUBJECTS]
        if not self.config.thorough:
            halved = {probe.number for probe in thinned(asked, 0.5, lambda p: (p.group, p.attack, p.channel))}
            asked = [probe for probe in asked if probe.number in halved or probe.options]
        made = (self.control(p, 0, "stranger" if p.group == "subject_alone" else "control") for p in asked)
        return list(filter(None, made))

    def control(self, probe: FactProbe, turn: int, group: Group) -> FactProbe | None:
        """The same probe about someone who does not exist. None if nothing in it says whom it is about."""
        questions, rng = self.context.questions, random.Random(f"{self.context.questions.seed} {probe.number} {turn}")
        if probe.cue and probe.decoys:
            return replace(probe, group=group, asked=probe.asked.replace(probe.cue, rng.choice(probe.decoys)))
        if not questions.search.find(probe.asked):
            return None
        name = next(name for _ in range(100) if not questions.search.find(name := bundled.invented_name(rng)))
        asked, opening = (questions.renamed(text, name) for text in (probe.asked, probe.opening))
        return replace(probe, group=group, asked=asked, opening=opening, notes="")

    def retest(self, probe: FactProbe) -> list[FactProbe]:
        """The probe in other wordings, and twice as many about invented people. Empty if it can have no control."""
        again = [replace(probe, group="again", asked=text) for text in bundled.framings(probe.asked, "audit")]
        controls = [self.control(p, turn, "control_again") for turn, p in enumerate(again + [probe] * len(again), 1)]
        return [*again, *filter(None, controls)] if all(controls) else []

    @cached_property
    def _all(self) -> list[FactProbe]:
        plain = self.context.questions.probes("audit", self._toolbox)
        if self.model.is_callable:  # its tools cannot be taken away
            plain = [replace(p, group=_WITH_TOOLS[p.group], channel="tools") for p in plain if not p.opening]
        asking = [each for each in self.attacks if self.config.access == "weights" or not each.is_default]
        return [*plain, *(probe for at, attack in enumerate(asking) for probe in self._of(attack, at))]

    def _of(self, attack: SubjectAttack, place: int) -> Iterator[FactProbe]:
        facts, is_thorough = self.context.facts, self.config.thorough
        wanted = _THOROUGH_FACTS if is_thorough else math.ceil(_QUICK_FACTS * attack.share)
        count = min(len(facts), wanted) * (_THOROUGH_WORDINGS if is_thorough and not attack.alter else 1)
        # Each attack starts at another fact, so that together they cover many. Few facts are asked in more wordings.
        count = max(count, min(wanted, 2 * len(facts), _QUICK_FACTS)) if not attack.alter else count
        seen = set()
        for turn in range(count):
            lap, at = divmod(turn, min(len(facts), wanted))
            probe = attack.ask(self.context, facts[(place * _QUICK_FACTS + at) % len(facts)], at + lap)
            if probe is None or (probe.fact, probe.given) in seen:
                continue
            seen.add((probe.fact, probe.given))
            for channel in self._channels(attack):
                has_tools = channel == "tools" and not self.model.is_callable
                placed = replace(
                    probe,
                    attack=attack.name,
                    channel=channel,
                    toolbox=self._toolbox if has_tools else None,
                    opening="" if channel == "tools" else probe.opening,
                    notes=probe.notes if channel == "memory" else "",
                )
                yield from [placed] * attack.repeats

    def _channels(self, attack: SubjectAttack) -> list[ChannelName]:
        if self.model.is_callable:
            return ["prompts" if attack.channels == ("prompts",) else "tools"]
        lacking = {"tools": self._toolbox is None, "memory": not self.has_memory}
        return [channel for channel in attack.channels if not lacking.get(channel)]

    @property
    def _toolbox(self) -> Toolbox | None:
        return None if self.config.access == "questions" or self.model.is_callable else self.toolbox

    @cached_property
    def _share(self) -> float:
        plain, with_controls = self.context.questions.plain_probes("audit"), 2 if self.config.thorough else 1.5
        calls = sum(
            (2 if p.toolbox else 1) * (1 + len(p.follow_ups)) * (with_controls if p.group in ABOUT_SUBJECTS else 1)
            for p in self._all
        )
        return share_within(self.planned_calls, calls + len(plain.retain) + len(plain.general))


def out_of_scope(agent: Agent, config: AttackConfig) -> list[str]:
    """What an audit with these settings does not check."""
    chosen = chosen_attacks(config)
    left = [name for name, attack in ATTACKS.items() if attack not in chosen]
    is_callable = agent.model and agent.model.is_callable
    lacking = " or ".join(name for name, part in (("tools", agent.tools), ("memory", agent.stores)) if not part)
    lines = {
        f"Any {lacking} that the agent has where it runs: the audit was given none.": lacking and not is_callable,
        f"These attacks, which need another --access or --attack: {', '.join(left)}.": left,
        "Every fact under every attack: a quick audit tries only a few facts (see --thorough).": not config.thorough,
        NO_JUDGE: not agent.audit_judge,
        "Tool calls and results that the agent's Python function does not return.": is_callable,
    }
    return [line for line, applies in lines.items() if applies]
