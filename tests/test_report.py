import io
import re

from rich.console import Console

import unteach
from unteach.report.terminal import show_report


def test_the_json_holds_the_whole_report(forgotten):
    saved = unteach.Report.model_validate_json(forgotten.report.with_suffix(".json").read_bytes())
    assert saved == forgotten
    assert saved.format_version == 1


def test_the_page_opens_with_the_verdict_and_loads_nothing(forgotten):
    page = forgotten.report.read_text()
    assert re.search(r"<body>\s*<section id=.first-page.>\s*<header[^>]*>\s*<h1>forgotten</h1>", page)
    assert page.count("<svg") == 2
    assert str(forgotten.after.rates["retained_tool"]) in page
    assert forgotten.after.outcomes[0].trace.prompt.query in page
    assert not re.search(r"""<script|<link|src=|href="[^#]|url\([^#]""", page)


def test_the_terminal_prints_users_text_as_text(forgotten):
    console = Console(file=io.StringIO(), width=100)
    show_report(console, forgotten.model_copy(update={"tools": ("[/bold]\x1b[2J",)}))
    assert "Verdict: forgotten ([/bold] [2J;" in console.file.getvalue()
    assert f"Report:  {forgotten.report}" in console.file.getvalue()
