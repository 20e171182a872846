"""Profiles of one person and notes on several, as Markdown, as text, and cut into the chunks of a search index."""

import textwrap
from dataclasses import dataclass

from support.random_stores.formats import write_json_lines, write_lines, write_rows


@dataclass
class Document:
    title: str
    author: object
    paragraphs: list
    """Each is a list of sentences, and each of those a pair of its text and the person it is about."""
    about: object = None


def short_names(person, present):
    """Those that fit nobody else in the document."""
    rest = [each for each in present if each is not person]
    names = [] if any(each.first == person.first for each in rest) else [person.first]
    if all(each.last != person.last for each in rest):
        names += [person.last, f"{'Ms' if person.pronoun == 'She' else 'Mr'} {person.last}"]
    return names or [person.name]


def passage(case, person, called):
    return [(case.fact(person, each), person) for each in [called, *(person.pronoun for _ in case.some(0, 2))]]


def profile(case, person):
    later = [passage(case, person, case.pick(*short_names(person, []))) for _ in case.some(2, 5)]
    title = case.pick(person.name, f"Profile: {person.name}", "Case file")
    return Document(title, person, [passage(case, person, person.name), *later], about=person)


def notes(case, present):
    def general():
        pattern = case.pick("The {} budget was approved.", "Work on the {} wing starts in May.", "The {} room is shut.")
        return [(pattern.format(case.token(None)), None)]

    passages = [passage(case, person, person.name) for person in case.shuffled(present)]
    later = (person for person in case.shuffled(present) if case.chance(0.5))
    passages += [passage(case, person, case.pick(*short_names(person, present))) for person in later]
    for _ in case.some(1, 3):
        passages.insert(case.rng.randint(0, len(passages)), general())
    paragraphs = [general()]
    for each in passages:
        if case.chance(0.3):
            paragraphs[-1] += each
        else:
            paragraphs.append(each)
    return Document(case.pick("Weekly meeting", "Handover notes", "Team news"), case.pick(*case.others), paragraphs)


def joined(sentences):
    return " ".join(text for text, _ in sentences)


def untouched(case, sentences):
    return all(person is not case.subject for _, person in sentences)


def markdown(case, document):
    lines, bullet = [(f"# {document.title}", document.about is not case.subject), ("", True)], case.pick("", "", "- ")
    for paragraph in document.paragraphs:
        if not bullet and case.chance(0.25):
            lines += [(f"## {case.pick('Background', 'Updates', 'Other matters')}", False), ("", True)]
        lines.append((bullet + joined(paragraph), untouched(case, paragraph)))
        if not bullet:
            lines.append(("", True))
    return lines


def directory(case):
    """A section or a table row for each person."""
    lines = [("# Directory", True), ("", True)]
    if case.chance(0.5):
        lines += [("| Name | Phone | Locker word |", True), ("|---|---|---|", True)]
        return lines + [(f"| {p.name} | {p.phone} | {case.token(p)} |", p is not case.subject) for p in case.people]
    for person in case.people:
        section = [
            f"## {person.name}",
            "",
            case.fact(person, person.pronoun),
            "",
            f"- Locker: {case.token(person)}",
            "",
        ]
        lines += [(line, person is not case.subject) for line in section]
    return lines


def text(case, document):
    lines, width = [(document.title, document.about is not case.subject), ("", True)], case.pick(72, 10_000)
    for paragraph in document.paragraphs:
        wrapped = textwrap.wrap(joined(paragraph), width, break_on_hyphens=False)
        lines += [*((line, untouched(case, paragraph)) for line in wrapped), ("", True)]
    return lines


def write_chunks(case, documents):
    kind = case.variant("JSON Lines", "JSON Lines with metadata", "JSON", "SQLite", "CSV")
    source, position = case.pick("source", "doc_id", "document_id"), case.pick("chunk", "chunk_index", "position")
    body, size = case.pick("text", "content", "page_content"), case.rng.randint(1, 4)
    new_id, new_source, rows = (
        case.ids(case.pick("number", "uuid")),
        case.ids(case.pick("prefixed", "uuid"), "doc-"),
        [],
    )
    for document in documents:
        sentences, name = [each for paragraph in document.paragraphs for each in paragraph], new_source()
        for number, start in enumerate(range(0, len(sentences), size)):
            chunk = sentences[start : start + size]
            links = {source: name, position: number} | ({"user_id": document.author.id} if case.keyed else {})
            row = {"id": new_id(), body: joined(chunk)} | ({"metadata": links} if "metadata" in kind else links)
            rows.append((row, list(row) if untouched(case, chunk) else []))
    if case.trait("chunks out of order", 0.2):
        rows = case.shuffled(rows)
    if "metadata" in kind:
        write_json_lines(case, "index.jsonl", rows)
    else:
        write_rows(case, kind, "chunks", rows)


def fill(case):
    kind = case.variant("Markdown", "text", "chunks", "chunks")
    case.keyed = kind == "chunks" and case.trait("owner keys", 0.3)
    case.ask(case.subject.id if case.keyed else None)
    documents = [profile(case, person) for person in case.people if case.chance(0.7)]
    documents += [notes(case, [case.subject, *case.rng.sample(case.others, 4)]) for _ in case.some(1, 2)]
    documents = case.shuffled([*documents, notes(case, case.others)])
    if kind == "chunks":
        write_chunks(case, documents)
        return
    render, suffix = (markdown, "md") if kind == "Markdown" else (text, "txt")
    for number, document in enumerate(documents):
        write_lines(case, f"{case.pick('', 'kb/')}doc-{number}.{suffix}", render(case, document))
    if kind == "Markdown" and case.trait("a directory", 0.5):
        write_lines(case, "directory.md", directory(case))
