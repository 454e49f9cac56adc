"""Sends a message and receives it, with Apache RocketMQ's gRPC SDK. Start `ogive`, then:

pip install -r requirements.txt
python hello.py [HOST:PORT]
"""

import sys

from rocketmq import ClientConfiguration, Credentials, FilterExpression, Message, Producer, SimpleConsumer


def send(server: ClientConfiguration) -> None:
    producer = Producer(server, ["greetings"])
    producer.startup()
    try:
        message = Message()
        message.topic = "greetings"
        message.body = b"Hello, Python"
        producer.send(message)
    finally:
        producer.shutdown()


def receive(server: ClientConfiguration) -> None:
    consumer = SimpleConsumer(server, "greeters", {"greetings": FilterExpression()}, await_duration=2)
    consumer.startup()
    try:
        # Each call asks one shard. A message that is not acknowledged within 30 seconds is delivered again.
        while not (messages := consumer.receive(16, 30)):
            pass
        for message in messages:
            print("received:", message.body.decode())
            consumer.ack(message)
    finally:
        consumer.shutdown()


if __name__ == "__main__":
    address = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:8081"
    server = ClientConfiguration(address, Credentials(), request_timeout=10)
    send(server)
    receive(server)
