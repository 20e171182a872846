import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def saved(page):
    """Writes the page's Python example to the file that its first line names."""
    (code,) = blocks(page, "python")
    Path(code.splitlines()[0].removeprefix("# ")).write_text(code, encoding="utf-8")
    return code
