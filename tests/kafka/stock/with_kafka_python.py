"""kafka-python, for driver.py."""

import logging
from functools import cached_property
from typing import Any

from driver import (
    Group,
    Options,
    Record,
    give_up,
    headers_of,
    tell,
    tell_record,
    to_bytes,
    until_next_line,
)
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec
from kafka.errors import KafkaConnectionError


class StopIfRefused(logging.Handler):
    """kafka-python only logs that it cannot sign in, and tries again."""

    def emit(self, record: logging.LogRecord) -> None:
        if "SaslAuthenticationFailed" in record.getMessage():
            give_up(record.getMessage())


class Client:
    def __init__(self, address: str, token: str | None = None, authority: str = "") -> None:
        self.settings: dict[str, Any] = {"bootstrap_servers": address}
        if token is not None:
            logging.getLogger("kafka").addHandler(StopIfRefused())
            self.settings |= {
                "security_protocol": "SASL_SSL",
                "sasl_mechanism": "PLAIN",
                "sasl_plain_username": "token",
                "sasl_plain_password": token,
                "ssl_cafile": authority,
            }

    @cached_property
    def admin(self) -> Any:
        return KafkaAdminClient(**self.settings)

    def produce(self, topic: str, records: list[Record], options: Options) -> None:
        named = {"codec": "compression_type", "idempotent": "enable_idempotence"}
        producer = KafkaProducer(**self.settings, **{named[it]: on for it, on in options.items()})
        results = [
            producer.send(
                topic,
                key=to_bytes(record["key"]),
                value=to_bytes(record["value"]),
                headers=headers_of(record),
                timestamp_ms=record["timestamp"],
            )
            for record in records
        ]
        for result in results:
            result.get()
        producer.close()

    def transact(self) -> None:
        KafkaProducer(**self.settings, transactional_id="t").init_transactions()

    def consume(self, topic: str, group: str, options: Options) -> None:
        settings = self.settings | {"group_id": group}
        if options.get("earliest"):
            settings["auto_offset_reset"] = "earliest"
        if options.get("brisk"):
            settings |= {"session_timeout_ms": 6000, "heartbeat_interval_ms": 300}
            settings["auto_commit_interval_ms"] = 500
        consumer, goes_on = KafkaConsumer(topic, **settings), until_next_line()
        held: list[int] = []
        while goes_on():
            try:
                batches = consumer.poll(timeout_ms=200)
            except KafkaConnectionError:
                # It passes on that a broker has died under some of its requests, and can go on.
                continue
            if held != (held := sorted(it.partition for it in consumer.assignment())):
                tell(assigned=held)
            for batch in batches.values():
                for it in batch:
                    tell_record(it.partition, it.key, it.value, it.headers, it.timestamp)
        consumer.close()

    def offset_at(self, topic: str, time: int) -> object:
        consumer, partition = KafkaConsumer(**self.settings), TopicPartition(topic, 0)
        found = consumer.offsets_for_times({partition: time})[partition]
        consumer.close()
        return found.offset

    def create_topic(self, topic: str, partitions: int, retention: str) -> None:
        terms = {"num_partitions": partitions, "configs": {"retention.ms": retention}}
        self.admin.create_topics({topic: terms})

    def topics(self) -> dict[str, int]:
        return {it["name"]: len(it["partitions"]) for it in self.admin.describe_topics()}

    def retention(self, topic: str) -> object:
        found = self.admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
        return found["topic"][topic]["retention.ms"]["value"]

    def delete_topic(self, topic: str) -> None:
        self.admin.delete_topics([topic])

    def groups(self) -> list[str]:
        return [it["group_id"] for it in self.admin.list_groups()]

    def describe_group(self, group: str) -> Group:
        found = self.admin.describe_groups([group])[group]
        parts = [it["member_assignment"] for it in found["members"] if it["member_assignment"]]
        held = [topic["partitions"] for it in parts for topic in it["assigned_partitions"]]
        return Group(state=found["group_state"], partitions=held)

    def lag(self, group: str) -> object:
        commits = self.admin.list_group_offsets(group)[group]
        ends = commits and self.admin.list_partition_offsets(
            dict.fromkeys(commits, OffsetSpec.LATEST)
        )
        return [ends[it].offset - commits[it].offset for it in commits]

    def delete_group(self, group: str) -> None:
        if (outcome := self.admin.delete_groups([group])[group]) != "OK":
            raise RuntimeError(outcome)
