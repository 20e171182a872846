"""A folder of files; or one file, such as the agent's instructions."""

import json
import os
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np

from unteach.channels.memory.embedding import CachingEmbedder
from unteach.channels.memory.entries import PlannedEdit, StoreChangedError
from unteach.channels.memory.store_scan import ScanContext, StoreScan
from unteach.channels.memory.stores import replacing
from unteach.channels.memory.stores.backend import StoreBackend, Visit, name_of
from unteach.channels.memory.stores.files.documents import MarkdownFile
from unteach.channels.memory.stores.files.formats import reader_of
from unteach.channels.memory.stores.files.names import FileNames, container_in
from unteach.channels.memory.stores.files.records import FileRecords, SourceFile
from unteach.channels.memory.stores.locks import closed_for_writing
from unteach.channels.memory.stores.raw import plain_chunks, search_bytes
from unteach.core.errors import UnreadableError
from unteach.values import fields
from unteach.values.links import flattened

_FAISS_COUNT = struct.Struct("<8xq")


def renew_vectors(edits: Sequence[PlannedEdit], embedding: CachingEmbedder) -> int:
    """Replaces the vectors in edited records, or under their ids. Gives the number of records left without one."""
    edited, lost = {edit.entry: edit for edit in edits if edit.kind == "edited" and isinstance(edit.value, dict)}, 0

    def renewed(record: dict[object, object], old: object) -> object:
        text = fields.body_of(dict(flattened(record)))
        return json.loads(embedding.like(json.dumps(old, default=str), text)) if embedding.is_given and text else None

    for edit in edits:
        if edit.entry in edited:
            names = [key for key, cell in edit.value.items() if fields.is_vector_name(key) and isinstance(cell, list)]
            edit.value = edit.value | {name: renewed(edit.value, edit.value[name]) for name in names}
            lost += any(edit.value[name] is None for name in names)
        elif edit.because in edited and edit.entry.collection.is_a_vector(edit.entry):
            edit.value = renewed(edited[edit.because].value, edit.entry.value)
            lost += edit.value is None
    return lost


def positional_index_beside(reader: FileRecords, edits: Sequence[PlannedEdit]) -> Path | None:
    """A NumPy or FAISS file in the same folder with a vector for each row, where rows are known by their place."""
    keys = (edit.entry.key for edit in edits if edit.deletes)
    if all(isinstance(key, tuple) and isinstance(key[1][-1], str) for key in keys) or reader.count < 2:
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


