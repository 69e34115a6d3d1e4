"""Takes values from a Redis list so that a crash loses none.

Each connection moves what it takes to a list of its own, and removes it there when it is acknowledged. It shows that it
is alive by renewing a key. Any consumer that finds such a key expired puts that connection's values back. For a list
`jobs`, the set `jobs:fanfold` has the connections' names, and their keys start with `jobs:fanfold:`.
"""

from __future__ import annotations

import asyncio
import secrets
from itertools import accumulate, pairwise
from typing import Any

from fanfold.connectors.queues.client import Delivery, Lost, Subscriber, Unavailable
from fanfold.connectors.queues.link import ANSWER_SECONDS
from fanfold.connectors.queues.redis_client import RedisClient
from fanfold.connectors.queues.servers import RedisServer

_ALIVE_MILLISECONDS = 4000
_POLL_SECONDS = 0.1

# The keys of both scripts are the list, the set, a connection's list and its sign of life. Redis lets a script that has
# begun by removing something go on when its memory is full, so a consumer can still make room. The values come
# back joined, with their sizes, which the client reads several times faster than an array.
_TAKE = """
local name, side, most, milliseconds, holds = unpack(ARGV)
if holds == '1' and redis.call('EXISTS', KEYS[3]) == 0 then return false end
local values = redis.call(side == 'LEFT' and 'LPOP' or 'RPOP', KEYS[1], most) or {}
if #values > 0 then
    redis.call('RPUSH', KEYS[3], unpack(values))
    redis.call('SADD', KEYS[2], name)
    redis.call('SET', KEYS[4], 1, 'PX', milliseconds)
end
local sizes = {}
for at, value in ipairs(values) do sizes[at] = #value end
return {table.concat(values), table.concat(sizes, ' ')}
"""
_GIVE_BACK = """
local name, side = unpack(ARGV)
local left = redis.call('PTTL', KEYS[4])
if left > 0 then return left end
redis.call('SREM', KEYS[2], name)
while redis.call('LMOVE', KEYS[3], KEYS[1], 'RIGHT', side) do end
return 0
"""


class ListSubscriber(RedisClient, Subscriber):
    def __init__(self, server: RedisServer, key: str, side: str, most_taken: int, wait_seconds: float) -> None:
        super().__init__(server)
        self._key, self._side, self._most_taken, self._wait_seconds = key, side, most_taken, wait_seconds
        self._name, self._taken = "", 0

    def _keys_of(self, name: str) -> tuple[str, str, str, str]:
        names = f"{self._key}:fanfold"
        return self._key, names, f"{names}:{name}", f"{names}:{name}:alive"

    async def open(self, url: str, lost: Lost) -> None:
        await super().open(url, lost)
        self._reading = await self.connect()
        await self._reading.call("LLEN", self._key)
        if self._name:  # Whether the last request on the old connection took effect cannot be known.
            await self.leave()
        self._name, self._taken = secrets.token_hex(8), 0
        await self._wait_for_leftovers()

    async def _wait_for_leftovers(self) -> None:
        """What a crashed run held comes first, so this waits until each other sign of life is renewed or expires."""
        unsure = await self._recover()
        while unsure:
            await asyncio.sleep(_POLL_SECONDS)
            unsure = {name: left for name, left in (await self._recover()).items() if left < unsure.get(name, 0)}

    async def _recover(self) -> dict[str, int]:
        """Puts back the values of connections that are gone. Gives the milliseconds that the others have left."""
        names = {name.decode() for name in await self.line.call("SMEMBERS", self._keys_of("")[1])} - {self._name}
        return {name: left for name in names if (left := await self._give_back(name))}

    async def _give_back(self, name: str) -> int:
        left: int = await self.line.call("EVAL", _GIVE_BACK, 4, *self._keys_of(name), name, self._side)
        return left

    async def heartbeat(self) -> None:
        alive = self._keys_of(self._name)[3]
        if not await self.line.call("PEXPIRE", alive, _ALIVE_MILLISECONDS) and self._taken:
            await self.line.call("SET", alive, 1, "PX", _ALIVE_MILLISECONDS)  # A full server refuses only this.
        await self._recover()

    async def fetch(self, most: int) -> None:
        room = min(most, self._most_taken - self._taken) if self._most_taken else most
        if room <= 0:
            await self.changed.wait()
            return
        async with asyncio.timeout(ANSWER_SECONDS):
            if not await self._take(room):  # Moving a value onto its own place waits for one, and changes nothing.
                await self._reading.call("BLMOVE", self._key, self._key, self._side, self._side, self._wait_seconds)

    async def _take(self, most: int) -> int:
        arguments = self._name, self._side, most, _ALIVE_MILLISECONDS, int(self._taken > 0)
        reply = await self.line.call("EVAL", _TAKE, 4, *self._keys_of(self._name), *arguments)
        if reply is None:
            raise Unavailable("this consumer was silent for so long that its values have been put back")
        joined, sizes = reply
        values = [joined[start:end] for start, end in pairwise(accumulate(map(int, sizes.split()), initial=0))]
        self._taken += len(values)
        self.received.extend(Delivery(value, {}, self._name) for value in values)
        return len(values)

    async def acknowledge(self, tags: list[Any]) -> None:
        if done := tags.count(self._name):
            self._taken -= done
            await self.line.call("LTRIM", self._keys_of(self._name)[2], done, -1)
            self.changed.set()

    async def leave(self) -> None:
        await self.line.call("DEL", self._keys_of(self._name)[3])
        await self._give_back(self._name)
