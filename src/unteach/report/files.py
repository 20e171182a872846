"""Saves a report as HTML and JSON."""

import secrets
from collections.abc import Callable
from pathlib import Path

from unteach.report.html import render
from unteach.report.result import Report
from unteach.storage.atomic import staged


def save_report(report: Report, home: Path, receipted: Callable[[Report], Report] = lambda report: report) -> Report:
    """Reports quote the user's queries, so they stay in the home and out of the model's folder, which gets shared."""
    stamp = "".join(filter(str.isdigit, report.created))[:14]
    folder = home / "reports" / f"{stamp[:8]}-{stamp[8:]}-{report.command}-{secrets.token_hex(3)}"
    report = receipted(report.model_copy(update={"report": folder / "report.html"}))
    with staged(folder) as partial:
        partial.mkdir(mode=0o700 if report.revealed else 0o777)
        (partial / "report.html").write_text(render(report), encoding="utf-8")
        (partial / "report.json").write_text(report.model_dump_json(indent=1), encoding="utf-8")
    return report
