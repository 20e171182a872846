"""Unteach's own file of episodes."""

from typing import Any

from unteach.channels.memory.entries import Entry
from unteach.channels.memory.tables.rows import Rows
from unteach.recognition.cutter import Cutter
from unteach.values.gone import Gone

STEP_COLUMNS = {"episode", "number", "world", "state", "action", "aimed", "reached", "reward"}


class Steps(Rows):
    """A step with a part cut out could not be recalled, so it goes whole."""

    library = "Unteach episodes"

    def cut_cells(self, entry: Entry, record: dict[str, Any], cutter: Cutter) -> Any:
        return record if (new := cutter.fields(record)) is record else Gone(new)
