"""Writes and reads Avro with Confluent's own client, for `kafka_avro.rs`.

Usage: confluent.py BROKER REGISTRY_SETTINGS (write TOPIC | read TOPIC COUNT ...)
"""

import json
import sys
from datetime import date, datetime, time, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext


def record(name: str, /, **fields: Any) -> dict[str, Any]:
    """A field is its type, or a tuple of its type and its other attributes."""
    pairs = {key: it if isinstance(it, tuple) else (it, {}) for key, it in fields.items()}
    listed = [{"name": key, "type": kind, **more} for key, (kind, more) in pairs.items()]
    return {"type": "record", "name": name, "namespace": "shop", "fields": listed}


def logical(base: str, name: str, **more: int) -> dict[str, Any]:
    return {"type": base, "logicalType": name, **more}


MONEY = logical("bytes", "decimal", precision=30, scale=2)
CUSTOMER = record("Customer", name="string", referrer=["null", "Customer"])
SHARED = {
    "at": logical("long", "timestamp-millis"),
    "day": logical("int", "date"),
    "time": logical("long", "time-micros"),
    "uuid": logical("string", "uuid"),
    "state": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
    "tags": {"type": "map", "values": ["null", "double", "boolean"]},
    "customer": "shop.Customer",
}
FIRST = record(
    "Order",
    qty="int",
    note=("string", {"default": "none"}),
    items={"type": "array", "items": record("Item", price=MONEY)},
    **SHARED,
)
SECOND = record(
    "Order",
    **SHARED,
    currency=("string", {"default": "EUR"}),
    quantity=("long", {"aliases": ["qty"]}),
    items={"type": "array", "items": record("Item", price=MONEY, off=("int", {"default": 0}))},
)
ORDER = {
    "at": datetime(2026, 3, 1, 9, 30, 0, 250_000, timezone.utc),
    "day": date(1969, 7, 20),
    "time": time(23, 59, 59, 1),
    "uuid": UUID(int=1),
    "state": "PAID",
    "tags": {"a": None, "b": 0.5, "c": True},
    "customer": {"name": "Zoë", "referrer": {"name": "Ann", "referrer": None}},
}


def write(broker: str, registry: Any, topic: str) -> None:
    registry.register_schema("customer", Schema(json.dumps(CUSTOMER), "AVRO"))
    references = [SchemaReference("shop.Customer", "customer", 1)]
    keys = AvroSerializer(registry, json.dumps(record("Key", id="long")))
    producer = Producer({"bootstrap.servers": broker})
    large = Decimal("-12345678901234567890123456.78")
    orders = [
        (FIRST, {"qty": 3, "note": "gift", "items": [{"price": Decimal("12.50")}]}),
        (SECOND, {"quantity": 2**40, "currency": "JPY", "items": [{"price": large, "off": 5}]}),
    ]
    for number, (schema, own) in enumerate(orders):
        values = AvroSerializer(registry, Schema(json.dumps(schema), "AVRO", references))
        producer.produce(
            topic,
            key=keys({"id": number}, SerializationContext(topic, MessageField.KEY)),
            value=values(ORDER | own, SerializationContext(topic, MessageField.VALUE)),
            headers={"trace": f"t{number}"},
        )
    assert producer.flush(60) == 0


def read(broker: str, registry: Any, topic: str, count: int) -> None:
    """Prints the key, value, headers and timestamp of each record."""
    decode = AvroDeserializer(registry)
    consumer = Consumer({"bootstrap.servers": broker, "group.id": "python"})
    consumer.assign([TopicPartition(topic, 0, 0)])
    for _ in range(count):
        message: Any = consumer.poll(60)
        key = decode(message.key(), SerializationContext(topic, MessageField.KEY))
        value = decode(message.value(), SerializationContext(topic, MessageField.VALUE))
        parts = [key, value, message.headers(), message.timestamp()[1]]
        print(json.dumps(parts, default=str))
    consumer.close()


def main(broker: str, settings: str, command: str, *topics: str) -> None:
    registry = SchemaRegistryClient(json.loads(settings))
    if command == "write":
        write(broker, registry, topics[0])
        return
    for topic, count in zip(topics[::2], topics[1::2], strict=True):
        read(broker, registry, topic, int(count))


if __name__ == "__main__":
    main(*sys.argv[1:])
