"""What the SDK cannot do, as Remoting requests: create topics and groups, lock, and send a compressed message."""

import json
import os
import socket
import struct
import time
import zlib

SEND, UPDATE_TOPIC, LOCK, GET_ROUTE, UPDATE_GROUP = 10, 17, 41, 105, 200
COMPRESSED = 1


def call(address: str, code: int, fields: dict[str, object], body: bytes = b"") -> tuple[int, bytes]:
    """Returns the reply's code and body."""
    extra = {name: str(value) for name, value in fields.items()}
    header = json.dumps({"code": code, "language": "PYTHON", "version": 475, "extFields": extra}).encode()
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection, connection.makefile("rb") as reply:
        connection.sendall(struct.pack(">II", 4 + len(header) + len(body), len(header)) + header + body)
        size, length = struct.unpack(">II", reply.read(8))
        return int(json.loads(reply.read(length))["code"]), reply.read(size - 4 - length)


def tell_broker(code: int, fields: dict[str, object], body: bytes = b"") -> bytes:
    status, answer = call(os.environ["BROKER_ADDR"], code, fields, body)
    assert status == 0
    return answer


def has_route(topic: str) -> bool:
    return call(os.environ["NAMESRV_ADDR"], GET_ROUTE, {"topic": topic})[0] == 0


def create_topic(topic: str, message_type: str, queues: int) -> None:
    shape = {"readQueueNums": queues, "writeQueueNums": queues, "perm": 6, "topicFilterType": "SINGLE_TAG"}
    names = {"topic": topic, "defaultTopic": "TBW102", "attributes": f"+message.type={message_type}"}
    tell_broker(UPDATE_TOPIC, {**shape, **names, "order": "false"})


def create_group(group: str, *, retries: int, fifo: bool = False) -> None:
    """The group backs off for a second."""
    policy = {"type": "CUSTOMIZED", "customizedRetryPolicy": {"next": [1000] * 18}}
    config = {"groupName": group, "retryMaxTimes": retries, "consumeMessageOrderly": fifo, "groupRetryPolicy": policy}
    tell_broker(UPDATE_GROUP, {}, json.dumps(config).encode())


def lock(group: str, client: str, topic: str) -> bool:
    """Returns whether the client was granted the topic's first queue."""
    queue = {"topic": topic, "brokerName": "broker-a", "queueId": 0}
    request = {"consumerGroup": group, "clientId": client, "mqSet": [queue]}
    return bool(json.loads(tell_broker(LOCK, {}, json.dumps(request).encode()))["lockOKMQSet"])


def send_compressed(topic: str, body: bytes) -> None:
    names = {"producerGroup": "compressors", "topic": topic, "defaultTopic": "TBW102", "defaultTopicQueueNums": 1}
    message = {"queueId": 0, "sysFlag": COMPRESSED, "flag": 0, "bornTimestamp": int(time.time() * 1000)}
    tell_broker(SEND, {**names, **message, "properties": "UNIQ_KEY\x01C0FFEE\x02"}, zlib.compress(body))
