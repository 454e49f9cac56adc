// The paths on which the Node SDK differs from the Java one, whose suite covers the rest.
const assert = require('node:assert/strict');
const { execFile } = require('node:child_process');
const { describe, it } = require('node:test');
const { setTimeout: pause } = require('node:timers/promises');
const { promisify } = require('node:util');
const { ConsumeResult, FilterExpression, Producer, PushConsumer, SimpleConsumer } = require('rocketmq-client-nodejs');
const { FilterType, TransactionResolution } = require('rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb');
const remoting = require('./remoting');

const LONG_MILLIS = 600_000;
// The defaults, but with patience for a busy machine.
const server = { endpoints: process.env.GRPC_ADDR, namespace: '', requestTimeout: 20_000 };
let topics = 0;

/** Leaves a test out of a run against Apache, which does this instead. */
const ogiveOnly = (instead) => ({ skip: process.env.SERVER !== 'ogive' && `Apache ${instead}` });

/** Waits until the call returns something, and returns that. */
async function eventually(call) {
  const deadline = Date.now() + 90_000;
  for (;;) {
    const result = await call();
    if (result) return result;
    assert.ok(Date.now() < deadline, 'gave up waiting');
    await pause(50);
  }
}

const receive = (consumer) => eventually(async () => (await consumer.receive(1, LONG_MILLIS))[0]);

/** A topic and a group that no other test uses, and clients that end with the test. */
async function scenario(test, { type = 'NORMAL', queues = 1, checker } = {}) {
  const topic = `topic-${++topics}`;
  const group = `${topic}-group`;
  await remoting.createTopic(topic, type, queues);
  await eventually(() => remoting.hasRoute(topic));

  async function start(client) {
    await client.startup();
    // Not awaited: a consumer first sits out its long poll.
    test.after(() => void client.shutdown());
    return client;
  }

  const subscribed = (source, filter = '*') =>
    ({ ...server, consumerGroup: group, subscriptions: new Map([[source, filter]]) });
  const consumer = (filter, source = topic, consumerGroup = group) =>
    start(new SimpleConsumer({ ...subscribed(source, filter), consumerGroup, awaitDuration: 2000 }));
  const producer = await start(new Producer({ ...server, topic, checker }));
  return {
    topic, group, producer, consumer,
    send: (body, fields, transaction) => producer.send({ topic, body: Buffer.from(body), ...fields }, transaction),

    /** Starts a push consumer, and returns the array to which it adds each body. */
    async listen(succeeds) {
      const bodies = [];
      function consume(message) {
        bodies.push(`${message.body}`);
        return succeeds(`${message.body}`) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
      }
      await start(new PushConsumer({ ...subscribed(topic), messageListener: { consume } }));
      return bodies;
    },

    async deadLetter() {
      await eventually(() => remoting.hasRoute(`%DLQ%${group}`));
      return receive(await consumer('*', `%DLQ%${group}`, `${group}-undertakers`));
    },
  };
}

