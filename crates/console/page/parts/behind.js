// The chart of how many objects were behind, stacked by state.

/** @import { Attributes } from "../dom.js" */
/** @import { Behind, State } from "../types.js" */
import { h } from "../dom.js";
import { clock, number } from "../words.js";
import { STATE_NAMES } from "./state.js";

const [TOP, AXIS] = [8, 24];
const MOST_ROWS = 40;

/** @typedef {{ start: number, length: number, counts: number[] | null }} Run Points in a row that are the same. */

/**
 * @param {Behind} behind
 * @param {number} height
 */
export function behindChart(behind, height) {
  const { points, first, step } = behind;
  const peak = Math.max(0, ...points.map((counts) => total(counts ?? [])));
  const [ceiling, floor, wide] = [roundUp(peak), height - AXIS, points.length];
  /** @type {(value: number) => number} */
  const y = (value) => floor - (value / ceiling) * (floor - TOP);
  /** @type {(position: number) => string} */
  const x = (position) => `${(position / wide) * 100}%`;
  const rules = [0, ceiling / 2, ceiling].map((value) => [
    h("line.rule", { x1: 0, x2: "100%", y1: y(value), y2: y(value) }),
    h("text.tick", { x: -8, y: y(value) + 4, "text-anchor": "end" }, number(value)),
  ]);
  const times = /** @type {const} */ (["start", "middle", "end"]).map((anchor, half) => {
    const position = (wide * half) / 2;
    return h("text.tick", { x: x(position), y: height - 4, "text-anchor": anchor }, clock(first + position * step));
  });
  const columns = runs(behind).map((run) => {
    const across = { x: x(run.start), width: x(run.length) };
    const whole = h(run.counts ? "rect.column" : "rect.blind", { ...across, y: TOP, height: floor - TOP });
    const isRoomy = run.length > wide / 4;
    const middle = { x: x(run.start + run.length / 2), y: y(ceiling * 0.75) + 4, "text-anchor": "middle" };
    const layers = (run.counts ?? []).map((count, layer, counts) => {
      const top = y(total(counts.slice(0, layer + 1)));
      return count > 0 && hatched(behind.states[layer] ?? "plain", { ...across, y: top, height: floor - y(count) });
    });
    const unseen = !run.counts && isRoomy && h("text.tick", middle, "not watched");
    return h("g", {}, h("title", {}, `${span(behind, run)}: ${describe(behind, run.counts)}`), whole, layers, unseen);
  });
  const label = `Objects behind since ${clock(first)}: at most ${number(peak)}, and now ${describe(behind, behind.now)}`;
  return [
    h("div.plot", {}, h("svg", { height, role: "img", "aria-label": label }, rules, times, columns)),
    legend(behind),
  ];
}

/**
 * The same numbers, for those who cannot point at the chart.
 * @param {Behind} behind
 */
export function behindTable(behind) {
  const heads = behind.states.map((state) => h("th.figure", { scope: "col" }, STATE_NAMES[state]));
  const latest = runs(behind)
    .filter((run) => run.counts)
    .slice(-MOST_ROWS)
    .reverse();
  const rows = latest.map((run) => {
    const cells = run.counts?.map((count) => h("td.figure", {}, number(count)));
    return h("tr", {}, h("th", { scope: "row" }, span(behind, run)), cells);
  });
  const head = h("thead", {}, h("tr", {}, h("th", { scope: "col" }, "Time"), heads));
  const table = h("div.scroller", {}, h("table", {}, head, h("tbody", {}, rows)));
  return h("details.numbers", {}, h("summary", {}, "The latest numbers"), table);
}

/** @param {Behind} behind */
function legend({ states, now }) {
  const items = states.map((state, layer) => {
    const swatch = h("svg", { "aria-hidden": "true" }, hatched(state, { width: 12, height: 12 }));
    return h("li", {}, swatch, STATE_NAMES[state], " ", h("b", {}, number(now[layer] ?? 0)));
  });
  return h("ul.legend", { "aria-label": "Behind now" }, items);
}

/**
 * @param {State} state
 * @param {Attributes} place
 */
export function hatched(state, place) {
  return [h(`rect.layer.${state}`, place), h("rect", { ...place, fill: `url(#hatch-${state}) none` })];
}

/** @param {Behind} behind */
function runs({ points }) {
  /** @type {Run[]} */
  const all = [];
  points.forEach((counts, start) => {
    const last = all.at(-1);
    if (last && String(last.counts) === String(counts)) last.length++;
    else all.push({ start, length: 1, counts });
  });
  return all;
}

/**
 * @param {Behind} behind
 * @param {Run} run
 */
function span({ first, step }, { start, length }) {
  return `${clock(first + start * step)} to ${clock(first + (start + length) * step)}`;
}

/**
 * @param {Behind} behind
 * @param {number[] | null} counts
 */
function describe({ states }, counts) {
  const each = states.map(
    (state, layer) => counts?.[layer] && `${number(counts[layer])} ${STATE_NAMES[state].toLowerCase()}`,
  );
  return counts ? each.filter(Boolean).join(", ") || "none" : "not watched";
}

/** @param {number[]} counts */
function total(counts) {
  return counts.reduce((sum, count) => sum + count, 0);
}

/**
 * To a round number that has a whole half.
 * @param {number} peak
 */
function roundUp(peak) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return ([1.2, 1.6, 2, 3, 4, 6, 8].find((it) => it * unit >= Math.max(peak, 4) && (it * unit) % 2 === 0) ?? 10) * unit;
}
