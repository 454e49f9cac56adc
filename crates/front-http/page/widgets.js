// What the pages are made of.

import { h, icon, morph } from "./dom.js";
import { count, span, t } from "./words.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @typedef {{ head: Child, body: () => Promise<Child> }} Page `head` is drawn once, and `body` again and again. */
/**
 * @template Row
 * @typedef {[heading: Child, cell: (row: Row) => Child, classes?: string]} Column
 */

const PAGE_ROWS = 50;

/** Has the page's body drawn anew. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/** @type {(values: object) => string} */
const queryOf = (values) => `?${new URLSearchParams(Object.entries(values).map((pair) => pair.map(String)))}`;

/** @type {(...parts: (string | number | object)[]) => string} An object at the end is the query. */
export const path = (...parts) =>
  `#${parts.map((part) => (typeof part === "object" ? queryOf(part) : `/${encodeURIComponent(part)}`)).join("")}`.replace(
    /\?$/,
    "",
  );

/** What follows `?` in the page's address. */
export const query = () => new URLSearchParams(location.hash.split("?")[1]);

/** The page's address with another query. @type {(changes: Record<string, string | number>) => string} */
export function addressWith(changes) {
  const all = Object.entries({ ...Object.fromEntries(query()), ...changes }).filter(([, value]) => value);
  return (location.hash.split("?")[0] || "#/") + queryOf(Object.fromEntries(all));
}

/** @type {(changes: Record<string, string | number>) => void} */
export function setQuery(changes) {
  history.replaceState(null, "", addressWith(changes));
  refresh();
}

/** @type {(section: string, name: string) => HTMLElement} */
export const link = (section, name) => h("a.name", { href: path(section, name) }, name);

/** @type {(text: Child, tone?: string) => HTMLElement} */
export const pill = (text, tone = "") => h(`span.pill.${tone}`, {}, text);

/** @type {(text: Child) => HTMLElement} */
export const quiet = (text) => h("span.quiet", {}, text);

/** @type {(value: number, format?: (value: number) => string) => Child} */
export const figure = (value, format = count) => (value ? format(value) : quiet("–"));

/** @type {(ms: number) => Child} */
export const behind = (ms) => (ms >= 60_000 ? pill(span(ms), "warn") : figure(ms, span));

/** @type {(share: number, tone?: string) => HTMLElement} */
export const meter = (share, tone = "") => h(`span.meter.${tone}`, { style: `--share: ${Math.min(share || 0, 1)}` });

/** @type {(text: string, onclick: () => unknown, tone?: string) => HTMLElement} */
export const button = (text, onclick, tone = "") => h(`button.${tone}`, { type: "button", onclick }, text);

/** @type {(title: Child, about: Child, ...actions: Child[]) => HTMLElement} */
export const heading = (title, about, ...actions) =>
  h("header.heading", {}, h("div", {}, h("h1", {}, title), h("p", {}, about)), h("div.actions", {}, actions));

/** @type {(title: Child, ...content: Child[]) => HTMLElement} */
export const card = (title, ...content) => h("section.card", {}, title && h("header", {}, h("h2", {}, title)), content);

/** @type {(text: string, picture?: string) => HTMLElement} */
export const empty = (text, picture) => h("div.empty", {}, picture && icon(picture), text);

/** @type {(...tiles: [label: string, value: Child, note?: Child, href?: string][]) => HTMLElement} */
export const tiles = (...all) =>
  h(
    "div.tiles",
    {},
    all.map(([label, value, note, href]) =>
      h(href ? "a.tile" : "div.tile", { href }, h("span", {}, label), h("b", {}, value), h("small", {}, note)),
    ),
  );

/** @type {(pairs: [string, Child][]) => HTMLElement} */
export const facts = (pairs) =>
  h(
    "dl",
    {},
    pairs.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );

