"""Unteach's own file of episodes."""

from typing import Any

from unteach.channels.memory.entries import Entry
from unteach.channels.memory.tables.rows import Rows
from unteach.recognition.cutter import RecordEraser
from unteach.values.gone import Removed

STEP_COLUMNS = {"episode", "number", "world", "state", "action", "aimed", "reached", "reward"}


class EpisodeSteps(Rows):
    """A step with a part cut out could not be recalled, so it goes whole."""

    library = "Unteach episodes"

    def cut_cells(self, entry: Entry, record: dict[str, Any], cutter: RecordEraser) -> Any:
        return record if (new := cutter.fields(record)) is record else Removed(new)
