"""Files that are one record each: a text, a packed value, a mail, or a format that can be searched but not edited."""

import email
import email.policy
import re
from collections.abc import Callable, Iterator, Sequence
from email.message import EmailMessage
from email.utils import getaddresses
from typing import Any

from unteach.channels.memory.entries import Entry, PlannedEdit, RecordFilter
from unteach.channels.memory.stores.files.records import FileRecords, FileSpan, without_mark
from unteach.core.errors import UnreadableError
from unteach.recognition.eraser import RecordEraser
from unteach.recognition.ownership import label_in, ownership_of
from unteach.recognition.text_eraser import UncertainFinding
from unteach.values.blobs import decode, searchable
from unteach.values.fields import SERVICE_ADDRESS
from unteach.values.links import RecordLinks, links_of, pairs_in
from unteach.values.removed import Removed
from unteach.values.search import SubjectSearch

_FRONT_MATTER = re.compile(r"---[ \t]*\r?\n((?:[\w\-]+:.*\n)(?:.*\n)*?)---[ \t]*(?:\r?\n|\Z)")
_FIELD = re.compile(r"^[ \t\-]*(\w[\w\-]*):[ \t]*[\"']?(.*?)[\"']?[ \t\r]*$", re.M)


class TextFile(FileRecords):
    """A text file, read as one record."""

    is_markdown = has_record_ids = False
    first_cut: Callable[[str], str] | None = None
    """Set for the instructions, from which a retired tool is removed by its own rule."""

    def entries(self, wanted: RecordFilter) -> Iterator[Entry]:
        whole, self.count = self.whole(), 1
        text = without_mark(whole.text)
        if self.picks(wanted, [text]) or self.first_cut:
            links = links_of(self._front_matter(text))
            yield Entry(
                self, 0, text, RecordLinks(links.owners, links.served, threads=links.threads, id=self.name), whole
            )

    def _front_matter(self, text: str) -> dict[str, str]:
        return dict(_FIELD.findall(front[1])) if not self.first_cut and (front := _FRONT_MATTER.match(text)) else {}

    def fields_of(self, entry: Entry) -> dict[Any, Any]:
        return self._front_matter(entry.value)

    def cut(self, entry: Entry, value: Any, eraser: RecordEraser) -> Any:
        if eraser.search.is_about_people and (front := self._front_matter(value)):
            kind, subjects, _, is_by_id = ownership_of(front, eraser.search)
            if kind in ("own", "about") and (is_by_id or not eraser.search.find(front.get("owner", ""))):
                eraser.named |= subjects
                return Removed("", is_theirs=True)
        text = self.first_cut(value) if self.first_cut else value
        new = eraser.document(value if text == value else text, is_markdown=self.is_markdown)
        return value if new == value else new


class MarkdownFile(TextFile):
    is_markdown = True


class PackedFile(FileRecords):
    """A file of MessagePack, or a pickle."""

    has_record_ids = False

    def entries(self, wanted: RecordFilter) -> Iterator[Entry]:
        raw, self.count = self.source.read(), 1
        if self.picks(wanted, [searchable(raw)]):
            yield Entry(self, 0, raw, RecordLinks(id=self.name), FileSpan(0, raw, "", ""))

    def cut(self, entry: Entry, value: Any, eraser: RecordEraser) -> Any:
        try:
            return eraser.value(value)
        except UnreadableError as error:
            why = f"The file {error}. Remove the subject's data by hand."
            eraser.doubts.append(UncertainFinding("unread", frozenset(eraser.named), why))
            return value

    def encoded(self, span: FileSpan, edits: Sequence[PlannedEdit]) -> bytes:
        return b"" if edits[0].deletes else bytes(edits[0].value)

    def excerpt(self, entry: Entry) -> str:
        return searchable(decode(entry.value).value)


class UneditableFile(TextFile):
    """A file that is searched but never edited, since an edit could break it: YAML, HTML, source code."""

    is_editable = False

    def _front_matter(self, text: str) -> dict[str, str]:
        return {}

    def cut(self, entry: Entry, value: Any, eraser: RecordEraser) -> Any:
        named = {match.subject for match in eraser.mentions(value)}
        for pair in (*_FIELD.findall(value), *pairs_in(value)):
            named |= eraser.search.owning_record(links_of(dict([pair])))
        name_parts = eraser.search.parts.in_each([value]).get(0, ()) if eraser.search.is_about_people else ()
        given = (part for part in name_parts if part.is_free and not part.is_surname)
        named |= {part.subject for part in given if part._replace(is_surname=True) in name_parts}
        if named:
            why = "This file mentions the subject, but its format cannot be edited safely. Remove their data by hand."
            eraser.doubts.append(UncertainFinding("unread", frozenset(named), why))
        return value


class MailFile(UneditableFile):
    """An email. It is deleted if the subject sent it, or if a service sent it to the subject alone."""

    def entries(self, wanted: RecordFilter) -> Iterator[Entry]:
        whole, self.count = self.whole(), 1
        try:
            whole.parsed = email.message_from_bytes(whole.raw, policy=email.policy.default)
            texts, is_read = _texts_of(whole.parsed)
        except (LookupError, ValueError, AttributeError, TypeError):  # the parser's faults on malformed headers
            raise UnreadableError("is a mail whose headers cannot be read") from None
        if not is_read:
            self.fault = "has an attachment that cannot be read"
        if self.picks(wanted, [text := "\n".join(texts)]):
            yield Entry(self, 0, text, RecordLinks(id=self.name), whole)

    def cut(self, entry: Entry, value: Any, eraser: RecordEraser) -> Any:
        message = entry.raw.parsed
        for headers in (("from",), ("to", "cc", "bcc")) if eraser.search.is_about_people else ():
            people = getaddresses([str(each) for name in headers for each in message.get_all(name, ())])
            subjects = _subjects_called(*people[0], eraser.search) if len(people) == 1 else set()
            if subjects and (headers == ("from",) or SERVICE_ADDRESS.search(str(message["from"]))):
                eraser.named |= subjects
                return Removed("", is_theirs=True)
        return super().cut(entry, value, eraser)


def _subjects_called(name: str, address: str, search: SubjectSearch) -> set[int]:
    """The subjects whom a sender or recipient names. Under an unknown address, the name may be a namesake's."""
    found = [match for part in (name, address) for match in label_in(part, search) if search.acts_on(match)]
    with_an_address = {subject for subject, term in search.matcher.terms if term.kind == "email"}
    return {match.subject for match in found if match.is_identifier or match.subject not in with_an_address}


def _texts_of(message: EmailMessage) -> tuple[list[str], bool]:
    """Its headers and parts, decoded; and whether that is all of it."""
    texts, is_read = [], True
    for part in message.walk():
        texts += [f"{name}: {value}" for name, value in part.items()]
        try:
            content = "" if part.is_multipart() else part.get_content()
        except (LookupError, ValueError):
            content = None
        is_read &= isinstance(content, str)
        texts += [content] if isinstance(content, str) else []
    return texts, is_read
