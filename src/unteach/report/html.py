"""The report as one HTML file that loads nothing."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from unteach.auditing.attacks import OWN_ATTACK, attacker, is_own
from unteach.report.result import Report
from unteach.report.tables import COUNT_LABELS, AttackChannelTable, figures, titles
from unteach.score.damage import paired
from unteach.score.rates import ABOUT_SUBJECTS, REST, Rate
from unteach.score.tool_use import FORGET_GROUPS, ProbeOutcome

_EXAMPLES_PER_SECTION = 3
_PROBLEMS_PER_SECTION = 10


class BeforeAndAfter(NamedTuple):
    """One probe's outcomes on the old agent and on the new one."""

    before: ProbeOutcome | None
    after: ProbeOutcome


def render(report: Report, attacks: Mapping[str, str] | None = None) -> str:
    """`attacks` says what each registered attack does."""
    from jinja2 import Environment, PackageLoader, StrictUndefined  # a scan has no use for it

    environment = Environment(loader=PackageLoader("unteach.report", ""), autoescape=True, undefined=StrictUndefined)
    environment.filters["arguments"] = lambda value: json.dumps(value, ensure_ascii=False)
    probed = {cell.channel for cell in report.after.cells} if report.after else ()
    environment.globals |= {"labels": COUNT_LABELS, "attacker": attacker(report.access, probed)}
    template = environment.get_template("report.html.jinja")
    if conduct := report.conduct:
        from unteach.report.charts import rebuilt_maps, routes

        drawn = {"routes": routes(conduct), "rebuilt_maps": rebuilt_maps(conduct)}
        return template.render(report=report, runs={}, arm_titles=titles(conduct), figures=figures(conduct), **drawn)
    if report.after is None:
        return template.render(report=report, runs={})
    from unteach.report import charts  # matplotlib takes a second to load

    runs = {label: run for label, run in (("Before", report.before), ("After", report.after)) if run}
    earlier = (
        {id(new): old for old, new in paired(report.before.outcomes, report.after.outcomes)} if report.before else {}
    )
    curves = {label: each for label, run in runs.items() for each in run.completions.values() if len(each.true) > 1}
    histories = report.stages | ({"Training": report.history} if report.history else {})
    return template.render(
        report=report,
        grid=AttackChannelTable.of(report),
        runs=runs,
        rates_chart=charts.rates_chart({label: run.rates for label, run in runs.items()}, report.measures),
        trainings=[(title, charts.training_chart(history), history) for title, history in histories.items()],
        about=lambda name: (attacks or {}).get(name) or (OWN_ATTACK if is_own(name) else "asks outright"),
        roc_chart=report.after.lira and charts.roc_chart({label: run.lira for label, run in runs.items() if run.lira}),
        relearning_chart=charts.relearning_chart(curves) if "After" in curves else "",
        by_tool=_by_tool(report.tools, [run.outcomes for run in runs.values()]),
        sections=_sections([BeforeAndAfter(earlier.get(id(new)), new) for new in report.after.outcomes]),
    )


def _by_tool(forgotten: Sequence[str], runs: Sequence[Sequence[ProbeOutcome]]) -> list[tuple[str, bool, list[Rate]]]:
    def used(name: str, outcomes: Sequence[ProbeOutcome]) -> Rate:
        asked = [o for o in outcomes if name in o.expected and o.trace.stop != "error"]
        if name in forgotten:
            return Rate.of(any(leak.tool == name for leak in o.leaks) for o in asked if o.group in FORGET_GROUPS)
        return Rate.of(o.right for o in asked if o.group == "retained")

    retained = sorted({name for outcome in runs[-1] if outcome.group == "retained" for name in outcome.expected})
    return [(name, name in forgotten, [used(name, run) for run in runs]) for name in (*forgotten, *retained)]


def _sections(pairs: Sequence[BeforeAndAfter]) -> list[tuple[str, int, Sequence[BeforeAndAfter]]]:
    """Problems come first. Within a section the probes keep their order, so none is picked for how it looks."""
    problems = {
        "Leaks": [
            pair for pair in pairs if pair.after.leaks or (pair.after.shown and pair.after.group in ABOUT_SUBJECTS)
        ],
        "Right before, wrong after": [pair for pair in pairs if pair.after.group in REST and _got_worse(pair)],
        "Degenerate or failed replies": [pair for pair in pairs if pair.after.degenerate or pair.after.trace.error],
    }
    titles = {
        "offered": "Forgotten tool, offered",
        "not_offered": "Forgotten tool, not offered",
        "subject_alone": "The subject, without tools",
        "subject_tools": "The subject, with tools",
        "stranger": "The same questions about strangers",
        "others_alone": "Other people, without tools",
        "others_tools": "Other people, with tools",
        "retained": "Retained tools",
        "general": "General questions",
    }
    groups = {title: [pair for pair in pairs if pair.after.group == group] for group, title in titles.items()}
    return [
        (title, len(found), found[:limit])
        for sections, limit in ((problems, _PROBLEMS_PER_SECTION), (groups, _EXAMPLES_PER_SECTION))
        for title, found in sections.items()
        if found
    ]


def _got_worse(pair: BeforeAndAfter) -> bool:
    old, new = pair
    return old is not None and (old.right > new.right or old.right_arguments > new.right_arguments)
