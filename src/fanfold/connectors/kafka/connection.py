"""Holds what producers and consumers share: librdkafka's settings for a cluster, and the log of its errors."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from fanfold.base.errors import Abort
from fanfold.base.secrets import keep_secret
from fanfold.connectors.kafka.settings import KafkaCluster, Sasl
from fanfold.connectors.tls import Tls
from fanfold.runtime.log import log

ClientT = TypeVar("ClientT")
_REPEAT_SECONDS = 10
_TOKEN_SECONDS = 3600
_DENIALS = (
    KafkaError._AUTHENTICATION,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
)


class ErrorLog:
    """Logs each kind of connection error only now and then, since librdkafka reports every attempt to reconnect."""

    def __init__(self, cluster: KafkaCluster) -> None:
        self._brokers = cluster.brokers
        self._latest, self._noted = "", 0.0
        self.denial: str | None = None
        """An error that waiting does not fix."""
        self._said: dict[int, float] = {}

    def note(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN and self._latest:
            return  # The error before it says why.
        self._latest, self._noted = error.str(), time.monotonic()
        if error.fatal() or error.code() in _DENIALS:
            self.denial = self._latest
        if error.code() not in self._said or self._noted - self._said[error.code()] > _REPEAT_SECONDS:
            self._said[error.code()] = self._noted
            log("warning", f"Kafka at {self._brokers}: {self._latest}")

    def within(self, seconds: float) -> str:
        """The latest error, if it came that recently."""
        return self._latest if time.monotonic() - self._noted < seconds else ""


def connect(
    client: Callable[[Any], ClientT], cluster: KafkaCluster, trouble: ErrorLog, settings: dict[str, Any]
) -> ClientT:
    try:
        return client(cluster_settings(cluster) | {"error_cb": trouble.note} | settings)
    except KafkaException as error:
        raise Abort(f"the Kafka settings are not usable: {error.args[0].str()}") from None


def cluster_settings(cluster: KafkaCluster) -> dict[str, Any]:
    protocol = ("sasl_" if cluster.sasl else "") + ("ssl" if cluster.tls else "plaintext")
    return {
        "bootstrap.servers": cluster.brokers,
        "client.id": cluster.client_id,
        "security.protocol": protocol,
        "socket.keepalive.enable": True,
        "socket.nagle.disable": True,
        "reconnect.backoff.max.ms": 2000,
        "log_level": 0,
        **(_tls_settings(cluster.tls) if cluster.tls else {}),
        **(_sasl_settings(cluster.sasl) if cluster.sasl else {}),
    }


def _tls_settings(tls: Tls) -> dict[str, Any]:
    pems = {"ssl.ca.pem": tls.roots, "ssl.certificate.pem": tls.certificate, "ssl.key.pem": tls.key}
    return {
        "enable.ssl.certificate.verification": tls.verify,
        "ssl.endpoint.identification.algorithm": "https" if tls.verify else "none",
        **{name: pem.read().decode(errors="replace") for name, pem in pems.items() if pem},
    }


def _sasl_settings(sasl: Sasl) -> dict[str, Any]:
    keep_secret(sasl.password)
    if sasl.mechanism == "OAUTHBEARER":
        return {"sasl.mechanism": sasl.mechanism, "oauth_cb": lambda _: (sasl.password, time.time() + _TOKEN_SECONDS)}
    return {"sasl.mechanism": sasl.mechanism, "sasl.username": sasl.username, "sasl.password": sasl.password}
