"""Consumes from and publishes to message queues: NATS, MQTT, AMQP and Redis.

Each system has a module that declares its inputs and outputs, and a client that speaks to its server. All else is
shared: `link` reconnects, `source` acknowledges, and `outbox` keeps the order through an outage.
"""
