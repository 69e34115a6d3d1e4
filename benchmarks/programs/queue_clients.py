"""Bare clients for benchmarks/queues.py: queue_clients.py KIND consume|publish URL NAME FILE

Each moves lines between a file and a queue in the way that its library documents as fast. It waits for confirmations
and acknowledges messages where the queue has those, with the same limits as fanfold, but does not sync the file.
"""

import asyncio
import sys
import threading
from itertools import islice
from urllib.parse import urlsplit

kind, role, url, name, path = sys.argv[1:]
file = open(path, "rb") if role == "publish" else open(path, "ab", buffering=0)  # noqa: SIM115
WINDOW = 256


def batches():
    while batch := [line[:-1] for line in islice(file, 1024)]:
        yield batch


def write(*bodies):
    file.write(b"".join(body + b"\n" for body in bodies))


async def nats():
    import nats

    client = await nats.connect(url)
    if role == "consume":
        async for message in (await client.subscribe(name)).messages:
            write(message.data)
    for batch in batches():
        for body in batch:
            await client.publish(name, body)
        await client.flush()
    await client.close()


async def nats_jetstream():
    import nats

    streams = (await nats.connect(url)).jetstream(timeout=60)
    subscription = role == "consume" and await streams.pull_subscribe(name, "worker")
    while subscription:
        messages = await subscription.fetch(WINDOW, timeout=60)
        write(*(message.data for message in messages))
        for message in messages:
            await message.ack()
    for batch in batches():
        await asyncio.gather(*[await streams.publish_async(name, body) for body in batch])


async def mqtt():
    import paho.mqtt.client as paho

    parts, is_consumer = urlsplit(url), role == "consume"
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, name * is_consumer, not is_consumer)
    client.username_pw_set(parts.username, parts.password)
    client.max_inflight_messages_set(0)
    client.on_message = lambda _client, _data, message: write(message.payload)
    client.connect(parts.hostname, parts.port)
    client.loop_start()
    if is_consumer:
        threading.Event().wait()
    for batch in batches():
        [client.publish(name, body, 1) for body in batch][-1].wait_for_publish()


async def amqp_0_9():
    import aio_pika

    channel = await (await aio_pika.connect(url)).channel()
    if role == "consume":

        async def on_message(message):
            write(message.body)
            await message.ack()

        await channel.set_qos(WINDOW)
        await (await channel.get_queue(name)).consume(on_message)
        await asyncio.Event().wait()
    for batch in batches():
        messages = (aio_pika.Message(body, delivery_mode=2) for body in batch)
        await asyncio.gather(*(channel.default_exchange.publish(message, name) for message in messages))


def redis_client(*command):
    """Gives a client to a consumer. For a publisher, it sends the command with each line."""
    import redis

    client = redis.Redis.from_url(url, protocol=2, socket_timeout=None)
    for batch in batches() if role == "publish" else ():
        pipeline = client.pipeline(transaction=False)
        for body in batch:
            pipeline.execute_command(*command, body)
        pipeline.execute()
    return role == "consume" and client


async def redis_streams():
    if client := redis_client("XADD", name, "*", "body"):
        client.xgroup_create(name, "workers", "0")
    while client:
        ((_, entries),) = client.xreadgroup("workers", "one", {name: ">"}, WINDOW, block=0)
        write(*(fields[b"body"] for _, fields in entries))
        client.xack(name, "workers", *(number for number, _ in entries))


async def redis_list():
    client = redis_client("RPUSH", name)
    while client:
        write(*(client.lpop(name, WINDOW) or client.blpop(name)[1:]))


async def redis_pubsub():
    if client := redis_client("PUBLISH", name):
        (subscription := client.pubsub(ignore_subscribe_messages=True)).subscribe(name)
        for message in subscription.listen():
            write(message["data"])


asyncio.run(globals()[kind]())
