// The broker's API, called by the names in its own description. The types are made from that description too.

/** @import { components, operations } from "ogive-api" */
/** @typedef {components["schemas"]} Schemas */
/**
 * @template {keyof operations} Name
 * @typedef {operations[Name]["responses"][200]["content"]["application/json"]} Answer
 */
/**
 * @template {keyof operations} Name
 * @typedef {operations[Name]["parameters"]} Given
 */
/**
 * @template Part
 * @typedef {[NonNullable<Part>] extends [never] ? unknown : NonNullable<Part>} Present
 */

/**
 * The shards behind an answer of a joined cluster. A lone broker's description, which the types are made from, lacks it.
 * @typedef {{ isPartial: boolean, brokers: string[], others: string[], unreached: Record<string, string> }} Coverage
 */

const PATIENCE_MS = 30_000;
/** Without the user and password that the page's own address may hold, which fetch refuses. */
const BASE = location.origin + location.pathname;
/** @type {Map<string, { method: string, path: string }>} */
const routes = new Map();
/** @type {Map<string, Coverage>} */
let coverages = new Map();

/** Gives a map that gets the coverage of each route which is read from now on, until this is called again. */
export function watchCoverage() {
  coverages = new Map();
  return coverages;
}

/** @type {(path: string, options?: RequestInit) => Promise<any>} */
async function ask(path, options) {
  const response = await fetch(new URL(`.${path}`, BASE), { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
  const answer = await response.json().catch(() => ({ message: `HTTP ${response.status}` }));
  if (!response.ok) throw new Error(answer.message);
  return answer;
}

/**
 * Parameters that are empty are left out.
 * @template {keyof operations} Name
 * @param {Name} name
 * @param {Present<Given<Name>["path"]> & Present<Given<Name>["query"]> & { broker?: string | null }} parameters
 * @param {{ body?: string, family?: string[][] }} [more]
 * @returns {Promise<Answer<Name> & { coverage?: Coverage }>}
 */
export async function api(name, parameters, { body, family = [] } = {}) {
  const watching = coverages;
  for (const [path, methods] of Object.entries(routes.size ? {} : (await ask("/openapi.json")).paths)) {
    for (const [method, { operationId }] of Object.entries(methods)) routes.set(operationId, { method, path });
  }
  const { method = "", path = "" } = routes.get(name) ?? {};
  const given = Object.entries(parameters ?? {}).filter(([, value]) => (value ?? "") !== "");
  const query = new URLSearchParams([...given.map(([key, value]) => [key, String(value)]), ...family]);
  const filled = path.replace(/\{(\w+)\}/g, (_, key) => {
    const value = query.get(key) ?? "";
    query.delete(key);
    return encodeURIComponent(value);
  });
  const answer = await ask(`${filled}?${query}`, { method: method.toUpperCase(), body });
  // The doctor is asked on every page, and tells in its findings what it has not reached.
  if (answer.coverage && method === "get" && name !== "doctor") watching.set(name, answer.coverage);
  return answer;
}
