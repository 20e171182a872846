"""Follows the links between records and files: from a file to its chunks, and from a record to its uploads."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from unteach.channels.memory.entries import Edit, Entry
from unteach.channels.memory.planning.items import ItemCollector
from unteach.channels.memory.planning.record_index import RecordIndex
from unteach.channels.memory.planning.sharing import SharingRules
from unteach.match.words import words_of
from unteach.values.fields import words_in
from unteach.values.links import Link
from unteach.values.owners import is_opaque
from unteach.values.search import Search

_PATHS = words_of(
    "path file filename filepath attachment attachments upload uploads avatar photo image document url key"
)
_PERSONAL_FILES = re.compile(r"upload|attach|avatar|photo|picture|resume|\bcvs?\b|scan|recording|receipt|invoice", re.I)
_SHARED_FILES = re.compile(r"default|placeholder|static/|assets/|template", re.I)


class FileLinks:
    def __init__(
        self,
        gathered: RecordIndex,
        search: Search,
        items: ItemCollector,
        sharing: SharingRules,
        goes: Callable[[Entry], bool],
    ) -> None:
        self._gathered, self._search, self._items, self._sharing, self._goes = gathered, search, items, sharing, goes

    def following(self, edit: Edit) -> Iterator[Entry]:
        if edit.is_theirs:
            yield from self._chunks_of(edit) if edit.entry.collection.holds_files else self._files_of(edit)

    def _chunks_of(self, edit: Edit) -> Iterator[Entry]:
        file = edit.entry
        for entry in self._gathered.holding(file.raw.name):
            source = entry.links.document.value.replace("\\", "/") if entry.links.document else None
            if (
                not source
                or not _is_the_file(file, path := PurePosixPath(source))
                or self._sharing.is_anothers(entry, file)
            ):
                continue
            files = (each for each in self._gathered.holding(file.raw.name) if each.collection.holds_files)
            if any(each is not file and _is_the_file(each, path) for each in files):
                why = "It was read from a file of the subject's, or from another of the same name."
                self._items.add("record", entry, edit.subjects, link=entry.links.document, why=why)
            else:
                yield entry

    def _files_of(self, edit: Edit) -> Iterator[Entry]:
        """A file that their record points to, and no other record does. It may be an upload, or only cited."""
        for name, value in edit.entry.fields.items():
            for path in value if isinstance(value, list) else [value]:
                if isinstance(path, str) and words_in(name)[-1] in _PATHS and re.search(r"[./]\w", path):
                    yield from self._file(PurePosixPath(path.replace("\\", "/").removeprefix("file://")), name, edit)

    def _file(self, path: PurePosixPath, field: str, edit: Edit) -> Iterator[Entry]:
        holding = self._gathered.holding(path.name)
        files = [each for each in holding if each.collection.holds_files and _is_the_file(each, path)]
        citing = [
            e
            for e in holding
            if not e.collection.holds_files and str(path) in e.text and not self._is_theirs(e, edit.entry)
        ]
        is_personal = _PERSONAL_FILES.search(f"{edit.entry.collection.name} {field} {path}")
        if is_personal and not (files or citing) and (outside := _found_outside(path, edit.entry)):
            why = "A record of the subject's points to a file outside the stores. Delete it, or give its folder."
            self._items.add(
                "copy", edit.entry, edit.subjects, passage=outside, link=Link("path", outside), why=why, can_erase=False
            )
        for file in files if not citing else ():
            if len(files) == 1 and is_personal and _is_surely_meant(file, path):
                yield file
            elif not self._goes(file):
                self._items.add(
                    "record", file, edit.subjects, why="Only a record of the subject's points to this file."
                )

    def _is_theirs(self, entry: Entry, source: Entry) -> bool:
        return entry is source or self._goes(entry) or bool(self._search.owning_record(entry.links))


def _is_the_file(file: Entry, path: PurePosixPath) -> bool:
    return bool(file.raw.as_posix().endswith(f"/{path}".replace("//", "/")))


def _is_surely_meant(file: Entry, path: PurePosixPath) -> bool:
    """A bare `notes.md` may be anybody's, and a `default.svg` is everybody's."""
    is_placed = len(path.parts) > 1 or is_opaque(path.stem) or _PERSONAL_FILES.search(file.raw.parent.name)
    return bool(is_placed) and not _SHARED_FILES.search(str(path))


def _found_outside(path: PurePosixPath, entry: Entry) -> str:
    places = (Path(path), Path(entry.collection.store).parent / path)
    return next((str(place.resolve()) for place in places if os.path.isfile(place)), "")  # noqa: PTH113 - it never raises
