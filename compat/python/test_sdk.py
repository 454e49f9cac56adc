"""The paths on which the Python SDK differs from the Java one, whose suite covers the rest."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import remoting
from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    SimpleConsumer,
    TransactionChecker,
    TransactionResolution,
)
from rocketmq.grpc_protocol import FilterType
from rocketmq.v5.exception.client_exception import InternalErrorException

LONG_SECONDS = 600
ON_APACHE = os.environ["SERVER"] == "apache"
ogive_only = pytest.mark.skipif(ON_APACHE, reason="Apache creates no topic over gRPC")


def eventually(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


class Scenario:
    """A topic and a group that no other test uses, and clients that end with the test."""

    def __init__(self, request):
        self.request = request
        self.topic = request.node.name
        self.group = f"{self.topic}-group"
        # The defaults, but with patience for a busy machine.
        self.server = ClientConfiguration(os.environ["GRPC_ADDR"], Credentials(), request_timeout=20)

    def create_topic(self, message_type="NORMAL", queues=1):
        remoting.create_topic(self.topic, message_type, queues)
        eventually(lambda: remoting.has_route(self.topic))

    def start(self, client):
        client.startup()
        self.request.addfinalizer(client.shutdown)
        return client

    def producer(self, **options):
        return self.start(Producer(self.server, [self.topic], **options))

    def consumer(self, *expression, topic=None, group=None):
        subscription = {topic or self.topic: FilterExpression(*expression)}
        return self.start(SimpleConsumer(self.server, group or self.group, subscription, await_duration=2))

    def listen(self, succeeds):
        """Starts a push consumer, and returns the list to which it adds each body and attempt."""
        calls = []

        class Listener(MessageListener):
            def consume(self, message):
                calls.append((message.body, message.delivery_attempt))
                return ConsumeResult.SUCCESS if succeeds(message) else ConsumeResult.FAILURE

        self.start(PushConsumer(self.server, self.group, Listener(), {self.topic: FilterExpression()}))
        return calls

    def message(self, body, **fields):
        message = Message()
        for name, value in {"topic": self.topic, "body": body, **fields}.items():
            setattr(message, name, value)
        return message

    def dead_letter(self):
        letters = f"%DLQ%{self.group}"
        eventually(lambda: remoting.has_route(letters))
        return receive(self.consumer(topic=letters, group=f"{self.group}-undertakers"))


@pytest.fixture
def it(request):
    return Scenario(request)


def receive(consumer):
    messages = []

    def ask():
        # The SDK does not wait for its settings to arrive, and Apache fails every receive until they have.
        with contextlib.suppress(*[InternalErrorException] if ON_APACHE else []):
            messages.extend(consumer.receive(1, LONG_SECONDS) or [])
        return messages

    eventually(ask)
    return messages[0]


def test_every_field_arrives(it):
    it.create_topic()
    sent = it.message("grüße".encode(), tag="paid", keys="k1")
    sent.add_property("city", "杭州")
    receipt = it.producer().send(sent)

    message = receive(it.consumer())
    assert (message.message_id, message.topic) == (receipt.message_id, it.topic)
    assert (message.body.decode(), message.tag, list(message.keys)) == ("grüße", "paid", ["k1"])
    assert message.properties["city"] == "杭州"
    assert message.delivery_attempt == 1
    assert not message.corrupted


def test_compressed_remoting_message_arrives(it):
    it.create_topic()
    body = b"compressible " * 10_000
    remoting.send_compressed(it.topic, body)
    message = receive(it.consumer())
    assert message.body == body
    assert not message.corrupted


def test_sql_filter_selects(it):
    it.create_topic()
    producer = it.producer()
    for amount in ("5", "50"):
        message = it.message(amount.encode())
        message.add_property("amount", amount)
        producer.send(message)
    assert receive(it.consumer("amount > 10", FilterType.SQL)).body == b"50"


def test_message_returns_after_its_invisible_time_is_shortened(it):
    it.create_topic()
    it.producer().send(it.message(b"twice"))
    consumer = it.consumer()
    consumer.change_invisible_duration(receive(consumer), 1)
    again = receive(consumer)
    assert (again.body, again.delivery_attempt) == (b"twice", 2)
    consumer.ack(again)


def test_push_consumer_retries_and_dead_letters(it):
    it.create_topic()
    remoting.create_group(it.group, retries=1)
    producer = it.producer()
    producer.send(it.message(b"good"))
    poison = producer.send(it.message(b"poison"))
    calls = it.listen(lambda message: message.body == b"good")
    assert it.dead_letter().message_id == poison.message_id
    assert sorted(calls) == [(b"good", 1), (b"poison", 1), (b"poison", 2)]


def test_fifo_push_consumer_dead_letters_and_goes_on(it):
    it.create_topic("FIFO")
    remoting.create_group(it.group, retries=1, fifo=True)
    producer = it.producer()
    for body in (b"first", b"poison", b"last"):
        producer.send(it.message(body, message_group="g"))
    calls = it.listen(lambda message: message.body != b"poison")
    eventually(lambda: len(calls) >= 4)
    assert [body for body, _ in calls] == [b"first", b"poison", b"poison", b"last"]
    assert it.dead_letter().body == b"poison"


def test_delayed_message_waits_unless_it_is_recalled(it):
    it.create_topic("DELAY")
    producer, consumer = it.producer(), it.consumer()
    due = int(time.time()) + 13
    recalled = producer.send(it.message(b"recalled", delivery_timestamp=due))
    assert producer.recall_message(it.topic, recalled.recall_handle) == recalled.message_id
    producer.send(it.message(b"kept", delivery_timestamp=due + 1))
    assert receive(consumer).body == b"kept"
    assert time.time() >= due


def test_unsure_checker_is_asked_again(it):
    it.create_topic("TRANSACTION")
    asked = []

    class Checker(TransactionChecker):
        def check(self, message):
            asked.append(message.body)
            sure = len(asked) > 1
            return TransactionResolution.COMMIT if sure else TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED

    producer = it.producer(checker=Checker())
    producer.send(it.message(b"open"), producer.begin_transaction())
    assert receive(it.consumer()).body == b"open"
    assert asked[:2] == [b"open", b"open"]


def test_several_addresses_can_be_given(it):
    address = os.environ["GRPC_ADDR"]
    it.server = ClientConfiguration(f"{address};{address.rpartition(':')[0]}:1", Credentials(), request_timeout=20)
    it.create_topic()
    it.producer().send(it.message(b"either way"))
    assert receive(it.consumer()).body == b"either way"


@ogive_only
def test_example_runs():
    example = Path(__file__).parents[2] / "examples/python/hello.py"
    printed = subprocess.check_output([sys.executable, example, os.environ["GRPC_ADDR"]], text=True, timeout=90)
    assert "received: Hello, Python" in printed
