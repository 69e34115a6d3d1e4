"""The words of Benthos that flows and their tests look for in `error()`."""

import pytest
from support.cli import free_port
from support.pipelines import process

TELL = {"catch": [{"mapping": "root = error()"}]}
CACHES = {"cache_resources": [{"label": "known", "memory": {"init_values": {"there": "1"}}}]}


@pytest.mark.parametrize(
    ("processor", "text"),
    [
        ({"mapping": 'root = throw("no")'}, "failed assignment (line 1): no"),
        ({"mutation": 'let a = 1\n\nlet b = [\n  throw("no")]\nlet c = 1'}, "failed assignment (line 3): no"),
        (
            {"cache": {"resource": "known", "operator": "get", "key": "k"}},
            "operator failed for key 'k': key does not exist",
        ),
        ({"cache": {"resource": "known", "operator": "add", "key": "there"}}, "key already exists: there"),
    ],
)
def test_the_whole_text(processor, text):
    assert process(1, processor, TELL, **CACHES) == [text]


def test_a_failed_call(service):
    def error_of(url, **more):
        return process(1, {"http": {"url": url, "retries": 0, **more}}, TELL)[0]

    assert error_of(f"{service.url}/status/404").startswith("HTTP request returned unexpected response code (404): ")
    assert error_of(f"{service.url}/delay/60000/x", timeout="50ms").startswith("context deadline exceeded")
    assert "connection refused" in error_of(f"http://127.0.0.1:{free_port()}")
