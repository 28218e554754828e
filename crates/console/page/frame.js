// What is around every view, and what stands in for one when there is nothing to show.

/** @import { Child } from "./dom.js" */
/** @import { Route } from "./route.js" */
/** @import { Content, Status } from "./types.js" */
import { h } from "./dom.js";
import { icon } from "./parts/state.js";
import { address } from "./route.js";
import { charts } from "./views/charts.js";
import { history } from "./views/history.js";
import { object } from "./views/object.js";
import { overview } from "./views/overview.js";
import { workloads } from "./views/workloads.js";
import { clock, count, sentence, some } from "./words.js";

/**
 * @typedef {object} Scene
 * @property {Route} route the one that `content` is for
 * @property {Content | null} content
 * @property {"locked" | "gone" | null} trouble between the page and the console
 * @property {boolean} wasRefused whether the link's token was
 */

const SECTIONS = /** @type {const} */ ([
  ["Overview", "", ["overview"]],
  ["Workloads", "workloads", ["workloads", "object", "history"]],
  ["Charts", "charts", ["charts"]],
]);

/**
 * @param {Scene} scene
 * @param {() => void} redraw
 * @returns {Child}
 */
export function frame(scene, redraw) {
  const { content, route } = scene;
  const links = SECTIONS.map(([label, place, views]) => {
    const isCurrent = views.some((view) => view === route.view);
    return h("a", { href: address(place), "aria-current": isCurrent && "page" }, label);
  });
  return [
    h("button.skip", { onclick: () => document.querySelector("main")?.focus() }, "Skip to the content"),
    h(
      "header.bar",
      {},
      h("span.brand", {}, h("img", { src: "/icon.svg", alt: "" }), "Setpoint"),
      scene.trouble !== "locked" && h("nav", { "aria-label": "Views" }, links),
      h("span.scope", {}, content && scope(content.status)),
      contact(scene),
      themeButton(redraw),
    ),
    h("div.alerts", { role: "alert" }, warning(scene)),
    h("main", { tabindex: -1 }, h("div.view", { key: route.place }, main(scene))),
    content?.view && content.status.refused.length > 0 && h("footer", {}, refused(content.status.refused)),
  ];
}

/** @param {Status} status */
function scope({ scope }) {
  const parts = [scope.context, scope.namespace || "all namespaces", scope.actingAs && `as ${scope.actingAs}`];
  return parts.filter(Boolean).join("  /  ");
}

/** @param {Scene} scene */
function contact({ content, trouble }) {
  const isLost = trouble === "gone" || Boolean(content?.status.outage);
  const isLive = !isLost && content !== null;
  const words = isLost ? "Out of contact" : isLive ? "Live" : "";
  return h(`span.contact.${isLost ? "failing" : "converged"}`, { key: "contact", role: "status" }, words);
}

/** @param {() => void} redraw */
function themeButton(redraw) {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const { dataset } = document.documentElement;
  const other = (dataset.theme || system) === "dark" ? "light" : "dark";
  const onclick = () => {
    // To choose the system's own is to follow it again.
    dataset.theme = other === system ? "" : other;
    localStorage.setItem("theme", dataset.theme);
    redraw();
  };
  const label = `Use the ${other} theme`;
  const glyph = h("svg", { "aria-hidden": "true" }, h("use", { href: "#theme" }));
  return h("button.theme", { onclick, "aria-label": label, title: label }, glyph);
}

/** @param {Scene} scene */
function warning({ content, trouble }) {
  /** @type {(lead: string, rest: string) => Child} */
  const say = (lead, rest) => h("p.failing", {}, icon("failing"), h("span", {}, h("strong", {}, lead), " ", rest));
  if (trouble === "gone") return say("The console has stopped.", "This page is no longer current. Start it again.");
  const { outage, stalled = [] } = content?.status ?? {};
  if (outage) return say(`Out of contact since ${clock(outage.since)}.`, `${sentence(outage.message)} Trying again.`);
  return stalled.length > 0 && say("Not all of this is current.", `The server fails to serve ${some(stalled)}.`);
}

/** @param {string[]} resources */
function refused(resources) {
  const summary = `You may not watch ${count(resources.length, "kind")}, whose objects are left out`;
  return h("details", {}, h("summary", {}, summary), h("p", {}, resources.join(", ")));
}

/**
 * @param {Scene} scene
 * @returns {Child}
 */
function main({ content, route, trouble, wasRefused }) {
  if (trouble === "locked") {
    return notice(
      wasRefused ? "This link has been used" : "This browser is not signed in",
      h("p", {}, "A link works once. Open the latest one that ", h("code", {}, "setpoint console"), " has printed."),
    );
  }
  if (!content || content.status.isLoading) return h("p.waiting", {}, trouble ? "" : "Reading the cluster…");
  switch (content.view?.name) {
    case "overview":
      return overview(content.view, content.status);
    case "workloads":
      return workloads(content.view, route, content.status);
    case "object":
      return object(content.view, route);
    case "history":
      return history(content.view, route);
    case "charts":
      return charts(content.view, route);
    default:
      return nothing(content.status);
  }
}

/** @param {Status} status */
function nothing({ refusal, scope }) {
  if (!refusal) return notice("Nothing could be read yet");
  return notice(
    scope.namespace ? `You may not read the namespace ${scope.namespace}` : "You may not read across namespaces",
    h("p", {}, "The console has only your rights. It must list and watch, and the server says:"),
    h("blockquote", {}, refusal),
    h("p", {}, "If you may read another namespace, start the console with ", h("code", {}, "-n NAME"), "."),
  );
}

/**
 * @param {string} heading
 * @param {...Child} rest
 */
function notice(heading, ...rest) {
  return h("section.panel.notice", {}, h("h1", {}, heading), rest);
}
