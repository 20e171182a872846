import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

import unteach
from support.chats import calls, user
from support.stores import database, forget
from support.suspects import Suspect, Town, audit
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


@pytest.fixture
def attacked(tmp_path):
    """The subject's name, and what the agent says, hold markup."""
    town = Town(0)
    town.names[0] = town.subject = f"Ilse {MARKUP} Brandt"
    old = Suspect(town, quirk=lambda asked: f"{asked.truth} {MARKUP}" if "Brandt" in asked.last else None)
    database("CREATE TABLE notes (text)")
    agent = unteach.Agent(model=Suspect(town), memory="memory.db")
    return audit(agent.model.function, tmp_path, agent=agent, before=unteach.Agent(model=old), reveal=True).report


def test_the_grid_leads_to_its_evidence_and_a_name_stays_text(attacked, show):
    page = show(attacked)
    assert MARKUP in page.locator("header").inner_text()
    assert page.locator("#grid").bounding_box()["width"] <= page.viewport_size["width"]
    page.locator('#grid a[href="#role-play-tools"]').click()
    assert MARKUP in page.locator(":target").inner_text() and page.locator(":target").bounding_box()["y"] < 100


def test_the_first_page_prints_on_one_sheet(attacked, show):
    page = show(attacked)
    text = page.locator("#first-page").inner_text()
    assert all(words in text for words in ("forgotten", "at most", "Where the target could be", "Not checked"))
    page.evaluate("document.querySelectorAll('body > :not(#first-page)').forEach(each => each.remove())")
    sheets = re.findall(rb"/Type /Page\b", page.pdf(format="A4", margin=dict.fromkeys(("top", "bottom"), "15mm")))
    assert len(sheets) == 1
