// The list of consumer groups, one group, and what can be done to it.

import { api } from "./api.js";
import { recorder } from "./chart.js";
import { h, icon, morph } from "./dom.js";
import { chosenShard, onShard } from "./shards.js";
import { MAX_QUEUES_SHOWN } from "./topics.js";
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

/** @import { Answer, Schemas } from "./api.js" */
/** @import { Page, messagesAt } from "./widgets.js" */

/** @type {(old?: Answer<"group">) => void} */
function edit(old) {
  const fields = [
    !old && field(t("Name"), "group", { required: true, maxlength: 120 }),
    field(t("Retries before a dead letter"), "retries", { type: "number", min: 0, value: old?.maxRetries ?? 16 }),
    pairsField(t("Attributes"), "attributes", old?.attributes),
  ];
  ask({ title: old ? t("Change group") : t("Create group"), fields }, async (value) => {
    const group = old?.group.name ?? value("group");
    const changes = family("attribute", value("attributes"), old?.attributes);
    await api("putGroup", { group, maxRetries: number(value("retries")), onlyNew: !old }, { family: changes });
    location.hash = path("groups", group);
  });
}

/** @type {(progress: Schemas["Progress"]) => void} */
function reset({ group, topic }) {
  const places = Object.entries({ time: t("A time"), start: t("The oldest message"), end: t("The end") });
  const fields = [
    field(
      t("Move to"),
      "to",
      {},
      "select",
      places.map(([value, text]) => h("option", { value }, text)),
    ),
    field(t("Time"), "time", { type: "datetime-local", step: 1 }),
  ];
  const about = t(
    "{group} then consumes {topic} from there: again if that is earlier, and skipping messages if it is later.",
    { group, topic },
  );
  ask({ title: t("Reset offsets"), about, fields, danger: true }, (value) => {
    const timeMs = value("to") === "time" ? Date.parse(value("time")) : 0;
    if (Number.isNaN(timeMs)) throw new Error(t("Choose a time."));
    // The dialog has said that messages may be skipped.
    const place = value("to") === "end" ? { end: true } : { timeMs };
    return api("reset", { group, topic, ...place, force: true });
  });
}

/** @type {(progress: Schemas["Progress"], queue: Schemas["QueueProgress"], broker?: string) => void} */
function skip({ group, topic }, { queue, offset }, broker) {
  const about = t(
    "{group} skips offset {offset} of queue {queue}. It gets all later messages there again, even acknowledged ones.",
    { group, offset, queue },
  );
  ask({ title: t("Skip one"), about, danger: true }, async () => {
    const now = (await api("topic", { topic, broker })).groups.find((progress) => progress.group === group);
    if (now?.queues[queue]?.offset !== offset) throw new Error(t("The group has moved on by itself."));
    await api("reset", { group, topic, queue, offset: offset + 1, broker });
  });
}

/** @type {(group: Schemas["Group"]) => HTMLElement} */
const state = ({ paused, members, rate }) =>
  paused ? pill(t("Paused"), "warn") : members || rate ? pill(t("Online"), "good") : pill(t("Offline"));

/** @returns {Page} */
export const groupsPage = () => ({
  head: [
    heading(
      t("Groups"),
      t("Each consumes every message of its topics once."),
      button(t("Create group"), () => edit(), "solid"),
    ),
    listTools(),
  ],
  body: async () => {
    const { total, items } = await api("groups", listing());
    const rows = table(
      items,
      t("No group matches."),
      [sortable(t("Group"), "name"), ({ name }) => link("groups", name)],
      [t("State"), state],
      [t("Members"), ({ members }) => figure(members), "number"],
      [t("Topics"), ({ topics }) => figure(topics), "number"],
      [sortable(t("Delivered"), "rate"), (group) => figure(group.rate, rate), "number"],
      [sortable(t("Lag"), "lag"), ({ lag }) => figure(lag), "number"],
      [t("Behind by"), ({ lagMs }) => behind(lagMs), "number"],
      [t("Dead letters"), ({ deadLetters }) => figure(deadLetters), "number"],
    );
    return card("", rows, pager(total));
  },
});

