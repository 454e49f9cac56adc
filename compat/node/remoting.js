// What the SDK cannot do, as Remoting requests: create topics and groups, and send a compressed message.
const assert = require('node:assert/strict');
const net = require('node:net');
const zlib = require('node:zlib');

const [SEND, UPDATE_TOPIC, GET_ROUTE, UPDATE_GROUP] = [10, 17, 105, 200];
const COMPRESSED = 1;

/** Returns the reply's code. */
async function call(address, code, fields, body = Buffer.alloc(0)) {
  const extFields = Object.fromEntries(Object.entries(fields).map(([name, value]) => [name, `${value}`]));
  const header = Buffer.from(JSON.stringify({ code, language: 'OTHER', version: 475, extFields }));
  const lengths = Buffer.alloc(8);
  lengths.writeUInt32BE(4 + header.length + body.length);
  lengths.writeUInt32BE(header.length, 4);
  const [host, port] = address.split(':');
  const socket = net.connect(port, host);
  socket.write(Buffer.concat([lengths, header, body]));
  let reply = Buffer.alloc(0);
  for await (const chunk of socket) {
    reply = Buffer.concat([reply, chunk]);
    if (reply.length >= 4 && reply.length >= 4 + reply.readUInt32BE()) break;
  }
  return JSON.parse(reply.toString('utf8', 8, 8 + reply.readUInt32BE(4))).code;
}

async function tellBroker(code, fields, body) {
  assert.equal(await call(process.env.BROKER_ADDR, code, fields, body), 0);
}

exports.hasRoute = async (topic) => (await call(process.env.NAMESRV_ADDR, GET_ROUTE, { topic })) === 0;

exports.createTopic = (topic, type, queues) => tellBroker(UPDATE_TOPIC, {
  topic, defaultTopic: 'TBW102', attributes: `+message.type=${type}`,
  readQueueNums: queues, writeQueueNums: queues, perm: 6, topicFilterType: 'SINGLE_TAG', order: false,
});

exports.createGroup = (groupName, config) =>
  tellBroker(UPDATE_GROUP, {}, Buffer.from(JSON.stringify({ groupName, ...config })));

exports.sendCompressed = (topic, body) => tellBroker(SEND, {
  producerGroup: 'compressors', topic, defaultTopic: 'TBW102', defaultTopicQueueNums: 1,
  queueId: 0, sysFlag: COMPRESSED, flag: 0, bornTimestamp: Date.now(), properties: 'UNIQ_KEY\x01C0FFEE\x02',
}, zlib.deflateSync(body));
