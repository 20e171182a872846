"""Reads the live vectors of one Chroma collection: those in its HNSW files, then those still in its queue."""

import struct
from array import array
from collections.abc import Iterable
from pathlib import Path

from unteach.core.errors import UnreadableError
from unteach.values.blobs import read_pickle

ADD, UPDATE, UPSERT, DELETE = range(4)
_HEADER = struct.Struct("<I6Q")
_HEADER_VERSION = 1


class ChromaVectors:
    """Looks up a vector by its record's id. It keeps only positions, so a large collection need not fit in memory."""

    def __init__(self, folder: Path, queue: Iterable[tuple[int, str, bytes | None]], *, normalised: bool) -> None:
        self._folder, self._normalised = folder, normalised
        self._places: dict[str, int | bytes] = {}
        if (folder / "index_metadata.pickle").exists():
            try:
                self._read_index()
            except (ValueError, KeyError, TypeError, struct.error):
                raise UnreadableError("has a vector index that is corrupt, or in a format that is not known") from None
        for operation, name, vector in queue:
            if operation == DELETE:
                self._places.pop(name, None)
            elif vector and (operation == UPSERT or (operation == UPDATE) == (name in self._places)):
                self._places[name] = vector

    def _read_index(self) -> None:
        labels = read_pickle((self._folder / "index_metadata.pickle").read_bytes())["id_to_label"]
        header = _HEADER.unpack_from((self._folder / "header.bin").read_bytes())
        version, _, _, count, self._size, self._label_at, self._vector_at = header
        if version != _HEADER_VERSION:
            raise ValueError(version)
        with (self._folder / "data_level0.bin").open("rb") as data:
            slots = {struct.unpack_from("<Q", data.read(self._size), self._label_at)[0]: slot for slot in range(count)}
        self._lengths = array("f", (self._folder / "length.bin").read_bytes()[: 4 * count])
        self._places = {name: slots[label] for name, label in labels.items()}

    def __getitem__(self, name: str) -> bytes:
        if (place := self._places.get(name)) is None:
            raise UnreadableError("has a record without a vector, so its index cannot be rebuilt")
        if isinstance(place, bytes):
            return place
        with (self._folder / "data_level0.bin").open("rb", buffering=0) as data:
            data.seek(place * self._size + self._vector_at)
            vector = data.read(self._label_at - self._vector_at)
        if not self._normalised:
            return vector
        return array("f", map(self._lengths[place].__mul__, array("f", vector))).tobytes()