/** @type {(progress: Schemas["Progress"], index: number, broker?: string) => HTMLElement} */
function topicCard(progress, index, broker) {
  const { topic, lag } = progress;
  const queues =
    progress.queues.length > MAX_QUEUES_SHOWN ? progress.queues.toSorted((a, b) => b.lag - a.lag) : progress.queues;
  const most = queues.reduce((most, queue) => Math.max(most, queue.lag), 0);
  const shown = index < 10 ? MAX_QUEUES_SHOWN : 16;
  const rest = queues.length > shown && h("footer", {}, quiet(t("{count} more", { count: queues.length - shown })));
  const rows = table(
    queues.slice(0, shown),
    "",
    [t("Queue"), ({ queue }) => queue],
    ["", (queue) => meter(queue.lag / most, "warn"), "bar"],
    [t("Lag"), (queue) => figure(queue.lag), "number"],
    [t("Behind by"), ({ lagMs }) => behind(lagMs), "number"],
    [t("In flight"), ({ inFlight }) => figure(inFlight), "number"],
    [
      t("Offset"),
      ({ queue, offset, lag }) =>
        lag
          ? h("a", { href: path("messages", { topic, queue, offset, ...onShard(broker) }) }, count(offset))
          : count(offset),
      "number",
    ],
    [t("Next offset"), ({ end }) => count(end), "number"],
    ["", (queue) => queue.lag > 0 && button(t("Skip one"), () => skip(progress, queue, broker)), "buttons"],
  );
  const title = h(
    "summary",
    {},
    link("topics", topic),
    quiet(t("lag {count}", { count: count(lag) })),
    button(t("Reset offsets"), () => reset(progress)),
  );
  return h("details.card", { open: index === 0 && "open" }, title, rows, rest);
}

/**
 * In an order that stays while lags change, with the retry topic last.
 * @type {(a: Schemas["Progress"], b: Schemas["Progress"]) => number}
 */
const byName = (a, b) => +a.topic.startsWith("%") - +b.topic.startsWith("%") || a.topic.localeCompare(b.topic);

/** @type {(group: string) => Page} */
export function groupPage(group) {
  /** @type {Answer<"group"> | undefined} */
  let known;
  const [rates, lags, pausing] = [recorder(), recorder(), h("span")];
  const remove = () => {
    const about = t(
      "{group} is deleted for good, with its offsets, retries and dead letters. Stop its members first.",
      {
        group,
      },
    );
    ask({ title: t("Delete group"), about, danger: true }, async () => {
      await api("deleteGroup", { group });
      location.hash = path("groups");
    });
  };
  const all = h("a", { href: path("groups") }, t("All groups"));
  const head = heading(
    group,
    all,
    button(t("Delete"), remove, "danger"),
    button(t("Change"), () => known && edit(known)),
    pausing,
  );
  const body = async () => {
    const answer = await api("group", { group, broker: chosenShard() });
    known = answer;
    const { group: own, members, topics, attributes, maxRetries } = known;
    const question = own.paused
      ? { title: t("Resume"), about: t("{group} gets messages again.", { group }) }
      : { title: t("Pause"), about: t("{group} gets no messages until it is resumed. They wait for it.", { group }) };
    morph(
      pausing,
      button(question.title, () => ask(question, () => api("pause", { group, paused: !own.paused })), "solid"),
    );
    return [
      h(
        "div.stack",
        {},
        members
          .flatMap(({ refusal }) => (refusal ? [h("div.notice.bad", {}, icon("alert"), refusal)] : []))
          .slice(0, 3),
      ),
      tiles(
        [t("State"), state(own)],
        [t("Lag"), count(own.lag)],
        [t("Behind by"), span(own.lagMs)],
        [t("Retries"), count(maxRetries)],
        [t("Dead letters"), count(own.deadLetters), "", path("dead-letters")],
      ),
      h("div.halves", {}, rates(t("Delivered"), "good", rate, own.rate), lags(t("Lag"), "warn", count, own.lag)),
      card(
        t("Members"),
        table(
          members,
          t("No client is connected. Those that receive over HTTP are not listed."),
          [
            t("Client"),
            ({ clientId, refusal }) => [h("span.name", {}, clientId), refusal && pill(t("Refused"), "bad")],
          ],
          [t("Address"), ({ address }) => address, "code"],
          [t("Library"), ({ language, release }) => `${language} ${release ?? ""}`],
          [t("Mode"), ({ mode }) => pill(mode)],
          [
            t("Subscriptions"),
            ({ subscriptions }) =>
              Object.entries(subscriptions).map(([topic, filter]) => h("div", {}, topic, " ", h("code", {}, filter))),
          ],
        ),
      ),
      h(
        "div.stack",
        {},
        topics.toSorted(byName).map((progress, index) => topicCard(progress, index, answer.coverage?.brokers[0])),
      ),
      Object.keys(attributes).length > 0 && card(t("Attributes"), facts(Object.entries(attributes))),
    ];
  };
  return { head, body };
}
