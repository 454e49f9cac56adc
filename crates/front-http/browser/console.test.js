// The console as an operator uses it, against a real server.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { after, afterEach, test } from "node:test";
import { chromium } from "playwright-core";
import { diagnoses, zh } from "../page/zh.js";
import { giveUp, joinGroup, prepare, start } from "./server.js";

const MARKUP = `<img src=x onerror="window.ran=1"><script>window.ran=1</script>`;

const server = await start();
const { api } = server;
const quietly = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"];
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: quietly });
const page = await browser.newPage({ locale: "en-US", viewport: { width: 1360, height: 860 } });
page.setDefaultTimeout(60_000);
/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(String(error)));
page.on(
  "console",
  (note) => note.type() === "error" && !note.text().includes("Failed to load") && faults.push(note.text()),
);
page.on("request", (request) => request.url().startsWith(server.url) || faults.push(`it loads ${request.url()}`));
afterEach(() => assert.deepEqual(faults.splice(0), []));
after(() => Promise.all([browser.close(), server.stop()]));

const open = (/** @type {string} */ place) => page.goto(`${server.url}/#/${place}`);
const see = (/** @type {string} */ text) => page.locator("main").getByText(text).first().waitFor();
const press = (/** @type {string} */ name) => page.getByRole("button", { name, exact: true }).first().click();

/** Presses a button, fills its dialog in, and confirms.
 * @type {(name: string, values?: Record<string, string>) => Promise<void>} */
async function act(name, values = {}) {
  await press(name);
  for (const [field, value] of Object.entries(values)) {
    const input = page.locator(`dialog [name=${field}]`);
    await (field === "to" ? input.selectOption(value) : input.fill(value));
  }
  await page.locator("dialog .solid").click();
  await page.locator("dialog").waitFor({ state: "detached" });
}

test("an empty broker says what to do first", async () => {
  await open("");
  await see("The first send creates one.");
});

test("a topic is created, sent to and changed, and a refusal stays in its dialog", async () => {
  await open("topics");
  await press("Create topic");
  await page.getByLabel("Name", { exact: true }).fill("no spaces");
  await page.locator("dialog .solid").click();
  await page.locator("dialog .notice").getByText("no spaces").waitFor();
  await press("Close");
  await act("Create topic", { topic: "orders", queues: "2", attributes: "message.type=NORMAL" });
  await see("message.type");
  await act("Change", { queues: "4", attributes: "" });
  const { topic, attributes } = await api("GET /api/topics/orders");
  assert.deepEqual([topic.queues, attributes], [4, {}]);
  await act("Send a message", { body: '{"id":12345678901234567890,"items":[]}', tag: "paid", keys: "order-17" });
  assert.equal(await page.locator("pre").textContent(), '{\n  "id": 12345678901234567890,\n  "items": []\n}');
  await see("No group reads this topic.");
});

test("messages are found by key, and a tail shows new ones", async () => {
  await api("POST /api/topics/orders/messages?keys=order-18", "another");
  await open("messages");
  await page.getByLabel("Topic").fill("orders");
  await page.getByLabel("Key or id").fill("order-17");
  await press("Search");
  await see("12345678901234567890");
  assert.equal(await page.locator("tbody tr").count(), 1);
  await page.getByLabel("Key or id").fill("");
  await press("Live tail");
  await see("another");
  await api("POST /api/topics/orders/messages", "while you watch");
  await see("while you watch");
});

test("a group is moved, paused and resumed", async () => {
  const group = async () => (await api("GET /api/groups/billing")).group;
  await joinGroup(server, "10.0.4.17@billing-1", "billing", "orders", "paid");
  await open("groups/billing");
  await see("10.0.4.17@billing-1");
  await press("Skip one");
  await page.locator("dialog").getByText("again, even acknowledged ones").waitFor();
  await press("Close");
  await act("Skip one");
  assert.equal((await group()).lag, 2);
  await act("Reset offsets", { to: "end" });
  assert.equal((await group()).lag, 0);
  await act("Reset offsets", { to: "time", time: "2020-01-01T00:00" });
  assert.equal((await group()).lag, 3);
  await act("Reset offsets", { to: "time", time: "2100-01-01T00:00" });
  assert.equal((await group()).lag, 0);
  await act("Reset offsets", { to: "start" });
  assert.equal((await group()).lag, 3);
  await act("Pause");
  assert.equal((await group()).paused, true);
  await act("Resume");
  assert.equal((await group()).paused, false);
});

