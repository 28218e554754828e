// An ownership tree as a picture: owners on the left, and what they own to the right of them.

/** @import { Child, Described } from "../dom.js" */
/** @import { Card, Group, Tree } from "../types.js" */
import { h } from "../dom.js";
import { address, addressOf } from "../route.js";
import { count, number } from "../words.js";
import { hatched } from "./behind.js";
import { STATE_NAMES, icon, progressWords, share } from "./state.js";

const [NARROWEST, WIDEST] = [228, 360];
const [ACROSS, DOWN, INSET, MARGIN] = [56, 14, 14, 4];
/** Where a line meets a box, from its top. */
const PORT = 22;
const [CELL, PITCH] = [18, 21];
/** The same as in `figures.css`. */
const FONTS = { name: "600 14px system-ui, sans-serif", small: "12px system-ui, sans-serif" };

const ruler = document.createElement("canvas").getContext("2d");

/** @typedef {{ key: string, height: number, parts: Child }} Box */

/**
 * @param {Tree} root
 * @param {Card} current the object whose page this is
 * @param {number} room in pixels, across
 */
export function tree(root, current, room) {
  const columns = depth(root);
  const width = Math.floor(Math.max(NARROWEST, Math.min(WIDEST, (room - 2 * MARGIN + ACROSS) / columns - ACROSS)));
  /** @type {Described[]} */
  const boxes = [];
  /** @type {Described[]} */
  const lines = [];
  /**
   * Level with its first child, so that an owner stays where it is while its parts come and go. Gives the lowest edge.
   * @type {(node: Tree, owner: Card | null, x: number, y: number) => number}
   */
  const place = (node, owner, x, y) => {
    const box = "card" in node ? single(node.card, owner, current, width) : group(node.group, owner, width);
    boxes.push(h("g", { key: box.key, transform: `translate(${x} ${y})` }, box.parts));
    let next = y;
    for (const child of "card" in node ? node.children : []) {
      lines.push(h("path.edge", { d: edge(x + width, y + PORT, next + PORT) }));
      next = place(child, "card" in node ? node.card : null, x + width + ACROSS, next) + DOWN;
    }
    return Math.max(y + box.height, next - DOWN);
  };
  const height = place(root, null, MARGIN, MARGIN) + MARGIN;
  const size = { width: columns * (width + ACROSS) - ACROSS + 2 * MARGIN, height };
  return h("svg.tree", { ...size, role: "group", "aria-label": "Ownership" }, lines, boxes);
}

/**
 * @param {Tree} node
 * @returns {number}
 */
function depth(node) {
  return 1 + Math.max(0, ...("card" in node ? node.children.map(depth) : []));
}

/**
 * @param {number} x
 * @param {number} from
 * @param {number} to
 */
function edge(x, from, to) {
  const bend = `h${ACROSS / 2 - 10} q10 0 10 10 V${to - 10} q0 10 10 10`;
  return `M${x} ${from} ${to === from ? "" : bend} H${x + ACROSS}`;
}

/**
 * @param {Card} card
 * @param {Card | null} owner
 * @param {Card} current
 * @param {number} width
 * @returns {Box}
 */
function single(card, owner, current, width) {
  const { kind, name, state, detail, progress } = card;
  const [href, inner, stateName] = [addressOf(card), width - 2 * INSET, STATE_NAMES[state]];
  const stateWidth = measure(stateName, FONTS.small) + 21;
  const textEnd = detail ? 78 : 60;
  const height = textEnd + (progress ? 36 : 0);
  const label = [`${kind} ${name}`, stateName, progress && progressWords(progress), detail, ownedBy(owner)];
  const words = label.filter(Boolean).join(", ");
  const parts = h(
    `a.box.${state}`,
    { key: "box", href, "aria-label": words, "aria-current": href === addressOf(current) && "true" },
    h("title", {}, words),
    h("rect.frame", { width, height }),
    h("text.small", { x: INSET, y: 26 }, fit(kind, FONTS.small, inner - stateWidth - 8)),
    icon(state, { x: width - INSET - stateWidth, y: 14 }),
    h("text.small.state", { x: width - INSET, y: 26, "text-anchor": "end" }, stateName),
    h("text.title", { x: INSET, y: 47 }, fit(name, FONTS.name, inner)),
    detail && h("text.small", { x: INSET, y: 65 }, fit(detail, FONTS.small, inner)),
    progress && [
      h("text.small.tally", { x: INSET, y: textEnd + 10 }, progressWords(progress)),
      h("rect.track", { x: INSET, y: textEnd + 18, width: inner, height: 4 }),
      h("rect.done", { x: INSET, y: textEnd + 18, width: inner * share(progress), height: 4 }),
    ],
  );
  return { key: href, height, parts };
}

