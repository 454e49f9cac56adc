// In a joined cluster: which shards a page covers, and the choice of another.

import { h, icon } from "./dom.js";
import { addressWith, query } from "./widgets.js";
import { t } from "./words.js";

/** @import { Coverage } from "./api.js" */
/** @import { Child } from "./dom.js" */

/** The shard that the page's address names. */
export const chosenShard = () => query().get("broker");

/** The query by which a link stays with a shard. @type {(broker?: string | null) => { broker?: string }} */
export const onShard = (broker) => (broker ? { broker } : {});

/** @type {(coverage: Coverage) => HTMLElement} */
function selector({ brokers, others }) {
  const shown = chosenShard() ?? brokers[0];
  /** Positions and offsets are each shard's own. @param {{ target: HTMLSelectElement }} event */
  const onchange = ({ target }) => {
    location.hash = addressWith({ broker: target.value, before: "", after: "", offset: "" });
  };
  const names = [...brokers, ...others].toSorted((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const options = names.map((name) => h("option", { value: name, selected: name === shown }, name));
  return h(
    "div.notice.accent.shards",
    {},
    h("span", {}, t("This page shows only the shard {shard}, one of {count}.", { shard: shown, count: names.length })),
    h("select", { "aria-label": t("Shard"), onchange }, options),
  );
}

/** What the answers that a page was drawn from leave out. @type {(coverages: Coverage[]) => Child} */
export function shardNotices(coverages) {
  const chosen = coverages.find(({ others }) => others.length > 0);
  const unreached = [...new Set(coverages.flatMap(({ unreached }) => Object.keys(unreached)))];
  const isCutShort = coverages.some(({ isPartial, others }) => isPartial && !others.length);
  const warning = unreached.length
    ? t("These shards do not answer, and their figures are missing: {shards}.", { shards: unreached.join(", ") })
    : isCutShort && t("The list is too long to be complete. Filter it by name.");
  return [chosen && selector(chosen), warning && h("p.notice.warn", {}, icon("alert"), warning)];
}
