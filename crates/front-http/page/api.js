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

const PATIENCE_MS = 30_000;
/** Without the user and password that the page's own address may hold, which fetch refuses. */
const BASE = location.origin + location.pathname;
/** @type {Map<string, { method: string, path: string }>} */
const routes = new Map();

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
 * @param {Present<Given<Name>["path"]> & Present<Given<Name>["query"]>} parameters
 * @param {{ body?: string, family?: string[][] }} [more]
 * @returns {Promise<Answer<Name>>}
 */
export async function api(name, parameters, { body, family = [] } = {}) {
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
  return ask(`${filled}?${query}`, { method: method.toUpperCase(), body });
}
