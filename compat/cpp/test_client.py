"""The C++ Remoting client, through the Python package `rocketmq`, whose wheel holds a build of it."""

import os
import queue
import time
import uuid

import pytest
import remoting
from rocketmq.client import Message, Producer, PullConsumer, PushConsumer, RecvMessage, SendStatus
from rocketmq.ffi import MessageModel

# This limit only ends a test that has failed.
PATIENCE_SECONDS = 90
RESET_OFFSETS = 222
SUCCESS, RECONSUME_LATER = 0, 1


@pytest.fixture
def topic():
    """Has one queue, and is the name of the test's group too."""
    name = f"cpp-{uuid.uuid4().hex}"
    # A consumer that finds no retry topic looks again only after 30 s.
    for each in (name, f"%RETRY%{name}"):
        remoting.create_topic(each, "NORMAL", queues=1)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not remoting.has_route(each):
            assert time.monotonic() < deadline
    return name


@pytest.fixture(scope="module")
def producer():
    producer = Producer("producers", timeout=20_000)
    producer.set_namesrv_addr(os.environ["NAMESRV_ADDR"])
    with producer:
        yield producer


@pytest.fixture
def consume(topic):
    """Starts a push consumer, and gives the queue of the bodies that it gets."""
    consumers = []

    def start(tags="*", succeeds=lambda message: True, **options):
        received = queue.Queue()

        def listen(_, handle):
            message = RecvMessage(handle)
            received.put(message.body.decode())
            return SUCCESS if succeeds(message) else RECONSUME_LATER

        consumer = PushConsumer(topic, **options)
        consumer.set_namesrv_addr(os.environ["NAMESRV_ADDR"])
        consumer.set_instance_name(topic)
        consumer.set_thread_count(1)
        consumer.subscribe(topic, None, tags)
        # The package's own listener raises through C when a message fails, which leaves its verdict to chance.
        consumer._register_callback(listen)
        consumer.start()
        consumers.append(consumer)
        return received

    yield start
    for consumer in consumers:
        consumer.shutdown()


def message(topic, body, tag=""):
    message = Message(topic)
    message.set_body(body)
    message.set_tags(tag)
    return message


def take(received, count):
    return [received.get(timeout=PATIENCE_SECONDS) for _ in range(count)]


def pull_all(topic):
    consumer = PullConsumer(topic)
    consumer.set_namesrv_addr(os.environ["NAMESRV_ADDR"])
    with consumer:
        return [message.body.decode() for message in consumer.pull(topic)]


def reset(topic, offset):
    fields = {"group": topic, "topic": topic, "timestamp": 0, "isForce": "true", "queueId": 0, "offset": offset}
    remoting.tell_broker(RESET_OFFSETS, fields)


def test_push_consumer_gets_its_tags_whether_compressed_or_not(topic, producer, consume):
    large = "large" * 2000
    for body, tag in [("other", "other"), ("small", "red"), (large, "blue")]:
        assert producer.send_sync(message(topic, body, tag)).status == SendStatus.OK
    assert take(consume("red || blue"), 2) == ["small", large]


def test_failed_message_returns(topic, producer, consume):
    producer.send_sync(message(topic, "again"))
    assert take(consume(succeeds=lambda message: message.reconsume_times == 1), 2) == ["again", "again"]


def test_orderly_consumer_locks_its_queue(topic, producer, consume):
    steps = ["placed", "paid", "shipped"]
    for step in steps:
        producer.send_orderly(message(topic, step), arg=1)
    assert take(consume(orderly=True), 3) == steps
    assert not remoting.lock(topic, "rival", topic)
    assert remoting.lock(f"{topic}-others", "rival", topic)


def test_pull_consumer_reads_what_was_sent(topic, producer):
    producer.send_sync(message(topic, "pulled"))
    assert pull_all(topic) == ["pulled"]


@pytest.mark.skipif(os.environ["SERVER"] == "apache", reason="Apache reads batch=1 as false, and stores one message")
def test_batch_becomes_its_messages(topic, producer):
    producer.send_batch([message(topic, "first"), message(topic, "second")])
    assert pull_all(topic) == ["first", "second"]


def test_reset_replays(topic, producer, consume):
    producer.send_sync(message(topic, "once more"))
    received = consume()
    assert take(received, 1) == ["once more"]
    # The pull that follows this message carries a commit, which the client keeps through the reset.
    producer.send_sync(message(topic, "second"))
    assert take(received, 1) == ["second"]
    reset(topic, 0)
    # Apache holds the waiting pull until a message comes.
    producer.send_sync(message(topic, "last"))
    while take(received, 1) != ["once more"]:
        pass


def test_reset_reaches_a_broadcasting_member(topic, producer, consume):
    producer.send_sync(message(topic, "before the start"))
    received = consume(message_model=MessageModel.BROADCASTING)
    producer.send_sync(message(topic, "after the start"))
    assert take(received, 1) == ["after the start"]
    reset(topic, 0)
    producer.send_sync(message(topic, "last"))
    while take(received, 1) != ["before the start"]:
        pass
