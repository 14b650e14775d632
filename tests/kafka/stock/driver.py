"""Lets a test work a Kafka client: driver.py MODULE ADDRESS [TOKEN AUTHORITY].

Each line of stdin is a JSON array: a method of the module's `Client`, and its arguments. It is
answered with {"ok": result} or {"error": text}. Bytes are written as Latin-1 text.
"""

import importlib
import json
import os
import sys
import threading
from collections.abc import Callable, Iterable
from typing import TypedDict

Headers = Iterable[tuple[str, bytes | None]]


class Record(TypedDict):
    key: str | None
    value: str | None
    headers: list[tuple[str, str | None]]
    timestamp: int


class Options(TypedDict, total=False):
    """What differs from a client's default settings."""

    codec: str
    idempotent: bool
    earliest: bool
    brisk: bool
    cooperative: bool
    protocol: str


class Group(TypedDict):
    state: str
    partitions: list[list[int]]


def to_bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode("latin-1")


def to_text(data: bytes | None) -> str | None:
    return None if data is None else data.decode("latin-1")


def headers_of(record: Record) -> list[tuple[str, bytes | None]]:
    return [(name, to_bytes(value)) for name, value in record["headers"]]


def tell(**fields: object) -> None:
    sys.stdout.write(json.dumps(fields) + "\n")
    sys.stdout.flush()


def give_up(error: str) -> None:
    """Fails the present call from any thread, and ends the process."""
    tell(error=error)
    os._exit(0)


def tell_record(
    partition: int, key: bytes | None, value: bytes | None, headers: Headers, timestamp: int
) -> None:
    shown = [(name, to_text(data)) for name, data in headers]
    record = Record(key=to_text(key), value=to_text(value), headers=shown, timestamp=timestamp)
    tell(record=record, partition=partition)


def until_next_line() -> Callable[[], bool]:
    """Gives a test that holds until another line comes on stdin."""
    reader = threading.Thread(target=sys.stdin.readline, daemon=True)
    reader.start()
    return reader.is_alive


def main(module: str, *place: str) -> None:
    client = importlib.import_module(module).Client(*place)
    while line := sys.stdin.readline():
        method, *arguments = json.loads(line)
        try:
            tell(ok=getattr(client, method)(*arguments))
        except Exception as error:  # noqa: BLE001 (the test judges every failure)
            tell(error=repr(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