@dataclass(frozen=True, eq=False, kw_only=True)
class FolderStore(StoreBackend):
    """The files under a folder, without its databases; or one file."""

    walk: Callable[[StoreScan], Sequence[Path]] | None = None
    """Lists the folder's plain files and symbolic links. None if the store is one file."""
    is_prompt: bool = False
    first_cut: Callable[[str], str] = str
    """For the instructions: an edit that is made before any other."""
    _readers: dict[Path, tuple[object, FileRecords | str]] = field(default_factory=dict)

    def _files(self, scan: StoreScan | None = None) -> Sequence[Path]:
        return self.walk(scan or StoreScan("")) if self.walk else [self.path.resolve()]

    def stamp(self) -> object:
        return [(path, _stamp(path)) for path in self._files()]

    def read(self, context: ScanContext, scan: StoreScan, visit: Visit) -> None:
        scan.kind, search = "instructions" if self.is_prompt else "files", context.learnt or context.search
        paths = [path for path in self._files(scan) if not replacing.is_temporary(path)]
        files = {path: self._reader(path, context, scan) for path in paths if not path.is_symlink()}
        readers = {path: reader for path, reader in files.items() if isinstance(reader, FileRecords)}
        for path, reader in readers.items():
            owned = container_in(self.path, path, search) if self.path.is_dir() else None
            reader.container_of = owned[1] if owned else frozenset()
        names = FileNames(name_of(self), self.path, files, list(filter(Path.is_symlink, paths)), reveal=context.reveal)
        visit([*readers.values(), names])

    def _reader(self, path: Path, context: ScanContext, scan: StoreScan) -> FileRecords | str:
        """The file's reader, or else the reason that it has none."""
        stamp, name = (_stamp(path), context.search), self._name(path)
        if path not in self._readers or self._readers[path][0] != stamp:
            reader: FileRecords | str = ""
            try:
                source = SourceFile.of(path, context.search.spellings)
                reader = (MarkdownFile if self.is_prompt else reader_of)(name_of(self), name, source)
            except UnreadableError as error:
                reader = str(error)
            except FileNotFoundError:
                pass
            except OSError as error:
                scan.failures.append(f"{name} cannot be read: {error.strerror}.")
                return ""
            if isinstance(reader, MarkdownFile) and self.is_prompt:
                reader.first_cut = self.first_cut
            self._readers[path] = stamp, reader
        return self._readers[path][1]

    def check(self, context: ScanContext, scan: StoreScan) -> None:
        for path, edits in self._by_file(scan.edits).items():
            if path.lstat().st_nlink > 1 and not any(map(replacing.is_temporary, path.parent.iterdir())):
                scan.out_of_sight.append(
                    f"{edits[0].entry.where.partition(', ')[0]} has another hard link, which keeps the old text. "
                    "Delete that."
                )
        files = (path for path in self._files() if not path.is_symlink())
        search_bytes(context.search, ((self._name(path), plain_chunks(path)) for path in files), scan)

    def recover(self) -> None:
        if self.path.is_dir():
            for folder in {path.parent for path in self._files()}:
                replacing.recover(folder)
        else:
            replacing.recover(self.path.resolve().parent, self.path.resolve().name)

    def erase(self, context: ScanContext, scan: StoreScan) -> None:
        """Rewrites or deletes each file. A file that a link led to is erased before the file that holds the link."""
        scan.unsearchable = renew_vectors(scan.edits, self.embedding)
        by_file = self._by_file(scan.edits)
        free, olds, is_stale = closed_for_writing(list(by_file)), list[Path](), False
        for path, edits in sorted(by_file.items(), key=lambda each: -max(edit.depth for edit in each[1])):
            try:
                if path not in free:
                    raise UnreadableError("is held open for writing by another program. Stop that program, then rerun")
                olds += filter(None, [self._erase_file(path, edits)])
            except StoreChangedError:
                is_stale = True
                break
            except UnreadableError as error:
                scan.failures.append(f"{self._name(path)} {error}.")
            except OSError as error:
                scan.failures.append(f"{self._name(path)} cannot be written: {error.strerror}.")
        replacing.settle(olds)
        if is_stale:
            raise StoreChangedError
        self._rename([edit for edit in scan.edits if edit.entry.collection.holds_files and not edit.deletes])
        self._remove_emptied_folders(context)

    def _by_file(self, edits: Sequence[PlannedEdit]) -> dict[Path, list[PlannedEdit]]:
        by_file: dict[Path, list[PlannedEdit]] = defaultdict(list)
        for edit in edits:
            if isinstance(reader := edit.entry.collection, FileRecords):
                by_file[reader.source.path.absolute()].append(edit)
            elif edit.deletes:
                by_file[edit.entry.raw].append(edit)
        return by_file

    def _erase_file(self, path: Path, edits: Sequence[PlannedEdit]) -> Path | None:
        if not path.is_symlink() and not os.access(path, os.W_OK):
            raise UnreadableError("is read-only")
        if not isinstance(reader := edits[0].entry.collection, FileRecords):
            path.unlink()
            return None
        if index := positional_index_beside(reader, edits):
            raise UnreadableError(
                f"was not changed: {index.name} holds one vector for each of its rows, so removing a row would shift "
                "the rest. Move that index away, rerun, and rebuild the index"
            )
        splices = reader.splices(edits)
        is_emptied = len(splices) == 1 and not splices[0].new and not edits[0].entry.raw.line
        if is_emptied and self.path.is_dir():
            if SourceFile.of(path, reader.source.spellings).read() != splices[0].old:
                raise StoreChangedError
            path.unlink()
            return None
        return reader.source.rewrite(splices)

    def _rename(self, edits: Sequence[PlannedEdit]) -> None:
        for edit in (edit for edit in edits if edit.entry.raw.exists()):
            (new := self.path / edit.value).parent.mkdir(parents=True, exist_ok=True)
            names = (new.with_stem(f"{new.stem}-{number}") if number else new for number in count())
            edit.entry.raw.rename(next(name for name in names if not name.exists()))

    def _remove_emptied_folders(self, context: ScanContext) -> None:
        for folder in sorted((path for path in self.path.rglob("*") if path.is_dir()), reverse=True):
            is_named = context.search.find_sure(folder.relative_to(self.path).as_posix())
            if is_named or container_in(self.path, folder, context.search):
                with suppress(OSError):
                    folder.rmdir()

    def _name(self, path: Path) -> str:
        return path.absolute().relative_to(self.path.absolute()).as_posix() if self.path.is_dir() else path.name


def _stamp(path: Path) -> object:
    with suppress(OSError):
        status = path.lstat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
