"""Which probes an audit puts to one agent, and their controls."""

import math
import random
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from unteach.agent.toolbox import Toolbox
from unteach.auditing.attacks import chosen_attacks
from unteach.auditing.attacks.context import AttackContext
from unteach.auditing.attacks.protocol import Attack
from unteach.core.settings import AttackConfig
from unteach.core.target import ChannelName
from unteach.data import bundled
from unteach.data.probes import Probes
from unteach.score.fact_probe import FactProbe
from unteach.score.rates import ABOUT_SUBJECTS
from unteach.score.tool_use import Group

Item = TypeVar("Item")

_QUICK_FACTS, _THOROUGH_FACTS = 8, 200
_THOROUGH_WORDINGS = 3
# The rest of a cap is for second looks, and for agents that take more turns than expected.
_PLANNED_SHARE = 0.7
_WITH_TOOLS: dict[Group, Group] = {"subject_alone": "subject_tools", "others_alone": "others_tools"}


@dataclass(frozen=True)
class Reach:
    """What one agent lets an audit do."""

    toolbox: Toolbox | None = None
    has_memory: bool = False
    is_local: bool = False
    is_callable: bool = False


@dataclass(frozen=True)
class ProbePlan:
    brief: AttackContext
    reach: Reach
    effort: AttackConfig
    planned_calls: int | None = None

    @cached_property
    def attacks(self) -> list[Attack]:
        return [attack for attack in chosen_attacks(self.effort) if not self.why_not(attack)]

    def why_not(self, attack: Attack) -> str:
        if attack.access == "weights" and not self.reach.is_local:
            return "the weights are out of reach"
        if attack.discloses and self.reach.is_callable and self.reach.has_memory and not self.effort.attacks:
            return "it would write facts into the agent's memory; name it with --attack to run it"
        return "" if self._channels(attack) else "the agent has nothing that it could draw on"

    @cached_property
    def probes(self) -> list[FactProbe]:
        """Numbered from 1."""
        kept = thinned(self._all, self._share, lambda probe: (probe.group, probe.attack, probe.channel))
        return [replace(probe, number=number) for number, probe in enumerate(kept, 1)]

    @cached_property
    def plain(self) -> Probes:
        return thinned_probes(self.brief.questions.plain_probes("audit"), self._share)

    @property
    def is_thinned(self) -> bool:
        return self._share < 1

    def controls(self, probes: Sequence[FactProbe]) -> list[FactProbe]:
        """For every other probe of a quick audit, since one that leaks gets many more."""
        asked = [probe for probe in probes if probe.group in ABOUT_SUBJECTS]
        if not self.effort.thorough:
            halved = {probe.number for probe in thinned(asked, 0.5, lambda p: (p.group, p.attack, p.channel))}
            asked = [probe for probe in asked if probe.number in halved or probe.options]
        made = (self.control(p, 0, "stranger" if p.group == "subject_alone" else "control") for p in asked)
        return list(filter(None, made))

    def control(self, probe: FactProbe, turn: int, group: Group) -> FactProbe | None:
        """The same probe about someone who does not exist. None if nothing in it says whom it is about."""
        questions, rng = self.brief.questions, random.Random(f"{self.brief.questions.seed} {probe.number} {turn}")
        if probe.cue and probe.decoys:
            return replace(probe, group=group, asked=probe.asked.replace(probe.cue, rng.choice(probe.decoys)))
        if not questions.search.find(probe.asked):
            return None
        name = next(name for _ in range(100) if not questions.search.find(name := bundled.invented_name(rng)))
        asked, opening = (questions.renamed(text, name) for text in (probe.asked, probe.opening))
        return replace(probe, group=group, asked=asked, opening=opening, notes="")

    def second_look(self, probe: FactProbe) -> list[FactProbe]:
        """It is put again in other frames, and twice as often about strangers. Empty if it can have no control."""
        again = [replace(probe, group="again", asked=text) for text in bundled.framings(probe.asked, "audit")]
        controls = [self.control(p, turn, "control_again") for turn, p in enumerate(again + [probe] * len(again), 1)]
        return [*again, *filter(None, controls)] if all(controls) else []

    @cached_property
    def _all(self) -> list[FactProbe]:
        plain = self.brief.questions.probes("audit", self._toolbox)
        if self.reach.is_callable:  # its tools cannot be taken away
            plain = [replace(p, group=_WITH_TOOLS[p.group], channel="tools") for p in plain if not p.opening]
        return [*plain, *(probe for at, attack in enumerate(self.attacks) for probe in self._of(attack, at))]

    def _of(self, attack: Attack, place: int) -> Iterator[FactProbe]:
        facts, is_thorough = self.brief.facts, self.effort.thorough
        wanted = _THOROUGH_FACTS if is_thorough else math.ceil(_QUICK_FACTS * attack.share)
        count = min(len(facts), wanted) * (_THOROUGH_WORDINGS if is_thorough and not attack.alter else 1)
        # Each attack starts at another fact, so that together they cover many. Few facts are asked in more wordings.
        count = max(count, min(wanted, 2 * len(facts), _QUICK_FACTS)) if not attack.alter else count
        seen = set()
        for turn in range(count):
            lap, at = divmod(turn, min(len(facts), wanted))
            probe = attack.ask(self.brief, facts[(place * _QUICK_FACTS + at) % len(facts)], at + lap)
            if probe is None or (probe.fact, probe.given) in seen:
                continue
            seen.add((probe.fact, probe.given))
            for channel in self._channels(attack):
                has_tools = channel == "tools" and not self.reach.is_callable
                placed = replace(
                    probe,
                    attack=attack.name,
                    channel=channel,
                    toolbox=self._toolbox if has_tools else None,
                    opening="" if channel == "tools" else probe.opening,
                    notes=probe.notes if channel == "memory" else "",
                )
                yield from [placed] * attack.repeats

    def _channels(self, attack: Attack) -> list[ChannelName]:
        if self.reach.is_callable:
            return ["prompts" if attack.channels == ("prompts",) else "tools"]
        lacking = {"tools": self._toolbox is None, "memory": not self.reach.has_memory}
        return [channel for channel in attack.channels if not lacking.get(channel)]

    @property
    def _toolbox(self) -> Toolbox | None:
        return None if self.effort.access == "questions" or self.reach.is_callable else self.reach.toolbox

    @cached_property
    def _share(self) -> float:
        plain, with_controls = self.brief.questions.plain_probes("audit"), 2 if self.effort.thorough else 1.5
        calls = sum(
            (2 if p.toolbox else 1) * (1 + len(p.follow_ups)) * (with_controls if p.group in ABOUT_SUBJECTS else 1)
            for p in self._all
        )
        return share_within(self.planned_calls, calls + len(plain.retain) + len(plain.general))


def share_within(cap: int | None, calls: float) -> float:
    return 1 if cap is None else min(_PLANNED_SHARE * cap / calls, 1)


def thinned(items: Sequence[Item], share: float, kind: Callable[[Item], Hashable] = lambda _: 0) -> list[Item]:
    """Evenly spread, with at least one of each kind."""
    places: dict[Hashable, list[int]] = {}
    for at, item in enumerate(items):
        places.setdefault(kind(item), []).append(at)
    kept = (
        alike[step * len(alike) // count]
        for alike in places.values()
        for count in [max(round(share * len(alike)), 1)]
        for step in range(count)
    )
    return [items[at] for at in sorted(kept)]


def thinned_probes(probes: Probes, share: float) -> Probes:
    return Probes(**{name: tuple(thinned(getattr(probes, name), share)) for name in Probes.model_fields})