/**
 * @param {Group} group
 * @param {Card | null} owner
 * @param {number} width
 * @returns {Box}
 */
function group(group, owner, width) {
  const { resource, kind, states } = group;
  const inner = width - 2 * INSET;
  const picture = group.cells.length > 0 ? cells(group, inner) : bar(group, inner);
  const tallies = states.map(([state, many]) => `${number(many)} ${STATE_NAMES[state].toLowerCase()}`);
  const legendTop = 40 + picture.height + 10;
  const height = legendTop + states.length * 20 + 8;
  const legend = states.map(([state], row) => [
    icon(state, { key: state, x: INSET, y: legendTop + row * 20, width: 14, height: 14 }),
    h("text.small.tally", { x: INSET + 20, y: legendTop + row * 20 + 11 }, tallies[row]),
  ]);
  const [href, title] = [address("workloads", { resource, owner: group.owner }), count(group.count, kind)];
  const parts = [
    h(
      "a.box.group",
      { href, "aria-label": [title, ...tallies, ownedBy(owner)].join(", ") },
      h("rect.frame", { width, height }),
      h("text.title", { x: INSET, y: 27 }, fit(title, FONTS.name, inner)),
      legend,
    ),
    h("g.members", { transform: `translate(${INSET} 40)`, "aria-hidden": "true" }, picture.parts),
  ];
  return { key: href, height, parts };
}

/**
 * For the pointer. The keyboard has the box itself, which leads to a list of the same objects.
 * @param {Group} group
 * @param {number} width
 */
function cells({ resource, cells }, width) {
  const perRow = Math.floor((width + PITCH - CELL) / PITCH);
  const parts = cells.map(([namespace, name, state], position) => {
    const [x, y] = [(position % perRow) * PITCH, Math.floor(position / perRow) * PITCH];
    const link = { key: `${namespace}/${name}`, href: addressOf({ resource, namespace, name }), tabindex: -1 };
    const title = h("title", {}, `${name}: ${STATE_NAMES[state]}`);
    return h("a.cell", link, title, icon(state, { x, y, width: CELL, height: CELL }));
  });
  return { parts, height: Math.ceil(cells.length / perRow) * PITCH - (PITCH - CELL) };
}

/**
 * A state with few members keeps a sliver, so that one bad pod in ten thousand shows.
 * @param {Group} group
 * @param {number} width
 */
function bar({ count, states }, width) {
  const sliver = 4;
  let end = 0;
  const parts = states.toReversed().map(([state, many]) => {
    const [x, length] = [end, sliver + ((width - sliver * states.length) * many) / count];
    end += length;
    return hatched(state, { x, width: length - 1, height: CELL });
  });
  return { parts, height: CELL };
}

/** @param {Card | null} owner */
function ownedBy(owner) {
  return owner && `owned by ${owner.kind} ${owner.name}`;
}

/**
 * @param {string} text
 * @param {string} font
 */
function measure(text, font) {
  if (!ruler) return text.length * 8;
  ruler.font = font;
  return ruler.measureText(text).width;
}

/**
 * Shortens it in the middle, since names and images differ at their ends.
 * @param {string} text
 * @param {string} font
 * @param {number} width
 */
function fit(text, font, width) {
  const letters = [...text];
  let [shown, kept] = [text, Math.min(letters.length, Math.ceil(width / 4))];
  while (kept > 2 && measure(shown, font) > width) {
    kept--;
    shown = `${letters.slice(0, Math.floor(kept / 2)).join("")}…${letters.slice(-Math.ceil(kept / 2)).join("")}`;
  }
  return shown;
}
