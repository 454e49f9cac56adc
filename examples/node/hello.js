// Sends a message and receives it, with Apache RocketMQ's gRPC SDK. Start `ogive`, then:
//
//   npm install
//   node hello.js [HOST:PORT]
const { Producer, SimpleConsumer } = require('rocketmq-client-nodejs');

const server = { endpoints: process.argv[2] ?? '127.0.0.1:8081', namespace: '', requestTimeout: 10_000 };

async function main() {
  const producer = new Producer(server);
  await producer.startup();
  await producer.send({ topic: 'greetings', body: Buffer.from('Hello, Node') });
  await producer.shutdown();

  const subscriptions = new Map([['greetings', '*']]);
  const consumer = new SimpleConsumer({ ...server, consumerGroup: 'greeters', subscriptions, awaitDuration: 2000 });
  await consumer.startup();
  // Each call asks one shard. A message that is not acknowledged within 30 seconds is delivered again.
  let messages;
  do {
    messages = await consumer.receive(16, 30_000);
  } while (messages.length === 0);
  for (const message of messages) {
    console.log(`received: ${message.body}`);
    await consumer.ack(message);
  }
  await consumer.shutdown();
}

main();
