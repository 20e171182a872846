import ast
import asyncio
import re
from pathlib import Path
from types import SimpleNamespace

import unteach

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def shell_lines(page):
    return [line for line in re.sub(r"\\\n *", "", "".join(blocks(page, "sh"))).splitlines() if line]


def written(page, language, name):
    (path := Path(name)).write_text(blocks(page, language)[0], encoding="utf-8")
    return path


def saved(page):
    """Writes the page's Python example to the file that its first line names."""
    (code,) = blocks(page, "python")
    Path(code.splitlines()[0].removeprefix("# ")).write_text(code, encoding="utf-8")
    return code


def run(page, number=0, **given):
    """Runs one of the page's Python examples, and gives the names that it made."""
    code = compile(blocks(page, "python")[number], page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if awaited := eval(code, names := {"unteach": unteach} | given):
        asyncio.run(awaited)
    return SimpleNamespace(**names)
