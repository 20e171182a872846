"""Open items as users see them, and what they do to a verdict."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache

from unteach.channels.protocol import ReviewItem
from unteach.core.errors import BadInputError
from unteach.core.open_items import Identity
from unteach.core.plural import counted
from unteach.core.target import Subject
from unteach.ledger.items import StoredItem
from unteach.report.result import Report
from unteach.values.search import Search

Mask = Callable[[str], str]

_MOST_IN_THE_REASONS = 3
HOW_TO_GET_IDS = "An item gets its id when `unteach forget` records it."
_HOW_TO_SETTLE = (
    "Read them with `unteach review list --reveal`. Settle each with `unteach review erase ID` or `unteach review keep "
    "ID --why TEXT`, or remove it yourself and run `unteach forget` again."
)


def masking(people: Iterable[tuple[Subject, Identity]]) -> Mask:
    """Masks what was learnt about each subject, as well as what their request gave."""
    subjects = []
    for subject, identity in people:
        subjects.append(subject)
        for identifier in identity.identifiers:
            with suppress(BadInputError):  # too short to look for in text, so it is masked as an id is
                subjects.append(Subject(identifier))
        for each in (*identity.identifiers, *identity.user_ids, *(value for _, value in identity.keys)):
            with suppress(BadInputError):
                subjects.append(Subject(subject.name, user_ids=each))
    return cache(Search(list(dict.fromkeys(subjects))).mask)


def item_view(
    entry: StoredItem, mask: Mask | None, *, subjects: Sequence[int] = (), requests: Sequence[str] = ()
) -> ReviewItem:
    """With no mask, it reveals the text."""
    item = entry.item
    texts = {"where": item.where, "why": item.why, "on_erase": item.on_erase, "excerpt": "" if mask else item.excerpt}
    shown = {name: (mask(text) if mask else text).encode(errors="replace").decode() for name, text in texts.items()}
    return ReviewItem.model_validate(
        shown | {"id": entry.id or None, "kind": item.kind, "subjects": subjects, "requests": requests}
    )


def described(item: ReviewItem) -> str:
    return f"{item.where}: {item.why}"


def with_open_items(report: Report, items: Sequence[ReviewItem], doubts: Sequence[str] = ()) -> Report:
    """`report` has the verdict that all else gives. `doubts` say why the items could not be read."""
    if not (items or doubts):
        return report
    reasons = list(doubts)
    if items:
        reasons.append(f"{counted(len(items), 'open item')} may still hold the subject.")
        reasons += map(described, items[:_MOST_IN_THE_REASONS])
        reasons += [_HOW_TO_SETTLE] if all(item.id for item in items) else [HOW_TO_GET_IDS, _HOW_TO_SETTLE]
    if report.verdict != "forgotten":
        return report.model_copy(update={"open_items": tuple(items), "reasons": (*report.reasons, *reasons)})
    return report.model_copy(
        update={
            "verdict": "inconclusive",
            "reasons": (*reasons, *report.reasons),
            "leak_bound": None,
            "open_items": tuple(items),
            "waits_for_review": not doubts,
        }
    )
