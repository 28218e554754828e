// One object: how it stands, why, and the tree that it is in.

/** @import { Child } from "../dom.js" */
/** @import { Route } from "../route.js" */
/** @import { Absent, ObjectView, Present } from "../types.js" */
import { h } from "../dom.js";
import { cause, doubts, step } from "../parts/causes.js";
import { badge, named } from "../parts/state.js";
import { tree } from "../parts/tree.js";
import { address } from "../route.js";
import { age, count, sentence } from "../words.js";

/** The padding and the border of the panel around the tree, on both sides. */
const AROUND_TREE = 42;

/**
 * @param {ObjectView} view
 * @param {Route} route
 * @returns {Child}
 */
export function object({ head, tree: root }, route) {
  const room = (document.querySelector(".view")?.clientWidth ?? 0) - AROUND_TREE;
  const picture = head.card && root && h("div.panel.scroller.canvas", {}, tree(root, head.card, room));
  return [top(head, route), picture];
}

/**
 * What both of an object's tabs begin with.
 * @param {Present | Absent} head
 * @param {Route} route
 * @returns {Child}
 */
export function top(head, route) {
  const tabs = /** @type {const} */ ([
    ["Ownership", "object", ""],
    ["History", "history", "history"],
  ]).map(([label, view, tab]) => {
    return h("a", { href: address(route.place, { tab }), "aria-current": view === route.view && "page" }, label);
  });
  return [head.card ? present(head) : absent(head, route), h("nav.tabs", { "aria-label": "About this object" }, tabs)];
}

/**
 * @param {Absent} head
 * @param {Route} route
 */
function absent({ kind, absence }, { parameters }) {
  const title = h("h1", {}, h("span.kind", {}, kind ?? parameters.resource), " ", parameters.name);
  return h("header.subject", {}, h("div.title", {}, title), h("p.facts", {}, sentence(absence)));
}

/** @param {Present} head */
function present(head) {
  const { card, causes, labels, moreLabels, moreCauses } = head;
  const owners = head.owners.map((owner) => h("li", {}, named(owner)));
  const isOnItsWay = causes.every(({ reason }) => reason === "InProgress");
  const facts = [
    card.namespace && `In ${card.namespace}`,
    `Created ${age(head.created)} ago`,
    card.since !== null && `Behind for ${age(card.since)}`,
    isOnItsWay && step(causes),
  ];
  const chips = labels.map(([name, value]) => {
    return h(
      "li",
      { key: name },
      h("a", { href: address("workloads", { q: `${name}=${value}` }) }, `${name}=${value}`),
    );
  });
  const more = moreCauses > 0 && h("p.doubt", {}, `And ${count(moreCauses, "more cause")}.`);
  return [
    h(
      "header.subject",
      {},
      owners.length > 0 && h("nav", { "aria-label": "Owners" }, h("ol.owners", {}, owners)),
      h("div.title", {}, h("h1", {}, h("span.kind", {}, card.kind), " ", card.name), badge(card.state)),
      h(
        "p.facts",
        {},
        facts.map((fact) => fact && h("span", {}, fact)),
      ),
      chips.length > 0 &&
        h("ul.labels", { "aria-label": "Labels" }, chips, moreLabels > 0 && h("li", {}, `and ${moreLabels} more`)),
    ),
    !isOnItsWay &&
      h(`section.panel.trouble.${card.state}`, { key: "why", "aria-label": "Why" }, causes.map(cause), more),
    (causes.length > 0 || head.error) && doubts(head),
  ];
}
