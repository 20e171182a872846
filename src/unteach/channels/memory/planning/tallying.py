"""Writes a judgement into the surveys of the stores: the edits, their counts, and what was left."""

from collections import Counter
from collections.abc import Iterator, Mapping

from unteach.channels.memory.entries import Edit, Entry
from unteach.channels.memory.planning.classifying import Classification
from unteach.channels.memory.planning.record_index import RecordIndex
from unteach.channels.memory.planning.verifying import Verifier
from unteach.channels.memory.store_scan import ScanContext, StoreScan

_LONGEST_CHAIN = 16
_RELATIONS = {
    "owns": "is part of its {}",
    "refers": "only refers to its {}",
    "exclusive": "has its {} to itself",
    "unclear": "may or may not be part of its {}",
}


def tally(
    judgement: Classification, gathered: RecordIndex, surveys: Mapping[str, StoreScan], errand: ScanContext
) -> None:
    edits = judgement.cascade.edits
    whole_files = {
        (e.collection.store, e.key) for e, edit in edits.items() if edit.deletes and e.collection.holds_files
    }
    verifier = Verifier(errand.search, gathered, {entry for entry, edit in edits.items() if edit.is_decided})
    for entry in gathered:
        edit, survey = edits.get(entry), surveys[entry.collection.store]
        if edit is None or (entry.collection.store, entry.collection.name) in whole_files:
            continue
        if problem := verifier.objection_to(edit):
            survey.left.append(
                f"{entry.where} was not changed: {problem}. This is a fault in Unteach; please report it."
            )
            continue
        edit.sources = list(_sources(edit, edits))
        survey.edits.append(edit)
        if entry.links.owners and not edit.is_theirs:
            survey.under_an_owner |= edit.subjects
        where, text = (entry.where, edit.excerpt or entry.excerpt) if survey.has_room_for(edit.kind) else ("", "")
        survey.saw(
            "emptied" if edit.is_theirs and not edit.deletes else edit.kind,
            entry.collection.part,
            where,
            edit.subjects,
            text,
        )
        lines, untied, size = verifier.measure(edit)
        survey.lines, survey.untied_lines, survey.bytes = (
            survey.lines + lines,
            survey.untied_lines + untied,
            survey.bytes + size,
        )
    _tally_what_stays(judgement, surveys, errand)
    _tally_the_cuts(judgement, surveys, errand)
    for store, table, reference in sorted(judgement.settling.followed, key=str):
        said = _RELATIONS[reference.relation].format(reference.parent)
        surveys[store].relations.append(f"{table}.{', '.join(reference.columns)}: a row {said} ({reference.relation})")


def _tally_what_stays(judgement: Classification, surveys: Mapping[str, StoreScan], errand: ScanContext) -> None:
    for entry, subjects in judgement.frozen.items():
        surveys[entry.collection.store].undecided |= subjects
    for edit in judgement.settling.unchanged:
        surveys[edit.entry.collection.store].undecided.update(m.subject for m in errand.search.find(edit.entry.text))
    for entry in dict.fromkeys(judgement.namesakes):
        surveys[entry.collection.store].saw(
            "namesake", entry.collection.part, entry.where, judgement.frozen[entry], entry.excerpt
        )


def _tally_the_cuts(judgement: Classification, surveys: Mapping[str, StoreScan], errand: ScanContext) -> None:
    faults, first = Counter[tuple[str, str, str]](), dict[tuple[str, str, str], str]()
    is_listing = errand.is_first_scan and errand.search.is_about_people
    for cut in judgement.cuts:
        entry, survey = cut.entry, surveys[cut.entry.collection.store]
        if judgement.cascade.goes(entry):
            continue
        survey.undecided.update(subject for doubt in cut.doubts for subject in doubt.subjects)
        if cut.fault:
            faults[key := (entry.collection.store, entry.collection.name, cut.fault)] += 1
            first.setdefault(key, entry.where)
        elif cut.spared:
            survey.saw("namesake", entry.collection.part, entry.where, cut.spared, cut.excerpt)
        elif is_listing and entry not in judgement.cascade.edits and errand.search.parts.in_each([entry.text]):
            survey.saw("possible", entry.collection.part, entry.where, (), entry.excerpt)
    for key, count in faults.items():
        more = f" So do {count - 1:,} more records." if count > 1 else ""
        surveys[key[0]].left.append(f"{first[key]} holds a value that {key[2]}.{more}")


def _sources(edit: Edit, edits: Mapping[Entry, Edit]) -> Iterator[Entry]:
    seen, source = {edit.entry}, edit.because
    while source and source not in seen and len(seen) < _LONGEST_CHAIN:
        yield source
        seen.add(source)
        source = edits[source].because if source in edits else None
