"""report.html in a real browser."""

import shutil
from dataclasses import replace

import pytest
from ansible_collections.cpubench.llm.plugins.plugin_utils.results import publish
from playwright.sync_api import sync_playwright
from support.lab import needs
from support.records import CHAT, point, server_track, stored

pytestmark = needs("chromium")
SERVER = server_track(timeline={"t_s": [0, 5], "running": [2, 2], "waiting": [0, 1], "kv_cache_percent": [5, 9]})


@pytest.fixture
def opened(tmp_path):
    """Opens a run's report, and checks afterwards that it asked for nothing else and raised no error."""
    trouble = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(offline=True)
        page.on("pageerror", trouble.append)
        page.on("request", lambda request: request.url.endswith("/report.html") or trouble.append(request.url))

        def open_report(points):
            publish.everything(stored(tmp_path, points))
            page.goto((tmp_path / "report.html").as_uri())
            return page

        yield open_report
    assert trouble == []


def test_findings_come_first_then_charts_and_invalid_points_show(opened):
    points = [
        point(40 * level + cores + n, level, n, server=SERVER, server_cores=cores)
        for level in (1, 2)
        for cores in (4, 8)
        for n in (1, 2)
    ]
    page = opened([*points, point(1, 4, reasons=["The host was swapping."])])
    assert page.locator("section").first.get_attribute("id") == "findings"
    assert "output tokens/s" in page.locator("#findings li").first.inner_text()
    assert [
        page.locator(f"#{chart} .scatterlayer .trace").count() for chart in ("frontier", "scaling", "cores", "timeline")
    ] == [2, 2, 1, 5]
    assert page.locator("#frontier .errorbar").count() == 4
    assert page.locator(".node i").count() == 16
    assert "The host was swapping." in page.locator("tr.invalid").inner_text()
    page.select_option("#point", index=8)
    assert page.locator("#remarks .fault").inner_text() == "The host was swapping."


def test_names_stay_text(opened):
    name = '</script><img src=x onerror="window.hacked=1"><a href="x">%{y}</a>'
    page = opened(
        [point(1, model=name), point(2, host=name, workload=replace(CHAT, name=name)), point(3, 2, reasons=[name])]
    )
    assert page.evaluate("window.hacked") is None
    assert page.locator("img, .legend a").count() == 0
    assert name in page.locator("h1").inner_text()
    assert name in page.locator("#frontier .legendtext").first.text_content()


def test_a_thousand_points_open_on_a_readable_part(opened):
    workloads = [replace(CHAT, name=f"w{n}") for n in range(6)]
    page = opened(
        [
            point(level + n, level, n, each, server=SERVER, host=f"h{host}")
            for host in range(10)
            for each in workloads
            for level in (1, 2, 4, 8, 16, 32)
            for n in range(3)
        ]
    )
    assert page.locator("#point option").count() == 1080
    assert page.locator("#scaling .scatterlayer .trace").count() == 10
    page.locator("#filters select").last.select_option("h3")
    assert page.locator("#scaling .scatterlayer .trace").count() == 1
