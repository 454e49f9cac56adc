// The frame around the pages, the choice among them, and keeping them fresh.

import { watchCoverage } from "./api.js";
import { h, icon, morph } from "./dom.js";
import { groupPage, groupsPage } from "./groups.js";
import { deadLettersPage, timersPage, transactionsPage } from "./held.js";
import { messagesPage, storyPage } from "./messages.js";
import { shardNotices } from "./shards.js";
import { clusterPage, diagnose, doctorPage, overviewPage } from "./status.js";
import { topicPage, topicsPage } from "./topics.js";
import { button, path, pill, problem } from "./widgets.js";
import { isChinese, t } from "./words.js";

/** @import { Page } from "./widgets.js" */

const PERIOD_MS = 2000;

/** @type {[section: string, title: string, page: (name: string, more: string) => Page][]} */
const SECTIONS = [
  ["overview", t("Overview"), overviewPage],
  ["topics", t("Topics"), (name) => (name ? topicPage(name) : topicsPage())],
  ["groups", t("Groups"), (name) => (name ? groupPage(name) : groupsPage())],
  ["messages", t("Messages"), (topic, position) => (position ? storyPage(topic, Number(position)) : messagesPage())],
  ["timers", t("Timers"), timersPage],
  ["transactions", t("Transactions"), transactionsPage],
  ["dead-letters", t("Dead letters"), deadLettersPage],
  ["cluster", t("Cluster"), clusterPage],
  ["doctor", t("Doctor"), doctorPage],
];

const root = document.documentElement;
const [main, alarm] = [h("main"), h("span")];
let update = async () => {};

/** A name that was typed may hold a bare `%`. @type {(part: string) => string} */
function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function open() {
  const parts = (location.hash.split("?")[0] ?? "").split("/").slice(1);
  const [wanted, name = "", more = ""] = parts.map(decoded);
  const [section, title, page] = SECTIONS.find(([known]) => known === wanted) ?? [
    "overview",
    t("Overview"),
    overviewPage,
  ];
  const { head, body } = page(name, more);
  const [trouble, content] = [h("div", { role: "alert" }), h("div.content")];
  const [coverages, shards] = [watchCoverage(), h("div.stack.covered")];
  main.replaceChildren(h("div.head", {}, head), shards, trouble, content);
  document.title = `${name || title} · Ogive`;
  for (const item of document.querySelectorAll("nav a"))
    item.ariaCurrent = item.matches(`[href="${path(section)}"]`) ? "page" : null;
  let latest = 0;
  update = async () => {
    const turn = ++latest;
    const [drawn, error] = await body().then(
      (drawn) => [drawn],
      (error) => [null, problem(error)],
    );
    if (turn !== latest) return;
    morph(shards, shardNotices([...coverages.values()]));
    morph(trouble, error);
    content.classList.toggle("stale", Boolean(error));
    if (!error) morph(content, drawn);
  };
  scrollTo(0, 0);
  update();
}

function toggleTheme() {
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

function toggleLanguage() {
  localStorage.setItem("language", isChinese ? "en" : "zh");
  location.reload();
}

async function sound() {
  const findings = await diagnose().catch(() => []);
  morph(alarm, findings.length > 0 && pill(findings.length, findings.some(({ isError }) => isError) ? "bad" : "warn"));
}

root.lang = isChinese ? "zh-CN" : "en";
root.dataset.theme = localStorage.getItem("theme") ?? "";
const items = SECTIONS.map(([section, title]) =>
  h("a", { href: path(section) }, icon(section), title, section === "doctor" && alarm),
);
const switches = [
  h("a.button", { href: "openapi.json" }, "API"),
  button(isChinese ? "English" : "中文", toggleLanguage),
  h("button", { onclick: toggleTheme, "aria-label": t("Light or dark") }, icon("theme")),
];
const brand = h("a.brand", { href: "#/" }, h("img", { src: "logo.svg", alt: "" }), "Ogive");
document.body.append(h("aside", {}, brand, h("nav", {}, items), h("footer", {}, switches)), main);
addEventListener("hashchange", open);
addEventListener("refresh", () => update());
open();
for (;;) {
  if (!document.hidden) sound();
  await new Promise((resolve) => setTimeout(resolve, PERIOD_MS));
  if (!document.hidden) await update();
}
