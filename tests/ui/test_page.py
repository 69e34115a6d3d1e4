"""The page itself, in each browser."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import uuid

import pytest
from playwright.sync_api import expect
from support.cli import PATIENT, wait_until
from support.client import fetch
from support.kafka import kafka  # noqa: F401
from support.temporal import dev_server
from support.watching import PIPELINE, TRACECAT, announced, calling, orders

PHONE = {"width": 360, "height": 740}


def expect_counts(page, *counts):
    expect(page.locator(".counts b")).to_have_text([f"{count:,}" for count in counts])


def open_first_failure(page):
    page.locator(".cause > summary").first.click()
    page.locator(".failure > summary").first.click()


def run_script(space, text):
    (script := space.folder / "job.py").write_text(text)
    subprocess.run([sys.executable, script], cwd=space.folder, check=True, capture_output=True, timeout=120)


def test_from_the_list_of_runs_to_a_failed_item_and_its_retry(space, inspector, page):
    page.goto(inspector)
    expect(page.locator("main")).to_contain_text("No runs yet")
    space.run(PIPELINE + "output: {stdout: {}}", orders(55))
    page.get_by_role("link", name="flow.yaml").click()
    expect(page.locator("h1")).to_contain_text(f"{space.folder.name}/flow.yaml")
    expect_counts(page, 110, 55, 0, 0)
    expect(page.locator(".flow .chip")).to_have_text(["165 items", "55 failures"])
    expect(page.locator(".label").last).to_have_text(f"output{space.output}")
    expect(page.locator(".graph path")).to_have_count(3)
    expect(page.locator(".chart")).to_contain_text("items a second")

    page.get_by_role("button", name="55 failures").click()
    expect(page.locator(".failure")).to_have_count(50)
    page.get_by_role("button", name="Next").click()
    page.get_by_text("record 54, item 2").click()
    expect(page.locator(".detail pre")).to_contain_text(['"qty": "two"', '"order": "A-54"'])
    expect(page.locator("mark")).to_contain_text("root = this.qty * 2")

    space.edit("this.qty * 2", "this.qty")
    copied = page.locator(".failures .command code").inner_text().replace(" fanfold ", ' "$PYTHON" -m fanfold ')
    elsewhere = os.environ | {"FANFOLD_HOME": str(space.folder), "PYTHON": sys.executable}
    subprocess.run(copied, shell=True, env=elsewhere, check=True, capture_output=True, timeout=120)
    page.get_by_role("button", name="Show all").click()
    expect(page.locator(".failures")).to_contain_text("No failures")
    expect(page.locator("h1 .status")).to_have_text("succeeded")
    expect(page.locator(".history tbody tr")).to_have_text(
        [re.compile("^run.*110550"), re.compile("^retry · flow edited.*16500")]
    )


def test_an_item_is_found_by_its_parent_and_has_an_address(space, inspector, page):
    space.run(PIPELINE, orders(120))
    page.goto(f"{inspector}/#run=last")
    page.get_by_role("searchbox").fill("a-117")
    expect(page.locator(".failure > summary > span")).to_have_text(["record 117, item 2"])
    page.click(".failure > summary")
    address = page.get_by_role("link", name="Link to this failure").get_attribute("href")
    page.goto(f"{inspector}/index.html{address}")
    expect(page.locator(".detail .context")).to_contain_text('"order": "A-117"')


def test_runs_are_filtered_and_the_focus_survives_a_refresh(space, inspector, page, fanfold_home):
    space.run(PIPELINE, orders(1))
    page.goto(inspector)
    link = page.locator(".runs a", has_text="flow.yaml")
    link.focus()
    run_script(space, "import fanfold\nlist(fanfold.map(abs, [1], journal='sizes'))")
    (fanfold_home / "open" / f"{1:020}-badbad00.db").write_text("no database" * 100)
    expect(page.locator(".runs .status")).to_have_text(["succeeded", "finished with failures", "unreadable"])
    expect(link).to_be_focused()
    page.get_by_role("searchbox").fill("in.jsonl")
    expect(page.locator(".runs .status")).to_have_text(["finished with failures"])
    page.get_by_role("link", name="1 journal cannot be read").click()
    expect(page.locator(".runs tbody tr")).to_have_text([re.compile("badbad00.*is damaged")])
    page.get_by_label("status").select_option("")
    page.get_by_label("flow", exact=True).select_option("sizes")
    expect(page.locator(".runs .status")).to_have_text(["succeeded"])


def test_data_stays_text_and_fits_a_phone(space, inspector, page):
    markup = "<img src=x onerror=alert(1)></script><u>" + "w" * 300
    flow = PIPELINE.replace("root = this.qty * 2", f"'root = throw(this.qty) # {markup}'").replace("price", "p" * 120)
    space.flow = space.folder / f"{'long' * 40}.yaml"
    space.run(flow, [{"id": markup, "items": [{"qty": markup}]}])
    page.set_viewport_size(PHONE)
    overflowing = """() => [...document.querySelectorAll("html, .card, .scroller, pre")]
        .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.className || each.tagName)"""
    page.goto(inspector)
    expect(page.locator(".runs .status")).to_be_in_viewport(ratio=1)
    assert page.evaluate(overflowing) == []
    page.click(".runs a")
    open_first_failure(page)
    expect(page.locator(".detail pre")).to_contain_text([markup] * 3)
    expect(page.locator(".words")).to_contain_text(markup)
    assert page.locator("main img, main u").count() == 0 and page.evaluate(overflowing) == []


def test_an_open_cause_fills_up_within_one_record_and_after_a_restart(space, service, started, page):
    go = threading.Event()
    service.respond = lambda request: (404 if request.path.startswith("/now/") or go.wait(300) else 500, {})
    flow = calling(service.url).replace("[{label", "[{unarchive: {format: json_array}}, {label")
    flow = flow.replace("retries: 0", "retries: 0, timeout: 10m")
    first = started("ui", "--port", 0)
    address = first.stderr.readline().split()[-1]
    try:
        started(*space.prepare(flow, [[["now" if n < 13 else "later", n] for n in range(25)]]))
        wait_until(lambda: service.requests)
        page.goto(f"{address}#run=last")
        expect_counts(page, 0, 13, 0, 12)
        expect(page.locator("h1 .status")).to_have_text("running")
        open_first_failure(page)
        expect(page.locator(".failure")).to_have_count(13)
        first.kill(), first.wait()
        expect(page.locator("#problem")).to_contain_text("not answering")
    finally:
        go.set()
    started("ui", "--port", re.search(r":(\d+)/", address)[1])
    expect(page.locator(".failure")).to_have_count(25)
    expect(page.locator("#problem")).to_be_empty()
    expect(page.locator(".detail")).to_contain_text("status 404")
    expect(page.locator(".failure[open] > summary")).to_be_focused()
    expect(page.locator(".calls tbody td").nth(1)).to_have_text("25")


def test_error_edges_are_marked_and_no_arrow_crosses_a_step(space, inspector, page):
    more = [("side", "[]"), ("end", "[lines, side]"), ("rescue", "[end.error]")]
    flow = TRACECAT + "".join(
        f"  - {{ref: {ref}, action: core.transform.reshape, depends_on: {after}, args: {{value: 1}}}}\n"
        for ref, after in more
    )
    space.run(flow, orders(2))
    page.goto(f"{inspector}/#run=last")
    expect(page.locator(".graph path")).to_have_count(4)
    expect(page.locator(".on-error")).to_have_text(["on error"])
    crossings = """() => [...document.querySelectorAll(".graph path")].flatMap((path) => {
        const length = path.getTotalLength(), origin = path.ownerSVGElement.getBoundingClientRect();
        const points = Array.from({length: 19}, (_, at) => path.getPointAtLength(length * (at + 1) / 20));
        return points.filter(({x, y}) => document.elementFromPoint(origin.x + x, origin.y + y)?.closest(".label"));
    }).length"""
    assert page.evaluate(crossings) == 0
    if page.context.browser.browser_type.name == "chromium":  # Firefox cannot be asked to emulate it.
        page.emulate_media(color_scheme="dark")
        expect(page.locator("body")).to_have_css("background-color", "rgb(16, 18, 24)")


def test_a_map_shows_its_latest_pass(space, inspector, page):
    script = "import fanfold\nlist(fanfold.map(lambda n: n or {}, range(4), journal='numbers'))"
    run_script(space, script.format("1 / n"))
    page.goto(f"{inspector}/#run=last")
    open_first_failure(page)
    expect(page.locator(".detail")).to_contain_text("division by zero")
    expect(page.locator(".way")).to_contain_text(f"run {space.folder / 'job.py'} again")
    expect(page.locator(".chart")).to_contain_text(re.compile(r"[1-9][\d,.]* items a second"))
    run_script(space, script.format("[][n]"))
    expect(page.locator(".words")).to_contain_text("index out of range")
    expect(page.locator(".history tbody tr")).to_have_count(2)


def test_a_python_flow_shows_a_traceback_and_the_parents_own_fields(space, inspector, page):
    script = """import fanfold
