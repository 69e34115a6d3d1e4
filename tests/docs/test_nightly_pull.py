"""The example of an incremental pull, over three nights. It is killed on the first, and its tokens keep running out."""

import os
import threading
from itertools import count

from support.cli import fanfold, json_lines, last_run, wait_until
from support.manual import ROOT

from fanfold.connectors.http.urls import basic_auth

FLOW = ROOT / "examples/pipeline/nightly-pull.yaml"
PAGE = 10


class Shop:
    """Its tokens expire when a page is served, so each page's calls begin with one that is refused."""

    def __init__(self):
        self.orders, self.pages = 45, []
        self.reached, self.released = threading.Event(), threading.Event()
        self._serials, self._tokens = count(), set()

    def respond(self, request):
        if request.path == "/token":
            if request.headers["Authorization"] != basic_auth("nightly", "the-client-secret"):
                return 401, {"error": "invalid_client"}
            self._tokens.add(token := f"access-token-{next(self._serials)}")
            return 200, {"access_token": token, "token_type": "Bearer", "expires_in": 3600}
        if request.headers["Authorization"].removeprefix("Bearer ") not in self._tokens:
            return 401, {"error": "invalid_token"}
        if request.path == "/orders":
            return 200, self._page(int(request.query.get("after", 0)))
        if request.path == "/customers/25" and not self.released.is_set():
            self.reached.set()
            self.released.wait(120)
        return 200, {"name": request.path.rpartition("/")[2]}

    def _page(self, after):
        self.pages.append(after)
        self._tokens.clear()
        last = min(after + PAGE, self.orders)
        orders = [{"id": number, "customer_id": number} for number in range(after + 1, last + 1)]
        return {"orders": orders, "cursor": last if orders else None, "has_more": last < self.orders}


def orders_up_to(last):
    return [{"id": number, "customer_id": number, "customer": {"name": str(number)}} for number in range(1, last + 1)]


def test_each_order_is_written_once(service, started, tmp_path):
    assert len(FLOW.read_text().splitlines()) < 35
    shop = Shop()
    service.respond = shop.respond
    variables = {"API_URL": service.url, "CLIENT_ID": "nightly", "CLIENT_SECRET": "the-client-secret"}
    options = {"cwd": tmp_path, "env": os.environ | variables}

    def night():
        shop.pages.clear()
        done = fanfold("run", FLOW, "--resume", **options)
        assert done.returncode == 0, done.stderr
        return json_lines((tmp_path / "orders.jsonl").read_text())

    killed = started("run", FLOW, "--resume", **options)
    assert shop.reached.wait(120)
    wait_until(lambda: last_run()["succeeded"] >= 2 * PAGE)
    killed.kill()
    killed.wait()
    shop.released.set()
    assert not (tmp_path / "state/cursor").exists()

    assert night() == orders_up_to(45) and min(shop.pages) >= 2 * PAGE
    assert night() == orders_up_to(45) and set(shop.pages) == {45}
    shop.orders = 58
    assert night() == orders_up_to(58) and set(shop.pages) == {45, 55}
