import os
import threading

import pytest
from playwright.sync_api import expect
from support.browser import CHROMIUM, chromium
from support.cli import wait_until
from support.watching import PIPELINE, TRACECAT, calling, orders

import fanfold

pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="chromium is not on PATH")
expect.set_options(timeout=60_000)


@pytest.fixture
def page(inspector):
    """It may ask only the inspector, and may not break its script or its policy."""
    faults = []
    with chromium() as browser:
        page = browser.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(inspector) or faults.append(request.url))
        yield page
    assert not faults


def test_from_the_list_of_runs_to_a_failed_item_and_its_retry(space, inspector, page):
    page.goto(inspector)
    expect(page.locator("main")).to_contain_text("No runs yet")
    space.run(PIPELINE, orders(25))
    page.get_by_role("link", name="flow.yaml").click()
    expect(page.locator(".counts b")).to_have_text(["50", "25", "0", "0"])
    expect(page.locator(".flow .chip")).to_have_text(["75 items", "25 failures"])
    expect(page.locator(".graph path")).to_have_count(2)
    expect(page.locator(".chart")).to_contain_text("items a second")
    expect(page.locator(".failures .command code")).to_have_text(f"fanfold runs retry {space.shown()['id']}")

    page.get_by_role("button", name="25 failures").click()
    expect(page.locator(".failure")).to_have_count(20)
    page.get_by_role("button", name="Show more").click()
    page.get_by_text("record 24, item 2").click()
    expect(page.locator(".detail pre")).to_contain_text(['"qty": "two"', '"order": "A-24"'])
    expect(page.locator("mark")).to_contain_text("root = this.qty * 2")

    space.edit("this.qty * 2", "this.qty")
    space.retry()
    expect(page.locator(".failures")).to_contain_text("No failures")
    expect(page.locator("h1 .status")).to_have_text("succeeded")


def test_data_stays_text(space, inspector, page):
    markup = "<img src=x onerror=alert(1)></script><u>"
    flow = PIPELINE.replace("root = this.qty * 2", f"'root = throw(this.qty) # {markup}'")
    space.run(flow, [{"id": markup, "items": [{"qty": markup}]}])
    page.goto(f"{inspector}/#run=last")
    page.click(".cause > summary")
    page.click(".failure > summary")
    expect(page.locator(".detail pre")).to_contain_text([markup] * 3)
    expect(page.locator(".words")).to_contain_text(markup)
    assert page.locator("main img, main u").count() == 0


def test_it_follows_a_run_and_keeps_open_what_is_open(space, service, started, inspector, page):
    go = threading.Event()
    service.respond = lambda request: (404 if request.path == "/fail/0" else go.wait(60) and 200, {})
    started(*space.prepare(calling(service.url), [["fail", 0], ["held", 1], ["held", 2]]))
    wait_until(lambda: service.requests)
    page.goto(f"{inspector}/#run=last")
    expect(page.locator(".counts b")).to_have_text(["0", "1", "0", "2"])
    expect(page.locator("h1 .status")).to_have_text("running")
    page.click(".cause > summary")
    go.set()
    expect(page.locator("h1 .status")).to_have_text("finished with failures")
    expect(page.locator(".flow .chip")).to_have_text(["3 calls", "1 failure"])
    expect(page.locator(".failure")).to_be_visible()


def test_no_arrow_crosses_a_step_in_the_dark(space, inspector, page):
    more = [("side", "[]"), ("end", "[lines, side]")]
    flow = TRACECAT + "".join(
        f"  - {{ref: {ref}, action: core.transform.reshape, depends_on: {after}, args: {{value: 1}}}}\n"
        for ref, after in more
    )
    space.run(flow, orders(2))
    page.emulate_media(color_scheme="dark")
    page.goto(f"{inspector}/#run=last")
    expect(page.locator(".graph path")).to_have_count(3)
    crossings = """() => [...document.querySelectorAll(".graph path")].flatMap((path) => {
        const length = path.getTotalLength(), origin = path.ownerSVGElement.getBoundingClientRect();
        const points = Array.from({length: 19}, (_, at) => path.getPointAtLength(length * (at + 1) / 20));
        return points.filter(({x, y}) => document.elementFromPoint(origin.x + x, origin.y + y)?.closest(".label"));
    }).length"""
    assert page.evaluate(crossings) == 0
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 18, 24)")


def test_a_map_has_failures_but_no_flow(inspector, page):
    assert len(list(fanfold.map(lambda n: 1 / n, range(3), journal="inverses"))) == 3
    page.goto(f"{inspector}/#run=last")
    expect(page.locator(".flow")).to_contain_text("no steps")
    page.click(".cause > summary")
    page.click(".failure > summary")
    expect(page.locator(".detail")).to_contain_text("division by zero")
    expect(page.locator(".command")).to_have_count(0)


def test_the_page_works_below_its_token(space, started):
    space.run(PIPELINE, orders(1))
    address = started("ui", "--port", 0).stderr.readline().split()[-1]
    with chromium() as browser:
        page, asked = browser.new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(f"{address}#run=last")
        page.get_by_text("price").first.wait_for()
    assert address.count("/") == 4 and all(url.startswith(address) for url in asked)
