"""Real queue servers on loopback, which a test can restart, and queues on them that bare clients fill and read."""

import asyncio
import os
import signal
import subprocess
import threading
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from support.cli import free_port, is_open, wait_until
from support.stores import QUIET, find_program

PASSWORD = "queue-s3cret"
LARGEST_BYTES = 200_000
"""The servers of NATS, MQTT and AMQP refuse a larger message."""


class Server:
    """Keeps its port and its data through a restart."""

    ending = signal.SIGKILL
    environment = {}

    def __init__(self, folder):
        self.folder, self.port, self._process = Path(folder), free_port(), None

    @classmethod
    @contextmanager
    def running(cls, *arguments):
        with TemporaryDirectory() as folder:
            server = cls(folder, *arguments)
            try:
                server.start()
                yield server
            finally:
                server.stop()

    def start(self):
        if self._process is None:
            command, environment = list(map(str, self.command())), os.environ | self.environment
            self._process = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdin=subprocess.DEVNULL, start_new_session=True, **QUIET
            )
            wait_until(lambda: self._process.poll() is not None or self.answers(), timeout=180)
            assert self._process.poll() is None, f"{command[0]} did not start"

    def answers(self):
        return is_open(self.port)

    def signal(self, number):
        os.killpg(self._process.pid, number)

    def stop(self):
        if self._process is not None:
            with suppress(ProcessLookupError):
                self.signal(self.ending)
            self._process.wait()
            self._process = None
            wait_until(lambda: not is_open(self.port))

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def url(self, password=PASSWORD, user="user"):
        return f"{self.scheme}://{user}:{password}@127.0.0.1:{self.port}"


class NatsServer(Server):
    """The user `reader` may neither publish to `secret.>` nor subscribe to it."""

    scheme = "nats"
    ending = signal.SIGINT  # Only then does it write down its consumers' places.

    def __init__(self, folder, settings=None):
        super().__init__(folder)
        limited = 'permissions: {publish: {deny: "secret.>"}, subscribe: {deny: "secret.>"}}'
        users = f'{{user: user, password: "{PASSWORD}"}}, {{user: reader, password: "{PASSWORD}", {limited}}}'
        settings = settings or f"authorization: {{users: [{users}]}}"
        (self.folder / "conf").write_text(f"max_payload: {LARGEST_BYTES}\n{settings}\n")

    def command(self):
        return [
            find_program("nats-server", "/usr/sbin/nats-server"),
            "-c",
            "conf",
            "-a",
            "127.0.0.1",
            "-p",
            self.port,
            "-js",
            "-sd",
            ".",
        ]

    def using(self, work):
        import nats

        async def connected():
            async with await nats.connect(self.url(), connect_timeout=60, allow_reconnect=False) as client:
                return await work(client, client.jetstream(timeout=60))

        return asyncio.run(connected())


class MqttServer(Server):
    """The user may not publish to `secret`."""

    scheme = "tcp"
    ending = signal.SIGTERM  # Only then does it write down its sessions.

    def command(self):
        import getpass

        if not (self.folder / "conf").exists():
            adding = [find_program("mosquitto_passwd"), "-b", "-c", "passwords", "user", PASSWORD]
            subprocess.run(adding, cwd=self.folder, check=True, **QUIET)
            lines = [f"listener {self.port} 127.0.0.1", "password_file passwords", f"user {getpass.getuser()}"]
            (self.folder / "rights").write_text("user user\ntopic deny secret\ntopic readwrite #\n")
            lines += [
                "acl_file rights",
                "persistence true",
                "max_queued_messages 0",
                f"max_packet_size {LARGEST_BYTES}",
            ]
            (self.folder / "conf").write_text("\n".join([*lines, "set_tcp_nodelay true", ""]))
        return [find_program("mosquitto", "/usr/sbin/mosquitto"), "-c", "conf"]