test("a group is deleted, but not while a member is online", async () => {
  await open("groups/billing");
  await press("Delete");
  await page.locator("dialog .solid").click();
  await page.locator("dialog .notice").getByText("1 member online").waitFor();
  await press("Close");

  await api("PUT /api/groups/retired");
  await open("groups/retired");
  await see("No client is connected.");
  await act("Delete");
  assert.equal((await api("GET /api/groups?search=retired")).total, 0);
});

test("creating what exists is refused, and changes nothing", async () => {
  await api("PUT /api/groups/billing?maxRetries=3");
  for (const [kind, name] of Object.entries({ topic: "orders", group: "billing" })) {
    await open(`${kind}s`);
    await press(`Create ${kind}`);
    await page.getByLabel("Name", { exact: true }).fill(name);
    await page.locator("dialog .solid").click();
    await page.locator("dialog .notice").getByText(`${kind} ${name} exists already`).waitFor();
    await press("Close");
  }
  assert.equal((await api("GET /api/topics/orders")).topic.queues, 4);
  assert.equal((await api("GET /api/groups/billing")).maxRetries, 3);
});

test("a timer is cancelled, and a transaction is committed", async () => {
  await api("POST /api/topics/orders/messages?delayMs=3600000", "later");
  await open("timers");
  await act("Cancel timer");
  await see("No message is delayed.");
  await prepare(server, "orders", "half");
  await open("transactions");
  await act("Commit");
  await see("Every transaction is decided.");
  assert.equal((await api("GET /api/topics/orders/messages?limit=1")).messages[0].body, "half");
});

test("dead letters are traced to their story, redriven and purged", async () => {
  await api("POST /api/topics/refunds/messages?keys=refund-1", "poison");
  await giveUp(server, "refunds", "ledger", 1);
  await open("dead-letters");
  await page.locator("td.number a").click();
  await page.getByRole("row", { name: "poison" }).getByRole("link").click();
  await page.locator("dd").getByRole("link", { name: "refunds" }).click();
  await page.getByRole("row", { name: "poison" }).getByRole("link").click();
  await page.locator("[data-fate=dead]").getByText("ledger").waitFor();
  await open("dead-letters");
  await act("Redrive");
  await see("No group has dead letters.");
  const again = await api("POST /api/topics/refunds/groups/ledger/receive?invisibleMs=600000&waitMs=20000");
  assert.equal(again.messages[0]?.body, "poison");

  await giveUp(server, "orders", "ledger", 2);
  const lag = async () => (await api("GET /api/groups/ledger")).group.lag;
  const before = await lag();
  await act("Purge");
  await see("No group has dead letters.");
  assert.equal(await lag(), before);
});

test("users' text stays text on every page that shows it", async () => {
  const text = encodeURIComponent(MARKUP);
  const query = `tag=${text}&keys=${text}&id=${text}&property.${text}=${text}`;
  const { position } = await api(`POST /api/topics/markup/messages?${query}`, MARKUP);
  await api(`POST /api/topics/markup/messages?${query}&delayMs=3600000`, MARKUP);
  await joinGroup(server, "first", "markup", "markup", "*");
  await joinGroup(server, MARKUP, "markup", "markup", MARKUP);
  for (const place of [
    "messages?topic=markup",
    `messages/markup/${position}`,
    "timers",
    "groups/markup",
    "doctor",
    `topics/${text}`,
  ]) {
    await open(place);
    // Every page has the same text, so the one before must be gone.
    await page.reload();
    await see("<img src=x");
    assert.equal(await page.locator("main img, main script").count(), 0);
    assert.equal(await page.evaluate("window.ran"), undefined);
  }
  await open("topics/markup");
  await act("Purge");
  assert.equal((await api("GET /api/topics/markup")).topic.messages, 0);
  await act("Delete");
  await page.getByRole("link", { name: "orders" }).waitFor();
  assert.equal((await api("GET /api/topics?search=markup")).total, 0);
});

