import asyncio
from types import SimpleNamespace

from fanfold.connectors.queues.client import Client, Unavailable
from fanfold.connectors.queues.link import Link
from fanfold.runtime.connections import ConnectionStatus


class CancelledAsItCloses(Client):
    async def open(self, url, lost):
        self.connecting = asyncio.current_task()
        raise Unavailable("refused")

    async def close(self):
        if not self.connecting.cancelling():
            self.connecting.cancel()


def test_a_link_that_is_cancelled_between_two_attempts_ends():
    async def scenario():
        client, server = CancelledAsItCloses(), SimpleNamespace(urls=["queue"], timeout=60)
        link = Link(server, client, ConnectionStatus("queue"), lambda: None)
        await link.settled()
        await asyncio.wait([client.connecting], timeout=10)
        assert client.connecting.cancelled()

    asyncio.run(scenario())