class Epmd(Server):
    """Erlang's name server, which RabbitMQ would otherwise start on every interface and leave running."""

    def command(self):
        return [find_program("epmd"), "-address", "127.0.0.1", "-port", self.port]


class AmqpServer(Server):
    scheme = "amqp"
    ending = signal.SIGTERM  # A kill can lose a queue that was declared just before.

    @classmethod
    @contextmanager
    def running(cls):
        with Epmd.running() as names, super().running(names.port) as server:
            yield server

    def __init__(self, folder, names_port):
        super().__init__(folder)
        lines = [f"listeners.tcp.1 = 127.0.0.1:{self.port}", "default_user = user", f"default_pass = {PASSWORD}"]
        (self.folder / "rabbitmq.conf").write_text("\n".join([*lines, f"max_message_size = {LARGEST_BYTES}", ""]))
        self.environment = {
            "HOME": folder,
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(names_port),
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_NODENAME": "tests@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
            "RABBITMQ_CONF_ENV_FILE": f"{folder}/none",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "RABBITMQ_MNESIA_BASE": folder,
            "RABBITMQ_LOG_BASE": folder,
        }

    def command(self):
        return [find_program("rabbitmq-server", "/usr/lib/rabbitmq/bin/rabbitmq-server")]  # The other changes user.

    def using(self, work):
        import aiormq

        async def connected():
            connection = await aiormq.connect(self.url())
            try:
                return await work(await connection.channel())
            finally:
                await connection.close()

        return asyncio.run(connected())


class RedisServer(Server):
    scheme = "redis"

    def command(self):
        options = ["--save", "", "--appendonly", "yes", "--appendfsync", "no", "--requirepass", PASSWORD]
        return [find_program("redis-server"), "--bind", "127.0.0.1", "--port", self.port, *options]

    def answers(self):
        import redis

        with suppress(redis.ConnectionError):
            return super().answers() and self.call("PING")
        return False

    def url(self, password=PASSWORD, user=""):
        return super().url(password, user)

    def call(self, *command):
        return self.call_all([command])[0]

    def call_all(self, commands):
        import redis

        with redis.Redis.from_url(self.url(), protocol=2, socket_timeout=60) as client:
            pipeline = client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)
            return pipeline.execute()


class Queue:
    """`put` adds bodies. If the server `keeps` messages, `read` gives all that there have been so far."""

    keeps = True
    patience = {}
    """The fields of an output that suit a busy machine."""
    quick_recovery = {}
    """Those of an input whose messages are to come again soon after a crash."""

    def __init__(self, server):
        self.server, self.name, self._taken = server, f"q{uuid.uuid4().hex[:12]}", []
        self.create()

    def create(self):
        return

    def input(self, **fields):
        return {self.kind: self.login() | self.reading() | fields}

    def output(self, **fields):
        return {self.kind: self.login() | {self.destination: self.name} | self.patience | fields}

    def login(self, password=PASSWORD):
        return {"urls": [self.server.url(password)]}


class NatsSubject(Queue):
    kind, system, destination, keeps = "nats", NatsServer, "subject", False

    def reading(self):
        return {"subject": self.name}

    def put(self, bodies, **options):
        async def work(client, _):
            for body in bodies:
                await client.publish(self.name, body, **options)
            await client.drain()

        self.server.using(work)


class JetStream(Queue):
    kind, system, destination = "nats_jetstream", NatsServer, "subject"
    quick_recovery = {"ack_wait": "3s"}

    def create(self):
        self.server.using(lambda _, streams: streams.add_stream(name=self.name, subjects=[self.name]))

    def reading(self):
        return {"subject": self.name, "durable": "worker"}

    def put(self, bodies, **options):
        async def work(_, streams):
            for start in range(0, len(bodies), 500):
                some = bodies[start : start + 500]
                await asyncio.gather(*(streams.publish(self.name, body, **options) for body in some))

        self.server.using(work)

    def read(self):
        async def work(_, streams):
            for place in range(len(self._taken), (await streams.stream_info(self.name)).state.last_seq):
                self._taken.append((await streams.get_msg(self.name, place + 1)).data)

        self.server.using(work)
        return self._taken


