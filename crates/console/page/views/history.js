// Who changed an object, and how. The latest is first.

/** @import { Child } from "../dom.js" */
/** @import { Route } from "../route.js" */
/** @import { Change, Entry, HistoryView } from "../types.js" */
import { h } from "../dom.js";
import { difference } from "../parts/difference.js";
import { age, capital, count, dateAndTime, sentence } from "../words.js";
import { top } from "./object.js";

/** @type {WeakMap<Change, Child>} So that the tick of the ages does not compare the values again. */
const compared = new WeakMap();

/**
 * @param {HistoryView} view
 * @param {Route} route
 * @returns {Child}
 */
export function history({ head, history }, route) {
  return [top(head, route), timeline(history)];
}

/** @param {HistoryView["history"]} history */
function timeline(history) {
  if ("error" in history) return h("p.panel.empty", {}, `There is no history to show: ${history.error}.`);
  const { entries, endsWithGap } = history;
  if (entries.length === 0) return h("p.panel.empty", {}, "No change of it is on record.");
  const items = entries.map((it, position) => {
    const isOldest = position === entries.length - 1;
    return [
      entry(it),
      it.followsGap && gap(isOldest ? "earlier changes are not on record" : "changes here left no record"),
    ];
  });
  return h("ol.timeline", {}, endsWithGap && gap("later changes left no record"), items);
}

/** @param {string} words */
function gap(words) {
  return h("li.gap", {}, sentence(words));
}

/** @param {Entry} entry */
function entry({ revision, time, deed, user, manager, withheld, changes, moreChanges }) {
  const who = h(
    "h2",
    {},
    `${capital(deed)} by `,
    h("b", {}, user),
    manager && h("span.others", {}, ` with ${manager}`),
  );
  const when = h("time", { datetime: time, title: dateAndTime(time) }, `${age(time)} ago`);
  const more = moreChanges > 0 && h("p.withheld", {}, `And ${count(moreChanges, "more field")}.`);
  return h(
    "li",
    { key: revision },
    h("header", {}, who, h("span.when", {}, when, ` · #${revision}`)),
    changes.length > 0 &&
      h(
        "div.panel",
        {},
        changes.map((it) => change(it, withheld)),
        more,
      ),
  );
}

/**
 * @param {Change} change
 * @param {string | null} withheld
 */
function change(change, withheld) {
  const why = withheld === "secret" ? "Its values are secret, and not kept." : "The change is too large to keep.";
  if (!compared.has(change)) {
    const lost = change.isAfterLost && h("p.withheld", {}, "The new value was too long to keep.");
    compared.set(change, withheld ? h("p.withheld", {}, why) : [lost, difference(change.before, change.after)]);
  }
  return h("div.change", {}, h("h3", {}, change.field), compared.get(change));
}
