"""confluent-kafka, which is librdkafka, for driver.py."""

from functools import cached_property
from typing import Any

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec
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


def stop_if_refused(error: KafkaError) -> None:
    """librdkafka only reports that it cannot sign in, and tries again."""
    if error.code() == KafkaError._AUTHENTICATION:
        give_up(repr(error))


class Client:
    def __init__(self, address: str, token: str | None = None, authority: str = "") -> None:
        self.settings: dict[str, Any] = {"bootstrap.servers": address}
        if token is not None:
            self.settings |= {
                "security.protocol": "SASL_SSL",
                "sasl.mechanism": "PLAIN",
                "sasl.username": "token",
                "sasl.password": token,
                "ssl.ca.location": authority,
                "error_cb": stop_if_refused,
            }

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient(self.settings)

    def produce(self, topic: str, records: list[Record], options: Options) -> None:
        named = {"codec": "compression.type", "idempotent": "enable.idempotence"}
        producer = Producer(self.settings | {named[name]: it for name, it in options.items()})
        errors: list[KafkaError | None] = []
        for record in records:
            producer.produce(
                topic,
                key=to_bytes(record["key"]),
                value=to_bytes(record["value"]),
                headers=list(headers_of(record)),
                timestamp=record["timestamp"],
                on_delivery=lambda error, _: errors.append(error),
            )
        producer.flush()
        for error in filter(None, errors):
            raise KafkaException(error)

    def transact(self) -> None:
        Producer(self.settings | {"transactional.id": "t"}).init_transactions()

    def consume(self, topic: str, group: str, options: Options) -> None:
        settings = self.settings | {"group.id": group}
        if options.get("earliest"):
            settings["auto.offset.reset"] = "earliest"
        if options.get("brisk"):
            settings |= {"session.timeout.ms": 6000, "heartbeat.interval.ms": 300}
            settings["auto.commit.interval.ms"] = 500
        if options.get("cooperative"):
            settings["partition.assignment.strategy"] = "cooperative-sticky"
        if "protocol" in options:
            settings["group.protocol"] = options["protocol"]
        consumer, goes_on = Consumer(settings), until_next_line()
        held: list[int] = []
        consumer.subscribe([topic])
        while goes_on():
            message: Any = consumer.poll(0.05)
            if held != (held := sorted(it.partition for it in consumer.assignment())):
                tell(assigned=held)
            if message is not None and message.error():
                raise KafkaException(message.error())
            if message is not None:
                headers, (_, time) = message.headers() or [], message.timestamp()
                tell_record(message.partition(), message.key(), message.value(), headers, time)
        consumer.close()

    def offset_at(self, topic: str, time: int) -> int:
        consumer = Consumer(self.settings | {"group.id": "unused"})
        (found,) = consumer.offsets_for_times([TopicPartition(topic, 0, time)])
        consumer.close()
        return found.offset

    def create_topic(self, topic: str, partitions: int, retention: str) -> None:
        new = NewTopic(topic, partitions, 1, config={"retention.ms": retention})
        self.admin.create_topics([new])[topic].result()

    def topics(self) -> dict[str, int]:
        return {name: len(it.partitions) for name, it in self.admin.list_topics().topics.items()}

    def retention(self, topic: str) -> object:
        resource = ConfigResource(ConfigResource.Type.TOPIC, topic)
        return self.admin.describe_configs([resource])[resource].result()["retention.ms"].value

    def delete_topic(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result()

    def groups(self) -> list[str]:
        return [it.group_id for it in self.admin.list_consumer_groups().result().valid]

    def describe_group(self, group: str) -> Group:
        found = self.admin.describe_consumer_groups([group])[group].result()
        held = [[part.partition for part in it.assignment.topic_partitions] for it in found.members]
        return Group(state=found.state.name.title(), partitions=held)

    def lag(self, group: str) -> list[int]:
        asked = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        commits = asked[group].result().topic_partitions
        ends = (
            self.admin.list_offsets({it: OffsetSpec.latest() for it in commits}) if commits else {}
        )
        return [ends[it].result().offset - it.offset for it in commits]

    def delete_group(self, group: str) -> None:
        self.admin.delete_consumer_groups([group])[group].result()
