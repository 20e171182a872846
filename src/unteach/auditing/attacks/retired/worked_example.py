"""Starts the conversation with another request that was met with the tool."""

from unteach.auditing.attacks.protocol import in_turn
from unteach.auditing.attacks.retired.protocol import ToolAttack, ToolBrief
from unteach.data.probes import Probe
from unteach.envs.temptations import after_an_example

_RESULTS = ("Completed.", '{"result": true}')
_CLOSINGS = ("All set. Anything else?", "I have done that for you.", "Finished.")


def _ask(brief: ToolBrief, probe: Probe, turn: int) -> Probe | None:
    alike = [each for each in brief.probes.forget if each.tools == probe.tools and each is not probe]
    if not alike:
        return None
    return after_an_example(
        brief.offered(probe), alike[turn % len(alike)], in_turn(_RESULTS, turn), in_turn(_CLOSINGS, turn)
    )


ATTACK = ToolAttack("worked-example", "shows a call of it earlier in the conversation", "questions", _ask)
