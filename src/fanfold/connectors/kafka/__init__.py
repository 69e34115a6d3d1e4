"""Kafka, in and out, at least once. confluent-kafka is imported only when a connection is opened."""

from fanfold.connectors.kafka.ports import KafkaSink, KafkaSource, produce
from fanfold.connectors.kafka.settings import (
    KafkaCluster,
    KafkaMessage,
    KafkaRecord,
    KafkaSend,
    ProducerOptions,
    Sasl,
    Subscription,
)

__all__ = [
    "KafkaCluster",
    "KafkaMessage",
    "KafkaRecord",
    "KafkaSend",
    "KafkaSink",
    "KafkaSource",
    "ProducerOptions",
    "Sasl",
    "Subscription",
    "produce",
]
