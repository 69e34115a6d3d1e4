"""Consumes from and produces to Kafka, at least once. confluent-kafka is imported only to open a connection."""

from fanfold.connectors.kafka.ports import KafkaSink, KafkaSource, produce, producer_of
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
    "producer_of",
]
