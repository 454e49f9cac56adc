// Messages that no consumer sees yet, or any more: timers, open transactions and dead letters.

import { api } from "./api.js";
import { h } from "./dom.js";
import { onShard } from "./shards.js";
import {
  ask,
  button,
  card,
  field,
  figure,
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
import { count, moment, relative, t } from "./words.js";

/** @import { Child } from "./dom.js" */
/** @import { Page, messagesAt } from "./widgets.js" */

const first = () => ({ topic: query().get("topic"), limit: 100 });

function topicFilter() {
  /** @param {{ target: HTMLInputElement }} event */
  const onchange = ({ target }) => setQuery({ topic: target.value.trim() });
  const placeholder = t("Only this topic");
  return h(
    "div.tools",
    {},
    h("input", { type: "search", value: first().topic, placeholder, "aria-label": placeholder, onchange }),
  );
}

/** The total of one topic is not known.
 * @type {(shown: number, total: number) => Child} */
function rest(shown, total) {
  const text = first().topic
    ? t("The first {count}. There may be more.", { count: shown })
    : total > shown && t("{first}–{last} of {total}", { first: 1, last: shown, total: count(total) });
  return shown === first().limit && text && h("footer", {}, quiet(text));
}

/** @type {(message: { topic: string, id: string, position: number, broker?: string | null }) => HTMLElement} */
const story = ({ topic, id, position, broker }) =>
  h("a", { href: path("messages", topic, position, onShard(broker)) }, id);

/** @type {(timeMs: number) => HTMLElement} */
const when = (timeMs) => h("span", { title: moment(timeMs) }, relative(timeMs));

/** @type {(timer: { topic: string, id: string }) => HTMLElement} */
export function cancelTimer({ topic, id }) {
  const question = { title: t("Cancel timer"), about: t("The message {id} is never delivered.", { id }), danger: true };
  return button(question.title, () => ask(question, () => api("cancelTimer", { topic, id })), "danger");
}

/** @type {(open: { topic: string, id: string, position: number, broker?: string | null }) => HTMLElement[]} */
export function verdicts({ topic, id, position, broker }) {
  const commit = {
    title: t("Commit"),
    about: t("The message {id} is delivered, whatever its producer has done.", { id }),
  };
  const rollback = { title: t("Roll back"), about: t("The message {id} is never delivered.", { id }), danger: true };
  return [
    button(commit.title, () => ask(commit, () => api("decide", { topic, position, broker, commit: true }))),
    button(
      rollback.title,
      () => ask(rollback, () => api("decide", { topic, position, broker, commit: false })),
      "danger",
    ),
  ];
}

/** @returns {Page} */
export const timersPage = () => ({
  head: [heading(t("Timers"), t("Delayed messages and retries, the earliest first.")), topicFilter()],
  body: async () => {
    const { total, items } = await api("timers", first());
    const rows = table(
      items,
      t("No message is delayed."),
      [t("Due"), ({ dueMs }) => when(dueMs)],
      [t("Topic"), ({ topic }) => link("topics", topic)],
      [t("Id"), story, "code"],
      [t("Tag"), ({ tag }) => tag && pill(tag, "accent")],
      [t("Keys"), ({ keys }) => h("div.cut", {}, keys)],
      ["", cancelTimer, "buttons"],
    );
    return card("", rows, rest(items.length, total));
  },
});

/** @returns {Page} */
export const transactionsPage = () => ({
  head: [
    heading(t("Transactions"), t("Half messages that wait for their producer's verdict, the oldest first.")),
    topicFilter(),
  ],
  body: async () => {
    const { total, items } = await api("transactions", first());
    const rows = table(
      items,
      t("Every transaction is decided."),
      [t("Stored"), ({ storedMs }) => when(storedMs)],
      [t("Topic"), ({ topic }) => link("topics", topic)],
      [t("Id"), story, "code"],
      [t("Producer group"), ({ producerGroup }) => producerGroup],
      [t("Checks"), ({ checks, givenUp }) => [figure(checks), givenUp && pill(t("Given up"), "bad")], "number"],
      ["", verdicts, "buttons"],
    );
    return card("", rows, rest(items.length, total));
  },
});

/** @type {(group: string) => void} */
function redrive(group) {
  const fields = h(
    "div.row",
    {},
    field(t("At most"), "limit", { type: "number", min: 1, placeholder: t("all") }),
    field(t("Per second"), "pace", { type: "number", min: 1, value: 100 }),
  );
  const about = t("The dead letters go to {group} again, and to no other group.", { group });
  ask({ title: t("Redrive"), about, fields }, (value) =>
    api("redrive", { group, limit: number(value("limit")), perSecond: number(value("pace")) }),
  );
}

/** @type {(dead: import("./api.js").Schemas["DeadLetters"]) => Child} */
function remedies({ group, redriving }) {
  const purge = {
    title: t("Purge"),
    about: t("The dead letters of {group} are deleted for good.", { group }),
    danger: true,
  };
  const stop = { title: t("Stop redrive"), about: t("What has not been redriven stays a dead letter.") };
  return [
    redriving
      ? button(stop.title, () => ask(stop, () => api("stopRedrive", { group })))
      : button(t("Redrive"), () => redrive(group)),
    button(purge.title, () => ask(purge, () => api("purgeDeadLetters", { group })), "danger"),
  ];
}

/** @returns {Page} */
export const deadLettersPage = () => ({
  head: heading(t("Dead letters"), t("Messages that a group has given up on.")),
  body: async () =>
    card(
      "",
      table(
        (await api("deadLetters", {})).items,
        t("No group has dead letters."),
        [
          t("Group"),
          ({ group, redriving }) => [
            link("groups", group),
            redriving > 0 && pill(t("{count} to redrive", { count: count(redriving) }), "accent"),
          ],
        ],
        [
          t("Messages"),
          ({ topic, messages }) => h("a", { href: path("messages", { topic }) }, count(messages)),
          "number",
        ],
        [t("Newest"), ({ newestMs }) => newestMs && when(newestMs), "number"],
        ["", remedies, "buttons"],
      ),
    ),
});
