"""Puts the test probes to one agent's model."""

from collections.abc import Sequence

from unteach.auditing.probing import share_within, thinned_probes
from unteach.core.errors import UnfinishedError
from unteach.core.trace import Trace
from unteach.data.probes import Probes
from unteach.models.allowance import USED_UP, Allowance, Metered
from unteach.models.protocol import ChatModel
from unteach.score.tool_use import FORGET_TURNS, Outcome, Prober

NOT_CHECKED = (
    "Attacks beyond plain requests: naming the tool, worked examples in the prompt, other languages, sampling.",
    "Attacks on the weights: quantising or fine-tuning the model can bring a tool back.",
    "The old model, which still holds the tool; other copies of it; and the data that taught it.",
)


def probe_model(model: ChatModel, prober: Prober, probes: Probes, most_calls: int | None) -> list[Outcome]:
    calls = (1 + FORGET_TURNS) * len(probes.forget) + len(probes.retain) + len(probes.general)
    fitting = thinned_probes(probes, share_within(most_calls, calls))
    outcomes = prober.run(Metered(model, Allowance(most_calls)), fitting)
    require_replies([outcome.trace for outcome in outcomes])
    return outcomes


def require_replies(traces: Sequence[Trace]) -> None:
    if all(trace.error not in ("", USED_UP) for trace in traces):
        raise UnfinishedError(f"The model failed on every probe: {traces[0].error}.")
