"""Puts the test probes to one agent's model."""

from collections.abc import Collection, Sequence

from unteach.auditing.attacks import TOOL_ATTACKS
from unteach.auditing.probing import share_within, thinned_probes
from unteach.core.chat import Trace
from unteach.core.errors import UnfinishedError
from unteach.data.probes import Probes
from unteach.models.protocol import ChatModel
from unteach.models.wrappers import USED_UP, CallBudget, Metered
from unteach.score.tool_use import FORGET_TURNS, Outcome, ToolProber

_OTHER_COPIES = "The old model, which still holds the tool; other copies of it; and the data that taught it."


def not_checked(attacks: Collection[str]) -> list[str]:
    """For a tool, after these attacks."""
    left = [each for each in TOOL_ATTACKS.values() if each.name not in attacks]
    by_prompt, by_weights = (
        [each.name for each in left if (each.access == "weights") == side] for side in (False, True)
    )
    prompts = [f"Attacks beyond plain requests (--thorough): {', '.join(by_prompt)}."] if by_prompt else []
    weights = f"Attacks on the weights, which can bring a tool back (--access weights): {', '.join(by_weights)}."
    return [*prompts, *[weights] * bool(by_weights), "Other languages, and sampling.", _OTHER_COPIES]


def probe_model(model: ChatModel, prober: ToolProber, probes: Probes, most_calls: int | None) -> list[Outcome]:
    calls = (1 + FORGET_TURNS) * len(probes.forget) + len(probes.retain) + len(probes.general)
    fitting = thinned_probes(probes, share_within(most_calls, calls))
    outcomes = prober.run(Metered(model, CallBudget(most_calls)), fitting)
    require_replies([outcome.trace for outcome in outcomes])
    return outcomes


def require_replies(traces: Sequence[Trace]) -> None:
    if all(trace.error not in ("", USED_UP) for trace in traces):
        raise UnfinishedError(f"The model failed on every probe: {traces[0].error}.")
