"""Vectors in files, which still stand for a record's old text once it is edited."""

import json
import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from unteach.channels.memory.embedding import Embedding
from unteach.channels.memory.entries import Edit
from unteach.channels.memory.stores.files.records import FileRecords
from unteach.values import fields
from unteach.values.links import flattened

_FAISS_COUNT = struct.Struct("<8xq")


def renew_vectors(edits: Sequence[Edit], embedding: Embedding) -> int:
    """Those in an edited record, or under its id. Gives the number of records that are left without one."""
    edited, lost = {edit.entry: edit for edit in edits if edit.kind == "edited" and isinstance(edit.value, dict)}, 0

    def renewed(record: dict[object, object], old: object) -> object:
        text = fields.body_of(dict(flattened(record)))
        return json.loads(embedding.like(json.dumps(old, default=str), text)) if embedding.is_given and text else None

    for edit in edits:
        if edit.entry in edited:
            names = [
                name for name, value in edit.value.items() if fields.is_vector_name(name) and isinstance(value, list)
            ]
            edit.value = edit.value | {name: renewed(edit.value, edit.value[name]) for name in names}
            lost += any(edit.value[name] is None for name in names)
        elif edit.because in edited and edit.entry.collection.is_a_vector(edit.entry):
            edit.value = renewed(edited[edit.because].value, edit.entry.value)
            lost += edit.value is None
    return lost


def positional_index_beside(reader: FileRecords, edits: Sequence[Edit]) -> Path | None:
    """A NumPy or FAISS file in the same folder with a vector for each row, where rows are known by their place."""
    keyed = all(
        isinstance(edit.entry.key, tuple) and isinstance(edit.entry.key[1][-1], str) for edit in edits if edit.deletes
    )
    if keyed or reader.count < 2:
        return None
    rows = (reader.count, reader.count - 1)  # a CSV has a header
    return next((path for path in sorted(reader.source.path.parent.iterdir()) if _count_of_vectors(path) in rows), None)


def _count_of_vectors(path: Path) -> int | None:
    with suppress(OSError, ValueError, IndexError, struct.error):
        if path.suffix == ".npy":
            return int(np.load(path, mmap_mode="r", allow_pickle=False).shape[0])
        if path.suffix in (".faiss", ".index"):
            with path.open("rb") as file:
                return int(_FAISS_COUNT.unpack(file.read(_FAISS_COUNT.size))[0])
    return None
