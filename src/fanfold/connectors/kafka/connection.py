"""Opens a producer's or a consumer's client, with librdkafka's settings for a cluster."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import KafkaException

from fanfold.base.errors import Abort
from fanfold.base.secrets import keep_secret
from fanfold.connectors.kafka.monitor import Monitor
from fanfold.connectors.kafka.settings import KafkaCluster, Sasl
from fanfold.connectors.tls import Tls

ClientT = TypeVar("ClientT")
_TOKEN_SECONDS = 3600


def connect(
    client: Callable[[Any], ClientT], cluster: KafkaCluster, monitor: Monitor, settings: dict[str, Any]
) -> ClientT:
    try:
        return client(cluster_settings(cluster) | monitor.callbacks() | settings)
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
