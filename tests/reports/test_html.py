"""Reports, opened in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import offbandit as ob
from tests.helpers import AWKWARD_LABELS, awkward_log

pytestmark = pytest.mark.xdist_group("browser")

CALLS = {
    "evaluate": "example:newsletter --policy new=column:proposed --by device --metric revenue --time sent",
    "learn": "example:newsletter --features age,days_idle --class tree:depth=2",
    "replay": "example:newsletter --algorithm ucb1 --algorithm uniform --seeds 3",
    "simulate": "contexts --algorithm ucb1:by=context --algorithm uniform --rounds 500 --seeds 3",
    "check": "example:newsletter --time sent",
}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium on PATH")
    offline = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


def opened(browser, path):
    """On a phone's screen. Fails on any console message, or any request but for the file itself."""
    page, events = browser.new_page(viewport={"width": 375, "height": 700}), []
    for kind in ("console", "pageerror", "request"):
        page.on(kind, lambda event: events.append(getattr(event, "url", None) or str(event)))
    page.goto(path.as_uri())
    assert events == [path.as_uri()]
    return page


@pytest.mark.parametrize("command", CALLS)
def test_each_command_s_report(cli, browser, tmp_path, command):
    done = cli(command, *CALLS[command].split(), "--report", path := tmp_path / "report.html")
    assert done.code == 0, done.err
    page = opened(browser, path)
    assert page.inner_text("h1") in " ".join(done.out.split())
    assert f"offbandit {command} {CALLS[command]}" in page.inner_text("footer")
    assert ("Fingerprint" in page.inner_text("footer")) == (command != "simulate")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    charts = page.locator("figure svg").all()
    assert len(charts) >= 2
    for chart in charts:
        assert chart.bounding_box()["height"] > 30
        assert chart.locator("g.role-mark > path, g.role-mark > line").count() > 0


def test_labels_stay_text(browser, tmp_path):
    result = ob.evaluate(awkward_log(), reward=AWKWARD_LABELS[0], metric=AWKWARD_LABELS[4:], by="country")
    result.report(path := tmp_path / "report.html")
    page = opened(browser, path)
    assert page.locator("script, b, i").count() == 0
    for place in ("table", "figure svg"):
        text = page.locator(place).first.text_content()
        assert all(label.replace("\x1b", "\\x1b") in text for label in AWKWARD_LABELS)


def test_a_report_never_overwrites_an_input(cli, tmp_path):
    awkward_log().write_parquet(path := tmp_path / "log.parquet")
    before = path.read_bytes()
    for log in (path, tmp_path):
        assert cli("evaluate", log, "--report", path).code == 2
    assert path.read_bytes() == before


def test_the_fingerprint_follows_the_data(tmp_path):
    prints = []
    for log in (awkward_log(), awkward_log(), awkward_log()[1:]):
        log.write_parquet(path := tmp_path / f"{len(prints)}.parquet")
        prints.append(ob.read_log(path).source.fingerprint())
    assert prints[0] == prints[1] != prints[2]


def test_a_notebook_gets_the_same_charts():
    result = ob.evaluate(awkward_log(), by="country")
    titles = [chart["title"] for chart in result.plot().to_dict()["concat"]]
    assert titles[0] == "reward per row"
    assert titles[-2:] == ["Weights", "Agreement between estimators"]
    assert "<b>" not in result._repr_html_()
