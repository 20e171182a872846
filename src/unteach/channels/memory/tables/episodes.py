"""Unteach's own file of episodes."""

from unteach.channels.memory.tables.rules import Rules
from unteach.channels.memory.tables.schema import Change, Row
from unteach.values.cutter import Cutter

STEP_COLUMNS = {"episode", "number", "world", "state", "action", "aimed", "reached", "reward"}


class StepRules(Rules):
    """A step with a part cut out could not be recalled, so it goes whole."""

    library = "Unteach episodes"

    def decide(self, row: Row, cutter: Cutter) -> Change | None:
        change = super().decide(row, cutter)
        if change is None or change.kind != "edited":
            return change
        return Change("about", row, change.subjects, excerpt=change.excerpt)
