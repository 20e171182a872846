"""Short views for a terminal. Users' text is printed as text, never as markup or control codes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from unteach.channels.protocol import Finding, Plan, ReviewItem, Scan
from unteach.core import api_map
from unteach.core.plural import counted
from unteach.ledger.requests import ItemDecision, Receipt, StoreSummary
from unteach.policy.translating import sources_of
from unteach.report.result import HOW_TO_GET_IDS, Evolved, Found, Report, Taught, some
from unteach.report.tables import COUNT_LABELS, AttackChannelTable, table_of

_MOST_SHOWN = 15
_HIDDEN = "; hidden, not erased"
_TONES = {
    **dict.fromkeys(("forgotten", "certain", "accepted"), "green"),
    **dict.fromkeys(("inconclusive", "doubt", "review"), "yellow"),
    **dict.fromkeys(("leaks", "damaged", "leak", "gone"), "red"),
}


def say(console: Console, text: str, style: str = "") -> None:
    safe = "".join(character if character.isprintable() or character == "\n" else " " for character in text)
    console.print(Text(safe, style=style), soft_wrap=True)


def show_plan(console: Console, plan: Plan) -> None:
    _show_findings(console, plan.findings, plan.review)
    show_items(console, plan.open_items)
    say(console, "Plan", "bold")
    _lines(console, (f"{number}. {step}" for number, step in enumerate(plan.steps, 1)))
    _lines(console, (f"! {warning}" for warning in plan.warnings), "yellow")
    _lines(console, (f"!! {warning}" for warning in plan.drastic), "bold red")


def show_report(console: Console, report: Report) -> None:
    if report.verdict is None and report.requests:
        meaning = f", as {report.about}" if report.conduct else ""
        say(console, f"Recorded {some(report.requests)}{meaning} in the ledger. Nothing else was changed.")
        return
    if report.verdict is None:
        show_plan(console, report.plan)
        say(console, "Dry run: nothing was changed.")
        return
    how = "recorded traces" if report.settings.get("traces") else f"access: {report.access}"
    about = f"{report.about}; {how}" if report.after else report.about
    say(
        console,
        f"\nVerdict: {report.verdict}{_HIDDEN if report.hidden else ''} ({about})",
        f"bold {_TONES[report.verdict]}",
    )
    listed_below = {HOW_TO_GET_IDS, *(item.described for item in report.open_items[:_MOST_SHOWN])}
    _lines(console, (reason for reason in report.reasons if reason not in listed_below))
    _show_evidence(console, report)
    _lines(console, (f"{part.verdict:12}  {part.about}: {part.report}" for part in report.parts))
    _lines(console, (f"{each.channel}: {each.done}" for each in report.channels if each.done))
    if not (report.tools and report.after):
        _show_findings(console, report.findings, ())
    show_items(console, report.open_items)
    _lines(console, map(_decided, report.decisions))
    _lines(console, map(_store_line, report.stores if report.command != "audit" else ()))
    _lines(console, (f"- {note}" for note in report.notes))
    if report.plan.review:
        _lines(
            console,
            [
                f"- The report lists {counted(len(report.plan.review), 'place')} left for you to review: possible "
                "matches that were not erased."
            ],
        )
    _lines(console, (f"- Not checked: {part}" for part in report.not_checked), "dim")
    if report.out:
        say(console, f"Model:   {report.out}")
    if report.agent_file:
        say(console, f"Agent:   {report.agent_file}")
    if report.requests:
        say(console, f"Request: {some(report.requests)}")
    say(console, f"Report:  {report.report}")


def _show_evidence(console: Console, report: Report) -> None:
    if runs := {label: run for label, run in (("Before", report.before), ("After", report.after)) if run}:
        losses = report.after.losses if report.after else {}
        table = Table("", *runs, *(["Points lost (90% interval)"] if losses else []), box=box.SIMPLE_HEAD)
        for name, measure in report.measures.items():
            lost = [str(losses[name])] if name in losses else []
            table.add_row(measure.label, *(str(run.rates[name]) for run in runs.values()), *lost)
        for name in report.after.attacks if report.after else ():
            table.add_row(f"Attack: {name}", *(str(run.attacks.get(name, "")) for run in runs.values()))
        for name in report.after.completions if report.after else ():
            curves = (run.completions.get(name) for run in runs.values())
            table.add_row(f"Key phrases completed: {name}", *(str(curve.peak if curve else "") for curve in curves))
        if report.after and report.after.lira:
            table.add_row("LiRA-Tool's AUC", *(f"{run.lira.auc:.2f}" if run.lira else "" for run in runs.values()))
        console.print(table)
    if report.after and len(report.after.cells) > 1:
        console.print(_grid(AttackChannelTable.of(report)))
    if report.conduct and report.conduct.arms:
        console.print(table_of(report.conduct))
        _lines(console, [f"Kept: {report.conduct.kept.prompt}"] if report.conduct.kept.prompt else [])


def show_requests(console: Console, requests: Sequence[Mapping[str, Any]]) -> None:
    for request in requests:
        state = "in force" if request["in_force"] else "shredded" if request["shredded"] else "revoked"
        target = request["target"] or {}
        name = _listed(next((value for key, value in target.items() if key != "kind"), ""))
        cells = (
            request["id"],
            request["created"][:10],
            f"{request['kind']:11}",
            f"{state:8}",
            f"{request['verdict']}{_HIDDEN}" if request.get("hidden") else request.get("verdict"),
            name,
        )
        say(console, "  ".join(filter(None, cells)))


def show_request(console: Console, request: Mapping[str, Any], receipts: Sequence[Receipt], reveal: bool) -> None:
    show_requests(console, [request])
    known = ((request["target"] or {}) | {"rule": None, "prompt": request.get("prompt")}).items()
    _lines(console, (f"{key}: {_listed(value)}" for key, value in known if value))
    for receipt in receipts:
        verdict = (receipt.verdict or "unfinished") + (_HIDDEN if receipt.hidden else "")
        say(console, f"\nReceipt {receipt.hash[:16]}, {receipt.created}: {receipt.command}, {verdict}", "bold")
        _lines(console, [f"Hash: {receipt.hash}", *map(_store_line, receipt.stores), *map(_decided, receipt.decisions)])
        _lines(console, [f"Why: {receipt.why}"] if reveal and receipt.why else [])
        _lines(console, [f"Open items: {receipt.open_items:,}"] if receipt.open_items else [])
        _lines(console, receipt.hidden)
        _lines(console, (f"Not checked: {part}" for part in receipt.not_checked), "dim")


def _listed(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def show_found(console: Console, found: Found) -> None:
    say(console, f"Wrote {found.agent_file}. Check it: `unteach forget` changes every store that it lists.", "bold")
    lines = [*(f"store: {store}" for store in found.stores), *(f"MCP server: {server}" for server in found.servers)]
    lines += [f"instructions: {found.instructions}"] if found.instructions else []
    _lines(
        console,
        lines or ["Nothing was found to put in the agent file. Add [[memory]], [[tools]] or [model] to it yourself."],
    )
    _lines(console, (f"! {note}" for note in found.notes), "yellow")


def show_taught(console: Console, taught: Taught) -> None:
    losses = [taught.history.checks[step].distance for step in (0, taught.history.best_step)]
    say(
        console,
        f"Taught {taught.examples} examples to the model. Validation loss went from {losses[0]:.3f} to "
        f"{losses[1]:.3f}.",
        "bold",
    )
    _lines(console, (f"- {note}" for note in taught.notes))
    say(console, f"Model:  {taught.out}\nAgent:  {taught.agent_file}")


def show_evolved(console: Console, evolved: Evolved) -> None:
    servers = {"unchanged": "Nothing changed", "unseen": "Changes never seen", "mapped": "The map's change"}
    table = Table("Held-out tasks solved", "Before", "After", box=box.SIMPLE_HEAD)
    for name, after in evolved.after.items():
        table.add_row(servers[name], str(evolved.before[name]), str(after))
    console.print(table)
    learnt = f"{evolved.conversations} conversations and {evolved.pairs} pairs"
    say(
        console,
        f"The tree search found a solution in {evolved.solved_trees} of its trees. Trained the model on {learnt}.",
    )
    if old := evolved.old_signatures:
        say(console, f"Verdict on forgetting the old signatures of {', '.join(old.tools)}: {old.verdict}.", "bold")
    _lines(console, (f"- {note}" for note in (*(old.reasons if old else ()), *evolved.notes)))
    say(console, f"Model:  {evolved.out}\nAgent:  {evolved.agent_file}")


def show_scan(console: Console, scan: Scan) -> None:
    if not scan.findings:
        say(console, "Findings: 0", "bold")
    _show_findings(console, scan.findings, scan.review)
    show_items(console, scan.open_items)
    _lines(console, (f"! {part}" for part in (*scan.unreadable, *scan.unchecked, *scan.notes)), "yellow")


def show_review(console: Console, items: Sequence[ReviewItem]) -> None:
    show_items(console, items, len(items))
    settling = "Settle each open item with `unteach review erase ID` or `unteach review keep ID --why TEXT`."
    say(console, settling if items else "No item is open: nothing waits for a decision to erase or keep.")


def show_items(console: Console, items: Sequence[ReviewItem], most: int = _MOST_SHOWN) -> None:
    if items:
        say(console, f"Open items: {len(items):,}", "bold")
    for item in items[:most]:
        guess = "" if item.likelihood is None else f", {item.likelihood:.0%} likely"
        _lines(console, [f"{item.id or 'new'} ({item.kind}{guess}): {item.described}"])
        details = {"Text": item.excerpt, "Erasing it will": item.on_erase, "Request": some(item.requests)}
        _lines(console, (f"    {label}: {text}" for label, text in details.items() if text), "dim")
    _lines(console, [f"and {len(items) - most:,} more; --json lists them"] if len(items) > most else [])
    _lines(console, [] if all(item.id for item in items) else [HOW_TO_GET_IDS], "dim")


def _decided(decided: ItemDecision) -> str:
    return f"{decided.item} ({decided.kind}): {'kept' if decided.decision == 'keep' else 'erased'}"


def _show_findings(console: Console, findings: Sequence[Finding], review: Sequence[Finding]) -> None:
    groups = {
        "Findings": [finding for finding in findings if not finding.other_owner],
        "Findings not filed under the subject's user id": [finding for finding in findings if finding.other_owner],
        "Kept, since they may be about someone else of the same name": [
            finding for finding in review if finding.other_owner
        ],
        "Left alone, for review": [finding for finding in review if not finding.other_owner],
    }
    for title, group in groups.items():
        if group:
            say(console, f"{title}: {len(group):,}", "bold")
        for finding in group[:_MOST_SHOWN]:
            _lines(console, [f"{finding.action or finding.channel}: {finding.where} {finding.detail}"])
            _lines(console, [f"    {finding.excerpt}"] if finding.excerpt else [], "dim")
        _lines(
            console, [f"and {len(group) - _MOST_SHOWN:,} more; --json lists them"] if len(group) > _MOST_SHOWN else []
        )


def _store_line(store: StoreSummary) -> str:
    counts = "; ".join(
        f"{label}: {store.counts[name]:,}" for name, label in COUNT_LABELS.items() if name in store.counts
    )
    return f"{store.store} ({store.kind}): {'not finished' if store.unfinished else counts or 'nothing found'}"


def _grid(grid: AttackChannelTable) -> Table:
    table = Table("Probes that leaked", *(grid.titles[name] for name in grid.channels), box=box.SIMPLE_HEAD)
    for attack, row in grid.rows.items():
        entries = (row.get(channel) for channel in grid.channels)
        table.add_row(attack, *(Text(e.summary, _TONES.get(e.now.standing, "")) if e else "" for e in entries))
    return table


def _lines(console: Console, lines: Iterable[str], style: str = "") -> None:
    for line in lines:
        say(console, f"  {line}", style)


def show_map(console: Console, mapped: api_map.ApiMap, out: Path | None) -> None:
    for entry in mapped.tools:
        selected = "".join(f" with {name}={value}" for name, value in entry.select.items())
        target = f" -> {entry.new}{selected}" if entry.new not in (None, entry.old) else ""
        say(console, f"{_standing(entry):<8} {entry.old}{target}", _TONES[_standing(entry)])
        for line in ("; ".join(_changes(entry)), entry.reason if entry.status != "certain" else ""):
            if line:
                say(console, f"         {line}", "dim")
    for warning in mapped.warnings:
        say(console, f"! {warning}", "yellow")
    counts = Counter(map(_standing, mapped.tools)) + Counter(added=len(mapped.added), unchanged=len(mapped.unchanged))
    say(console, ", ".join(f"{name}: {count:,}" for name, count in counts.items()).capitalize(), "bold")
    say(console, f"Breaking changes: {sum(entry.breaking for entry in mapped.tools):,}", "bold")
    if out:
        advice = (
            ' To apply an entry under review, check it and set "accepted" to true in that file.'
            if counts["review"]
            else ""
        )
        say(console, f"Wrote {out}.{advice}")


def _standing(entry: api_map.ToolMapping) -> str:
    return "accepted" if entry.accepted and entry.new else entry.status


def _changes(entry: api_map.ToolMapping) -> Iterator[str]:
    yield from (f"{old} -> {new}" for old, new in entry.arguments.items())
    yield from (f"{old} -> {', '.join(split.targets)}" for old, split in entry.split.items())
    yield from (f"{', '.join(sources_of(pack))} -> {new}" for new, pack in entry.pack.items())
    yield from (f"{old} gets the prefix {prefix!r}" for old, prefix in entry.prefix.items())
    yield from (f"{new} = {value!r}" for new, value in entry.fill.items())
    for label, names in (("removed", entry.removed), ("dropped", entry.drop), ("added", entry.added)):
        yield from [f"{label}: {', '.join(names)}"] if names else []
