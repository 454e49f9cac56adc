// Lines over time, with the values under the pointer in their legend.

import { h, morph } from "./dom.js";
import { brief, moment } from "./words.js";

/** @typedef {{ name: string, tone: string, values: number[] }} Series */
/** @typedef {{ title: string, times: number[], series: Series[], format: (value: number) => string, base?: number }} Chart */

const [WIDTH, HEIGHT] = [600, 100];
const SHORTEST_MS = 20_000;
/** Where the pointer is, from 0 to 1, by the chart's title. @type {Map<string, number>} */
const pointed = new Map();

/**
 * A round number at or above `most`, whose half is round too.
 * @type {(most: number, base: number) => number}
 */
function ceiling(most, base) {
  const unit = base ** Math.floor(Math.log(Math.max(most, 2)) / Math.log(base));
  const power = unit * 10 ** Math.floor(Math.log10(Math.max(most, 2) / unit));
  return power * ([1, 2, 4, 6, 8, 10].find((step) => step * power >= Math.max(most * 1.05, 2)) ?? 12);
}

/** @type {(chart: Chart) => HTMLElement[]} */
function draw({ title, times, series, format, base = 1000 }) {
  const end = times.at(-1) ?? Date.now();
  const start = Math.min(times[0] ?? end, end - SHORTEST_MS);
  const top = ceiling(Math.max(0, ...series.flatMap(({ values }) => values)), base);
  const xs = times.map((time) => (time - start) / (end - start));
  const at = pointed.get(title);
  const index =
    at === undefined
      ? xs.length - 1
      : Math.max(
          0,
          xs.findLastIndex((x) => x <= at),
        );
  const lines = series.map(({ tone, values }) => {
    const points = values.map((value, nth) =>
      [(xs[nth] ?? 0) * WIDTH, HEIGHT * (1 - value / top)].map((n) => n.toFixed(1)),
    );
    const line = points.length ? `M${points.join("L")}` : "";
    const area = line && `${line}V${HEIGHT}H${points[0]?.[0]}Z`;
    return [h(`path.area.${tone}`, { d: area }), h(`path.line.${tone}`, { d: line })];
  });
  const x = (xs[index] ?? 1) * WIDTH;
  const legend = series.map(({ name, tone, values }) =>
    h(`span.key.${tone}`, {}, series.length > 1 && name, h("b", {}, format(values[index] ?? 0))),
  );
  const clock = (/** @type {number} */ time) => h("span", {}, moment(time).slice(11, 19));
  return [
    h("header", {}, h("h2", {}, title), h("div.legend", {}, at !== undefined && clock(times[index] ?? end), legend)),
    h(
      "div.plot",
      {},
      h(
        "div.ticks",
        {},
        [1, 0.5, 0].map((share) => h("span", {}, (base === 1000 ? brief : format)(top * share))),
      ),
      h(
        "svg",
        { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": title },
        [0, HEIGHT / 2, HEIGHT].map((y) => h("line", { x2: WIDTH, y1: y, y2: y })),
        lines,
        at !== undefined && h("line.rule", { x1: x, x2: x, y2: HEIGHT }),
      ),
      h("div.times", {}, [start, (start + end) / 2, end].map(clock)),
    ),
  ];
}

/** @type {(chart: Chart) => HTMLElement} */
export function chart(data) {
  /** @param {PointerEvent & { currentTarget: Element }} event */
  const point = ({ type, clientX, currentTarget }) => {
    const box = currentTarget.querySelector("svg")?.getBoundingClientRect();
    if (box && type === "pointermove") pointed.set(data.title, (clientX - box.left) / box.width);
    else pointed.delete(data.title);
    morph(currentTarget, draw(data));
  };
  return h("section.card.chart", { onpointermove: point, onpointerleave: point }, draw(data));
}

/** A chart of what the page itself has seen since it was opened. */
export function recorder() {
  /** @type {[number, number][]} */
  const seen = [];
  /** @type {(title: string, tone: string, format: (value: number) => string, value: number) => HTMLElement} */
  return (title, tone, format, value) => {
    if (seen.push([Date.now(), value]) > 450) seen.shift();
    const series = [{ name: title, tone, values: seen.map(([, value]) => value) }];
    return chart({ title, format, series, times: seen.map(([time]) => time) });
  };
}
