// What has not converged, and why.

/** @import { Child } from "../dom.js" */
/** @import { Overview, Section, Status } from "../types.js" */
import { h } from "../dom.js";
import { behindChart } from "../parts/behind.js";
import { cause, doubts, step } from "../parts/causes.js";
import { badge, icon, meter, named } from "../parts/state.js";
import { address } from "../route.js";
import { age, count, duration, number } from "../words.js";

/**
 * @param {Overview} view
 * @param {Status} status
 * @returns {Child}
 */
export function overview(view, status) {
  const { stuck, moving, arrivals } = view;
  const isWide = !status.scope.namespace;
  return [
    h(
      "section.panel.summary",
      {},
      verdict(view, status),
      h("figure", {}, h("figcaption", {}, "Objects behind, with their parts"), behindChart(view.behind, 132)),
    ),
    doubts(view),
    section(
      "Needs attention",
      stuck,
      h(
        "div.stack",
        {},
        stuck.entries.map((entry) => trouble(entry, isWide)),
      ),
    ),
    section(
      "Under way",
      moving,
      h(
        "ul.panel.rows",
        {},
        moving.entries.map((entry) => underWay(entry, isWide)),
      ),
    ),
    arrivals.length > 0 &&
      h(
        "section",
        { key: "arrivals" },
        h("h2", {}, "Lately converged"),
        h(
          "ul.panel.rows",
          {},
          arrivals.map((entry) => arrival(entry, isWide)),
        ),
      ),
  ];
}

/**
 * @param {Overview} view
 * @param {Status} status
 */
function verdict({ stuck, moving, objects, error }, status) {
  const behind = stuck.count + moving.count;
  const all = status.refused.length > 0 ? "All that you may see has converged" : "Everything has converged";
  const headline = behind > 0 ? `${count(behind, "object")} ${behind === 1 ? "has" : "have"} not converged` : all;
  const state = error ? "plain" : stuck.count > 0 ? "stuck" : behind > 0 ? "progressing" : "converged";
  const figures = /** @type {const} */ ([
    ["Need attention", stuck.count],
    ["Under way", moving.count],
    ["Watched", objects],
  ]);
  return h(
    "div.headline",
    {},
    h("h1", {}, icon(state), error ? "There is no answer" : headline),
    h(
      "dl",
      {},
      figures.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, number(value)))),
    ),
  );
}

/**
 * @param {string} heading
 * @param {Section} section
 * @param {Child} entries
 */
function section(heading, { count, more }, entries) {
  const rest = h(
    "p.doubt",
    {},
    `And ${number(more)} more. `,
    h("a", { href: address("workloads") }, "See the workloads"),
  );
  return count > 0 && h("section", { key: heading }, h("h2", {}, heading), entries, more > 0 && rest);
}

/**
 * @param {Section["entries"][number]} entry
 * @param {boolean} isWide
 */
function subject({ causes }, isWide) {
  const head = causes[0]?.chain[0];
  const others = head && head.count > 1 && h("span.others", {}, ` and ${number(head.count - 1)} more`);
  return {
    key: `${head?.kind}/${head?.namespace}/${head?.name}`,
    title: head && [named(head), others, home(head, isWide)],
  };
}

/**
 * @param {{ namespace: string }} object
 * @param {boolean} isWide
 */
function home({ namespace }, isWide) {
  return isWide && namespace && h("span.others", {}, ` in ${namespace}`);
}

/**
 * @param {Section["entries"][number]} entry
 * @param {boolean} isWide
 */
function trouble(entry, isWide) {
  const [{ key, title }, state] = [subject(entry, isWide), entry.card?.state ?? "stuck"];
  const header = h("header", {}, h("h3", {}, title), badge(state));
  return h(`article.panel.trouble.${state}`, { key }, header, entry.causes.map(cause));
}

/**
 * @param {Section["entries"][number]} entry
 * @param {boolean} isWide
 */
function underWay(entry, isWide) {
  const [{ key, title }, { card, causes }] = [subject(entry, isWide), entry];
  const state = !card || ["converged", "plain"].includes(card.state) ? "progressing" : card.state;
  const how = card?.progress && causes[0]?.reason === "InProgress" ? meter(card.progress, state) : step(causes);
  const since = card?.since ?? causes[0]?.since;
  const when = h("span.when", {}, since ? `for ${age(since)}` : "");
  return h("li", { key }, icon(state), h("span", {}, title), h("span.how", {}, how), when);
}

/**
 * @param {Overview["arrivals"][number]} arrival
 * @param {boolean} isWide
 */
function arrival({ object, at, seconds }, isWide) {
  return h(
    "li",
    { key: `${object.resource}/${object.namespace}/${object.name}@${at}` },
    icon("converged"),
    h("span", {}, named(object), home(object, isWide)),
    h("span.how", {}, `Took ${duration(seconds)}`),
    h("span.when", {}, `${age(at)} ago`),
  );
}
