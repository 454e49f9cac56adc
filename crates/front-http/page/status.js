// The broker as a whole: the overview, the cluster and the doctor.

import { api } from "./api.js";
import { chart } from "./chart.js";
import { h, icon, morph } from "./dom.js";
import { chosenShard, onShard } from "./shards.js";
import { behind, card, empty, figure, heading, link, meter, path, pill, quiet, table, tiles } from "./widgets.js";
import { bytes, count, fill, isChinese, rate, span, t } from "./words.js";
import { diagnoses } from "./zh.js";

/** @import { Schemas } from "./api.js" */
/** @import { Page, messagesAt } from "./widgets.js" */

/** @type {{ atMs: number, findings: Promise<Schemas["Finding"][]> } | undefined} */
let examined;

/** An examination looks at every queue, so all who ask share one for a while. */
export function diagnose(maxAgeMs = 15_000) {
  if (!examined || Date.now() - examined.atMs > maxAgeMs) {
    examined = { atMs: Date.now(), findings: api("doctor", { nowMs: Date.now() }).then(({ findings }) => findings) };
  }
  return examined.findings;
}

/** @type {(finding: Schemas["Finding"]) => string[]} */
const texts = ({ kind, cause, remedy, values }) =>
  (isChinese && diagnoses[kind]?.map((text) => fill(text, values))) || [cause, remedy];

/** @returns {Page} */
export function overviewPage() {
  /** @type {Schemas["Sample"][]} */
  let samples = [];
  /** Once a joined cluster has picked one, the samples are all its own. */
  let shard = chosenShard();
  const [title, about] = [h("span", {}, t("Overview")), h("span")];
  const body = async () => {
    const [all, topics, groups, findings] = await Promise.all([
      api("overview", { afterMs: samples.at(-1)?.timeMs, broker: shard }),
      api("topics", { sort: "rate", limit: 5 }),
      api("groups", { sort: "lag", limit: 5 }),
      diagnose().catch(() => []),
    ]);
    shard = all.coverage?.brokers[0] ?? null;
    samples = [...samples.filter(({ timeMs }) => timeMs < (all.samples[0]?.timeMs ?? Infinity)), ...all.samples].slice(
      -450,
    );
    const durability = all.flushes ? t("flushes before it acknowledges") : t("flushes in the background");
    morph(
      about,
      [
        all.broker,
        all.cluster,
        `Ogive ${all.version}`,
        t("up {span}", { span: span(all.nowMs - all.startedMs) }),
        durability,
      ].join(" · "),
    );
    const times = samples.map(({ timeMs }) => timeMs);
    /** @type {(name: string, tone: string, key: keyof Schemas["Sample"]) => import("./chart.js").Series} */
    const series = (name, tone, key) => ({ name, tone, values: samples.map((sample) => sample[key]) });
    const [worst, used] = [findings[0], all.diskUsedBytes / all.diskBytes];
    const more = findings.length > 1 && pill(t("{count} more", { count: findings.length - 1 }));
    const most = (/** @type {number[]} */ values) => Math.max(...values);
    return [
      worst
        ? h(
            `a.notice.${worst.isError ? "bad" : "warn"}`,
            { href: path("doctor") },
            icon("alert"),
            h("span", {}, texts(worst)[0]),
            more,
          )
        : h("template"),
      tiles(
        [t("Topics"), count(topics.total), t("producers: {count}", { count: count(all.producers) }), path("topics")],
        [t("Groups"), count(groups.total), t("consumers: {count}", { count: count(all.consumers) }), path("groups")],
        [t("Timers"), count(all.timers), t("pending"), path("timers")],
        [t("Transactions"), count(all.transactions), t("undecided"), path("transactions")],
        [t("Dead letters"), count(all.deadLetters), t("kept"), path("dead-letters")],
        [
          t("Disk"),
          [`${Math.round(used * 100)}%`, meter(used, used > 0.8 ? "warn" : "")],
          t("{size} free", { size: bytes(all.diskBytes - all.diskUsedBytes) }),
        ],
      ),
      h(
        "div.charts",
        {},
        chart({
          title: t("Throughput"),
          times,
          format: rate,
          series: [series(t("Sent"), "accent", "sent"), series(t("Delivered"), "good", "delivered")],
        }),
        chart({ title: t("Lag"), times, format: count, series: [series("", "warn", "lag")] }),
        chart({ title: t("Stored"), times, format: bytes, base: 1024, series: [series("", "cool", "storedBytes")] }),
      ),
      h(
        "div.halves",
        {},
        card(
          t("Busiest topics"),
          table(
            topics.items,
            t("No topics yet. The first send creates one."),
            [t("Topic"), ({ name }) => link("topics", name)],
            ["", (topic) => meter(topic.rate / most(topics.items.map(({ rate }) => rate))), "bar"],
            [t("Sent"), (topic) => figure(topic.rate, rate), "number"],
            [t("Messages"), ({ messages }) => figure(messages), "number"],
          ),
        ),
        card(
          t("Groups furthest behind"),
          table(
            groups.items,
            t("No groups yet. The first consumer creates one."),
            [t("Group"), ({ name }) => link("groups", name)],
            ["", ({ lag }) => meter(lag / most(groups.items.map(({ lag }) => lag)), "warn"), "bar"],
            [t("Lag"), ({ lag }) => figure(lag), "number"],
            [t("Behind by"), ({ lagMs }) => behind(lagMs), "number"],
          ),
        ),
      ),
    ];
  };
  return { head: heading(title, about), body };
}

