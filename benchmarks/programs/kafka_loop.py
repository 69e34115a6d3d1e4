"""The Kafka flow as a plain loop on confluent-kafka, until it is stopped: kafka_loop.py BROKERS."""

import json
import sys

from confluent_kafka import Consumer, Producer
from loops import kafka


def relay(brokers: str) -> None:
    cluster = {"bootstrap.servers": brokers}
    producer = Producer(cluster)
    consumer = Consumer(cluster | {"group.id": "bulk", "auto.offset.reset": "earliest", "enable.auto.commit": False})
    consumer.subscribe(["orders"])
    while True:
        if records := consumer.consume(1024, 0.1):
            for item in kafka(json.loads(record.value() or b"") for record in records):
                producer.produce("bulk", json.dumps(item), item["order"])
            producer.flush()
            consumer.commit()


if __name__ == "__main__":
    relay(sys.argv[1])
