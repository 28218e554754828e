// Describes elements, and brings the document in line with a description. A string only ever becomes a text node or an
// attribute's value. An element that stays is never made again, so focus, selection and scrolling outlast an update.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => void)>} Attributes */
/** @typedef {{ tag: string, attributes: Attributes, children: Part[] }} Described */
/** @typedef {Described | string} Part */
/** @typedef {Part | null | undefined | false | readonly unknown[]} Child Arrays are of further children. */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, { identity: string, attributes: Attributes }>} */
const drawn = new WeakMap();

/**
 * The attribute `key` tells siblings apart. One whose name begins with `on` is a handler.
 * @param {string} selector a tag with any classes, such as `p.note`
 * @param {Attributes} [attributes]
 * @param {...Child} children
 * @returns {Described}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag = "", ...classes] = selector.split(".");
  return { tag, attributes: { class: classes.join(" ") || null, ...attributes }, children: flat(children) };
}

/**
 * @param {Element} parent
 * @param {Child} children
 */
export function draw(parent, children) {
  const earlier = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.identity, node]));
  /** @type {Map<string, number>} */
  const counts = new Map();
  const nodes = flat([children]).map((part) => {
    const sort = typeof part === "string" ? "" : `${part.tag} ${part.attributes.key ?? part.attributes.class}`;
    counts.set(sort, (counts.get(sort) ?? 0) + 1);
    const identity = `${counts.get(sort)} ${sort}`;
    return update(earlier.get(identity) ?? create(parent, part), identity, part);
  });
  arrange(parent, nodes);
}

/** @param {readonly unknown[]} children */
function flat(children) {
  return /** @type {Part[]} */ (children.flat(Infinity).filter(Boolean));
}

/**
 * @param {Element} parent
 * @param {Part} part
 */
function create(parent, part) {
  if (typeof part === "string") return document.createTextNode("");
  const isFigure = part.tag === "svg" || parent.namespaceURI === SVG;
  return isFigure ? document.createElementNS(SVG, part.tag) : document.createElement(part.tag);
}

/**
 * @param {ChildNode} node
 * @param {string} identity
 * @param {Part} part
 */
function update(node, identity, part) {
  const before = drawn.get(node)?.attributes ?? {};
  drawn.set(node, { identity, attributes: typeof part === "string" ? {} : part.attributes });
  if (typeof part === "string") {
    if (node.nodeValue !== part) node.nodeValue = part;
  } else if (node instanceof Element) {
    // First, since a select's value must be among its options.
    draw(node, part.children);
    for (const name of Object.keys({ ...before, ...part.attributes })) {
      // A field's value can differ from what was drawn, so it is always set.
      const differs = name === "value" || part.attributes[name] !== before[name];
      if (name !== "key" && differs) set(node, name, part.attributes[name]);
    }
  }
  return node;
}

/**
 * @param {Element} element
 * @param {string} name
 * @param {Attributes[string]} value
 */
function set(element, name, value) {
  if (name.startsWith("on")) {
    Object.assign(element, { [name]: value ?? null });
  } else if (name === "value" && (element instanceof HTMLInputElement || element instanceof HTMLSelectElement)) {
    // Whoever is typing is ahead of the page.
    if (element !== document.activeElement && element.value !== String(value ?? "")) element.value = String(value ?? "");
  } else if (value === null || value === undefined || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, String(value));
  }
}

/**
 * @param {Element} parent
 * @param {ChildNode[]} nodes
 */
function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  [...parent.childNodes].filter((node) => !wanted.has(node)).forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    // To move an element would take its focus, so the others move around it.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}
