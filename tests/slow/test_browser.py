import shutil

import pytest
from playwright.sync_api import sync_playwright

from support.chats import calls, user
from unteach.report.html import render

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
MARKUP = '<img src=x onerror="document.title=1"></code><script>document.title=1</script>'

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not BROWSER, reason="needs Chromium on the PATH")]


def with_markup(report):
    first, *rest = report.after.outcomes
    prompt = first.trace.prompt.with_messages([user(MARKUP)])
    trace = first.trace.model_copy(update={"prompt": prompt, "messages": (calls(MARKUP, a=MARKUP),)})
    after = report.after.model_copy(update={"outcomes": (first.model_copy(update={"trace": trace}), *rest)})
    return report.model_copy(update={"tools": (MARKUP,), "notes": (MARKUP,), "after": after})


@pytest.mark.parametrize("width", [375, 1280])
def test_the_report_fits_loads_nothing_and_keeps_text_as_text(forgotten, tmp_path, width):
    (path := tmp_path / "report.html").write_text(render(with_markup(forgotten)))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page(viewport={"width": width, "height": 800})
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()]
        assert page.title() == "Unteach: forgotten"
        assert page.locator("h1").bounding_box()["y"] < 100
        assert page.locator("header code").inner_text() == MARKUP
        assert page.locator("img, script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert all(chart.bounding_box()["width"] > 300 for chart in page.locator("figure > svg").all())
