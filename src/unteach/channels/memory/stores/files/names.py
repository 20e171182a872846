"""Treats the files of a folder as records themselves, so that a whole file can be deleted, renamed or listed."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from unteach.channels.memory.entries import Collection, Entry, RecordFilter, Subjects
from unteach.channels.memory.stores.files.records import FileRecords
from unteach.match.matcher import masked
from unteach.recognition.eraser import RecordEraser
from unteach.recognition.text_eraser import UncertainFinding
from unteach.values.links import Link, RecordLinks
from unteach.values.owners import without_suffixes
from unteach.values.search import SubjectSearch

_UNREAD = "Not searched: this file {}. Open it yourself, and erase it if it holds the subject's data."


class FileNames(Collection):
    """The names of a folder's files. It is read after their contents, to report the files that were unreadable."""

    holds_files, has_record_ids = True, False

    def __init__(
        self, store: str, root: Path, files: Mapping[Path, FileRecords | str], links: Sequence[Path], *, reveal: bool
    ) -> None:
        """Each file comes with its reader, or with the reason that it has none."""
        super().__init__(store, "file names", "file")
        self._root, self._files, self._links, self._reveal = root, files, links, reveal
        self._pointed_at: dict[Path, Subjects] = {}
        self._shown: dict[Path, Path] = {}

    def select(self, wanted: RecordFilter) -> Iterator[Entry]:
        search, is_a_folder = wanted.names, self._root.is_dir()
        for path in (*self._links, *self._files):
            name = self._name(path)
            owned = container_in(self._root, path, search) if search and is_a_folder else None
            if owned:
                self._shown[path] = path if self._reveal else owned[0]  # a file's name can be a fact about them
                self._pointed_at |= {path.resolve(): owned[1]} if path.is_symlink() else {}
            is_named = search and is_a_folder and search.find(name)
            is_in_doubt = search and (self._fault(path) or path.resolve() in self._pointed_at)
            is_asked_for = path.name in wanted.values or Link("record", name) in wanted.places.get(self, ())
            if owned or is_named or is_in_doubt or is_asked_for:
                subjects = owned[1] if owned else frozenset()
                yield Entry(self, name, name, RecordLinks(id=name), path.absolute(), container_of=subjects)

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix() if self._root.is_dir() else path.name

    def _fault(self, path: Path) -> str:
        reader = self._files.get(path, "")
        return reader if isinstance(reader, str) else reader.fault

    def cut(self, entry: Entry, value: Any, eraser: RecordEraser) -> Any:
        """Masks the subject in a file's name. "bob-and-ilse-muller.md" is Bob's too, so it is renamed and kept."""
        path = self._root / value if self._root.is_dir() else next(iter(self._files))
        if fault := self._fault(path):
            eraser.doubts.append(UncertainFinding("unread", frozenset(), _UNREAD.format(fault)))
        if not path.is_symlink() and (subjects := self._pointed_at.get(path.resolve())):
            eraser.doubts.append(UncertainFinding("record", subjects))
        matches = eraser.mentions(value) if self._root.is_dir() and eraser.search.is_about_people else []
        return masked(value, [match[:2] for match in matches], "removed") if matches else value

    def ids_in(self, entry: Entry) -> set[str]:
        return {entry.value, entry.raw.name}

    def holds_messages(self, entry: Entry) -> bool:
        return False

    def where(self, entry: Entry) -> str:
        shown = self._shown.get(self._root / entry.value)
        return self._name(shown) if shown else str(entry.value)

    def excerpt(self, entry: Entry) -> str:
        return ""


def container_in(root: Path, path: Path, search: SubjectSearch) -> tuple[Path, Subjects] | None:
    """The outermost file or folder below the root that holds the path and is a subject's own."""
    place = root
    for part in path.relative_to(root).parts:
        place /= part
        for name in (part, without_suffixes(part)) if not place.is_dir() else (part,):
            if subjects := search.container_of(place.parent.absolute().name, name):
                return place, frozenset(subjects)
    return None