/** @type {<Row>(rows: Row[], nothing: string, ...columns: Column<Row>[]) => HTMLElement} */
export function table(rows, nothing, ...columns) {
  if (!rows.length) return empty(nothing);
  const head = h(
    "tr",
    {},
    columns.map(([title, , classes = ""]) => h(`th.${classes}`, { scope: "col" }, title)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      columns.map(([, cell, classes = ""]) => h(`td.${classes}`, {}, cell(row))),
    ),
  );
  return h("div.scroll", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/** @type {(label: string, name: string, attributes?: Attributes, tag?: string, ...children: Child[]) => HTMLElement} */
export const field = (label, name, attributes = {}, tag = "input", ...children) =>
  h(
    "label",
    {},
    h("span", {}, label),
    h(tag, { name, autocomplete: "off", spellcheck: "false", ...attributes }, children),
  );

/** The search box of a list that the broker sorts and cuts into pages. */
export function listTools() {
  /** @param {{ target: HTMLInputElement }} event */
  const oninput = ({ target }) =>
    setQuery({ [target.name]: target.type === "search" ? target.value : +target.checked, skip: 0 });
  const search = { type: "search", name: "search", value: query().get("search"), placeholder: t("Filter by name") };
  const system = h("input", { type: "checkbox", name: "system", checked: query().has("system") });
  return h(
    "div.tools",
    { oninput },
    h("input", { ...search, "aria-label": search.placeholder }),
    h("label.check", {}, system, t("Show system ones")),
  );
}

/** The parameters that `listTools`, `sortable` and `pager` have set. */
export const listing = () => ({
  search: query().get("search"),
  system: query().has("system"),
  sort: /** @type {"name" | "rate" | "lag"} */ (query().get("sort") ?? "name"),
  skip: Number(query().get("skip")),
  limit: PAGE_ROWS,
});

/** @type {(title: string, sort: string) => HTMLElement} */
export const sortable = (title, sort) =>
  button(title, () => setQuery({ sort, skip: 0 }), listing().sort === sort ? "sort.on" : "sort");

/** @type {(total: number) => Child} */
export function pager(total) {
  const { skip } = listing();
  /** @type {(text: string, to: number) => HTMLElement} */
  const turn = (text, to) =>
    h("button", { disabled: to < 0 || to >= total, onclick: () => setQuery({ skip: to }) }, text);
  const range = { first: count(skip + 1), last: count(Math.min(skip + PAGE_ROWS, total)), total: count(total) };
  const turns = [turn(t("Previous"), skip - PAGE_ROWS), turn(t("Next"), skip + PAGE_ROWS)];
  return (total > PAGE_ROWS || skip > 0) && h("footer", {}, quiet(t("{first}–{last} of {total}", range)), turns);
}

/**
 * Asks before something is done. A refusal is shown in the dialog, which then stays.
 * @param {{ title: string, about?: string, fields?: Child, danger?: boolean }} question
 * @param {(value: (name: string) => string) => Promise<unknown>} act
 */
export function ask({ title, about, fields, danger }, act) {
  const refusal = h("div", { role: "alert" });
  const confirm = h(danger ? "button.danger.solid" : "button.solid", {}, title);
  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    const given = new FormData(event.target);
    confirm.toggleAttribute("disabled", true);
    try {
      await act((name) => String(given.get(name) ?? ""));
      dialog.close();
      toast(t("Done: {what}", { what: title }));
      refresh();
    } catch (error) {
      morph(refusal, problem(error));
    }
    confirm.toggleAttribute("disabled", false);
  };
  const buttons = h(
    "footer",
    {},
    button(t("Close"), () => dialog.close()),
    confirm,
  );
  const form = h("form", { onsubmit }, h("h2", {}, title), about && h("p", {}, about), fields, refusal, buttons);
  const dialog = /** @type {HTMLDialogElement} */ (h("dialog", { onclose: () => dialog.remove() }, form));
  document.body.append(dialog);
  dialog.showModal();
}

/** @type {(error: unknown) => HTMLElement} */
export function problem(error) {
  const text = error instanceof Error && error.name === "Error" ? error.message : t("The broker does not answer.");
  return h("div.notice.bad", {}, icon("alert"), text);
}

/** @type {(text: string) => void} */
function toast(text) {
  const note = h("div.toast", { role: "status", onanimationend: () => note.remove() }, icon("well"), text);
  document.body.append(note);
}

/** @type {(text: string) => number | undefined} */
export const number = (text) => (text ? Number(text) : undefined);

/**
 * Lines of `name=value` as parameters of a family. The names in `old` that are left out are removed.
 * @type {(prefix: string, text: string, old?: Record<string, string>) => string[][]}
 */
export function family(prefix, text, old = {}) {
  const given = text
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => {
      const [, name = "", value = ""] = line.match(/^\s*([^=]*?)\s*=\s*(.*?)\s*$/s) ?? [];
      if (!name) throw new Error(t("Write name=value in place of {line}", { line }));
      return [name, value];
    });
  const all = { ...Object.fromEntries(Object.keys(old).map((name) => [name, ""])), ...Object.fromEntries(given) };
  return Object.entries(all)
    .filter(([name, value]) => old[name] !== value)
    .map(([name, value]) => [`${prefix}.${name}`, String(value)]);
}

/** @type {(label: string, name: string, pairs?: Record<string, string>) => HTMLElement} */
export const pairsField = (label, name, pairs = {}) =>
  field(
    label,
    name,
    { rows: 3, placeholder: "name=value" },
    "textarea",
    Object.entries(pairs)
      .map((pair) => pair.join("="))
      .join("\n"),
  );
