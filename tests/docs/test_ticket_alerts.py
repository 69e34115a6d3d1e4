"""The scheduled example, killed between a ticket and its row."""

import json
import os
import threading

from support.cli import wait_until
from support.manual import ROOT

EXAMPLE = ROOT / "examples" / "tracecat" / "ticket-alerts.yaml"


class Desk:
    """Lists alerts, and opens a ticket for each `Idempotency-Key`. It holds back its first reply about `a-3`."""

    def __init__(self):
        self.alerts, self.tickets, self.posts = ["a-1", "a-2"], {}, []
        self.holding, self.released = threading.Event(), threading.Event()

    def __call__(self, request):
        if request.method == "GET":
            return 200, [{"id": alert, "title": alert} for alert in self.alerts]
        title = request.json()["title"]
        self.posts.append(title)
        self.tickets.setdefault(request.headers["Idempotency-Key"], title)
        if title == "a-3" and not self.holding.is_set():
            self.holding.set()
            self.released.wait(60)
        return 201, title


def test_each_alert_gets_exactly_one_ticket(tmp_path, service, started):
    assert len(EXAMPLE.read_text().splitlines()) < 35
    flow, desk = tmp_path / "flow.yaml", Desk()
    flow.write_text(EXAMPLE.read_text().replace("PT5M", "PT0.2S"))
    service.respond = desk
    environment = os.environ | {"FANFOLD_VAR_ALERTS_URL": service.url, "FANFOLD_VAR_TICKETS_URL": service.url}

    process = started("run", flow, "--schedule", "-q", env=environment)
    assert [json.loads(process.stdout.readline()) for _ in range(2)] == [["a-1", "a-2"], []]
    desk.alerts = ["a-1", "a-2", "a-3"]
    wait_until(desk.holding.is_set)
    process.kill()
    process.wait()
    desk.released.set()

    desk.alerts = ["a-1", "a-2", "a-3", "a-4"]
    process = started("run", flow, "--schedule", "-q", env=environment)
    assert [json.loads(process.stdout.readline()) for _ in range(2)] == [["a-3", "a-4"], []]
    process.terminate()
    assert process.wait() == 0
    assert sorted(desk.tickets.values()) == desk.alerts
    assert sorted(desk.posts) == ["a-1", "a-2", "a-3", "a-3", "a-4"]
