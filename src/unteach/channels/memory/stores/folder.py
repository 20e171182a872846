"""A folder of Markdown, text, JSON, JSON Lines and CSV files; or one such file, such as the agent's instructions."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from unteach.channels.memory.stores import replacing
from unteach.channels.memory.stores.file_contents import FileCut
from unteach.channels.memory.stores.holders import closed_for_writing
from unteach.channels.memory.stores.raw import plain_chunks, search_bytes
from unteach.channels.memory.survey import Errand, Survey
from unteach.core import progress
from unteach.core.limits import MAX_VALUE_BYTES
from unteach.match.matcher import masked
from unteach.values.blobs import MEDIA, decode, searchable
from unteach.values.cutter import Cutter, Gone
from unteach.values.errors import UnreadableError
from unteach.values.owners import without_suffixes
from unteach.values.search import Search

_ATTEMPTS = 3


@dataclass(frozen=True)
class FolderStore:
    root: Path
    walk: Callable[[Survey], Sequence[Path]]
    """The plain files, found afresh each time."""
    is_prompt: bool = False
    skip: Sequence[str] = ()
    first_cut: Callable[[str], str] = str
    """A finer cut, made before the one that takes whole paragraphs."""

    @property
    def label(self) -> str:
        return str(self.root)

    @property
    def place(self) -> Path:
        return self.root

    def survey(self, errand: Errand) -> Survey:
        survey = Survey("instructions" if self.is_prompt else "files")
        survey.work, files = [], self.walk(survey)
        for number, path in enumerate(files, 1):
            progress.advance("Files read", number, len(files))
            old, new = self._cut(path, errand, survey)
            if new is not old or self._renamed(path, errand, survey) != path:
                survey.work.append(path)
                if path.stat().st_nlink > 1 and not any(map(replacing.is_temporary, path.parent.iterdir())):
                    survey.unchecked.append(f"{self._name(path)} has another hard link, which will keep the old text.")
        search_bytes(errand.search, ((self._name(path), _chunks(path)) for path in files), survey)
        return survey

    def recover(self) -> None:
        folders = (
            {path.parent for path in self.walk(Survey(""))} if self.root.is_dir() else {self.root.resolve().parent}
        )
        only = None if self.root.is_dir() else self.root.resolve().name
        for folder in folders:
            replacing.recover(folder, only)

    def erase(self, errand: Errand, planned: Survey) -> Survey:
        done = errand.allowed(self.survey(errand), planned)
        waiting, refused = [path for path in done.work if not replacing.is_temporary(path)], set()
        for _ in range(_ATTEMPTS):  # a file may be written to while it is being replaced
            free = closed_for_writing(waiting)
            refused |= {
                f"{self._name(path)} is held open for writing by another program."
                for path in waiting
                if path not in free
            }
            old = []
            for path in free:
                try:
                    old += self._erase_file(path, errand)
                except UnreadableError as error:
                    refused.add(f"{self._name(path)} {error}.")
                except OSError as error:
                    refused.add(f"{self._name(path)} cannot be written: {error.strerror}.")
            replacing.settle(old)
            waiting = [
                path for path in free if path.exists() and (cut := self._cut(path, errand, Survey("")))[0] is not cut[1]
            ]
        for path in filter(Path.exists, done.work):
            if not replacing.is_temporary(path) and (new := self._renamed(path, errand, Survey(""))) != path:
                new.parent.mkdir(parents=True, exist_ok=True)
                path.rename(
                    next(name for n in count() if not (name := new.with_stem(f"{new.stem}-{n}") if n else new).exists())
                )
        self._remove_emptied_folders(errand)
        done.left += sorted(refused)
        return done

    def _erase_file(self, path: Path, errand: Errand) -> list[Path]:
        old, new = self._cut(path, errand, Survey(""))
        if new is old:
            return []
        if not path.stat().st_mode & 0o222:
            raise UnreadableError("is read-only")
        if new is None and self.root.is_dir():
            path.unlink()
            return []
        try:
            with path.open("rb") as source, replacing.replace(path, source, len(old), zlib.crc32(old)) as replacement:
                replacement.file.write(new or b"")
        except replacing.RewrittenError:
            return []
        return [replacement.old] if replacement.old else []

    def _cut(self, path: Path, errand: Errand, survey: Survey) -> tuple[bytes, bytes | None]:
        """The file's bytes, and what they become: the same object if nothing changes, None if the file goes."""
        name, raw, search = self._name(path), b"", errand.search
        try:
            if self.root.is_dir() and (owned := container_in(self.root, path, search)):
                # What is below it is not named, since a file's name can be a fact about them.
                place, subjects = owned
                survey.records += 1
                survey.saw(
                    "owned" if search.owning([place.name, without_suffixes(place.name)]) else "about",
                    "files",
                    name if errand.reveal else self._name(place),
                    subjects,
                )
                return raw, None
            if path.stat().st_size > MAX_VALUE_BYTES:
                raise UnreadableError(f"is larger than the limit of {MAX_VALUE_BYTES // 1024**2} MB")
            raw = path.read_bytes()
            return raw, self._cut_bytes(raw, FileCut(search, survey, name, errand.is_first_scan, self.is_prompt))
        except UnreadableError as error:
            survey.left.append(f"{name} {error}.")
        except FileNotFoundError:
            pass
        except OSError as error:
            survey.left.append(f"{name} cannot be read: {error.strerror}.")
        return raw, raw

    def _cut_bytes(self, raw: bytes, cut: FileCut) -> bytes | None:
        value, encode = decode(raw, cut.search.spellings.code_pages(raw))
        new: Any = value
        if value == MEDIA:
            cut.survey.limits.append("Images, sound and video.")
        elif isinstance(value, bytes):
            new = self._cut_bytes(value, cut)
        elif isinstance(value, str):
            new = cut.text(self.first_cut(value))
        elif cut.search.candidates([searchable(value)]):
            cutter = Cutter(cut.search)
            if (changed := cutter.value(raw)) is not raw:
                cut.survey.saw("edited", "files", cut.name, cutter.named | cutter.owners, cutter.excerpt)
                return None if isinstance(changed, Gone) else bytes(changed)
        return raw if new == value else None if new is None or encode is None else encode(new)

    def _renamed(self, path: Path, errand: Errand, survey: Survey) -> Path:
        """A file called "bob-and-ilse-muller.md" is Bob's too, so it loses the name and keeps its place."""
        if not self.root.is_dir():
            return path
        name, cutter = path.relative_to(self.root).as_posix(), Cutter(errand.search)
        if not (matches := cutter.mentions(name)):
            return path
        survey.saw("edited", "file names", name, cutter.named)
        return self.root / masked(name, [match[:2] for match in matches], "removed")

    def _remove_emptied_folders(self, errand: Errand) -> None:
        for folder in sorted((path for path in self.root.rglob("*") if path.is_dir()), reverse=True):
            name = folder.relative_to(self.root)
            if container_in(self.root, folder, errand.search) or Cutter(errand.search).mentions(name.as_posix()):
                with suppress(OSError):
                    folder.rmdir()

    def _name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix() if self.root.is_dir() else path.name


def container_in(root: Path, path: Path, search: Search) -> tuple[Path, set[int]] | None:
    """The outermost file or folder below the root that holds the path and is a subject's own."""
    place = root
    for part in path.relative_to(root).parts:
        place /= part
        for name in (part, without_suffixes(part)) if place.is_file() else (part,):
            if subjects := search.container_of(place.parent.absolute().name, name):
                return place, subjects
    return None


def _chunks(path: Path) -> Iterator[bytes]:
    with suppress(OSError):  # the scan of its records has reported it
        yield from plain_chunks(path)
