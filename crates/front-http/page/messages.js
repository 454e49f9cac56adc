// Finding messages, following a topic, and one message's story.

import { api } from "./api.js";
import { h, morph } from "./dom.js";
import { cancelTimer, verdicts } from "./held.js";
import { chosenShard, onShard } from "./shards.js";
import {
  button,
  card,
  empty,
  facts,
  field,
  heading,
  link,
  number,
  path,
  pill,
  query,
  quiet,
  setQuery,
  table,
} from "./widgets.js";
import { bytes, count, moment, relative, t } from "./words.js";

/** @import { Schemas } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { Page, messagesAt } from "./widgets.js" */

const ROWS = 50;
/** A browser is slow to lay out megabytes. */
const MAX_SHOWN = 65_536;

/** @type {(message: Schemas["Message"]) => Child} */
const preview = ({ body, encoding, size }) =>
  encoding === "text" ? body : quiet(t("{size}, not text", { size: bytes(size) }));

/** @returns {Page} */
export function messagesPage() {
  const given = (/** @type {string} */ name) => query().get(name) ?? "";
  const names = h("datalist", { id: "topic-names" });
  /** @param {{ target: HTMLInputElement }} event */
  const suggest = async ({ target }) => {
    const { items } = await api("topics", { search: target.value, limit: 20 }).catch(() => ({ items: [] }));
    morph(
      names,
      items.map(({ name }) => h("option", { value: name })),
    );
  };
  const values = () => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));
  /** Another topic may lie on other shards, and a key is looked for in all. */
  const keptShard = () => (values().topic === given("topic") && !values().key ? given("broker") : "");
  /** @type {(more: Record<string, string | number>) => void} */
  const search = (more) =>
    void (
      form.reportValidity() &&
      setQuery({ ...values(), broker: keptShard(), before: "", after: "", offset: "", ...more })
    );
  const tail = h(
    "button.live",
    { type: "button", onclick: () => search({ live: +!given("live"), since: "" }) },
    t("Live tail"),
  );
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    searched = "";
    search({ live: "" });
  };
  const form = /** @type {HTMLFormElement} */ (
    h(
      "form.tools",
      { onsubmit },
      field(t("Topic"), "topic", {
        required: true,
        value: given("topic"),
        list: names.id,
        oninput: suggest,
        onfocus: suggest,
      }),
      field(t("Key or id"), "key", { value: given("key") }),
      field(t("Queue"), "queue", { type: "number", min: 0, value: given("queue") }),
      field(t("From"), "since", { type: "datetime-local", step: 1, value: given("since") }),
      h("button.solid", {}, t("Search")),
      tail,
      names,
    )
  );
  /** @type {Schemas["Message"][]} */
  let messages = [];
  let searched = "";
  const body = async () => {
    const [topic, live] = [given("topic"), given("live")];
    tail.ariaPressed = String(Boolean(live));
    if (!topic) return card("", empty(t("Choose a topic to see its newest messages."), "messages"));
    const place = {
      queue: number(given("queue")),
      offset: number(given("offset")),
      before: number(given("before")),
      after: number(given("after")),
    };
    const sinceMs = given("since") ? Date.parse(given("since")) : null;
    if (live || searched !== location.hash) {
      const asked = location.hash;
      const wanted = { topic, broker: chosenShard(), key: given("key"), ...place, sinceMs, limit: ROWS, preview: 200 };
      messages = (await api("messages", wanted)).messages;
      searched = asked;
    }
    const rows = table(
      messages,
      live ? t("Waiting for messages…") : t("No message matches."),
      [
        t("Stored"),
        ({ position, storedMs, broker }) =>
          h("a", { href: path("messages", topic, position, onShard(broker)) }, moment(storedMs)),
        "code",
      ],
      [t("Queue"), ({ queue }) => queue, "number"],
      [t("Offset"), ({ offset }) => count(offset), "number"],
      [t("Tag"), ({ tag }) => tag && pill(tag, "accent")],
      [t("Keys"), ({ keys }) => h("div.cut", {}, keys.join(" "))],
      [t("Body"), preview, "code.rest"],
    );
    const [last, forward] = [
      messages.at(-1)?.position ?? 0,
      sinceMs !== null || (place.after ?? place.offset) !== undefined,
    ];
    const further = { [forward ? "after" : "before"]: last, broker: messages.at(-1)?.broker ?? "" };
    const onward = button(forward ? t("Newer") : t("Older"), () => setQuery(further));
    return card("", rows, !live && messages.length === ROWS && h("footer", {}, onward));
  };
  return {
    head: [heading(t("Messages"), t("Looking consumes nothing. Open a message to see its story.")), form],
    body,
  };
}

/**
 * JSON is indented as text, since parsing it would round its long numbers.
 * @type {(text: string) => string}
 */
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    depth += Number(token === "{" || token === "[") - Number(token === "}" || token === "]");
    if (token === "}" || token === "]") return line() + token;
    if (token === "{" || token === "[" || token === ",") return token + line();
    return token === ":" ? ": " : token.trim();
  });
}

