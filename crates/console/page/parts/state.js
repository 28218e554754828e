// How a state, a count of pods and an object's name look, wherever they are.

/** @import { Attributes } from "../dom.js" */
/** @import { Progress, Reference, State } from "../types.js" */
import { h } from "../dom.js";
import { addressOf } from "../route.js";
import { number } from "../words.js";

/** @type {Record<State, string>} */
export const STATE_NAMES = {
  failed: "Failed",
  failing: "Failing",
  stuck: "Stuck",
  unseen: "Unanswered",
  progressing: "Progressing",
  deleting: "Deleting",
  converged: "Converged",
  plain: "No status",
};

/**
 * @param {State} state
 * @param {Attributes} [place] within a figure
 */
export function icon(state, place = {}) {
  const attributes = { key: "icon", viewBox: "0 0 16 16", width: 16, height: 16, "aria-hidden": "true", ...place };
  return h(`svg.icon.${state}`, attributes, h("rect", { width: 16, height: 16 }), h("use", { href: `#${state}` }));
}

/** @param {State} state */
export function badge(state) {
  return h(`span.badge.${state}`, { key: "badge" }, icon(state), STATE_NAMES[state]);
}

/** @param {Progress} progress */
export function progressWords({ done, wanted, word }) {
  return wanted === 0 && done === 0 ? "No pods wanted" : `${number(done)} of ${number(wanted)} ${word}`;
}

/**
 * From 0 to 1.
 * @param {Progress} progress
 */
export function share({ done, wanted }) {
  return wanted > 0 ? Math.min(1, Math.max(0, done / wanted)) : 0;
}

/**
 * @param {Progress} progress
 * @param {State} state
 */
export function meter(progress, state) {
  const done = h("rect.done", { width: `${share(progress) * 100}%`, height: "100%" });
  return h(`span.meter.${state}`, { key: "meter" }, h("svg", { "aria-hidden": "true" }, done), progressWords(progress));
}

/** @param {Omit<Reference, "resource"> & { resource: string | null }} object */
export function named({ resource, kind, namespace, name }) {
  const words = [h("span.kind", {}, kind), " ", h("span.name", {}, name)];
  return resource
    ? h("a.object", { href: addressOf({ resource, namespace, name }) }, words)
    : h("span.object", {}, words);
}