/** @type {(joined: Schemas["Joined"]) => HTMLElement[]} */
function joinedCards({ nodes, shards, catalogLeader }) {
  /** @type {(node: Schemas["JoinedNode"]) => HTMLElement} */
  const health = ({ isUp, fault }) =>
    !isUp ? pill(t("Silent"), "bad") : fault ? pill(fault, "bad") : pill(t("Healthy"), "good");
  return [
    card(
      t("Nodes"),
      table(
        nodes,
        "",
        [
          t("Node"),
          ({ name }) => [h("span.name", {}, name), name === catalogLeader && pill(t("Leads the catalog"), "accent")],
        ],
        [t("Health"), (node) => [health(node), node.isDraining && pill(t("Draining"), "warn")]],
        [t("Zone"), ({ zone }) => zone || quiet("–")],
        [t("Address"), ({ address }) => address, "code"],
      ),
    ),
    card(
      t("Shards"),
      table(
        shards,
        "",
        [t("Shard"), ({ name }) => h("a.name", { href: path("overview", { broker: name }) }, name)],
        [t("Leader"), ({ leader }) => leader ?? pill(t("No leader"), "bad")],
        [
          t("Copies"),
          ({ leader, replicas, isSettled }) => [replicas.join(", "), leader && !isSettled && pill(t("Moving"), "warn")],
        ],
      ),
    ),
  ];
}

/** @returns {Page} */
export function clusterPage() {
  const roles = {
    leader: t("Leader"),
    follower: t("Follower"),
    learner: t("Learner"),
    master: t("Master"),
    slave: t("Slave"),
  };
  const states = {
    healthy: [t("Healthy"), "good"],
    lagging: [t("Lagging"), "warn"],
    silent: [t("Silent"), "bad"],
    unknown: [t("Unknown"), ""],
  };
  const body = async () => {
    const { broker, nodes, registered, joined } = await api("cluster", {});
    return [
      joined
        ? joinedCards(joined)
        : card(
            t("Nodes of {broker}", { broker }),
            table(
              nodes,
              "",
              [t("Node"), ({ name }) => h("span.name", {}, name)],
              [t("Role"), ({ role }) => pill(roles[role], role === "leader" || role === "master" ? "accent" : "")],
              [t("Health"), ({ state }) => pill(states[state][0], states[state][1])],
              [t("Address"), ({ address }) => address, "code"],
              [
                t("Behind by"),
                ({ role, behind }) =>
                  figure(
                    behind ?? 0,
                    role === "slave" ? bytes : (frames) => t("{count} frames", { count: count(frames) }),
                  ),
                "number",
              ],
            ),
          ),
      card(
        t("Brokers that clients are told of"),
        table(
          registered,
          t("No name server answers."),
          [t("Broker"), (node) => h("span.name", {}, node.broker)],
          [t("Cluster"), ({ cluster }) => cluster],
          [t("Role"), ({ id }) => (id === 0 ? pill(t("Takes writes"), "accent") : pill(t("Replica {id}", { id })))],
          [t("Address"), ({ address }) => address, "code"],
        ),
      ),
    ];
  };
  return { head: heading(t("Cluster"), t("Who leads, who follows, and where clients are sent.")), body };
}

/** @type {(finding: Schemas["Finding"]) => HTMLElement} */
function finding(found) {
  const [[cause, remedy = ""], { group, topic, queue, offset }] = [texts(found), found.values];
  const message = topic && offset && path("messages", { topic, queue: queue ?? "", offset, ...onShard(found.broker) });
  return h(
    `section.card.finding.${found.isError ? "bad" : "warn"}`,
    { "data-kind": found.kind },
    icon("alert"),
    h("h2", {}, cause),
    h(
      "p",
      {},
      remedy.split("`").map((piece, nth) => (nth % 2 ? h("code", {}, piece) : piece)),
    ),
    h(
      "div.actions",
      {},
      pill(found.kind, found.isError ? "bad" : "warn"),
      group && link("groups", group),
      topic && link("topics", topic),
      message && h("a", { href: message }, t("The message")),
      quiet(found.node),
    ),
  );
}

/** @returns {Page} */
export const doctorPage = () => ({
  head: heading(t("Doctor"), t("What is wrong, why, and what to do about it.")),
  body: async () => {
    const findings = await diagnose(3000);
    return findings.length
      ? findings.map(finding)
      : card("", empty(t("Nothing is wrong with the groups, replicas, disk or host."), "well"));
  },
});
