import ast
import asyncio
import re
from pathlib import Path
from types import SimpleNamespace

import unteach

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def text_of(page):
    """A page is given by its path, or by its file name alone."""
    (path,) = [each for each in PAGES if page in (each, each.name)]
    return path.read_text(encoding="utf-8")


def fenced(page):
    """The language and the content of each code block, in order."""
    return re.findall(r"^```(\w+)\n(.*?)^```", text_of(page), re.S | re.M)


def blocks(page, language):
    return [content for kind, content in fenced(page) if kind == language]


def shell_lines(page):
    return [line for line in re.sub(r"\\\n *", "", "".join(blocks(page, "sh"))).splitlines() if line]


def written(page, language, name):
    (path := Path(name)).write_text(blocks(page, language)[0], encoding="utf-8")
    return path


def saved(page, name):
    """Writes the page's Python example whose first line is a comment with this file name."""
    (code,) = [each for each in blocks(page, "python") if each.startswith(f"# {name}\n")]
    (file := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(code, encoding="utf-8")
    return code


def run(page, number=0, **given):
    """Runs one of the page's Python examples, and gives the names that it made."""
    code = compile(blocks(page, "python")[number], page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if awaited := eval(code, names := {"unteach": unteach} | given):
        asyncio.run(awaited)
    return SimpleNamespace(**names)