test("another site's page can send nothing", async () => {
  const other = await browser.newPage();
  await other.goto(`${server.url.replace("127.0.0.1", "localhost")}/healthz`);
  const refusal = other.waitForResponse((answer) => answer.url().includes("forged"));
  await other.evaluate(
    `fetch("${server.url}/api/topics/forged/messages", { method: "POST", mode: "no-cors" }).catch(() => {})`,
  );
  assert.equal((await refusal).status(), 403);
  await other.close();
  assert.equal((await api("GET /api/topics?search=forged")).total, 0);
});

test("with 10,000 topics a page holds 50, and any one is found", async () => {
  const topicConfigList = Array.from({ length: 10_000 }, (_, nth) => ({
    topicName: `tenant-${nth}`,
    readQueueNums: 4,
    writeQueueNums: 4,
  }));
  const call = server.connect();
  for (let first = 0; first < 10_000; first += 1000) {
    assert.equal(
      await call(18, {}, JSON.stringify({ topicConfigList: topicConfigList.slice(first, first + 1000) })),
      0,
    );
  }
  await open("topics?search=tenant");
  await see("1–50 of 10,000");
  assert.equal(await page.locator("tbody tr").count(), 50);
  await press("Next");
  await see("51–100 of 10,000");
  await page.getByRole("searchbox").fill("tenant-9876");
  await page.getByRole("link", { name: "tenant-9876" }).click();
  await see("No group reads this topic.");
});

test("every text and every finding has its Chinese", () => {
  const read = (/** @type {string} */ folder) =>
    readdirSync(folder)
      .map((name) => readFileSync(`${folder}/${name}`, "utf8"))
      .join("");
  const found = (/** @type {string} */ text, /** @type {RegExp} */ pattern) =>
    new Set([...text.matchAll(pattern)].map((match) => match[1] ?? match[0]));
  assert.deepEqual(found(read("page"), /\bt\(\s*"([^"]+)"/g), new Set(Object.keys(zh)));
  const doctors = read("../service/src/health/doctor") + read("src/api/joined") + read("../model/src/cluster");
  assert.deepEqual(found(doctors, /name: "([a-z-]+)"/g), new Set(Object.keys(diagnoses)));
  for (const [english, chinese] of Object.entries(zh))
    assert.deepEqual(found(chinese, /\{\w+\}/g), found(english, /\{\w+\}/g));
});

test("every page is drawn in English and light, and in Chinese and dark", async () => {
  await prepare(server, "orders", "half");
  await api("POST /api/topics/orders/messages?delayMs=3600000", "later");
  const { position } = await api("POST /api/topics/orders/messages?tag=paid", '{"order":19}');
  const places = [
    "overview",
    "topics",
    "topics/orders",
    "groups",
    "groups/billing",
    "messages?topic=orders",
    `messages/orders/${position}`,
    "timers",
    "transactions",
    "dead-letters",
    "cluster",
    "doctor",
  ];
  const brightness = [];
  for (const [look, timers] of [
    ["light", "Timers"],
    ["dark", "定时消息"],
  ]) {
    await page.locator("nav").getByText(`${timers}`).waitFor();
    for (const [nth, place] of places.entries()) {
      await open(place);
      await page.waitForFunction(
        (place) =>
          document.querySelector(`nav [aria-current][href^="#/${place.split(/[/?]/)[0]}"]`) &&
          document.querySelector(".content .card"),
        place,
      );
      assert.equal(await page.locator("main > [role=alert]").textContent(), "");
      await page.screenshot({ path: `browser/output/${look}-${nth}.png` });
    }
    const background = await page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
    brightness.push(Number(background.match(/[\d.]+/)?.[0]));
    await page.locator("aside footer button").last().click();
    await Promise.all([page.waitForEvent("load"), page.locator("aside footer button").first().click()]);
  }
  const [light = 0, dark = 0] = brightness;
  assert.ok(light > dark, `${brightness}`);
});

test("a list that is cut short says so", async () => {
  await api("PUT /api/topics/wide?queues=260");
  for (let nth = 0; nth < 101; nth++) await api("POST /api/topics/wide/messages?delayMs=3600000", "later");
  await open("timers?topic=wide");
  await see("The first 100. There may be more.");
  await api("POST /api/topics/wide/groups/reader/receive");
  await open("groups/reader");
  await see("4 more");
});

test("a broker that has gone is not shown as if it were there", async () => {
  await open("cluster");
  await see("Takes writes");
  await server.stop();
  await see("The broker does not answer.");
});