describe('the Node SDK', { concurrency: true, timeout: 150_000 }, () => {
  it('receives every field', async (test) => {
    const { topic, send, consumer } = await scenario(test);
    const receipt = await send('grüße', { tag: 'paid', keys: ['k1'], properties: new Map([['city', '杭州']]) });
    const message = await receive(await consumer());
    assert.deepEqual([message.messageId, message.topic], [receipt.messageId, topic]);
    assert.deepEqual([`${message.body}`, message.tag, message.keys], ['grüße', 'paid', ['k1']]);
    assert.equal(message.properties.get('city'), '杭州');
    assert.equal(message.deliveryAttempt, 1);
    assert.ok(!message.corrupted, 'the digest is wrong');
  });

  it('receives a compressed Remoting message', ogiveOnly('labels zlib as gzip'), async (test) => {
    const { topic, consumer } = await scenario(test);
    const body = 'compressible '.repeat(10_000);
    await remoting.sendCompressed(topic, body);
    const message = await receive(await consumer());
    assert.equal(`${message.body}`, body);
    assert.ok(!message.corrupted, 'the digest is wrong');
  });

  it('filters by SQL', async (test) => {
    const { send, consumer } = await scenario(test);
    for (const amount of ['5', '50']) await send(amount, { properties: new Map([['amount', amount]]) });
    const message = await receive(await consumer(new FilterExpression('amount > 10', FilterType.SQL)));
    assert.equal(`${message.body}`, '50');
  });

  it('gets a message again after shortening its invisible time', async (test) => {
    const { send, consumer } = await scenario(test);
    await send('twice');
    const reader = await consumer();
    await reader.changeInvisibleDuration(await receive(reader), 1000);
    const again = await receive(reader);
    assert.deepEqual([`${again.body}`, again.deliveryAttempt], ['twice', 2]);
    await reader.ack(again);
  });

  it('retries and dead-letters in a push consumer', async (test) => {
    const { group, send, listen, deadLetter } = await scenario(test);
    await remoting.createGroup(group, { retryMaxTimes: 1 });
    await send('good');
    const poison = await send('poison');
    const bodies = await listen((body) => body === 'good');
    assert.equal((await deadLetter()).messageId, poison.messageId);
    assert.deepEqual(bodies.toSorted(), ['good', 'poison', 'poison']);
  });

  it('backs off before a retry', ogiveOnly('sends a policy that this SDK does not read'), async (test) => {
    const { send, listen } = await scenario(test);
    await send('flaky');
    const times = [];
    await listen(() => times.push(Date.now()) > 1);
    await eventually(() => times.length > 1);
    assert.ok(times[1] - times[0] >= 1000, `it came again after ${times[1] - times[0]} ms`);
  });

  it('starts with many topics', ogiveOnly('creates no topic over gRPC'), async (test) => {
    const producer = new Producer({ ...server, topics: Array.from({ length: 30 }, (_, i) => `many-${i}`) });
    await producer.startup();
    test.after(() => producer.shutdown());
    assert.ok((await producer.send({ topic: 'many-29', body: Buffer.from('hello') })).messageId);
  });

  it('dead-letters a FIFO message and goes on', async (test) => {
    const { group, send, listen, deadLetter } = await scenario(test, { type: 'FIFO' });
    await remoting.createGroup(group, { retryMaxTimes: 0, consumeMessageOrderly: true });
    for (const body of ['first', 'poison', 'last']) await send(body, { messageGroup: 'g' });
    const bodies = await listen((body) => body !== 'poison');
    await eventually(() => bodies.length >= 3);
    assert.deepEqual(bodies, ['first', 'poison', 'last']);
    assert.equal(`${(await deadLetter()).body}`, 'poison');
  });

  it('delays a message, or recalls it', async (test) => {
    const { topic, producer, send, consumer } = await scenario(test, { type: 'DELAY' });
    const reader = await consumer();
    const due = Date.now() + 12_000;
    const recalled = await send('recalled', { deliveryTimestamp: new Date(due) });
    assert.equal((await producer.recallMessage(topic, recalled.recallHandle)).messageId, recalled.messageId);
    await send('kept', { deliveryTimestamp: new Date(due + 2000) });
    assert.equal(`${(await receive(reader)).body}`, 'kept');
    // Apache rounds the time down to a second.
    assert.ok(Date.now() >= due + 1000, 'it came early');
  });

  it('commits a transaction when it is asked about it', async (test) => {
    // The sender's own rollback would be refused if a check had decided that message first.
    const { COMMIT, TRANSACTION_RESOLUTION_UNSPECIFIED: UNSURE } = TransactionResolution;
    const checker = { check: async ({ body }) => (`${body}` === 'open' ? COMMIT : UNSURE) };
    const { producer, send, consumer } = await scenario(test, { type: 'TRANSACTION', checker });
    const undone = producer.beginTransaction();
    await send('rolled back', {}, undone);
    await undone.rollback();
    await send('open', {}, producer.beginTransaction());
    assert.equal(`${(await receive(await consumer())).body}`, 'open');
  });

  it('runs the example', ogiveOnly('creates no topic over gRPC'), async () => {
    const example = `${__dirname}/../../examples/node/hello.js`;
    const env = { ...process.env, NODE_PATH: `${__dirname}/node_modules` };
    const { stdout } = await promisify(execFile)(process.execPath, [example, server.endpoints], { env });
    assert.match(stdout, /received: Hello, Node/);
  });
});
