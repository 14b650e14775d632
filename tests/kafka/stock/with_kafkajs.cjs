// Lets a test work KafkaJS, as driver.py does in Python: with_kafkajs.cjs ADDRESS [TOKEN AUTHORITY]
'use strict';

const { readFileSync } = require('node:fs');
const { createInterface } = require('node:readline');
const { AssignerProtocol, CompressionTypes, ConfigResourceTypes, Kafka } = require('kafkajs');

/**
 * @typedef {string | null} Bytes Written as Latin-1 text.
 * @typedef {{key: Bytes, value: Bytes, headers: [string, Bytes][], timestamp: number}} Record
 * @typedef {{codec?: string, idempotent?: boolean, byKey?: boolean, earliest?: boolean, brisk?: boolean}} Options
 */

const [address, token, authority] = process.argv.slice(2);
const kafka = new Kafka({
  brokers: [address],
  // Its log would go to stdout, among the answers.
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
  ...(token && {
    ssl: { ca: readFileSync(authority) },
    sasl: { mechanism: 'plain', username: 'token', password: token },
  }),
});
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

/** @type {(fields: object) => void} */
const tell = (fields) => console.log(JSON.stringify(fields));
/** @type {(text: Bytes) => Buffer | null} */
const toBytes = (text) => (text === null ? null : Buffer.from(text, 'latin1'));
/** @type {(bytes: Buffer | null) => Bytes} */
const toText = (bytes) => (bytes === null ? null : bytes.toString('latin1'));

/**
 * Has `client` connected while `work` runs.
 * @template {{connect(): Promise<void>, disconnect(): Promise<void>}} Client
 * @template Result
 * @param {Client} client
 * @param {(client: Client) => Promise<Result>} work
 */
async function using(client, work) {
  try {
    await client.connect();
    return await work(client);
  } finally {
    await client.disconnect();
  }
}

/** @type {<T>(work: (admin: import('kafkajs').Admin) => Promise<T>) => Promise<T>} */
const administer = (work) => using(kafka.admin(), work);

const methods = {
  /** @type {(topic: string, records: Record[], options: Options) => Promise<void>} */
  async produce(topic, records, { codec, idempotent, byKey }) {
    const messages = records.map(({ key, value, headers, timestamp }) => {
      /** @type {{[name: string]: Buffer[]}} */
      const byName = {};
      headers.forEach(([name, text]) => (byName[name] ??= []).push(toBytes(text)));
      return { key: toBytes(key), value: toBytes(value), headers: byName, timestamp };
    });
    const compression = codec && { gzip: CompressionTypes.GZIP }[codec];
    // The retry of a send to several brokers drops what has moved to one that has answered.
    const keys = [...new Set(records.map(({ key }) => key))];
    const ofKey = (key) => messages.filter((_, place) => records[place].key === key);
    await using(kafka.producer({ idempotent }), async (it) => {
      for (const part of byKey ? keys.map(ofKey) : [messages]) {
        await it.send({ topic, messages: part, compression });
      }
    });
  },

  async transact() {
    const producer = kafka.producer({ transactionalId: 't', idempotent: true });
    await using(producer, (it) => it.transaction());
  },

  /** @type {(topic: string, group: string, options: Options) => Promise<void>} */
  consume: (topic, groupId, { earliest, brisk }) => {
    const pace = brisk && { sessionTimeout: 6000, heartbeatInterval: 300, maxWaitTimeInMs: 300 };
    return using(kafka.consumer({ groupId, ...pace }), async (consumer) => {
      consumer.on(consumer.events.GROUP_JOIN, ({ payload }) =>
        tell({ assigned: (payload.memberAssignment[topic] ?? []).toSorted() }),
      );
      const crash = new Promise((_, reject) =>
        consumer.on(consumer.events.CRASH, ({ payload: it }) => it.restart || reject(it.error)),
      );
      await consumer.subscribe({ topics: [topic], fromBeginning: earliest });
      const started = consumer.run({
        eachMessage: async ({ partition, message }) => {
          const headers = Object.entries(message.headers).flatMap(([name, values]) =>
            [values].flat().map((value) => [name, toText(value)]),
          );
          const [key, value] = [message.key, message.value].map(toText);
          const timestamp = Number(message.timestamp);
          tell({ record: { key, value, headers, timestamp }, partition });
        },
      });
      await Promise.race([crash, started.then(() => lines.next())]);
    });
  },

  /** @type {(topic: string, time: number) => Promise<number>} */
  async offset_at(topic, time) {
    const [{ offset }] = await administer((it) => it.fetchTopicOffsetsByTimestamp(topic, time));
    return Number(offset);
  },

  /** @type {(topic: string, partitions: number, retention: string) => Promise<unknown>} */
  create_topic: (topic, numPartitions, value) => {
    const topics = [{ topic, numPartitions, configEntries: [{ name: 'retention.ms', value }] }];
    return administer((it) => it.createTopics({ topics }));
  },

  /** @type {() => Promise<{[name: string]: number}>} */
  async topics() {
    const { topics } = await administer((it) => it.fetchTopicMetadata());
    return Object.fromEntries(topics.map(({ name, partitions }) => [name, partitions.length]));
  },

  /** @type {(name: string) => Promise<string>} */
  async retention(name) {
    const asked = [{ type: ConfigResourceTypes.TOPIC, name, configNames: ['retention.ms'] }];
    const { resources } = await administer((it) => it.describeConfigs({ resources: asked }));
    return resources[0].configEntries[0].configValue;
  },

  /** @type {(topic: string) => Promise<void>} */
  delete_topic: (topic) => administer((it) => it.deleteTopics({ topics: [topic] })),

  /** @type {() => Promise<string[]>} */
  groups: () => administer(async (it) => (await it.listGroups()).groups.map((it) => it.groupId)),

  /** @type {(group: string) => Promise<{state: string, partitions: number[][]}>} */
  async describe_group(group) {
    const [{ state, members }] = (await administer((it) => it.describeGroups([group]))).groups;
    const { decode } = AssignerProtocol.MemberAssignment;
    const parts = members.map((it) => decode(it.memberAssignment)).filter(Boolean);
    return { state, partitions: parts.map((it) => Object.values(it.assignment).flat()) };
  },

  /** @type {(group: string) => Promise<number[]>} */
  lag: (groupId) =>
    administer(async (admin) => {
      const [commits] = await admin.fetchOffsets({ groupId });
      const ends = commits ? await admin.fetchTopicOffsets(commits.topic) : [];
      return (commits?.partitions ?? []).map(
        ({ partition, offset }) => ends.find((it) => it.partition === partition).offset - offset,
      );
    }),

  /** @type {(group: string) => Promise<unknown>} */
  delete_group: (group) => administer((it) => it.deleteGroups([group])),
};

async function main() {
  for (let line; !(line = await lines.next()).done; ) {
    const [method, ...rest] = JSON.parse(line.value);
    await methods[method](...rest).then(
      (result) => tell({ ok: result ?? null }),
      (error) => tell({ error: `${error} ${JSON.stringify(error)}` }),
    );
  }
}

main();
