"""Some of many items fail; the user fixes the flow and runs only those."""

import os

FLOW = """
pipeline:
  processors:
    - mapping: |
        meta order = this.order
        meta batch = uuid_v4()
        meta token = env("SHOP_TOKEN")
        root = this.items
    - unarchive: {format: json_array}
    - mapping: |
        root = {"n": this.n, "order": @order, "batch": @batch, "signed": @token.has_prefix("first-")}
        root.cents = this.price * 100
"""
ORDERS, SIZE = 5_000, 10


def price(n):
    return "free" if n % 4_000 == 7 else "12,50" if n % 160 == 3 else 12.5


def orders(price_of=price):
    return [
        {"order": order, "items": [{"n": n, "price": price_of(n)} for n in range(order * SIZE, (order + 1) * SIZE)]}
        for order in range(ORDERS)
    ]


def test_only_the_failed_items_run_again(space, monkeypatch, fanfold_home):
    monkeypatch.setenv("SHOP_TOKEN", "first-secret")
    bad = [n for n in range(ORDERS * SIZE) if price(n) != 12.5]
    done = space.run(FLOW, orders(), "--max-failures", "1%")
    assert done.returncode == 3
    assert space.counts() == (ORDERS * SIZE - len(bad), len(bad), 0, 0)
    assert f"flow.yaml:12:33: {len(bad)} failed" in done.stderr
    assert done.stderr.count("  record ") == 3

    failures = space.failures()
    assert [failure["path"] for failure in failures] == [[n // SIZE, n % SIZE] for n in bad]
    assert failures[0]["item"] == {"n": 3, "price": "12,50"}
    assert (failures[0]["context"]["metadata"]["order"], failures[0]["attempts"]) == (0, 1)
    assert "first-secret" not in str(failures)
    assert not any(b"first-secret" in file.read_bytes() for file in fanfold_home.rglob("*.db*"))

    monkeypatch.setenv("SHOP_TOKEN", "second-secret")
    os.remove(space.input)
    space.edit("this.price * 100", 'this.price.replace_all(",", ".").number() * 100')
    free = [n for n in bad if price(n) == "free"]
    retried = space.retry()
    assert retried.returncode == 3
    assert f"{len(bad)} read = {len(bad) - len(free)} succeeded + {len(free)} failed" in retried.stderr

    space.edit(".number()", ".number(0)")
    assert f"{len(free)} read = {len(free)} succeeded" in space.retry().stderr
    assert "0 read" in space.retry().stderr
    results = space.results()
    assert sorted(result["n"] for result in results) == list(range(ORDERS * SIZE))
    assert len({(result["order"], result["batch"]) for result in results}) == ORDERS
    assert all(result["signed"] for result in results)
    shown = space.shown()
    assert (shown["status"], space.counts()) == ("succeeded", (ORDERS * SIZE, 0, 0, 0))
    assert sorted(shown["retried"].values()) == [len(free), len(bad)]


def test_a_change_to_the_split_is_refused(space, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "first-secret")
    space.run(FLOW, orders()[:2])
    space.edit("root = this.items", "root = this.lines")
    refused = space.retry()
    assert (refused.returncode, "splits something else now" in refused.stderr) == (2, True)


def test_a_run_in_which_every_item_fails_aborts_early(space, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "first-secret")
    done = space.run(FLOW, orders(lambda _: "12,50"), "--max-failures", "1%")
    assert (done.returncode, "runs resume" in done.stderr) == (1, True)
    assert 10_000 <= space.counts()[1] <= 11_000
