"""One HTTP request to a server on loopback."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit


def ask(port, path, body=None, method="POST", headers=None):
    """The response, read into its `body` and `text`."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        response.body = response.read()
        response.text = response.body.decode(errors="replace")
        return response


def fetch(url, method="GET", body=None, **headers):
    parts = urlsplit(url)
    assert parts.hostname == "127.0.0.1", url
    return ask(parts.port, url.partition(parts.netloc)[2], body, method, headers)


def fetch_json(url):
    reply = fetch(url)
    assert reply.status == 200, reply.text
    return json.loads(reply.text)
