"""Declares the input and the output of MQTT."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Literal

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Range, Secret, Settings
from fanfold.connectors.catalog import SINKS, SOURCES, Interpolated
from fanfold.connectors.fields import Duration, TlsSettings
from fanfold.connectors.queues.declaring import (
    Encryption,
    QueueConnector,
    QueueInput,
    QueueOutput,
    consumed,
    parsed_urls,
    published,
)
from fanfold.connectors.queues.servers import Message, MqttServer

if TYPE_CHECKING:
    from fanfold.connectors.queues.client import Publisher, Subscriber

_URLS = parsed_urls("tcp", "mqtt", "ssl", "tls", "tcps", "mqtts", "ws", "wss", example="tcp://host:1883")
_TOPIC = re.compile(r"[^+#\x00-\x1f\x7f-\x9f]+")
_FILTER = re.compile(r"(?:(?:\+|[^+#/]*)/)*(?:[+#]|[^+#/]*)")
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_Qos = Annotated[int, Doc("0 is at most once, 1 at least once, and 2 exactly once."), Range(0, 2)]


class Will(Settings, frozen=True, kw_only=True):
    enabled: Annotated[bool, Doc("Whether there is one.")] = False
    qos: _Qos = 0
    retained: Annotated[bool, Doc("The server keeps it for later subscribers.")] = False
    topic: Annotated[str, Doc("Its topic.")] = ""
    payload: Annotated[str, Doc("Its text.")] = ""


class MqttConnection(QueueConnector, frozen=True, kw_only=True):
    urls: Annotated[
        tuple[str, ...], _URLS, Doc("With `tcp://`, `ssl://`, `ws://` or `wss://`. They are tried in turn.")
    ]
    client_id: Annotated[str, Doc("The name of the session, which no two clients can share.")] = ""
    dynamic_client_id_suffix: Annotated[Literal["", "nanoid"], Doc("`nanoid` adds random letters to it.")] = ""
    connect_timeout: Annotated[Duration, Doc("How long to wait for a connection.")] = 30.0
    will: Annotated[Will, Doc("What the server publishes if this client vanishes.")] = Will()
    user: Annotated[str, Doc("The user.")] = ""
    password: Annotated[str, Secret, Doc("The password.")] = ""
    keepalive: Annotated[int, Doc("The seconds of silence after which a ping is sent."), Range(0, 65535)] = 30
    tls: Encryption = TlsSettings()

    @property
    def server(self) -> MqttServer:
        will = self.will
        if will.enabled and not _TOPIC.fullmatch(will.topic):
            raise flow_error("a will needs a topic, without wildcards", self.span("will"))
        return MqttServer(
            urls=self.urls,
            tls=self.tls.lower(),
            timeout=self.connect_timeout or 30,
            client_id=str(self.client_id),
            has_random_suffix=bool(self.dynamic_client_id_suffix),
            user=str(self.user),
            password=str(self.password),
            keepalive=self.keepalive,
            will=(str(will.topic), str(will.payload), will.qos, will.retained) if will.enabled else None,
        )


@SOURCES("mqtt", path=("topics",), **consumed("mqtt: {urls: ['tcp://127.0.0.1:1'], topics: [<name>]}"))
class MqttInput(MqttConnection, QueueInput, frozen=True, kw_only=True):
    """Subscribes to topics. The server keeps messages through a crash only for a `client_id` without `clean_session`.

    The metadata has `mqtt_topic`, `mqtt_qos`, `mqtt_retained`, `mqtt_duplicate` and `mqtt_message_id`.
    """

    topics: Annotated[list[str], Doc("They may have the wildcards `+` and `#`.")]
    qos: Annotated[int, Doc("0 is at most once, and 1 at least once. 2 is taken as 1."), Range(0, 2)] = 1
    clean_session: Annotated[bool, Doc("The server forgets this client when it is not connected.")] = True

    def check(self) -> None:
        super().check()
        if not self.topics:
            raise flow_error("give at least one topic", self.span("topics"))
        for topic in self.topics:
            if not topic or not _FILTER.fullmatch(topic):
                hint = "`+` stands for one whole level, and `#` for all that follow"
                raise flow_error(f"`{topic}` is not a topic filter", self.span("topics"), hint)
        if not self.clean_session and not self.client_id and not self.dynamic_client_id_suffix:
            raise flow_error("a session that lasts needs a `client_id`", self.span("clean_session"))

    def subscriber(self) -> Subscriber:
        from fanfold.connectors.queues.mqtt_client import MqttSubscriber

        # At QoS 2 the server lets go of a message before the flow has seen it, so a crash would lose it.
        return MqttSubscriber(self.server, list(map(str, self.topics)), min(self.qos, 1), self.clean_session)


@SINKS("mqtt", path=("topic",), **published("mqtt: {urls: ['tcp://127.0.0.1:1'], topic: <name>}"))
class MqttOutput(MqttConnection, QueueOutput, frozen=True, kw_only=True):
    """Publishes each item to a topic."""

    topic: Interpolated
    qos: _Qos = 1
    write_timeout: Annotated[Duration, Doc("How long to wait for the server to confirm a message.")] = 10.0
    retained: Annotated[bool, Doc("The server keeps each topic's last message for later subscribers.")] = False
    retained_interpolated: Annotated[Interpolated, Doc("In place of `retained`: true or false. Interpolated.")] = ""

    @property
    def confirmation_seconds(self) -> float:
        return self.write_timeout

    def request(self, content: bytes, topic: str, retained_interpolated: str) -> Message:
        if not _TOPIC.fullmatch(topic):
            raise ItemError(f"`{topic[:100]}` is not a topic: it is empty, or has a wildcard or a control character")
        retained = _TRUTHS.get(retained_interpolated.lower()) if self.retained_interpolated else self.retained
        if retained is None:
            raise ItemError(f"`retained_interpolated` gave `{retained_interpolated[:100]}`, and not true or false")
        return Message(topic, content, properties={"qos": self.qos, "retain": retained})

    def publisher(self) -> Publisher:
        from fanfold.connectors.queues.mqtt_client import MqttPublisher

        return MqttPublisher(self.server)
