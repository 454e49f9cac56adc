// Elements are made here and nowhere else, and a string always becomes a text node.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {{ length: number, [index: number]: Child }} Children An array, in a form that may name itself. */
/** @typedef {Leaf | Children} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

const SHAPES = new Set(["svg", "use", "path", "line"]);
const HANDLERS = ["onchange", "onclick", "onpointermove", "onpointerleave"];

/** @type {(child: Child) => Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child instanceof Node) return [child];
  return child || child === 0 ? [document.createTextNode(String(child))] : [];
}

/** @type {(element: HTMLElement, name: string, value: string) => void} */
function set(element, name, value) {
  // The page's policy forbids style attributes, but not the object model.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/**
 * An element such as `td.number.quiet`.
 * @type {(selector: string, attributes?: Attributes, ...children: Child[]) => HTMLElement}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  const space = `http://www.w3.org/${SHAPES.has(tag) ? "2000/svg" : "1999/xhtml"}`;
  const element = /** @type {HTMLElement} */ (document.createElementNS(space, tag));
  if (classes.some(Boolean)) element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value || value === 0) set(element, name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * Gives `parent` these children by changing only what differs, so that focus, selections and scrolling last.
 * @type {(parent: Element, children: Child) => void}
 */
export function morph(parent, children) {
  const wanted = nodes(children);
  for (const extra of [...parent.childNodes].slice(wanted.length)) extra.remove();
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof Element) patch(/** @type {HTMLElement} */ (old), /** @type {Element} */ (fresh));
    else if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  });
}

/** @type {(old: HTMLElement, fresh: Element) => void} */
function patch(old, fresh) {
  // Whether a fold is open is the reader's business.
  for (const name of old.getAttributeNames())
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes)
    if (old.getAttribute(name) !== value && name !== "open") set(old, name, value);
  for (const name of HANDLERS) Reflect.set(old, name, Reflect.get(fresh, name));
  morph(old, [...fresh.childNodes]);
}

/** @type {(name: string) => HTMLElement} */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, h("use", { href: `icons.svg#${name}` }));