class MqttTopic(Queue):
    """A topic with a lasting session, for which the server keeps messages."""

    kind, system, destination = "mqtt", MqttServer, "topic"
    patience = {"write_timeout": "60s"}

    def create(self):
        self.read()

    def reading(self):
        return {"topics": [self.name], "client_id": self.name, "clean_session": False}

    @contextmanager
    def _connected(self, session=""):
        import paho.mqtt.client as paho

        client = paho.Client(paho.CallbackAPIVersion.VERSION2, session, clean_session=not session)
        client.username_pw_set("user", PASSWORD)
        client.on_message = lambda _client, _data, message: self._taken.append(message.payload)
        client.connect("127.0.0.1", self.server.port)
        client.loop_start()
        try:
            yield client
        finally:
            client.disconnect()
            client.loop_stop()

    def put(self, bodies, **options):
        with self._connected() as client:
            for start in range(0, len(bodies), 500):
                for sent in [client.publish(self.name, body, 1, **options) for body in bodies[start : start + 500]]:
                    sent.wait_for_publish(60)

    def read(self):
        """Asks until nothing more has come, so that the server has heard of all that did."""
        with self._connected(self.name) as client:
            answered, before = threading.Semaphore(0), None
            client.on_subscribe = lambda *_: answered.release()
            while before != (before := len(self._taken)):
                for _ in range(2):
                    client.subscribe(self.name, 1)
                    assert answered.acquire(timeout=60)
        return self._taken


class AmqpQueue(Queue):
    kind, system, destination = "amqp_0_9", AmqpServer, "key"
    patience = {"timeout": "60s"}

    def create(self):
        self.server.using(lambda channel: channel.queue_declare(self.name, durable=True))

    def reading(self):
        return {"queue": self.name}

    def put(self, bodies, **properties):
        from aiormq import spec

        def publish(channel, body):
            details = spec.Basic.Properties(delivery_mode=2, **properties)
            return channel.basic_publish(body, routing_key=self.name, properties=details, wait=False)

        async def work(channel):
            for start in range(0, len(bodies), 500):
                await asyncio.gather(*(publish(channel, body) for body in bodies[start : start + 500]))

        self.server.using(work)

    def take(self):
        async def work(channel):
            taken = []
            while (message := await channel.basic_get(self.name, no_ack=True)).delivery.name == "Basic.GetOk":
                taken.append(message)
            return taken

        return self.server.using(work)

    def read(self):
        self._taken += [message.body for message in self.take()]
        return self._taken


class RedisQueue(Queue):
    system = RedisServer

    def login(self, password=PASSWORD):
        return {"url": self.server.url(password)}

    def put(self, bodies):
        self.server.call_all([(*self.adding(), body) for body in bodies])


class RedisStream(RedisQueue):
    kind, destination = "redis_streams", "stream"

    def reading(self):
        return {"streams": [self.name], "consumer_group": "workers", "client_id": "one"}

    def adding(self):
        return "XADD", self.name, "*", "body"

    def read(self):
        return [fields[b"body"] for _, fields in self.server.call("XRANGE", self.name, "-", "+")]


class RedisList(RedisQueue):
    kind, destination = "redis_list", "key"

    def reading(self):
        return {"key": self.name}

    def adding(self):
        return "RPUSH", self.name

    def read(self):
        return self.server.call("LRANGE", self.name, 0, -1)


class RedisChannel(RedisQueue):
    kind, destination, keeps = "redis_pubsub", "channel", False

    def reading(self):
        return {"channels": [self.name]}

    def adding(self):
        return "PUBLISH", self.name


KINDS = {
    each.kind: each for each in (NatsSubject, JetStream, MqttTopic, AmqpQueue, RedisStream, RedisList, RedisChannel)
}
