// The list of topics, one topic, and what can be done to it.

import { api } from "./api.js";
import { recorder } from "./chart.js";
import { h } from "./dom.js";
import { chosenShard, onShard } from "./shards.js";
import {
  ask,
  behind,
  button,
  card,
  facts,
  family,
  field,
  figure,
  heading,
  link,
  listing,
  listTools,
  meter,
  number,
  pager,
  pairsField,
  path,
  pill,
  quiet,
  sortable,
  table,
  tiles,
} from "./widgets.js";
import { count, rate, span, t } from "./words.js";

/** @import { Answer } from "./api.js" */
/** @import { Page, messagesAt } from "./widgets.js" */

/** A topic may have 65,536. */
export const MAX_QUEUES_SHOWN = 256;

/** @type {(old?: Answer<"topic">) => void} */
function edit(old) {
  const fields = [
    !old && field(t("Name"), "topic", { required: true, maxlength: 127 }),
    field(t("Queues"), "queues", {
      type: "number",
      min: 1,
      max: 65_536,
      required: true,
      value: old?.topic.queues ?? 8,
    }),
    pairsField(t("Attributes"), "attributes", old?.attributes),
  ];
  ask({ title: old ? t("Change topic") : t("Create topic"), fields }, async (value) => {
    const [topic, queues] = [old?.topic.name ?? value("topic"), number(value("queues"))];
    const changes = family("attribute", value("attributes"), old?.attributes);
    const parameters = { topic, queues: queues === old?.topic.queues ? null : queues, onlyNew: !old };
    await api("putTopic", parameters, { family: changes });
    location.hash = path("topics", topic);
  });
}

/** @type {(topic: string) => void} */
function send(topic) {
  const fields = [
    field(t("Body"), "body", { rows: 5 }, "textarea"),
    h(
      "div.row",
      {},
      field(t("Tag"), "tag"),
      field(t("Keys"), "keys"),
      field(t("Delay in seconds"), "delay", { type: "number", min: 1 }),
    ),
    pairsField(t("Properties"), "properties"),
  ];
  ask({ title: t("Send a message"), fields }, async (value) => {
    const parameters = {
      topic,
      tag: value("tag"),
      keys: value("keys"),
      delayMs: Number(value("delay")) * 1000 || null,
    };
    const { position, broker } = await api("send", parameters, {
      body: value("body"),
      family: family("property", value("properties")),
    });
    location.hash = path("messages", topic, position, onShard(broker));
  });
}

/** @returns {Page} */
export const topicsPage = () => ({
  head: [
    heading(
      t("Topics"),
      t("What producers send to."),
      button(t("Create topic"), () => edit(), "solid"),
    ),
    listTools(),
  ],
  body: async () => {
    const { total, items } = await api("topics", listing());
    const rows = table(
      items,
      t("No topic matches."),
      [sortable(t("Topic"), "name"), ({ name, kind }) => [link("topics", name), kind && pill(kind)]],
      [
        t("Queues"),
        ({ queues, brokers }) =>
          brokers && brokers.length > 1 ? `${brokers.length} × ${count(queues)}` : count(queues),
        "number",
      ],
      [t("Messages"), ({ messages }) => figure(messages), "number"],
      [sortable(t("Sent"), "rate"), (topic) => figure(topic.rate, rate), "number"],
      [t("Groups"), ({ groups }) => figure(groups), "number"],
      [sortable(t("Lag"), "lag"), ({ lag }) => figure(lag), "number"],
    );
    return card("", rows, pager(total));
  },
});

/** @type {(topic: string) => Page} */
export function topicPage(topic) {
  /** @type {Answer<"topic"> | undefined} */
  let known;
  const [rates, lags] = [recorder(), recorder()];
  const purge = () =>
    ask(
      {
        title: t("Purge"),
        about: t("Every message of {topic} is deleted for good. The topic and its groups stay.", { topic }),
        danger: true,
      },
      () => api("purge", { topic }),
    );
  const remove = () =>
    ask(
      {
        title: t("Delete topic"),
        about: t("{topic} is deleted for good, with its messages, timers and offsets.", { topic }),
        danger: true,
      },
      async () => {
        await api("deleteTopic", { topic });
        location.hash = path("topics");
      },
    );
  const head = heading(
    topic,
    h("a", { href: path("topics") }, t("All topics")),
    button(t("Delete"), remove, "danger"),
    button(t("Purge"), purge, "danger"),
    button(t("Change"), () => known && edit(known)),
    h("a.button", { href: path("messages", { topic }) }, t("Messages")),
    button(t("Send a message"), () => send(topic), "solid"),
  );
  const body = async () => {
    const answer = await api("topic", { topic, broker: chosenShard() });
    const shard = onShard(answer.coverage?.brokers[0]);
    known = answer;
    const { topic: own, queues, groups, attributes, lifetimeMs, readable, writable } = known;
    const fullest = queues.reduce((most, { first, end }) => Math.max(most, end - first), 0);
    const allowed = [readable && t("Read"), writable && t("Write")].filter(Boolean).join(" · ");
    return [
      tiles(
        [t("Messages"), count(own.messages)],
        [t("Queues"), count(own.queues)],
        [t("Kept for"), lifetimeMs ? span(lifetimeMs) : quiet("–")],
        [t("Allows"), allowed || quiet("–")],
      ),
      h("div.halves", {}, rates(t("Sent"), "accent", rate, own.rate), lags(t("Lag"), "warn", count, own.lag)),
      card(
        t("Groups"),
        table(
          groups,
          t("No group reads this topic."),
          [t("Group"), ({ group }) => link("groups", group)],
          [t("Delivered"), (group) => figure(group.rate, rate), "number"],
          [t("In flight"), ({ inFlight }) => figure(inFlight), "number"],
          [t("Lag"), ({ lag }) => figure(lag), "number"],
          [t("Behind by"), ({ lagMs }) => behind(lagMs), "number"],
        ),
      ),
      card(
        queues.length > MAX_QUEUES_SHOWN ? t("The first {count} queues", { count: MAX_QUEUES_SHOWN }) : t("Queues"),
        table(
          queues.slice(0, MAX_QUEUES_SHOWN),
          "",
          [t("Queue"), ({ queue }) => h("a.name", { href: path("messages", { topic, queue, ...shard }) }, queue)],
          ["", ({ first, end }) => meter((end - first) / fullest), "bar"],
          [t("Messages"), ({ first, end }) => figure(end - first), "number"],
          [t("First offset"), ({ first }) => count(first), "number"],
          [t("Next offset"), ({ end }) => count(end), "number"],
        ),
      ),
      Object.keys(attributes).length > 0 && card(t("Attributes"), facts(Object.entries(attributes))),
    ];
  };
  return { head, body };
}
