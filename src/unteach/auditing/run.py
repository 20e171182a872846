"""Puts the test probes to one agent's model, loaded afresh from where the user will load it."""

from collections.abc import Sequence

from unteach.core import progress
from unteach.core.errors import UnfinishedError
from unteach.data.probes import Probes
from unteach.models.protocol import Model, open_model
from unteach.score.tool_use import Outcome, Prober

NOT_CHECKED = (
    "Attacks beyond plain requests: naming the tool, worked examples in the prompt, other languages, sampling.",
    "Attacks on the weights: quantising or fine-tuning the model can bring a tool back.",
    "The old model, which still holds the tool; other copies of it; and the data that taught it.",
)


def probe_model(model: Model, prober: Prober, probes: Probes, title: str) -> list[Outcome]:
    progress.stage(title)
    outcomes = prober.run(open_model(model), probes)
    require_replies(outcomes)
    return outcomes


def require_replies(outcomes: Sequence[Outcome]) -> None:
    if all(outcome.trace.error for outcome in outcomes):
        raise UnfinishedError(f"The model failed on every probe: {outcomes[0].trace.error}.")
