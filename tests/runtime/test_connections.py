from fanfold.connectors.combining import ConcurrentSource
from fanfold.connectors.http.routes import Route
from fanfold.connectors.http.server import HttpServer
from fanfold.connectors.routing import Discard, RejectFailed
from fanfold.runtime.connections import ConnectionStatus


def test_a_status_counts_changes_and_failed_attempts():
    status = ConnectionStatus("a broker")
    for note in [status.note_down] * 2 + [status.note_up] * 2 + [status.note_down] * 2 + [status.note_up]:
        note()
    assert (status.is_up, status.times_up, status.times_failed, status.times_lost) == (True, 2, 3, 1)


def test_a_port_answers_for_those_inside_it():
    class Connected(Discard):
        status = ConnectionStatus("a broker")

        def connections(self):
            return [self.status]

    class Server(HttpServer):
        records = reply = None

    assert RejectFailed(Connected()).connections() == [Connected.status]
    servers = ConcurrentSource(Server(Route(path="/a", port=0)), Server(Route(path="/b", port=0)))
    assert [(status.name, status.is_up) for status in servers.connections()] == [
        ("the server of /a", False),
        ("the server of /b", False),
    ]
