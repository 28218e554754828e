// How many objects were behind, and how long changes took to converge.

/** @import { Child } from "../dom.js" */
/** @import { Route } from "../route.js" */
/** @import { Charts, Times } from "../types.js" */
import { h } from "../dom.js";
import { behindChart, behindTable } from "../parts/behind.js";
import { address } from "../route.js";
import { duration, number } from "../words.js";

const RANGES = /** @type {const} */ ([
  ["5 min", ""],
  ["15 min", "15"],
  ["1 h", "60"],
]);
const BAR_HEIGHT = 34;

/**
 * @param {Charts} view
 * @param {Route} route
 * @returns {Child}
 */
export function charts(view, { parameters }) {
  const ranges = RANGES.map(([label, minutes]) => {
    const isCurrent = (parameters.minutes || "5") === (minutes || "5");
    return h("a", { href: address("charts", { ...parameters, minutes }), "aria-current": isCurrent && "true" }, label);
  });
  const controls = h(
    "div.controls",
    {},
    kinds(view, parameters),
    h("nav.ranges", { "aria-label": "Time range" }, ranges),
  );
  return [
    h("div.heading", {}, h("h1", {}, "Convergence"), controls),
    h(
      "section.panel.chart",
      {},
      h("h2", {}, "Objects behind"),
      h("p.facts", {}, "Those whose status has not caught up with their spec"),
      behindChart(view.behind, 250),
      behindTable(view.behind),
    ),
    h(
      "section.panel.chart",
      {},
      h("h2", {}, "Time to converge"),
      h("p.facts", {}, "From a creation or a change of spec, where the console saw both ends"),
      view.times.length > 0 ? times(view) : h("p.empty", {}, "No change has converged in this time."),
    ),
  ];
}

/**
 * @param {Charts} view
 * @param {Route["parameters"]} parameters
 */
function kinds({ kinds }, parameters) {
  /** @param {Event} event */
  const onchange = ({ target }) => {
    if (target instanceof HTMLSelectElement)
      location.replace(address("charts", { ...parameters, resource: target.value }));
  };
  const options = kinds
    .toSorted((one, other) => one.kind.localeCompare(other.kind))
    .map(({ resource, kind }) => {
      const hasNamesake = kinds.some((other) => other.kind === kind && other.resource !== resource);
      return h("option", { key: resource, value: resource }, hasNamesake ? resource : kind);
    });
  const attributes = { "aria-label": "Kind", value: parameters.resource, onchange };
  return h("select", attributes, h("option", { value: "" }, "All kinds"), options);
}

/** @param {Charts} view */
function times({ times, bounds }) {
  const ticks = bounds.map((bound, position) => {
    const x = `${((position + 1) / (bounds.length + 1)) * 100}%`;
    return position % 3 === 1 && h("text.tick", { x, y: 12, "text-anchor": "middle" }, duration(bound));
  });
  const scale = h("svg", { height: 16, role: "img", "aria-label": "Distribution" }, ticks);
  const heads = ["Changes", "Median", "95%", "Longest"].map((label) => h("th.figure", { scope: "col" }, label));
  const head = h("tr", {}, h("th", { scope: "col" }, "Kind"), h("th.spread", { scope: "col" }, scale), heads);
  const rows = times.map((it) => {
    const figures = [number(it.count), ...[it.median, it.p95, it.longest].map(duration)];
    const cells = figures.map((figure) => h("td.figure", {}, figure));
    return h(
      "tr",
      { key: it.resource },
      h("th", { scope: "row" }, it.kind),
      h("td.spread", {}, histogram(it, bounds)),
      cells,
    );
  });
  return h("div.scroller", {}, h("table.times", {}, h("thead", {}, head), h("tbody", {}, rows)));
}

/**
 * @param {Times} times
 * @param {number[]} bounds
 */
function histogram({ bars }, bounds) {
  const [highest, slot] = [Math.max(...bars), 100 / bars.length];
  const words = bars.map((many, position) => {
    const bound = bounds[position];
    return many > 0 && `${number(many)} ${bound ? `within ${duration(bound)}` : "took longer"}`;
  });
  const shapes = bars.map((many, position) => {
    const height = many > 0 ? Math.max(3, (many / highest) * BAR_HEIGHT) : 1;
    const place = { x: `${position * slot + 0.3}%`, width: `${slot - 0.6}%`, y: BAR_HEIGHT - height, height };
    return many > 0 ? h("rect.count", place, h("title", {}, words[position])) : h("rect.track", place);
  });
  return h("svg", { height: BAR_HEIGHT, role: "img", "aria-label": words.filter(Boolean).join(", ") }, shapes);
}
