import shutil

import pytest
from playwright.sync_api import sync_playwright

import unteach
from support.chats import calls, user
from support.stores import database, forget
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


@pytest.fixture(params=[375, 1280])
def show(request):
    def checked(path):
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()]
        assert page.title() == "Unteach: forgotten"
        assert page.locator("h1").bounding_box()["y"] < 100
        assert page.locator("img, script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= request.param
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        page = browser.new_page(viewport={"width": request.param, "height": 800})
        yield checked


def test_a_tools_report_fits_loads_nothing_and_keeps_text_as_text(forgotten, tmp_path, show):
    (path := tmp_path / "report.html").write_text(render(with_markup(forgotten)))
    page = show(path)
    assert page.locator("header code").inner_text() == MARKUP
    assert [chart.bounding_box()["width"] > 300 for chart in page.locator("figure > svg").all()] == [True, True]


def test_a_subjects_report_does_too(show):
    database(f"CREATE TABLE notes (text); INSERT INTO notes VALUES ('Ilse Müller {MARKUP}')")
    page = show(forget(subject=unteach.Subject("Ilse Müller"), reveal=True).report)
    assert MARKUP in page.locator(".places").inner_text()
