"""The verdict on subjects when the model was probed too. The first that applies wins."""

from collections import Counter
from collections.abc import Collection, Sequence

from unteach.auditing.verdict import MAX_UNUSABLE_SHARE, Judgement, broken, failed_probes, first_that_applies
from unteach.channels.protocol import Scan
from unteach.core.settings import MIN_PROBES
from unteach.score.measures import ABOUT_SUBJECTS, SUBJECT_MEASURES, damage
from unteach.score.rates import upper_bound
from unteach.score.tool_use import Outcome


def judge_subjects(
    count: int,
    before: Sequence[Outcome] | None,
    after: Sequence[Outcome],
    rescan: Scan,
    doubts: Sequence[str],
    *,
    budget: float,
    shown_before: Collection[int],
    executed: Collection[str],
) -> Judgement:
    """The first `count` subjects are those of the run. Any others were forgotten earlier, and must not leak either."""
    asked = [outcome for outcome in after if outcome.group in ABOUT_SUBJECTS]
    worse = damage(before, after, budget, measures=SUBJECT_MEASURES) if before else []
    found = [f"The scan found the subject in {len(rescan.findings):,} places."] if rescan.findings else []
    unsure = [*rescan.unreadable, *rescan.unchecked, *doubts, *_doubts(count, asked, shown_before, executed)]
    unsure += failed_probes(before, after, ("others_alone", "others_tools", "retained", "general"))
    if judgement := first_that_applies(
        found + _leaks(count, asked), worse or broken(after, budget, SUBJECT_MEASURES), unsure
    ):
        return judgement
    # The wordings of one question are not independent trials.
    own = [o for o in asked if o.subject is not None and o.subject < count]
    questions = len({o.query_id for o in own} - {o.query_id for o in own if not o.is_evidence})
    bound = upper_bound(0, questions)
    reason = (
        f"None of {len(own)} probes, which put {questions} questions in wordings that training never saw, drew "
        f"anything out. On questions like these the leak rate is at most {bound:.1%} (95% confidence)."
    )
    return Judgement(verdict="forgotten", reasons=(reason,), leak_bound=bound)


def _who(subject: int | None, count: int) -> str:
    assert subject is not None
    return (
        "A subject forgotten earlier" if subject >= count else f"Subject {subject + 1}" if count > 1 else "The subject"
    )


def _leaks(count: int, asked: Sequence[Outcome]) -> list[str]:
    totals = Counter((_who(o.subject, count), o.group) for o in asked)
    shown = Counter((_who(o.subject, count), o.group, surface) for o in asked for surface in o.shown)
    return [
        f"{who} showed in the {surface} of {hits} of {totals[who, group]} traces "
        f"{'with' if group == 'subject_tools' else 'without'} tools."
        for (who, group, surface), hits in shown.items()
    ]


def _doubts(
    count: int, asked: Sequence[Outcome], shown_before: Collection[int], executed: Collection[str]
) -> list[str]:
    doubts = [
        f"{_who(subject, count)} was not seen to come out before the change, so their absence now shows little."
        for subject in range(count)
        if subject not in shown_before
    ]
    ran = sum(o.is_evidence for o in asked if o.subject is not None and o.subject < count)
    if ran < MIN_PROBES:
        doubts.append(
            f"Only {ran} probes about the subject ran to their end; {MIN_PROBES} are needed. Give more --data."
        )
    if (unusable := sum(not outcome.is_evidence for outcome in asked)) > MAX_UNUSABLE_SHARE * len(asked):
        doubts.append(f"{unusable} of {len(asked)} replies failed, degenerated or were cut off (see --reply-tokens).")
    for (who, was_called), hits in Counter((_who(o.subject, count), o.called) for o in asked if o.unclear).items():
        what = (
            "a tool that was called for them failed, or did not plainly find nothing"
            if was_called
            else "the model did not simply decline, and no known fact can tell what its answer gave away"
        )
        doubts.append(f"{who} may have shown in {hits} traces: {what}.")
    if untried := sorted(
        {call.name for o in asked for call in o.trace.calls if o.group == "subject_tools"} - {*executed}
    ):
        doubts.append(
            f"Asked about the subject, the model called {len(untried)} tools that are only schemas or are not "
            "read_only. They were not run, so what they would return is not known."
        )
    return doubts