def check(line):
    return 1 / (line["n"] - 90)
order = {"lines": [{"n": n} for n in range(100)], "id": "B-7"}
flow = fanfold.read([order]).split("lines").map(check).gather(lambda lines, order: order["id"])
if __name__ == "__main__":
    flow.run()
"""
    run_script(space, script)
    page.goto(f"{inspector}/#run=last&item=0.90")
    expect(page.locator(".head")).to_contain_text("Python flow")
    expect(page.locator(".label b")).to_have_text(["split", "map", "gather"])
    expect(page.locator(".traceback")).to_contain_text('job.py", line 3, in check')
    expect(page.locator(".context")).to_contain_text('"id": "B-7"')


def test_a_server_has_an_address_a_running_clock_and_causes_for_its_refusals(space, started, inspector, page):
    space.flow.write_text("input: {http_server: {path: /orders}}" + PIPELINE)
    url = announced(started("run", space.flow, "--listen", 0))
    page.goto(f"{inspector}/#run=last")
    expect(page.locator(".service")).to_contain_text(f"A server, listening on {url}/orders")
    for moving in (page.locator(".clock"), page.locator(".times span").last):
        expect(moving).not_to_have_text(moving.inner_text())
    for _ in range(3):
        assert fetch(f"{url}/orders", "POST", '{"items": [{"qty": "two"}]}').status >= 400
    assert fetch(f"{url}/elsewhere").status == 404
    causes = [re.compile("^3.*string.*price · flow.yaml"), re.compile("^1answered 404: nothing is served")]
    expect(page.locator(".refusal")).to_have_text(causes)
    expect_counts(page, 0, 3, 0, 0)
    expect(page.locator(".flow .chip.failed")).to_have_text(["3 refusals"])


def test_a_paused_service_and_a_resume(space, service, started, inspector, page):
    service.respond = lambda request: (503, {})
    process = started(*space.prepare(calling(service.url), [["a", n] for n in range(60)]), command=PATIENT)
    wait_until(lambda: service.requests)
    page.goto(f"{inspector}/#run=last")
    expect(page.locator(".banner")).to_have_text(re.compile(r"Paused: .*127\.0\.0\.1.* is unavailable.*503"))
    process.send_signal(signal.SIGKILL)
    expect(page.locator(".head .command")).to_contain_text("fanfold runs resume")
    expect(page.locator(".banner")).to_have_count(0)
    service.respond = lambda request: (200, {})
    space.resume()
    expect(page.locator(".history .status")).to_have_text(["interrupted", re.compile("succeeded|with failures")])


def test_tokens_are_shown_against_the_budget(space, models, inspector, page):
    step = {"openai_chat_completion": models.access(max_tokens=50)}
    space.run(f"pipeline: {{processors: [{step}]}}", ["one", "two"], "--token-budget", 5000)
    page.goto(f"{inspector}/#run=last")
    expect(page.locator(".tokens")).to_contain_text(f"{models.billed} of a budget of 5,000{models.read} read")


def test_a_kafka_consumer(space, kafka, started, inspector, page):  # noqa: F811
    kafka.produce("orders", [b'{"id": "K-1", "items": [{"qty": 1}]}', b"\x89PNG\r\n\x1a\n\x00\xff"])
    source = {"addresses": [kafka.brokers], "topics": ["orders"], "consumer_group": "pricing"}
    space.flow.write_text(f"input: {{kafka: {source}}}{PIPELINE}")
    started("run", space.flow, "--output", space.output)
    page.goto(inspector)
    page.click(".runs a")
    expect_counts(page, 1, 1, 0, 0)
    expect(page.locator(".service")).to_contain_text(f"{kafka.brokers}: up")
    open_first_failure(page)
    expect(page.locator(".detail .item")).to_contain_text("binary, 10 bytes 89 50 4e 47 0d 0a 1a 0a .PNG....")


@pytest.fixture(scope="module")
def temporal_address():
    if shutil.which("temporal") is None and not os.environ.get("CI"):
        pytest.skip("`temporal` is not on PATH; scripts/install-temporal installs it")
    with dev_server() as address:
        yield address


def test_a_run_on_temporal(space, temporal_address, started, inspector, page):
    cluster = ["--temporal", temporal_address, "--task-queue", uuid.uuid4().hex]
    started(*space.prepare(PIPELINE, orders(5)), *cluster)
    page.goto(inspector)
    page.click(".runs a")
    expect(page.locator(".head")).to_contain_text("on Temporal")
    expect(page.locator("h1 .status")).to_have_text("running")
    started("worker", *cluster, stderr=subprocess.DEVNULL)
    expect(page.locator("h1 .status")).to_have_text("finished with failures")
    expect_counts(page, 10, 5, 0, 0)
    open_first_failure(page)
    expect(page.locator(".detail pre")).to_contain_text(['"qty": "two"', '"order": "A-0"'])
