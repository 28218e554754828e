// The workloads, and the search for any object.

/** @import { Child } from "../dom.js" */
/** @import { Route } from "../route.js" */
/** @import { Card, Status, Workloads } from "../types.js" */
import { h } from "../dom.js";
import { badge, meter, named } from "../parts/state.js";
import { address, addressOf } from "../route.js";
import { age, capital, count, number } from "../words.js";

const TYPING_PAUSE_MS = 150;

let typing = 0;

/**
 * @param {Workloads} view
 * @param {Route} route
 * @param {Status} status
 * @returns {Child}
 */
export function workloads(view, { parameters }, status) {
  const isFiltered = Boolean(parameters.q?.trim() || parameters.resource || parameters.owner);
  const noun = parameters.resource ? (view.cards[0]?.kind ?? "object") : isFiltered ? "object" : "workload";
  const isWide = !status.scope.namespace;
  const heads = ["Object", isWide && "Namespace", "State", "Pods", "Detail"].map(
    (it) => it && h("th", { scope: "col" }, it),
  );
  const head = h("thead", {}, h("tr", {}, heads, h("th.figure", { scope: "col" }, "Behind for")));
  const table = h(
    "table",
    {},
    head,
    h(
      "tbody",
      {},
      view.cards.map((card) => row(card, isWide)),
    ),
  );
  const none = isFiltered ? "No object matches." : "There are no workloads here yet.";
  return [
    h(
      "div.heading",
      {},
      h(
        "div",
        {},
        h("h1", {}, count(view.count, noun)),
        view.owner && h("p.facts", {}, h("span", {}, "Owned by ", named(view.owner))),
      ),
      search(parameters),
    ),
    view.count > 0 ? h("div.panel.scroller", {}, table) : h("p.panel.empty", {}, none),
    view.pages > 1 && pager(view, parameters),
  ];
}

/** @param {Route["parameters"]} parameters */
function search(parameters) {
  /** @param {Event} event */
  const oninput = ({ target }) => {
    if (!(target instanceof HTMLInputElement)) return;
    clearTimeout(typing);
    const go = () =>
      target.isConnected && location.replace(address("workloads", { ...parameters, q: target.value, page: "" }));
    typing = setTimeout(go, TYPING_PAUSE_MS);
  };
  const label = parameters.owner ? "Filter by name or label=value" : "Find any object by kind, name or label=value";
  const attributes = { type: "search", value: parameters.q, placeholder: label, "aria-label": label, oninput };
  return h("input", { ...attributes, spellcheck: "false", autocomplete: "off" });
}

/**
 * @param {Card} card
 * @param {boolean} isWide
 */
function row(card, isWide) {
  return h(
    "tr",
    { key: addressOf(card) },
    h("th", { scope: "row" }, named(card)),
    isWide && h("td.quiet", {}, card.namespace),
    h("td", {}, badge(card.state)),
    h("td", {}, card.progress && meter(card.progress, card.state)),
    card.trouble ? h("td.detail", {}, capital(card.trouble)) : h("td.detail.quiet", {}, card.detail),
    h("td.figure.quiet", {}, card.since !== null && age(card.since)),
  );
}

/**
 * @param {Workloads} view
 * @param {Route["parameters"]} parameters
 */
function pager({ page, pages }, parameters) {
  /**
   * At either end it stays a link, which keeps the focus.
   * @type {(label: string, to: number) => Child}
   */
  const link = (label, to) => {
    const isOutside = to < 1 || to > pages;
    const href = address("workloads", { ...parameters, page: String(isOutside ? page : to) });
    return h("a", { href, "aria-disabled": isOutside && "true" }, label);
  };
  const where = h("span", {}, `Page ${number(page)} of ${number(pages)}`);
  return h("nav.pager", { "aria-label": "Pages" }, link("Previous", page - 1), where, link("Next", page + 1));
}