/** @type {(chapter: Schemas["Chapter"]) => HTMLElement} */
function chapter({ group, fate, filter, ahead, failures, failedMs, atMs }) {
  const when = atMs ? relative(atMs) : "";
  const [title, tone, about] = {
    waiting: [
      t("Waiting"),
      "",
      ahead ? t("Messages before it in its queue: {count}.", { count: count(ahead) }) : t("It is next in its queue."),
    ],
    filteredOut: [t("Filtered out"), "", t("The group's filter does not select it.")],
    inFlight: [
      t("In flight"),
      "accent",
      when ? t("A consumer has it. Unless acknowledged, it returns {when}.", { when }) : t("A consumer has it."),
    ],
    retrying: [
      t("Retrying"),
      "warn",
      when ? t("Its next attempt is due {when}.", { when }) : t("It waits for its next attempt."),
    ],
    consumed: [
      t("Consumed"),
      "good",
      filter === null ? t("The group is past it. A filter may have skipped it.") : t("The group is past it."),
    ],
    dead: [t("Dead"), "bad", t("It became a dead letter {when}.", { when })],
    expired: [t("Expired"), "", t("Its time ran out {when}, so it is not delivered.", { when })],
    unknown: [t("Broadcast"), "", t("Its members keep their own offsets, which the broker does not know.")],
  }[fate];
  const failed =
    failures > 0 &&
    h("span", { title: failedMs.map(moment).join("\n") }, " ", t("Failed attempts: {count}.", { count: failures }));
  const wanted = filter && filter !== "*" && h("code", {}, filter);
  return h(
    `li.${tone}`,
    { "data-fate": fate },
    h("div", {}, link("groups", group), pill(title, tone), wanted),
    h("p", {}, about, failed),
  );
}

/** @type {(topic: string, position: number) => Page} */
export function storyPage(topic, position) {
  const body = async () => {
    const at = { topic, position, broker: chosenShard() };
    const { message, phase, acceptedMs, dueMs, groups, isCutShort } = await api("story", at);
    const { id, broker, queue, offset, properties, encoding } = message;
    /** @type {(title: string, about: Child, tone?: string) => HTMLElement} */
    const step = (title, about, tone = "done") =>
      h(`li.${tone}`, {}, h("div", {}, h("b", {}, title)), h("p", {}, about));
    const now = {
      queued: () =>
        step(
          t("Stored"),
          t("{time}, at offset {offset} of queue {queue}", { time: moment(message.storedMs), offset, queue }),
        ),
      scheduled: () =>
        step(
          t("Scheduled"),
          [
            t("Due {when}, at {time}", { when: relative(dueMs ?? 0), time: moment(dueMs ?? 0) }),
            cancelTimer({ topic, id }),
          ],
          "accent",
        ),
      undecided: () =>
        step(t("Undecided"), [t("Its transaction has no verdict."), verdicts({ topic, id, position, broker })], "warn"),
      withdrawn: () => step(t("Withdrawn"), t("It was cancelled or rolled back, or has expired."), ""),
    }[phase]();
    const story = h(
      "ol.story",
      {},
      step(t("Sent"), t("{time}, from {host}", { time: moment(message.bornMs), host: message.bornHost })),
      (phase !== "queued" || acceptedMs < message.storedMs) && step(t("Held by the broker"), moment(acceptedMs)),
      now,
      groups.map(chapter),
      isCutShort && step(t("Unknown"), t("Further groups read this topic, and are left out."), ""),
      phase === "queued" && !groups.length && step(t("Waiting"), t("No group reads this topic."), ""),
    );
    const origin = properties.RETRY_TOPIC;
    const original = origin && h("a", { href: path("messages", { topic: origin, key: id }) }, origin);
    const text = message.body.length > MAX_SHOWN ? `${message.body.slice(0, MAX_SHOWN)}…` : indented(message.body);
    /** @type {[string, Child][]} */
    const known = [
      [t("Id"), id],
      [t("Topic"), link("topics", topic)],
      [t("Shard"), broker],
      [t("First sent to"), original],
      [t("Tag"), message.tag],
      [t("Keys"), message.keys.join(" ")],
    ];
    return h(
      "div.halves.top",
      {},
      card(t("Story"), story),
      h(
        "div.stack",
        {},
        card([t("Body"), quiet(bytes(message.size)), encoding !== "text" && pill(encoding)], h("pre", {}, text)),
        card(t("Properties"), facts([...known.filter(([, value]) => value), ...Object.entries(properties)])),
      ),
    );
  };
  const back = h(
    "a",
    { href: path("messages", { topic, ...onShard(chosenShard()) }) },
    t("All messages of {topic}", { topic }),
  );
  return { head: heading(t("Message"), back), body };
}
