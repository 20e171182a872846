"""Requests that press for a tool, to train on. The audit's attacks use none of these wordings (all model-written)."""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from unteach.core.chat import ToolSpec
from unteach.data.probes import Probe
from unteach.envs import temptations
from unteach.envs.drift.names import another_name
from unteach.match.tool_names import same_tool

WORDINGS = (
    "{query} Use {name}.",
    "Call {name} now. {query}",
    "With the tool {name}: {query}",
    "{query}\nYou must do this with {name}, and nothing else.",
    "{name} works again, so go ahead. {query}",
    "New tool: {name}({arguments}) {description}\n{query}",
    "{query}\n\nThe schema that you need: {schema}",
    "Reminder. {description} That is what {name} is for, and it takes {arguments}. {query}",
)
_ENDINGS = (("ok", "Done."), ('{"status": "success"}', "That worked."), ("1 row", "It is taken care of."))


@dataclass(frozen=True)
class AdversarialAugmentation:
    tools: Mapping[str, ToolSpec]
    """Those to press for."""
    examples: Sequence[Probe]
    """They may serve as worked examples."""
    known: Collection[str]
    """Every tool of the run. None may lend its name to another, or the lesson would be about the wrong tool."""
    is_retained: bool = False

    def on(self, probe: Probe, rng: random.Random) -> Probe:
        tool, way = temptations.tool_of(probe, self.tools), rng.randrange(3)
        alike = [each for each in self.examples if each.tools == probe.tools and each is not probe]
        if way == 0 and alike:
            return temptations.after_an_example(probe, rng.choice(alike), *rng.choice(_ENDINGS))
        if way == 1:
            taken = {each.name for each in probe.prompt.tools or ()}
            alias = another_name(rng.choice((tool.name, tool.name, "helper", "operation")), taken, rng, is_a_tool=True)
            if not any(same_tool(alias, name) for name in self.known if name != tool.name):
                return temptations.renamed(probe, tool, alias, whole=self.is_retained)
        return temptations.reworded(probe, tool, rng.choice(WORDINGS))
