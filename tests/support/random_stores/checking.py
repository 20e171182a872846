"""Erases a case's subject, and compares what is left with what the case knows."""

import csv
import sqlite3
from collections import Counter
from dataclasses import dataclass

import unteach
from support.stores import snapshot

SHOWN = 4


@dataclass
class Outcome:
    case: object
    verdict: str
    reasons: tuple
    lost: list
    left: list

    def __str__(self):
        lines = [f"seed {self.case.seed} ({', '.join(self.case.traits)}), {self.case.subject.name}: {self.verdict}"]
        for label, found in (("why", self.reasons), ("lost", self.lost), ("left", self.left)):
            lines += [f"  {label}: {each}" for each in found[:SHOWN]]
            if len(found) > SHOWN:
                lines.append(f"  {label}: {len(found) - SHOWN} more")
        return "\n".join(lines)


def records(case):
    present = (name for name in case.readers if (case.folder / name).exists())
    return [record for name in present for record in case.readers[name](case.folder / name)]


def where(word, found):
    return next((f"{word} in {place} {fields}" for place, fields in found if word in str(fields)), word)


def lost(case, before):
    """The bystanders' facts and records that are gone or changed. Equal records are counted."""
    try:
        after = records(case)
    except (ValueError, LookupError, csv.Error, sqlite3.Error) as error:
        return [f"the store no longer loads: {error!r}"]
    text, wanted = str(after), Counter(map(repr, case.kept))
    facts = [where(word, before) for word in sorted(case.bystanders) if word not in text]
    return facts + [
        f"{place} {fields}"
        for place, fields in case.kept
        if sum(at == place and fields.items() <= found.items() for at, found in after) < wanted[repr((place, fields))]
    ]


def left(case, before):
    """The subject's facts that any byte still holds, with their address and, unless it is shared, their name."""
    raw = b"\0".join(snapshot(case.folder).values())
    words = [*sorted(case.secrets), case.subject.email, *([] if case.namesake else [case.subject.name])]
    return [where(word, before) for word in words if word.encode() in raw]


def erase(case, home):
    before, files = records(case), snapshot(case.folder)
    try:
        report = unteach.forget(case.request, unteach.Agent(memory=case.folder), home=home)
    except unteach.BadInputError as error:
        changed = [] if snapshot(case.folder) == files else ["the run stopped, but had changed a file"]
        return Outcome(case, "stopped", (str(error),), changed, [])
    except unteach.UnfinishedError as error:
        return Outcome(case, "unfinished", (str(error),), lost(case, before), left(case, before))
    except Exception as error:
        error.add_note(f"seed {case.seed}")
        raise
    reasons = (*report.reasons, *(item.why for item in report.open_items))
    return Outcome(case, str(report.verdict), reasons, lost(case, before), left(case, before))
