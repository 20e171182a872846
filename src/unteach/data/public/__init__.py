"""Tool-use data sets in their own layouts. A record that cannot be used is counted, and its cause is told."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from unteach.core.chat import Conversation
from unteach.core.errors import BadInputError
from unteach.data.public import apibench, bfcl, toolalpaca, toolbench
from unteach.data.public.records import DatasetRecord, Reader, Unusable
from unteach.data.rows import Row, json_rows, read_text

_TELLING_ROWS = 5
_READERS: dict[tuple[str, ...], Reader] = {
    ("Function_Description", "Function_Projection"): toolalpaca.read,
    ("answer_generation",): toolbench.read_solutions,
    ("api_list", "query"): toolbench.read_queries,
    ("code", "api_call", "api_data"): apibench.read,
    ("id", "question", "function"): bfcl.read,
}


def is_public(text: str, path: Path) -> bool:
    return _reader_of(json_rows(text, path)) is not None


def read_public(path: Path, tell: Callable[[str], None]) -> list[Conversation]:
    """One file, or all those in a folder that have one of the layouts."""
    files = sorted(each for each in path.rglob("*") if each.suffix in (".json", ".jsonl")) if path.is_dir() else [path]
    records: dict[Reader, list[DatasetRecord]] = {}
    found: list[Conversation | Unusable] = []
    for file in files:
        rows = list(json_rows(read_text(file), file))
        if reader := _reader_of(rows):
            records.setdefault(reader, []).extend(DatasetRecord(value, file, line) for line, value in rows)
    if not records:
        raise BadInputError(f"{path} is a folder, and holds no file of ToolAlpaca, ToolBench, APIBench or BFCL.")
    for reader, some in records.items():
        found += reader(some)
    usable, unusable = [e for e in found if isinstance(e, Conversation)], [e for e in found if isinstance(e, Unusable)]
    if unusable:
        first = {each.cause: each.where for each in reversed(unusable)}
        causes = "; ".join(
            f"{n:,} {cause} (first: {first[cause]})" for cause, n in Counter(e.cause for e in unusable).items()
        )
        said = f"{len(unusable):,} of {len(found):,} records cannot be used: {causes}."
        if not usable:
            raise BadInputError(said)
        tell(said)
    if others := len(files) - len({record.path for some in records.values() for record in some}):
        tell(f"{others:,} JSON files in {path} hold no queries in a known layout, and were passed over.")
    return usable


def _reader_of(rows: Iterable[Row]) -> Reader | None:
    """The first record may be one of those that cannot be used."""
    for _, value in islice(rows, _TELLING_ROWS):
        if (reader := _reader(value)) or _is_ours(value):
            return reader
    return None


def _reader(value: Any) -> Reader | None:
    present = value.keys() if isinstance(value, dict) and not _is_ours(value) else set()
    return next((read for keys, read in _READERS.items() if present >= {*keys}), None)


def _is_ours(value: Any) -> bool:
    return isinstance(value, dict) and "messages" in value
