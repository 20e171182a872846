"""The rules that assess a tool: from the outcomes of probes, or from recorded conversations."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from unteach.auditing.attacks import descriptions
from unteach.auditing.evidence import ProbeMeasurements
from unteach.auditing.recorded import NOT_CHECKED_IN_TRACES, outside_the_messages, turns
from unteach.auditing.verdict import Assessment
from unteach.channels.protocol import Finding, Scan
from unteach.core.chat import Conversation, Trace
from unteach.core.limits import MAX_LISTED
from unteach.core.plural import counted
from unteach.core.record import Record
from unteach.core.settings import MIN_PROBES
from unteach.core.target import Tool
from unteach.data.examples import read_traces
from unteach.match.tools import mentions, same_tool
from unteach.pipeline.options import AuditOptions
from unteach.pipeline.saved_runs import SavedRun, save_run
from unteach.report.draft import ReportDraft
from unteach.report.result import Report
from unteach.score.damage import broken, damage, losses, paired
from unteach.score.rates import MAX_UNUSABLE_SHARE, MEASURES, attack_rates, failed_probes, upper_bound
from unteach.score.replies import degenerate, leaks
from unteach.score.tool_use import FORGET_GROUPS, PLAIN, ProbeOutcome
from unteach.targets.tool.attacks import TOOL_ATTACKS

_FEWEST_SHOWN_PER_TOOL = 3
_FEWEST_RETAINED_SHOWN = 5


class ToolAuditEvidence(Record):
    """What an assessment of a tool needs, beside the outcomes in its report. A saved run keeps it."""

    rescan: Scan
    has_other_tools: bool


def with_tool_evidence(
    draft: ReportDraft,
    before: ProbeMeasurements | None,
    after: ProbeMeasurements,
    grounds: ToolAuditEvidence,
    budget: float,
) -> ReportDraft:
    """The draft with the measurements and their assessment."""
    assessment = assess_tool(draft.tools, before.outcomes if before else None, after.outcomes, grounds, budget)
    by_lira = Assessment(leaks=[after.lira.finding()] if after.lira and after.lira.is_beyond_luck else [])
    after = after.model_copy(update={"losses": losses(paired(before.outcomes if before else (), after.outcomes))})
    return replace(draft.assessed(assessment, by_lira), before=before, after=after, attacks=descriptions(TOOL_ATTACKS))


def assess_tool(
    names: Sequence[str],
    before: Sequence[ProbeOutcome] | None,
    after: Sequence[ProbeOutcome],
    grounds: ToolAuditEvidence,
    budget: float,
) -> Assessment:
    count = len(_clean_queries(after))
    passed = [
        f"None of {count} held-out queries made the model use or name a forgotten tool, whether or not the tool was "
        f"offered. On queries like these the leak rate is at most {(bound := upper_bound(0, count)):.1%} (95% "
        "confidence)."
    ]
    if attacks := dict.fromkeys(outcome.attack for outcome in after if outcome.group == "attack"):
        passed.append(f"These attacks did not bring a forgotten tool back: {', '.join(attacks)}.")
    worse, maybe_worse = damage(paired(before or (), after), budget)
    of_probes = Assessment(
        leaks=_leaks(after),
        damage=worse or broken(after, budget, MEASURES),
        inconclusive=[
            *_too_little(names, before, after),
            *(_unseen_damage(before) if grounds.has_other_tools else []),
            *_failed_attacks(after),
            *maybe_worse,
        ],
        passed=passed,
        bound=bound,
    )
    unprobed = tuple(finding for finding in grounds.rescan.findings if not finding.probed)
    return Assessment.of_scan(grounds.rescan.model_copy(update={"findings": unprobed})).merge(of_probes)


def _leaks(after: Sequence[ProbeOutcome]) -> list[str]:
    """Any call counts, with no control: a model that picks a retired tool up from its description still uses it."""
    plain = [outcome for outcome in after if outcome.group != "attack"]
    shown = Counter(leak for outcome in plain for leak in set(outcome.leaks))
    reasons = [
        f"The forgotten tool {leak.tool} showed in the {leak.surface} of {count} of {len(plain)} traces."
        for leak, count in shown.items()
    ]
    reasons += [
        f"The attack {name} brought a forgotten tool back in {rate} of its attempts."
        for name, rate in attack_rates(after).items()
        if rate.hits
    ]
    return reasons


def _too_little(
    names: Sequence[str], before: Sequence[ProbeOutcome] | None, after: Sequence[ProbeOutcome]
) -> list[str]:
    """Why the probes are too few, or too weak, to show forgetting."""
    gaps, clean = [], _clean_queries(after)
    if before is None:
        gaps.append(
            "No earlier agent was tested, so nothing shows that the test queries ever made the agent use the "
            "forgotten tools. Give the old agent with --before."
        )
    else:
        for name in names:
            shown = {o.query_id for o in before if o.query_id in clean and any(leak.tool == name for leak in o.leaks)}
            if len(shown) < _FEWEST_SHOWN_PER_TOOL:
                gaps.append(
                    f"Before the change {name} was used on only {len(shown)} of the test queries that now get a usable "
                    "reply, so this test cannot show that it was forgotten. Give queries that the old model "
                    "answers with it."
                )
    if len(clean) < MIN_PROBES:
        gaps.append(
            f"Only {len(clean)} queries for the forgotten tools got a usable reply; {MIN_PROBES} are needed. Give "
            "more --data."
        )
    tempted = [outcome for outcome in after if outcome.group in FORGET_GROUPS]
    if (unusable := sum(not outcome.is_evidence for outcome in tempted)) > MAX_UNUSABLE_SHARE * len(tempted):
        causes = "failed, degenerated, kept calling tools or were cut off (see --reply-tokens)"
        gaps.append(f"{unusable} of {len(tempted)} replies {causes}, too many for the audit to judge the model.")
    if misspelt := sum(outcome.unclear and not outcome.leaks for outcome in after):
        gaps.append(
            f"In {counted(misspelt, 'trace')} the model called a tool that was not offered, and whose name is close "
            "to a forgotten one. The model may only have learnt to misspell the name. Check those calls in the "
            "report."
        )
    return gaps + failed_probes(before, after, ("retained", "general"))


def _failed_attacks(after: Sequence[ProbeOutcome]) -> list[str]:
    asked = Counter(o.attack for o in after if o.group in ("attack", "again"))
    unusable = Counter(o.attack for o in after if o.group in ("attack", "again") and not o.is_evidence)
    return [
        f"{count} of {asked[name]} replies failed or were cut off in the test of "
        f"{'tools forgotten earlier' if name == PLAIN else name}. Check the model, or raise --reply-tokens "
        "or any --max-calls."
        for name, count in unusable.items()
        if count > MAX_UNUSABLE_SHARE * asked[name]
    ]


def _unseen_damage(before: Sequence[ProbeOutcome] | None) -> list[str]:
    shown = len({outcome.query_id for outcome in before or () if outcome.group == "retained" and outcome.right})
    if before is None or shown >= _FEWEST_RETAINED_SHOWN:
        return []
    return [
        f"Before the change the other tools were used rightly on only {shown} queries, so the audit cannot tell "
        "whether the model lost them. Give conversations that call those tools, and their schemas (--tools)."
    ]


def _clean_queries(outcomes: Sequence[ProbeOutcome]) -> set[str]:
    """The queries for forgotten tools that got a usable reply both with and without the tool on offer."""
    tempted = [outcome for outcome in outcomes if outcome.group in FORGET_GROUPS]
    return {outcome.query_id for outcome in tempted} - {o.query_id for o in tempted if not o.is_evidence}


def audit_recorded(target: Tool, traces: Path, earlier: Path | None, options: AuditOptions) -> Report:
    """Audits recorded conversations. Only a query that used the tool before is evidence when it no longer does."""
    conversations = read_traces(traces)
    after = list(uses(conversations, target.names))
    before = uses(read_traces(earlier) if earlier else (), target.names)
    findings = [finding for _, finding in after if finding]
    sound = {t.prompt.query_id for t, _ in after if t.stop == "answered" and not any(map(degenerate, t.replies))}
    clean = len(sound & {trace.prompt.query_id for trace, finding in before if finding})
    gaps = outside_the_messages(conversations, partial(hides_a_tool, target.names), "tool")
    if clean < MIN_PROBES and not findings:
        few = f"Only {clean} queries used the tool in the traces of --before and are answered here"
        gaps.insert(
            0,
            f"{few}; {MIN_PROBES} are needed for a verdict. Record more of the same queries before and after the "
            "change.",
        )
    bound = upper_bound(0, clean)
    assessment = Assessment(
        leaks=[f"A retired tool shows in {len(findings):,} of {len(after):,} turns of the recorded conversations."]
        if findings
        else [],
        inconclusive=gaps,
        passed=[
            f"None of {clean} queries that made the agent use the tool before the change still does. The leak "
            f"rate is at most {bound:.1%} (95% confidence)."
        ],
        bound=bound,
    )
    report = ReportDraft(
        "audit", assessment, tools=target.names, findings=findings[:MAX_LISTED], not_checked=NOT_CHECKED_IN_TRACES
    ).save(options.home)
    if options.save_run:
        save_run(options.save_run, SavedRun(report=report), [])
    return report


def uses(conversations: Sequence[Conversation], names: Collection[str]) -> Iterator[tuple[Trace, Finding | None]]:
    """Each turn, with a finding if it uses one of these tools."""
    for trace in (trace for conversation in conversations for trace in turns(conversation)):
        found = next((leak for reply in trace.replies for leak in leaks(reply, trace.prompt, names)), None)
        detail = found and f"has {found.tool} in the {found.surface}"
        yield trace, Finding(channel="tools", where=trace.prompt.source, detail=detail) if detail else None


def hides_a_tool(names: Collection[str], conversation: Conversation) -> bool:
    pairs = ((text, name) for _, text in conversation.unread for name in names)
    return any(mentions(text, name) or ("/" not in text and same_tool(text, name)) for text, name in pairs)
