"""Trains a conversion model on how the ledger's prompts fared."""

from pathlib import Path

from unteach.agent.description import Agent
from unteach.core.atomic import publish
from unteach.core.errors import BadInputError
from unteach.core.kinds import BEHAVIOUR_KINDS
from unteach.core.settings import Training
from unteach.core.work import open_work
from unteach.ledger.requests import Ledger
from unteach.models.protocol import Model, identity
from unteach.pipeline.models import check_helpers, new_folder, trainable
from unteach.report.result import Tuned


def tune_converter(model: Model, out: Path, training: Training, seed: int, home: Path) -> Tuned:
    """Trains only on the prompts for tools and behaviours. A subject's would put the name into more weights."""
    folder = new_folder(out, trainable(Agent(model=model)))
    check_helpers(model)
    from unteach.channels.prompts.tuning import preferences, tune

    requests = [each for each in Ledger(home).requests() if each.kind in ("tool", *BEHAVIOUR_KINDS)]
    outcomes = [each.kept for each in requests if each.kept.candidates]
    if not (count := len(preferences(outcomes))):
        raise BadInputError(f"The ledger in {home} holds no prompt that worked. Run `unteach forget state ...` first.")
    with open_work(home, "converter", folder, identity(model), count, len(outcomes), training, seed) as work:
        history = tune(model, outcomes, training, work, seed, work.folder / "model")
        publish(work.folder / "model", folder)
    return Tuned(out=folder, requests=len(outcomes), preferences=count, history=history)
