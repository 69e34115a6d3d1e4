import signal

import pytest
from hypothesis import settings
from support.cli import start
from support.models import Models
from support.runs import Workspace
from support.service import Service

from fanfold.base import secrets
from fanfold.runtime.log import send_logs_to
from fanfold.runtime.metrics import registry

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it, and so would its children.


@pytest.fixture(autouse=True)
def fanfold_home(tmp_path_factory, monkeypatch):
    """No test touches the user's own journal."""
    home = tmp_path_factory.mktemp("home") / "fanfold"
    monkeypatch.setenv("FANFOLD_HOME", str(home))
    return home


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    """They are kept for the life of a process, and would be masked in the next test's output."""
    monkeypatch.setattr(secrets, "_known", secrets._Known())


@pytest.fixture(autouse=True)
def own_log_handler():
    """A command that runs in this process takes over the logs."""
    send_logs_to(before := send_logs_to(print))
    yield
    send_logs_to(before)


@pytest.fixture(autouse=True)
def no_metrics():
    """A command that runs in this process decides whether they are kept."""
    yield
    registry.__init__()


@pytest.fixture
def service():
    with Service() as running:
        yield running


@pytest.fixture
def models(service):
    """The service, as one with OpenAI's API."""
    return Models(service)


@pytest.fixture
def started():
    """Starts the command in the background, and kills what is left of it after the test."""
    processes = []

    def start_process(*arguments, **options):
        processes.append(start(*arguments, **options))
        return processes[-1]

    yield start_process
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def space(tmp_path):
    return Workspace(tmp_path)
